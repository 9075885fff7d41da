"""Running cells here, in local processes or on a cluster. One that fails stops no other."""

import shutil
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from functools import partial
from io import BytesIO
from pathlib import Path

import attrs

from hdphmt.experiments.cell import Cell
from hdphmt_core.errors import Error
from hdphmt_core.runtime.context import runtime
from hdphmt_core.runtime.execution import current_runtime, for_worker, thread_count
from hdphmt_core.runtime.plugin_files import plugin_files

FIGURE_FORMATS = ("png", "pdf")


@attrs.frozen(kw_only=True)
class Finished:
    """A cell's outcome, with its figures rendered by title and format; or else its `failure`."""

    key: str
    metrics: dict[str, dict[str, float]] = attrs.Factory(dict)
    confusion: list[list[int]] | None = None
    figures: dict[str, dict[str, bytes]] = attrs.Factory(dict)
    failure: str | None = None


def run_cells(cells: Sequence[Cell], folder: Path, workers: int) -> Iterator[Finished]:
    """Yield each cell as it finishes, in any order."""
    job, cluster = partial(_run_cell, folder.absolute()), current_runtime().cluster
    # With fewer cells than workers it is each cell's pictures, categories and sweeps that spread.
    if cluster and len(cells) >= cluster.size:
        from distributed import as_completed

        keys = dict(zip(cluster.submit(for_worker(job), cells), cells, strict=True))
        for future in as_completed(list(keys), loop=cluster.client.loop):
            try:
                yield future.result()
            except Exception as error:  # every worker that tried it died, or cannot unpickle it
                yield Finished(key=keys[future].key, failure=f"{type(error).__name__}: {error}")
    elif workers > 1 and not cluster:
        yield from _in_processes(cells, folder, workers)
    else:
        yield from map(job, cells)


def _in_processes(cells: Sequence[Cell], folder: Path, workers: int) -> Iterator[Finished]:
    from joblib import Parallel, delayed

    run = for_worker(partial(_run_cell, folder.absolute()), max(1, thread_count() // workers))
    job = delayed(partial(_with_plugins, plugin_files(), run))
    pool = partial(
        Parallel, workers, batch_size=1, max_nbytes=None, return_as="generator_unordered"
    )
    remaining = {cell.key: cell for cell in cells}
    try:
        for finished in pool()(map(job, cells)):
            del remaining[finished.key]
            yield finished
    except BrokenExecutor:
        # A death takes the whole pool with it. One cell at a time shows whether one was to blame.
        for cell in remaining.values():
            try:
                yield from pool()([job(cell)])
            except BrokenExecutor:
                yield Finished(key=cell.key, failure="its worker process crashed or was killed.")


def _with_plugins(_files: object, run: Callable[[Cell], Finished], cell: Cell) -> Finished:
    """The files come first, so that they are unpickled, and thereby run, before the cell."""
    return run(cell)


def _run_cell(folder: Path, cell: Cell) -> Finished:
    checkpoints = folder / "cache" / f"checkpoints-{cell.key}"
    try:
        with runtime(checkpoints=checkpoints, progress=False):
            outcome = cell.trial.run(cell.task, cell.seed, cell.figures, folder / "cache")
        figures: dict[str, dict[str, bytes]] = {title: {} for title in outcome.figures}
        for title, figure in outcome.figures.items():
            for suffix in FIGURE_FORMATS:
                figure.savefig(rendered := BytesIO(), format=suffix)
                figures[title][suffix] = rendered.getvalue()
    except Error as error:
        return Finished(key=cell.key, failure=str(error))
    except Exception:  # a plugin's own fault, whose author needs to see where
        return Finished(key=cell.key, failure=traceback.format_exc())
    shutil.rmtree(checkpoints, ignore_errors=True)
    return Finished(
        key=cell.key, metrics=outcome.metrics, confusion=outcome.confusion, figures=figures
    )
