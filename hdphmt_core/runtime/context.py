"""`hdphmt.runtime`: the user's choice of back end, threads, progress and workers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

import attrs

from hdphmt_core.errors import InputError
from hdphmt_core.interfaces.backend import Backend
from hdphmt_core.runtime.execution import Cluster, Report, current_runtime, running, threads_for
from hdphmt_core.runtime.registry import plugin_files


@contextmanager
def runtime(
    *,
    backend: Backend | str | None = None,
    n_jobs: int | None = None,
    progress: bool | Report | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
) -> Iterator[None]:
    """Set how the calls inside the block run. None keeps the surrounding choice.

    Parameters
    ----------
    backend : str, optional
        "numba", or the slow NumPy "reference".
    n_jobs : int, optional
        Threads; -1 is all cores.
    progress : bool or callable, optional
        Whether to report on standard error. A function is called instead, with a loop's
        description, the items done and their total (0 if unknown). What it raises stops the work.
    checkpoints : path, optional
        A folder where chains save their state, and from which they resume.
    scheduler : str, optional
        The address of a dask scheduler, over whose workers training is spread.

    Yields
    ------
    None
        Within the block.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> with hdphmt.runtime(n_jobs=1):
    ...     hdphmt.denoise(np.eye(32), 0.1, preset="fast").shape
    (32, 32)
    """
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be a number of threads, or -1 for all; not {n_jobs!r}.")
    changes: dict[str, Any] = {
        "backend": backend,
        "threads": None if n_jobs is None else threads_for(int(n_jobs)),
        "progress": progress,
        "checkpoints": None if checkpoints is None else Path(checkpoints),
        "cluster": None if scheduler is None else Cluster(scheduler, plugin_files),
    }
    given = {key: value for key, value in changes.items() if value is not None}
    try:
        with running(attrs.evolve(current_runtime(), **given)):
            yield
    except SystemError as error:
        # numba wraps a Ctrl-C or a kill that reaches it in a kernel, once for each array returned.
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt | SystemExit):
            raise cause from None
        raise
    finally:
        if scheduler is not None:
            changes["cluster"].client.close()
