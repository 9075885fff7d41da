"""Whether each key of a grid can change a result. If not, its ablation says nothing."""

import logging
from collections.abc import Iterator, Sequence

from hdphmt.experiments.cell import Cell, label_of
from hdphmt.experiments.tables import Result
from hdphmt_core import ConfigError

logger = logging.getLogger("hdphmt")


def refuse_idle_keys(cells: Sequence[Cell]) -> None:
    """Refuse a key that no cell heeds. One that only some heed may be a control, and is logged."""
    for key, sweeps in _sweeps(cells):
        reasons = [(sweep[0], _why_idle(key, sweep)) for sweep in sweeps]
        if not (idle := [(cell, reason) for cell, reason in reasons if reason]):
            continue
        cell, reason = idle[0]
        if len(idle) == len(sweeps):
            raise ConfigError(f"grid: {key} has no effect, so its cells would be alike: {reason}")
        logger.warning("%s has no effect where %s: %s", key, _others(cell, key), reason)


def idle_keys(results: Sequence[Result]) -> list[str]:
    """A sentence for each key that changed no figure, though no part said that it would not."""
    figures = {
        result.cell.key: [
            {name: value for name, value in row.items() if name != "seconds"}
            for row in result.metrics.values()
        ]
        for result in results
    }
    return [
        f"Every value of {key} gave exactly the same figures. The chosen parts may ignore it."
        for key, sweeps in _sweeps([result.cell for result in results])
        if all(figures[cell.key] == figures[sweep[0].key] for sweep in sweeps for cell in sweep)
    ]


def _sweeps(cells: Sequence[Cell]) -> Iterator[tuple[str, list[list[Cell]]]]:
    """Each key that varies, with the sets of cells that differ in it alone."""
    for key in cells[0].coordinates if cells else ():
        by_others: dict[str, list[Cell]] = {}
        for cell in cells:
            by_others.setdefault(_others(cell, key), []).append(cell)
        sweeps = [sweep for sweep in by_others.values() if len(sweep) > 1]
        if sweeps and key != "seed":
            yield key, sweeps


def _others(cell: Cell, key: str) -> str:
    return label_of({name: value for name, value in cell.coordinates.items() if name != key})


def _why_idle(key: str, sweep: Sequence[Cell]) -> str | None:
    if len({cell.key for cell in sweep}) == 1:
        return "its values come to the same settings. A later key may replace it."
    reasons = [cell.trial.ignored(cell.task, key) for cell in sweep]
    return reasons[0] if all(reasons) else None
