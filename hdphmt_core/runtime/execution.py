"""How the work is carried out, never what it gives: back end, threads, workers and so on."""

import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from itertools import chain, islice
from operator import length_hint
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import numpy as np
from tqdm import tqdm

from hdphmt_core.runtime.blas import serial_blas

if TYPE_CHECKING:
    from hdphmt_core.interfaces.backend import Backend
    from hdphmt_core.runtime.cluster import Cluster

Item = TypeVar("Item")
Result = TypeVar("Result")
Report = Callable[[str, int, int], None]

# Between the lines of progress that a log file gets.
LOG_SECONDS = 30.0


@attrs.frozen
class Runtime:
    backend: "Backend | str" = "numba"
    threads: int | None = None
    progress: bool | Report = False
    checkpoints: Path | None = None
    cluster: "Cluster | None" = None


_DEFAULT = Runtime()
_current = ContextVar("hdphmt_runtime", default=_DEFAULT)


def current_runtime() -> Runtime:
    return _current.get()


class _Bar(tqdm):  # type: ignore[type-arg]
    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        # A message draws the bar early, and tqdm would not wipe one that closes within its delay.
        self.delay = 0
        return super().display(msg, pos)


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Report on standard error while `items` are consumed, if the runtime asks for it.

    A terminal gets a bar, and a log file a line now and then.

    Parameters
    ----------
    items : iterable
        What is worked through.
    description : str
        A word for it.
    total : int, optional
        Their number, if they have no length.

    Returns
    -------
    iterable
        The same items.
    """
    wanted = _current.get().progress
    if callable(wanted):
        return _reported(items, description, total or length_hint(items), wanted)
    if not wanted or logging.getLogger("hdphmt.progress").disabled:
        return items
    if not sys.stderr.isatty():
        return _logged(items, description, total or length_hint(items))
    # The delay keeps quick loops, which are most, from flashing a bar.
    return _Bar(items, description, total, leave=False, delay=0.3)


def _reported(
    items: Iterable[Item], description: str, total: int, report: Report
) -> Iterator[Item]:
    report(description, 0, total)
    for done, item in enumerate(items, 1):
        yield item
        report(description, done, total)


def _logged(items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    start = last = time.monotonic()
    form = "{desc}: {n} of {total}, about {remaining} left" if total else "{desc}: {n} so far"
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - last >= LOG_SECONDS:
            line = tqdm.format_meter(done, total, now - start, prefix=description, bar_format=form)
            print(line, file=sys.stderr, flush=True)
            last = now


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], *, at_once: int | None = None
) -> Generator[Result, None, None]:
    """Apply `function` on the runtime's threads, and yield the results in order.

    Only a few results are held at once. A map inside a map runs serially, unless `at_once` is set.

    Parameters
    ----------
    function : callable
        Of one item.
    items : iterable
        What to map over.
    at_once : int, optional
        For items that take much memory: how many run at a time. They share the threads out.

    Yields
    ------
    object
        Each result.

    Examples
    --------
    >>> list(parallel_map(abs, [-1, 2]))
    [1, 2]
    """
    _keep_freed_memory()
    allowed = thread_count()
    threads = min(allowed, at_once or allowed)
    remaining = iter(items)
    first = list(islice(remaining, 2))
    with serial_blas.held():
        if threads == 1 or len(first) < 2:
            yield from map(function, chain(first, remaining))
            return
        inner = attrs.evolve(_current.get(), threads=allowed // threads, progress=False)
        # A pool per call costs 0.1 ms, and leaves no threads for a fork to lose.
        pool = ThreadPoolExecutor(threads)
        pending: deque[Future[Result]] = deque()
        try:
            for item in chain(first, remaining):
                pending.append(pool.submit(copy_context().run, _run_within, inner, function, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def distribute(
    function: Callable[[Item], Result], items: Iterable[Item], chunk: int | None = None
) -> Iterator[Result]:
    """Map a function over items that are each seconds of work or more.

    They go to the runtime's cluster if it has one. Otherwise they run here in turn, each on all the
    threads.

    Parameters
    ----------
    function : callable
        Of one item.
    items : iterable
        What to map over.
    chunk : int, optional
        For lighter items: they go to a worker so many at a time, or here to a thread each.

    Returns
    -------
    iterator
        The results, in order.
    """
    cluster = _current.get().cluster
    if chunk and cluster:
        return cluster.map_chunks(for_worker(function), items, chunk)
    if chunk:
        return parallel_map(function, items)
    return cluster.map(for_worker(function), items) if cluster else map(function, items)


def for_worker(function: Callable[[Item], Result], threads: int = 1) -> Callable[[Item], Result]:
    """`function` with the present back end and checkpoints, to be called in another process."""
    here = _current.get()
    folder = here.checkpoints.absolute() if here.checkpoints else None
    return partial(_run_within, Runtime(here.backend, threads, checkpoints=folder), function)


def thread_count() -> int:
    """Say how many threads the present call may use.

    Returns
    -------
    int
        For a library that has threads of its own.
    """
    return _current.get().threads or threads_for(-1)


@contextmanager
def running(settings: Runtime) -> Iterator[None]:
    token = _current.set(settings)
    try:
        with serial_blas.held():
            yield
    finally:
        _current.reset(token)


def _run_within(settings: Runtime, function: Callable[[Item], Result], item: Item) -> Result:
    with running(settings):
        return function(item)


@cache
def _keep_freed_memory() -> None:
    """glibc reuses blocks up to the size of the largest that was freed, to 32 MB (see mallopt).

    Larger ones are paged in anew each time, which takes a third of a quick denoising.
    """
    np.empty(31 * 2**20, np.uint8)


@cache
def _cores() -> int:
    from joblib import cpu_count  # knows about affinity masks and container quotas

    return int(cpu_count())


def threads_for(n_jobs: int) -> int:
    return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
