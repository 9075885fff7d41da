"""`hdphmt.run`: do the cells that a result folder lacks, and write its tables and report."""

import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hdphmt._presets import as_settings
from hdphmt.experiments.cell import Cell
from hdphmt.experiments.labels import describe_point, slug
from hdphmt.experiments.plan import plan
from hdphmt.experiments.report import write_results
from hdphmt.experiments.tables import Result, write_text
from hdphmt.experiments.workers import Finished, run_cells
from hdphmt_core import InputError, progress
from hdphmt_core.errors import Error
from hdphmt_core.runtime.context import runtime
from hdphmt_core.runtime.files import atomic_write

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
        for finished in progress(run_cells(missing, folder, workers), "Cells", len(missing)):
            if finished.failure is None:
                _store(folder, cells[finished.key], finished)
            else:
                failures[finished.key] = finished.failure
                logger.error("Failed: %s: %s", cells[finished.key].label, finished.failure)
    results = [_read(folder, cell) for cell in experiment.cells if cell.key not in failures]
    rows = write_results(folder, experiment, results, failures)
    if failures:
        raise Error(
            f"{len(failures)} of {len(cells)} cells failed; see {folder / 'report.html'}. "
            "The same command tries only those again."
        )
    return rows


def _claim(folder: Path) -> None:
    try:
        visible = folder.is_dir() and any(
            not file.name.startswith(".") for file in folder.iterdir()
        )
        if visible and not (folder / "cells").is_dir():
            raise InputError(
                f"{folder} holds other files. Give a new folder, or an earlier result."
            )
        for name in ("cells", "cache", "figures"):
            (folder / name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write results to {folder}: {error.strerror}.") from error


def _file(folder: Path, cell: Cell) -> Path:
    return folder / "cells" / f"{cell.key}.json"


def _store(folder: Path, cell: Cell, finished: Finished) -> None:
    """The record goes last: a cell is done exactly when it exists."""
    # The key and the number keep apart what would otherwise have one name.
    place = describe_point(cell.coordinates)
    stems = {
        title: f"figures/{slug(title, place)}-{cell.key[:8]}-{number}"
        for number, title in enumerate(finished.figures)
    }
    for title, formats in finished.figures.items():
        for suffix, content in formats.items():
            with atomic_write(folder / f"{stems[title]}.{suffix}") as temporary:
                temporary.write_bytes(content)
    record = {"metrics": finished.metrics, "confusion": finished.confusion, "figures": stems}
    write_text(_file(folder, cell), json.dumps({**record, "config": cell.resolved()}, indent=1))


def _read(folder: Path, cell: Cell) -> Result:
    file = _file(folder, cell)
    try:
        record = json.loads(file.read_bytes())
        return Result(cell, record["metrics"], record["confusion"], record["figures"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged. Delete it, and run again.") from error
