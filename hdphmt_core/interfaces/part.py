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
        """Turn what a model file holds for this part into what it would store today.

        Parameters
        ----------
        stored : dict
            Its settings and what it learned, under the file's names. In a file of an earlier
            format, a record or a built-in part that no longer exists is a dict with its "name".
        version : int
            The file's format.

        Returns
        -------
        dict
            The same under today's names.
        """
        return stored

    def fitted_values(self) -> dict[str, Any]:
        """What it has learned, by field."""
        fields = attrs.fields(type(self))
        return {f.name: getattr(self, f.name) for f in fields if "fitted" in f.metadata}

    def ignored_settings(self, use: str) -> dict[str, str]:
        """The settings that have no effect, here and in the parts within this one.

        Parameters
        ----------
        use : {"clean", "training", "prior", "noisy"}
            A task that learns from clean data; or a denoiser that is trained and then used, that
            is used with a stored prior, or that learns from each noisy picture alone.

        Returns
        -------
        dict
            By dotted key, why it has no effect and what would give it one. A key stands for all
            keys under it. One that starts with "/" is the task's, as in "/sampler".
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

    Parameters
    ----------
    default : object, optional
        Its value until then.
    converter : callable, optional
        As in `attrs.field`.
    stored_as : str, optional
        Its name in model files, which then outlasts the field's. By default it is the field's.

    Returns
    -------
    object
        An attrs field.
    """
    metadata = {"fitted": stored_as}
    return attrs.field(default=default, converter=converter, repr=False, metadata=metadata)


def setting_fields(record: type) -> "dict[str, attrs.Attribute[Any]]":
    """The fields of an attrs class that a config may set, by name."""
    fields = attrs.fields(attrs.resolve_types(record))
    return {field.name: field for field in fields if field.init and "fitted" not in field.metadata}


def require(part: Part, capability: Callable[..., Capability], needed_by: str) -> Capability:
    """Return `part` as the interface `capability`, or name what it lacks.

    Parameters
    ----------
    part : Part
        Any part.
    capability : type
        The interface that is needed.
    needed_by : str
        What needs it, for the message.

    Returns
    -------
    Part
        `part` itself.
    """
    assert isinstance(capability, type)
    if isinstance(part, capability):
        return cast(Capability, part)
    methods = sorted(set(getattr(capability, "__abstractmethods__", ())) - set(dir(part)))
    raise ConfigError(
        f"{needed_by} needs the capability {capability.__name__} ({', '.join(methods)}), "
        f"which the {part.kind} {part.name!r} lacks. Choose another {part.kind}."
    )


def within(low: float, high: float = math.inf) -> Validator:
    """Make an attrs validator for a finite number within limits, or None.

    Parameters
    ----------
    low, high : float
        Both are allowed.

    Returns
    -------
    callable
        The validator.
    """

    def validate(_: Any, field: "attrs.Attribute[Any]", value: Any) -> None:
        if value is not None and not (low <= value <= high and math.isfinite(value)):
            bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise ConfigError(f"{field.name} must be {bounds}, not {value!r}.")

    return validate


def positive(_: Any, field: "attrs.Attribute[Any]", value: Any) -> None:
    """An attrs validator for a finite number above zero, or None.

    Parameters
    ----------
    _ : object
        The instance.
    field : attrs.Attribute
        The setting.
    value : float or None
        What is checked.
    """
    if value is not None and not 0 < value < math.inf:
        raise ConfigError(f"{field.name} must be above zero, not {value!r}.")
