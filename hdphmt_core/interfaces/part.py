"""What all plugin parts share: a name, settings, and what they have learned."""

import math
from abc import ABC
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar, cast

import attrs

from hdphmt_core.errors import ConfigError

Capability = TypeVar("Capability")
Validator = Callable[[Any, "attrs.Attribute[Any]", Any], None]


@attrs.frozen(kw_only=True, eq=False)
class Part(ABC):
    """A frozen attrs record. Its fields are its settings, except those made by `fitted`."""

    kind: ClassVar[str]
    name: ClassVar[str]
    # Names under which model files may hold it.
    former_names: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def migrate(cls, stored: dict[str, Any], version: int) -> dict[str, Any]:
        """Turn what a model file of format `version` holds for this part into today's names.

        In an earlier format, a record or a built-in part that is gone is a dict with its "name".
        """
        return stored

    def fitted_values(self) -> dict[str, Any]:
        """What it has learned, by field."""
        fields = attrs.fields(type(self))
        return {f.name: getattr(self, f.name) for f in fields if "fitted" in f.metadata}

    def ignored_settings(self, use: str) -> dict[str, str]:
        """Why each setting that has no effect has none, by dotted key, here and in inner parts.

        `use` is "clean" for a task that learns from clean data. A denoiser is in "training", has a
        stored "prior", or learns from each "noisy" picture alone. A key stands for all keys under
        it, and one that starts with "/" is the task's, as in "/sampler".
        """
        ignored = {}
        for name in setting_fields(type(self)):
            for place, part in _parts_in(getattr(self, name), name):
                for key, reason in part.ignored_settings(use).items():
                    ignored[key if key.startswith("/") else f"{place}.{key}"] = reason
        return ignored


def _parts_in(value: Any, place: str) -> Iterator[tuple[str, Part]]:
    if isinstance(value, Part):
        yield place, value
    elif isinstance(value, tuple):
        for position, item in enumerate(value):
            yield from _parts_in(item, f"{place}.{position}")
    elif attrs.has(type(value)):
        for name in setting_fields(type(value)):
            yield from _parts_in(getattr(value, name), f"{place}.{name}")


def fitted(
    default: Any = None, converter: Callable[[Any], Any] | None = None, *, stored_as: str = ""
) -> Any:
    """Declare a field that is learned from data: stored in model files, never a config key.

    `stored_as` is its name in those files, which then outlasts the field's.
    """
    metadata = {"fitted": stored_as}
    return attrs.field(default=default, converter=converter, repr=False, metadata=metadata)


def setting_fields(record: type) -> "dict[str, attrs.Attribute[Any]]":
    """The fields of an attrs class that a config may set, by name."""
    fields = attrs.fields(attrs.resolve_types(record))
    return {field.name: field for field in fields if field.init and "fitted" not in field.metadata}


def require(part: Part, capability: Callable[..., Capability], needed_by: str) -> Capability:
    """Return `part` as the interface `capability`, or say that it lacks what is `needed_by`."""
    assert isinstance(capability, type)
    if isinstance(part, capability):
        return cast(Capability, part)
    methods = sorted(set(getattr(capability, "__abstractmethods__", ())) - set(dir(part)))
    raise ConfigError(
        f"{needed_by} needs the capability {capability.__name__} ({', '.join(methods)}), "
        f"which the {part.kind} {part.name!r} lacks. Choose another {part.kind}."
    )


def within(low: float, high: float = math.inf) -> Validator:
    """Make an attrs validator for None, or a finite number from `low` to `high`."""

    def validate(_: Any, field: "attrs.Attribute[Any]", value: Any) -> None:
        if value is not None and not (low <= value <= high and math.isfinite(value)):
            bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise ConfigError(f"{field.name} must be {bounds}, not {value!r}.")

    return validate


def positive(_: Any, field: "attrs.Attribute[Any]", value: Any) -> None:
    """An attrs validator for None, or a finite number above zero."""
    if value is not None and not 0 < value < math.inf:
        raise ConfigError(f"{field.name} must be above zero, not {value!r}.")
