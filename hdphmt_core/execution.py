"""How the work is carried out, never what it gives: back end, threads, workers and so on."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from itertools import chain, islice
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
from tqdm import tqdm

from hdphmt_core.blas import serial_blas
from hdphmt_core.errors import InputError

if TYPE_CHECKING:
    from hdphmt_core.cluster import Cluster
    from hdphmt_core.interfaces.backend import Backend

Item = TypeVar("Item")
Result = TypeVar("Result")


@attrs.frozen
class Runtime:
    backend: "Backend | str" = "numba"
    threads: int | None = None
    progress: bool = False
    checkpoints: Path | None = None
    cluster: "Cluster | None" = None


_DEFAULT = Runtime()
_current = ContextVar("hdphmt_runtime", default=_DEFAULT)


def current_runtime() -> Runtime:
    return _current.get()


@contextmanager
def runtime(
    *,
    backend: "Backend | str | None" = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
) -> Iterator[None]:
    """Set how the calls inside the block run. None keeps the surrounding choice.

    `n_jobs` counts threads; -1 is all cores. `checkpoints` is a folder where chains save their
    state, and from which they resume. `scheduler` is the address of a dask scheduler, over whose
    workers training is spread.
    """
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs must be a number of threads, or -1 for all; not {n_jobs!r}.")
    changes: dict[str, Any] = {
        "backend": backend,
        "threads": None if n_jobs is None else _threads_for(int(n_jobs)),
        "progress": progress,
        "checkpoints": None if checkpoints is None else Path(checkpoints),
    }
    if scheduler is not None:
        from hdphmt_core.cluster import Cluster

        changes["cluster"] = Cluster(scheduler)
    given = {key: value for key, value in changes.items() if value is not None}
    token = _current.set(attrs.evolve(_current.get(), **given))
    try:
        with serial_blas.held():
            yield
    finally:
        _current.reset(token)
        if scheduler is not None:
            changes["cluster"].close()


class _Bar(tqdm):  # type: ignore[type-arg]
    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        # A message draws the bar early, and tqdm would not wipe one that closes within its delay.
        self.delay = 0
        return super().display(msg, pos)


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Show a bar on standard error while `items` are consumed, if the runtime asks for one."""
    if not _current.get().progress:
        return items
    # The delay keeps quick loops, which are most, from flashing a bar.
    seconds = 0.1 if sys.stderr.isatty() else 5.0  # a log file keeps every update
    return _Bar(items, description, total, leave=False, delay=0.3, mininterval=seconds)


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """Apply `function` on the runtime's threads, and yield the results in order.

    Only a few results are held at once. A map inside a map runs serially.
    """
    threads = thread_count()
    remaining = iter(items)
    first = list(islice(remaining, 2))
    with serial_blas.held():
        if threads == 1 or len(first) < 2:
            yield from map(function, chain(first, remaining))
            return
        # A pool per call costs 0.1 ms, and leaves no threads for a fork to lose.
        pool = ThreadPoolExecutor(threads)
        pending: deque[Future[Result]] = deque()
        try:
            for item in chain(first, remaining):
                pending.append(pool.submit(copy_context().run, _run_serially, function, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def distribute(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function` of each item in order, for items that are each seconds of work or more.

    They go to the runtime's cluster if it has one. Otherwise they run here in turn, each on all
    the threads.
    """
    cluster = _current.get().cluster
    return cluster.map(for_worker(function), items) if cluster else map(function, items)


def for_worker(function: Callable[[Item], Result], threads: int = 1) -> Callable[[Item], Result]:
    """`function` with the present back end and checkpoints, to be called in another process."""
    here = _current.get()
    folder = here.checkpoints.absolute() if here.checkpoints else None
    return partial(_run_within, Runtime(here.backend, threads, checkpoints=folder), function)


def thread_count() -> int:
    return _current.get().threads or _threads_for(-1)


def _run_within(settings: Runtime, function: Callable[[Item], Result], item: Item) -> Result:
    token = _current.set(settings)
    try:
        with serial_blas.held():
            return function(item)
    finally:
        _current.reset(token)


def _run_serially(function: Callable[[Item], Result], item: Item) -> Result:
    _current.set(attrs.evolve(_current.get(), threads=1, progress=False))
    return function(item)


@cache
def _cores() -> int:
    from joblib import cpu_count  # knows about affinity masks and container quotas

    return int(cpu_count())


def _threads_for(n_jobs: int) -> int:
    return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
