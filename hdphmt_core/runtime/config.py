"""From TOML tables to parts, strictly: an unknown key or a wrong type is refused by name."""

import tomllib
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

import attrs
import cattrs

from hdphmt_core.errors import ConfigError, InputError, unknown
from hdphmt_core.interfaces.part import Part, setting_fields
from hdphmt_core.runtime.registry import registry

Built = TypeVar("Built")

MAX_CONFIG_BYTES = 10**6
_SCALARS: dict[type, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text in quotes"),
}


class _KeyedError(ConfigError):
    """A refusal that collects the path to its key as it passes up through the tables."""

    def __init__(self, cause: str, keys: tuple[str, ...] = ()) -> None:
        super().__init__(f"{'.'.join(keys)}: {cause}" if keys else cause)
        self.cause, self.keys = cause, keys


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise ConfigError(f"{path} is over {MAX_CONFIG_BYTES:,} bytes, so it is no config.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from error


def override(table: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `table` with `changes`, whose keys may be dotted: "sampler.sweeps", "stages.0.x".

    Tables merge. Naming another part drops the old one's settings, except those that it shares.
    """
    changed = dict(table)
    for key, value in changes.items():
        first, *inner = key.split(".")
        for step in reversed(inner):
            value = {step: value}
        changed[first] = _merged(changed.get(first), value, key)
    return changed


def _merged(old: Any, new: Any, key: str) -> Any:
    if isinstance(old, str) and isinstance(new, Mapping):
        old = {"name": old}
    if isinstance(old, Mapping) and isinstance(new, str) and "name" in old:
        new = {"name": new}
    if isinstance(old, list) and isinstance(new, Mapping):
        items = {str(position): item for position, item in enumerate(old)}
        if stray := set(new) - set(items):
            raise ConfigError(f"{key}: {unknown('position', stray.pop(), items)}")
        return list(override(items, new).values())
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return new
    if new.get("name", old.get("name")) != old.get("name"):
        parts = [one.part for one in registry().entries.values() if one.part.name == new["name"]]
        shared = {setting for part in parts for setting in setting_fields(part)}
        old = {setting: value for setting, value in old.items() if setting in shared}
    return override(old, new)


def build(wanted: Callable[..., Built], table: Any, folder: Path = Path()) -> Built:
    """Construct a record, or the part of an interface that ``table["name"]`` names, from a table.

    Relative paths start at `folder`.
    """
    converter = cattrs.Converter(detailed_validation=False)
    for scalar in _SCALARS:
        converter.register_structure_hook(scalar, _scalar)
    converter.register_structure_hook(Path, lambda value, _: folder / _path(value))
    converter.register_structure_hook_func(partial(_is_generic, Literal), _choice)
    converter.register_structure_hook_func(partial(_is_generic, tuple), partial(_tuple, converter))
    converter.register_structure_hook_func(
        lambda kind: isinstance(kind, type) and attrs.has(kind), partial(_record, converter)
    )
    try:
        return converter.structure(table, cast(type[Built], wanted))
    except _KeyedError as error:
        raise ConfigError(str(error)) from None


def describe(record: Any) -> Any:
    """The reverse of `build`: every setting of a part, as TOML's and JSON's types."""
    if attrs.has(type(record)):
        settings = {key: describe(getattr(record, key)) for key in setting_fields(type(record))}
        return {"name": record.name, **settings} if isinstance(record, Part) else settings
    if isinstance(record, tuple | list):
        return [describe(item) for item in record]
    return str(record) if isinstance(record, Path) else record


def _is_generic(origin: object, kind: object) -> bool:
    return get_origin(kind) is origin


def _scalar(value: Any, kind: type) -> Any:
    accepted, wording = _SCALARS[kind]
    if not isinstance(value, accepted) or (isinstance(value, bool) and kind is not bool):
        raise _KeyedError(f"expected {wording}, not {value!r}.")
    return kind(value)


def _path(value: Any) -> Path:
    return (value if isinstance(value, Path) else Path(_scalar(value, str))).expanduser()


def _choice(value: Any, kind: Any) -> Any:
    if not any(value == choice and type(value) is type(choice) for choice in get_args(kind)):
        raise _KeyedError(unknown("value", value, map(str, get_args(kind))))
    return value


def _tuple(converter: cattrs.Converter, value: Any, kind: Any) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise _KeyedError(f"expected a list in square brackets, not {value!r}.")
    kinds = get_args(kind)
    if kinds[-1] is Ellipsis:
        kinds = kinds[:1] * len(value)
    if len(kinds) != len(value):
        raise _KeyedError(f"expected a list of {len(kinds)}, not {value!r}.")
    pairs = enumerate(zip(value, kinds, strict=True))
    return tuple(_at(converter, str(position), *pair) for position, pair in pairs)


def _at(converter: cattrs.Converter, key: str, value: Any, kind: Any) -> Any:
    try:
        return converter.structure(value, kind or Any)
    except _KeyedError as error:
        raise _KeyedError(error.cause, (key, *error.keys)) from None
    except (InputError, TypeError, ValueError) as error:
        raise _KeyedError(str(error), (key,)) from None


def _record(converter: cattrs.Converter, value: Any, kind: type) -> Any:
    if isinstance(value, kind):
        return value
    if issubclass(kind, Part) and isinstance(value, str):
        value = {"name": value}
    if isinstance(value, type):
        raise _KeyedError(f"give an instance, {value.__name__}(), not the class.")
    if not isinstance(value, Mapping):
        raise _KeyedError(f"expected a table, not {value!r}.")
    settings = dict(value)
    if issubclass(kind, Part):
        if not isinstance(settings.get("name"), str):
            raise _KeyedError(f'say which {kind.kind} this is, with name = "...".')
        kind = registry().find(kind.kind, settings.pop("name")).part
    fields = setting_fields(kind)
    for key in settings.keys() - fields.keys():
        owner = f" It is set on the {kind.kind} {kind.name!r}." if issubclass(kind, Part) else ""
        raise _KeyedError(unknown("key", key, fields) + owner)
    for key, field in fields.items():
        if field.default is attrs.NOTHING and key not in settings:
            raise _KeyedError(f"the key {key!r} is missing.")
    return kind(
        **{key: _at(converter, key, item, fields[key].type) for key, item in settings.items()}
    )
