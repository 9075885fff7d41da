"""Presets: TOML files that compose a task from parts."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hdphmt_core import ConfigError, Task, build, unknown
from hdphmt_core.runtime.config import override, read_toml

SHIPPED = Path(__file__).parent / "presets"
# Keys of an experiment that say nothing about how its task is composed.
EXPERIMENT_KEYS = ("data", "grid")
_REMOVED_STAGES = ("faint-spots", "spot-brightness")
Preset = str | os.PathLike[str]


def load_task(task: str, preset: Preset, settings: Mapping[str, Any] | None = None) -> Any:
    """The task that a preset composes, with `settings` (dotted keys) laid over it."""
    path = preset_path(task, preset)
    table = read_toml(path)
    try:
        if table.setdefault("task", task) != task:
            raise ConfigError(f"its task is {table['task']!r}, not {task!r}.")
        for key in table.keys() & EXPERIMENT_KEYS:
            raise ConfigError(f"a preset has no {key!r}. Use `hdphmt run` for an experiment.")
        table.pop("seed", None)  # the call's own random_state decides
        table = expand(table, path.parent, (path.resolve(),))
        built = build_task(override(table, expand(as_settings(settings), Path())), path.parent)
    except ConfigError as error:
        raise ConfigError(f"preset {os.fspath(preset)!r}: {error}") from None
    own = {} if path.parent == SHIPPED / task else _unlike_shipped(task, table)
    return built.given(own | dict(leaves(as_settings(settings))))


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """The single settings within a table, by dotted key."""
    if not isinstance(value, Mapping | list | tuple):
        yield key, value
        return
    for step, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from leaves(item, f"{key}.{step}".lstrip("."))


def _unlike_shipped(task: str, table: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a user's preset that it neither inherits nor copies from a shipped one."""
    shipped = [
        setting
        for path in (SHIPPED / task).glob("*.toml")
        for setting in leaves(expand({"task": task, **read_toml(path)}, path.parent))
    ]
    own = {key: value for key, value in leaves(table) if (key, value) not in shipped}
    own.pop("prior", None)  # a preset that trains a prior may also name it
    return own


def as_settings(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    if settings is not None and not isinstance(settings, Mapping):
        raise ConfigError(f'settings must be a dict, as in {{"sampler.sweeps": 40}}: {settings!r}.')
    return dict(settings or {})


def build_task(table: Mapping[str, Any], folder: Path = Path()) -> Task:
    settings = dict(table)
    if settings.get("prior") == "":  # TOML has no null with which to drop an inherited prior
        del settings["prior"]
    for key, value in leaves(settings):
        if key.startswith(("stages.", "passes.")) and str(value) in _REMOVED_STAGES:
            raise ConfigError(
                f"{value!r} no longer exists. Take it out of {key.partition('.')[0]}: the last "
                "step, which is on unless you write last_step = false, does its work."
            )
    return build(Task, {"name": settings.pop("task", None), **settings}, folder)


def expand(table: Mapping[str, Any], folder: Path, chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Lay a table over the preset that its key `preset` names, and anchor its `prior`."""
    own = dict(table)
    if isinstance(own.get("prior"), str) and own["prior"]:
        own["prior"] = str((folder / Path(own["prior"]).expanduser()).absolute())
    if "preset" not in own:
        return own
    path = preset_path(str(own.get("task")), own.pop("preset"), folder)
    if path.resolve() in chain:
        raise ConfigError(f"preset: {path.name} builds on itself.")
    inherited = {"task": own.get("task"), **read_toml(path)}
    inherited.pop("seed", None)
    return override(expand(inherited, path.parent, (*chain, path.resolve())), own)


def preset_path(task: str, preset: Preset, folder: Path = Path()) -> Path:
    if not isinstance(preset, str | os.PathLike):
        raise ConfigError(f"preset must be a name or the path of a TOML file, not {preset!r}.")
    shipped = {path.stem: path for path in (SHIPPED / task).glob("*.toml")}
    if preset in shipped:
        return shipped[os.fspath(preset)]
    path = folder / Path(preset).expanduser()
    if path.suffix.lower() == ".npz":
        raise ConfigError(f"{preset} is a model, not a preset. Give it to hdphmt.load or --model.")
    if path.suffix.lower() == ".toml" or path.is_file():
        return path
    raise ConfigError(f"{unknown('preset', os.fspath(preset), shipped)} Or give a .toml file.")
