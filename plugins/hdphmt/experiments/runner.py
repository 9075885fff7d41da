"""`hdphmt.run`: do the cells that a result folder lacks, and write its tables and report."""

import json
import logging
import os
import shutil
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from hdphmt._presets import as_settings
from hdphmt.experiments.plan import Cell, plan
from hdphmt.experiments.report import (
    Result,
    as_csv,
    describe_point,
    save_in_all_formats,
    slug,
    trace_rows,
    versions,
    write_results,
    write_text,
)
from hdphmt.experiments.trial import Outcome, without_folders
from hdphmt_core import InputError, progress
from hdphmt_core.errors import Error
from hdphmt_core.runtime.context import runtime
from hdphmt_core.runtime.execution import current_runtime, for_worker, thread_count
from hdphmt_core.runtime.registry import plugin_files

# A cell, with why it failed or else None.
Finished = tuple[Cell, str | None]

logger = logging.getLogger("hdphmt")


def run(
    config: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    reduced: bool = False,
    settings: Mapping[str, Any] | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    n_jobs: int | None = None,
    backend: str | None = None,
) -> list[dict[str, Any]]:
    """Run an experiment.

    If cells fail, the others are finished and reported before an `Error` is raised.

    Parameters
    ----------
    config : str or path
        The experiment's TOML file.
    output : str or path
        The result folder. Cells that it already holds are not done again.
    data : str or path, optional
        The folder that data paths start from. By default, the config's.
    reduced : bool
        Whether to apply the config's table `reduced`.
    settings : dict, optional
        Changes to the config's dotted keys.
    workers : int
        Local processes to spread the cells over.
    scheduler : str, optional
        The address of a dask scheduler to spread them over.
    n_jobs : int, optional
        Threads. By default, all cores.
    backend : str, optional
        "numba", or the slow NumPy "reference".

    Returns
    -------
    list of dict
        The rows of metrics.csv.

    Examples
    --------
    >>> import pathlib, hdphmt
    >>> text = 'task = "denoise" \\n preset = "fast" \\n data = { sigma = 25, crop = 64 }'
    >>> _ = pathlib.Path("try.toml").write_text(text)
    >>> hdphmt.run("try.toml", "results")[0]["psnr"] > 25
    True
    """
    if not isinstance(config, str | os.PathLike):
        raise InputError("config must be the path of a TOML file. `settings` changes its keys.")
    data_folder = None if data is None else Path(data)
    experiment = plan(Path(config), data_folder, reduced, as_settings(settings))
    if not isinstance(workers, int) or workers < 1:
        raise InputError(f"workers must be a whole number from 1, not {workers!r}.")
    folder, failures = Path(output), {}
    cells = {cell.key: cell for cell in experiment.cells}
    with runtime(backend=backend, n_jobs=n_jobs, scheduler=scheduler):
        _claim(folder)
        missing = [cell for cell in cells.values() if not _file(folder, cell).exists()]
        logger.info("%d of %d cells to run.", len(missing), len(cells))
        for cell, failure in progress(_run_cells(missing, folder, workers), "Cells", len(missing)):
            if failure is None:
                shutil.rmtree(_checkpoints(folder, cell), ignore_errors=True)
            else:
                failures[cell.key] = failure
                logger.error("Failed: %s: %s", cell.label, failure)
    results = [_read(folder, cell) for cell in experiment.cells if cell.key not in failures]
    rows = write_results(folder, experiment, results, failures)
    if failures:
        raise Error(
            f"{len(failures)} of {len(cells)} cells failed; see {folder / 'report.html'}. "
            "The same command tries only those again."
        )
    return rows


def _claim(folder: Path) -> None:
    """Take an empty folder or an earlier result, which its list of versions marks as one."""
    marker, is_result = folder / "versions.json", False
    with suppress(OSError, ValueError, TypeError):
        is_result = {"python", "numba", "hdphmt"} <= set(json.loads(marker.read_bytes()))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not is_result and any(not file.name.startswith(".") for file in folder.iterdir()):
            raise InputError(
                f"{folder} holds other files. Give a new folder, or an earlier result."
            )
        write_text(marker, json.dumps(versions(), indent=1))
        for name in ("cells", "cache", "figures", "models"):
            (folder / name).mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write results to {folder}: {error.strerror}.") from error


def _file(folder: Path, cell: Cell) -> Path:
    return folder / "cells" / f"{cell.key}.json"


def _checkpoints(folder: Path, cell: Cell) -> Path:
    return folder / "cache" / f"checkpoints-{cell.key}"


def _run_cells(cells: Sequence[Cell], folder: Path, workers: int) -> Iterator[Finished]:
    """Yield each cell as it finishes, in any order. One that fails stops no other."""
    job, cluster = partial(_run_cell, folder.absolute()), current_runtime().cluster
    # With fewer cells than workers it is each cell's pictures, categories and sweeps that spread.
    if cluster and len(cells) >= cluster.size:
        import distributed

        futures = dict(zip(cluster.submit(for_worker(job), cells), cells, strict=True))
        for future in distributed.as_completed(list(futures), loop=cluster.client.loop):
            try:
                yield futures[future], future.result()
            except Exception as error:  # every worker that tried it died, or cannot unpickle it
                yield futures[future], f"{type(error).__name__}: {error}"
    elif workers > 1 and not cluster:
        yield from _in_processes(for_worker(job, max(1, thread_count() // workers)), cells, workers)
    else:
        yield from zip(cells, map(job, cells), strict=True)


def _in_processes(
    job: Callable[[Cell], str | None], cells: Sequence[Cell], workers: int
) -> Iterator[Finished]:
    """A death takes the whole pool with it. The rest run in one process, to find any to blame."""
    from joblib.externals.loky import ProcessPoolExecutor

    waiting, workers = list(cells), min(workers, len(cells))
    is_retry = False
    while waiting:
        theirs, ours = Pipe(duplex=False)
        pool = ProcessPoolExecutor(workers, initializer=_end_with, initargs=(theirs,))
        try:
            futures = {pool.submit(_with_plugins, plugin_files(), job, one): one for one in waiting}
            for future in as_completed(futures):
                with suppress(BrokenExecutor):
                    yield futures[future], future.result()
                    waiting.remove(futures[future])
        finally:
            pool.shutdown(kill_workers=True)
            ours.close()
        if waiting and is_retry:
            yield waiting.pop(0), "its worker process crashed or was killed."
        workers, is_retry = 1, True


def _end_with(parent: Any) -> None:
    """In a worker: exit when the parent's end of a pipe closes, as it does if that is killed."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            parent.recv()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _with_plugins(_files: object, job: Callable[[Cell], str | None], cell: Cell) -> str | None:
    """The files come first, so that they are unpickled, and thereby run, before the cell."""
    return job(cell)


def _run_cell(folder: Path, cell: Cell) -> str | None:
    """Run it and store it, or say why that failed."""
    try:
        with (
            runtime(checkpoints=_checkpoints(folder, cell), progress=False),
            warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught,
        ):
            outcome = cell.trial.run(cell.task, cell.seed, cell.figures, folder / "cache")
        warned = dict.fromkeys(without_folders(str(one.message), cell.roots) for one in caught)
        _store(folder, cell, outcome, list(warned))
    except Error as error:
        return str(error)
    except Exception:  # a plugin's own fault, whose author needs to see where
        return traceback.format_exc()
    return None


def _store(folder: Path, cell: Cell, outcome: Outcome, warned: list[str]) -> None:
    """The record goes last: a cell is done exactly when it exists."""
    # The key and the number keep apart what would otherwise have one name.
    place, stems = describe_point(cell.coordinates), {}
    for number, (title, figure) in enumerate(outcome.figures.items()):
        stems[title] = f"figures/{slug(title, place)}-{cell.key[:8]}-{number}"
        save_in_all_formats(figure, folder / stems[title])
    if outcome.save:
        outcome.save(folder / "models" / f"{cell.key}.npz")
    if rows := trace_rows(outcome.traces):
        write_text(folder / "models" / f"{cell.key}-trace.csv", as_csv(rows))
    record = {"metrics": outcome.metrics, "confusion": outcome.confusion, "figures": stems}
    text = json.dumps({**record, "warnings": warned, "config": cell.config}, indent=1)
    write_text(_file(folder, cell), text)


def _read(folder: Path, cell: Cell) -> Result:
    file = _file(folder, cell)
    try:
        record = json.loads(file.read_bytes())
        del record["config"]
        return Result(cell, **record)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is damaged. Delete it, and run again.") from error
