"""What all plugin parts share: a name, settings, and what they have learned."""

import math
from abc import ABC
from collections.abc import Callable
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

    def fitted_values(self) -> dict[str, Any]:
        """What it has learned, by field."""
        fields = attrs.fields(type(self))
        return {f.name: getattr(self, f.name) for f in fields if "fitted" in f.metadata}


def fitted(default: Any = None, converter: Callable[[Any], Any] | None = None) -> Any:
    """Declare a field that is learned from data: stored in model files, never a config key."""
    return attrs.field(default=default, converter=converter, repr=False, metadata={"fitted": True})


def setting_fields(record: type) -> "dict[str, attrs.Attribute[Any]]":
    """The fields of an attrs class that a config may set, by name."""
    fields = attrs.fields(attrs.resolve_types(record))
    return {field.name: field for field in fields if field.init and "fitted" not in field.metadata}


def require(part: Part, capability: Callable[..., Capability], needed_by: str) -> Capability:
    """Return `part` as the interface `capability`, or name what it lacks."""
    assert isinstance(capability, type)
    if isinstance(part, capability):
        return cast(Capability, part)
    methods = sorted(set(getattr(capability, "__abstractmethods__", ())) - set(dir(part)))
    raise ConfigError(
        f"{needed_by} needs the capability {capability.__name__} ({', '.join(methods)}), "
        f"which the {part.kind} {part.name!r} lacks. Choose another {part.kind}."
    )


def within(low: float, high: float = math.inf) -> Validator:
    """An attrs validator for a finite number from `low` to `high`, or None."""

    def validate(_: Any, field: "attrs.Attribute[Any]", value: Any) -> None:
        if value is not None and not (low <= value <= high and math.isfinite(value)):
            bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise ConfigError(f"{field.name} must be {bounds}, not {value!r}.")

    return validate


def positive(_: Any, field: "attrs.Attribute[Any]", value: Any) -> None:
    """An attrs validator for a finite number above zero, or None."""
    if value is not None and not 0 < value < math.inf:
        raise ConfigError(f"{field.name} must be above zero, not {value!r}.")
