"""From a config file to the cells of an experiment. All is checked here, before any work."""

import json
import logging
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from itertools import product, repeat
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

import attrs

from hdphmt._loading import records_in
from hdphmt._presets import build_task, expand, leaves
from hdphmt.experiments.trial import Trial, digest, source_of, stamp, without_roots
from hdphmt_core import ConfigError, InputError, Task, build, describe, unknown, within
from hdphmt_core.interfaces.part import Part, setting_fields
from hdphmt_core.runtime.config import override, read_toml
from hdphmt_core.runtime.registry import load_plugin_file, plugin_files, registry

Record = TypeVar("Record")

# Each is imported when it is needed, which halves the time that most workers take to start.
TRIALS = {
    "denoise": "hdphmt.experiments.denoising:DenoisingTrial",
    "categorize": "hdphmt.experiments.pictures:CategorizingTrial",
    "image-model": "hdphmt.experiments.pictures:ModellingTrial",
    "segment": "hdphmt.experiments.segmenting:SegmentingTrial",
}

MAX_CELLS = 10_000

logger = logging.getLogger("hdphmt")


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


@attrs.frozen(kw_only=True)
class Curve:
    """The metric `y` against `x`, a key of the grid."""

    x: str
    y: str
    log_x: bool = False
    per_item: bool = False
    x_label: str | None = None
    y_label: str | None = None


@attrs.frozen(kw_only=True)
class _Layout:
    title: str | None = None
    plugins: tuple[Path, ...] = ()
    curves: tuple[Curve, ...] = ()
    grid: Any = attrs.Factory(dict)
    cases: Any = attrs.Factory(dict)
    published: tuple[Any, ...] = ()


@attrs.frozen(kw_only=True, eq=False)
class Experiment:
    title: str
    cells: tuple[Cell, ...]
    curves: tuple[Curve, ...]
    published: tuple[dict[str, Any], ...]


def plan(path: Path, data: Path | None, reduced: bool, settings: Mapping[str, Any]) -> Experiment:
    """Paths start from the folder of the file, or for data from `data` if it is given."""
    table = read_toml(path)
    try:
        smaller = _table(table.pop("reduced", {}), "reduced")
        if reduced and not smaller:
            raise ConfigError("there is no [reduced] table.")
        if "grid" in table:
            table["grid"] = dict(_axes(table["grid"]))
        axes = set(table.get("grid", ()))
        # First, since changing a part's name asks the registry which settings it shares.
        for source, start in (table, path.parent), (settings, Path()):
            for file in build(_Layout, {"plugins": source.get("plugins", ())}, start).plugins:
                load_plugin_file(file)
        for changes in (smaller if reduced else {}, settings):
            table = _changed(table, changes)
        layout = _take(_Layout, table)
        fixed = axes - layout.grid.keys()
        layout = attrs.evolve(layout, curves=tuple(c for c in layout.curves if c.x not in fixed))
        cells = tuple(
            _make_cell(coordinates, own, path.parent.absolute(), data)
            for coordinates, own in _combinations(table, layout)
        )
        _check_report(layout, cells)
        _refuse_ignored_keys(cells)
    except InputError as error:
        raise ConfigError(f"{path}: {error}") from None
    title = (layout.title or path.stem) + (" (reduced)" if reduced else "")
    return Experiment(title=title, cells=cells, curves=layout.curves, published=layout.published)


def _paths_in(task: Task) -> list[Path]:
    """The files and folders that its settings name, at any depth."""
    settings = attrs.asdict(task, filter=lambda field, _: "fitted" not in field.metadata)
    return [value for _, value in leaves(settings) if isinstance(value, Path)]


def _take(record: type[Record], table: dict[str, Any]) -> Record:
    """Build a record from those keys of `table` that are its own, and remove them."""
    return build(record, {key: table.pop(key) for key in setting_fields(record) if key in table})


def _make_cell(
    coordinates: dict[str, Any], table: dict[str, Any], folder: Path, data: Path | None
) -> Cell:
    name = str(table.get("task"))
    tasks = [known for kind, known in registry().entries if kind == Task.kind]
    if "task" not in table:
        raise ConfigError(f"the key 'task' is missing. Choices: {', '.join(sorted(tasks))}.")
    if name not in tasks:
        raise ConfigError(f"task: {unknown('task', table.get('task'), tasks)}")
    typed = dict(leaves(table))
    from_preset, table = "preset" in table, expand(table, folder)
    task_keys = setting_fields(registry().find("task", name).part)
    valid = {
        "task",
        "preset",
        "data",
        "reduced",
        *setting_fields(_Layout),
        *setting_fields(_CellKeys),
    }
    for key in table.keys() - valid - task_keys.keys():
        raise ConfigError(unknown("key", key, valid | task_keys.keys()))
    required = {key for key, field in task_keys.items() if field.default is attrs.NOTHING}
    if name in TRIALS and not from_preset and (lacking := sorted(required - table.keys())):
        raise ConfigError(f'give {", ".join(lacking)}, or start from preset = "default".')
    data_folder = data.absolute() if data else folder
    own = _take(_CellKeys, table)
    try:
        protocol = resolve_name(TRIALS[name]) if name in TRIALS else Trial
        trial = build(protocol, table.pop("data", {}), data_folder)
        files = [(trial.names_in(path), stamp(path)) for path in trial.files()]
    except InputError as error:
        raise ConfigError(f"data: {error}") from None
    for figure in set(own.figures) - set(trial.FIGURES):
        raise ConfigError(f"figures: {unknown('figure', figure, trial.FIGURES)}")
    task = build_task(table, folder if name in TRIALS else data_folder)
    task = task.given({key: typed[key] for key in typed if not trial.ignored(task, key)})
    trial.check(task, own.figures)

    parts = [part for _, part in records_in(task) if isinstance(part, Part)]
    code = [*map(source_of, parts), *sorted(file.source.hex() for file in plugin_files())]
    for path in _paths_in(task):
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


def _table(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ConfigError(f"{key}: expected a table, not {value!r}.")
    return value


def _axes(grid: Any, prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """A dotted key without quotes is a nested table to TOML, and means the same here."""
    for key, values in _table(grid, "grid").items():
        if isinstance(values, dict):
            yield from _axes(values, f"{prefix}{key}.")
        elif isinstance(values, list) and values:
            if len(set(map(repr, values))) < len(values):
                raise ConfigError(f"grid.{prefix}{key}: a value is repeated in {values!r}.")
            yield prefix + key, values
        else:
            raise ConfigError(f"grid.{prefix}{key}: expected a list of values, not {values!r}.")


def _changed(table: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`override`, keeping the grid's dotted keys whole. Fixing a key of the grid takes it out."""
    grid = {key: values for key, values in table.get("grid", {}).items() if key not in changes}
    others = {}
    for key, value in changes.items():
        if key.partition(".")[0] == "grid":
            grid |= dict(_axes(value if key == "grid" else {key.removeprefix("grid."): value}))
        else:
            others[key] = value
    return {**override(table, others), "grid": grid}


def _combinations(
    table: dict[str, Any], layout: _Layout
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    cases = _table(layout.cases, "cases")
    count = max(len(cases), 1) * math.prod(map(len, layout.grid.values()))
    if count > MAX_CELLS:
        raise ConfigError(f"grid: {count:,} cells are over the limit of {MAX_CELLS:,}.")
    axes = [list(zip(repeat(key), values, _shown(values))) for key, values in layout.grid.items()]
    for name, case in (cases or {"": {}}).items():
        own = override(table, _table(case, f"cases.{name}"))
        for choices in product(*axes):
            point = {key: value for key, value, _ in choices}
            shown = {key: name for key, _, name in choices}
            yield ({"case": name} if cases else {}) | shown, override(own, point)


def _shown(values: list[Any]) -> list[Any]:
    """Of absolute paths, the results keep only as much as tells them apart."""
    folders = [
        Path(v).parent for v in values if isinstance(v, str | Path) and Path(v).is_absolute()
    ]
    return list(without_roots(values, [Path(os.path.commonpath(folders))] if folders else []))


def _check_report(layout: _Layout, cells: tuple[Cell, ...]) -> None:
    metrics = {metric for cell in cells for metric in cell.trial.metrics(cell.task)}
    axes = set(cells[0].coordinates) - {"seed"}
    for curve in layout.curves:
        if curve.y not in metrics:
            raise ConfigError(f"curves.y: {unknown('metric', curve.y, metrics)}")
        if curve.x not in axes:
            raise ConfigError(f"curves.x: {unknown('grid key', curve.x, axes)}")
    for entry in layout.published:
        _table(_table(entry, "published").get("where", {}), "published.where")
        for metric in entry.keys() - {"where"}:
            if metric not in metrics:
                raise ConfigError(f"published: {unknown('metric', metric, metrics)}")
            figures = entry[metric]
            for figure in figures.values() if isinstance(figures, dict) else [figures]:
                if isinstance(figure, bool) or not isinstance(figure, int | float):
                    raise ConfigError(f"published.{metric}: expected a number, not {figure!r}.")


def _refuse_ignored_keys(cells: Sequence[Cell]) -> None:
    """Refuse a key that every cell ignores. One that only some ignore may be a control."""
    for key, sets in comparisons(cells):
        reasons = [(alike[0], _why_ignored(key, alike)) for alike in sets]
        if not (ignored := [(cell, reason) for cell, reason in reasons if reason]):
            continue
        cell, reason = ignored[0]
        if len(ignored) == len(sets):
            raise ConfigError(f"grid: {key} has no effect, so its cells would be alike: {reason}")
        logger.warning("%s has no effect where %s: %s", key, _others(cell, key), reason)


def comparisons(cells: Sequence[Cell]) -> Iterator[tuple[str, list[list[Cell]]]]:
    """Each key that varies, with the sets of cells that differ in it alone."""
    for key in cells[0].coordinates if cells else ():
        by_others: dict[str, list[Cell]] = {}
        for cell in cells:
            by_others.setdefault(_others(cell, key), []).append(cell)
        sets = [alike for alike in by_others.values() if len(alike) > 1]
        if sets and key != "seed":
            yield key, sets


def _others(cell: Cell, key: str) -> str:
    return label_of({name: value for name, value in cell.coordinates.items() if name != key})


def _why_ignored(key: str, alike: Sequence[Cell]) -> str | None:
    if len({cell.key for cell in alike}) == 1:
        return "its values come to the same settings. A later key may replace it."
    reasons = [cell.trial.ignored(cell.task, key) for cell in alike]
    return reasons[0] if all(reasons) else None
