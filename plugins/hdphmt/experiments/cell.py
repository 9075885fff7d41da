"""One run of an experiment, checked and named for all that decides its result."""

import json
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import attrs

from hdphmt._loading import records_in
from hdphmt._presets import _leaves as leaves
from hdphmt._presets import build_task, expand
from hdphmt.experiments.denoising import DenoisingTrial
from hdphmt.experiments.pictures import CategorizingTrial, ModellingTrial
from hdphmt.experiments.provenance import digest, source_of, stamp, without_roots
from hdphmt.experiments.segmenting import SegmentingTrial
from hdphmt.experiments.trial import Trial
from hdphmt_core import ConfigError, InputError, Task, build, describe, unknown, within
from hdphmt_core.interfaces.part import Part, setting_fields
from hdphmt_core.runtime.plugin_files import plugin_files
from hdphmt_core.runtime.registry import registry

TRIALS: dict[str, type[Trial]] = {
    "denoise": DenoisingTrial,
    "categorize": CategorizingTrial,
    "image-model": ModellingTrial,
    "segment": SegmentingTrial,
}


@attrs.frozen(kw_only=True)
class _CellKeys:
    seed: int = attrs.field(default=0, validator=within(0))
    figures: tuple[str, ...] = ()


@attrs.frozen(kw_only=True, eq=False)
class Cell:
    """One run. `coordinates` are its case and grid values; `key` changes with all that it uses.

    `config` is every setting. In it and in messages, paths are given from the `roots`.
    """

    coordinates: dict[str, Any]
    task: Task
    trial: Trial
    seed: int
    figures: tuple[str, ...]
    key: str
    config: dict[str, Any]
    roots: tuple[Path, ...]

    @property
    def label(self) -> str:
        return label_of(self.coordinates) or "the only cell"


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def label_of(coordinates: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {text_of(value)}" for key, value in coordinates.items())


def _paths_in(settings: Iterable[Any]) -> Iterator[Path]:
    for value in settings:
        if isinstance(value, Path):
            yield value
        elif isinstance(value, tuple):
            yield from _paths_in(value)
        elif isinstance(value, Part):
            yield from _paths_in(getattr(value, key) for key in setting_fields(type(value)))


def make_cell(
    coordinates: dict[str, Any],
    table: dict[str, Any],
    folder: Path,
    data: Path | None,
    shared_keys: Iterable[str],
) -> Cell:
    """`shared_keys` are the experiment's own, which a misspelt key may have meant."""
    name = str(table.get("task"))
    tasks = [known for kind, known in registry().entries if kind == Task.kind]
    if "task" not in table:
        raise ConfigError(f"the key 'task' is missing. Choices: {', '.join(sorted(tasks))}.")
    if name not in tasks:
        raise ConfigError(f"task: {unknown('task', table.get('task'), tasks)}")
    typed = dict(leaves(table))
    from_preset, table = "preset" in table, expand(table, folder)
    task_keys = setting_fields(registry().find("task", name).part)
    valid = {"task", "preset", "data", *shared_keys, *setting_fields(_CellKeys)}
    for key in table.keys() - valid - task_keys.keys():
        raise ConfigError(unknown("key", key, valid | task_keys.keys()))
    required = {key for key, field in task_keys.items() if field.default is attrs.NOTHING}
    if name in TRIALS and not from_preset and (lacking := sorted(required - table.keys())):
        raise ConfigError(f'give {", ".join(lacking)}, or start from preset = "default".')
    data_folder = data.absolute() if data else folder
    own = build(
        _CellKeys, {key: table.pop(key) for key in setting_fields(_CellKeys) if key in table}
    )
    try:
        protocol = TRIALS.get(name, Trial)
        trial = build(protocol, table.pop("data", {}), data_folder)
        # A file's name and folder count as well as its bytes: they name an item and a category.
        files = [(path.parts[-2:], stamp(path)) for path in trial.files()]
    except InputError as error:
        raise ConfigError(f"data: {error}") from None
    for figure in set(own.figures) - set(trial.FIGURES):
        raise ConfigError(f"figures: {unknown('figure', figure, trial.FIGURES)}")
    task = build_task(table, folder if name in TRIALS else data_folder)
    task = task.given({key: typed[key] for key in typed if not trial.ignored(task, key)})
    trial.check(task, own.figures)

    parts = [part for _, part in records_in(task) if isinstance(part, Part)]
    code = [*map(source_of, parts), *sorted(file.source.hex() for file in plugin_files())]
    for path in _paths_in([task]):
        if not path.exists():
            raise ConfigError(f"{path} does not exist.")
        files.append(((path.name,), stamp(path)))
    roots, settings = (data_folder, folder), describe(task)
    del settings["name"]
    config = {"task": name, "seed": own.seed, "data": describe(trial), **settings}
    config = without_roots(config, roots)
    key = digest(config, own.figures, files, code, version("hdphmt"))
    return Cell(
        coordinates=coordinates,
        task=task,
        trial=trial,
        seed=own.seed,
        figures=own.figures,
        key=key,
        config=config,
        roots=roots,
    )
