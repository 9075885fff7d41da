"""How the work is carried out, never what it gives: back end, threads, workers and so on."""

import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from copy import copy
from functools import cache, partial
from itertools import chain, islice
from operator import length_hint
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4
from weakref import WeakKeyDictionary

import attrs
import numpy as np
from tqdm import tqdm

from hdphmt_core.errors import InputError
from hdphmt_core.runtime.blas import serial_blas

if TYPE_CHECKING:
    from hdphmt_core.interfaces.backend import Backend

Item = TypeVar("Item")
Result = TypeVar("Result")
Report = Callable[[str, int, int], None]

LOG_SECONDS = 30.0  # between the lines of progress that a log file gets
CONNECT_SECONDS = 10


@attrs.frozen
class Runtime:
    backend: "Backend | str" = "numba"
    threads: int | None = None
    progress: bool | Report = False
    checkpoints: Path | None = None
    cluster: "Cluster | None" = None
    # The back end, once its name has been looked up: that takes longer than many a kernel.
    found: "list[Backend]" = attrs.field(factory=list, init=False, eq=False, repr=False)


_current = ContextVar("hdphmt_runtime", default=Runtime())  # noqa: B039  (it is frozen)


def current_runtime() -> Runtime:
    return _current.get()


class _Bar(tqdm):  # type: ignore[type-arg]
    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        # A message draws the bar early, and tqdm would not wipe one that closes within its delay.
        self.delay = 0
        return super().display(msg, pos)


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Report on standard error while `items` are consumed, if the runtime asks for it.

    A terminal gets a bar, and a log file a line now and then. Give the `total` of items that have
    no length.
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

    Only a few results are held at once. A map inside a map runs serially. For items that take much
    memory, `at_once` limits how many run at a time, and they share the threads out.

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
    with serial_blas():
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
    """Map a function over items that are each seconds of work or more, and keep their order.

    They go to the runtime's cluster if it has one. Otherwise they run here in turn, each on all the
    threads. Lighter items go to a worker a `chunk` at a time, or here to a thread each.
    """
    cluster = _current.get().cluster
    if cluster is None:
        return parallel_map(function, items) if chunk else map(function, items)
    remaining, remote = iter(items), for_worker(function)
    chunks = iter(lambda: list(islice(remaining, chunk or 1)), [])
    results = cluster.map(lambda some: [*map(remote, some)], chunks, "chunk" if chunk else "call")
    return chain.from_iterable(results)


def for_worker(function: Callable[[Item], Result], threads: int = 1) -> Callable[[Item], Result]:
    """`function` with the present back end and checkpoints, to be called in another process."""
    here = _current.get()
    folder = here.checkpoints.absolute() if here.checkpoints else None
    return partial(_run_within, Runtime(here.backend, threads, checkpoints=folder), function)


def thread_count() -> int:
    """Say how many threads the present call may use, for a library that has its own."""
    return _current.get().threads or threads_for(-1)


@contextmanager
def running(settings: Runtime) -> Iterator[None]:
    token = _current.set(settings)
    try:
        with serial_blas():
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
def threads_for(n_jobs: int) -> int:
    if n_jobs > 0:
        return n_jobs
    from joblib import cpu_count  # knows about affinity masks and container quotas

    return max(1, int(cpu_count()) + 1 + n_jobs)


class Parcel:
    """Content for a dask worker, wrapped so that dask does not search it for tasks of its own."""

    def __init__(self, plugins: object, content: Any) -> None:
        self.plugins = plugins  # first, so that they are unpickled before the content
        self.content = content

    def call(self, argument: "Parcel") -> Any:
        return self.content(argument.content)


class Cluster:
    """A dask scheduler. Everything is sent as a task, so dask can redo what a lost worker held."""

    def __init__(self, address: str, plugins: Callable[[], object]) -> None:
        """`plugins()` gives what a worker must unpickle before a job's classes exist there."""
        try:
            from distributed import Client
        except ImportError as error:
            raise InputError(
                'a scheduler needs dask. In the checkout, run: pip install ".[cluster]"'
            ) from error
        try:
            self.client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a dask scheduler at {address!r}: {error}") from error
        if not self.size:
            self.client.close()
            raise InputError(f"the scheduler at {address} has no workers. Start `dask worker`s.")
        self._plugins = plugins
        self._held = WeakKeyDictionary[Any, dict[Any, list[Any]]]()

    @property
    def size(self) -> int:
        """How many tasks can run at once."""
        return sum(self.client.nthreads().values())

    def hold(self, owner: Any, key: Any, items: Callable[[], Iterable[Any]]) -> list[Any]:
        """Keep `items()` on the workers while `owner` lives. `map` takes the handles."""
        held = self._held.setdefault(owner, {})
        if key not in held:
            held[key] = [self._send(item) for item in items()]
        return held[key]

    def submit(self, function: Callable[[Any], Any], items: Any, name: str = "call") -> list[Any]:
        """A future for each item, under `name` on the dashboard. The function is sent once."""
        from distributed import Future

        shared = self._send(function)
        sent = (one if isinstance(one, Future) else Parcel(self._plugins(), one) for one in items)
        return [
            self.client.submit(Parcel.call, shared, one, key=f"{name}-{uuid4()}") for one in sent
        ]

    def map(self, function: Callable[[Any], Any], items: Any, name: str = "call") -> Iterator[Any]:
        """In order. Each future is let go, so that its worker can forget the result."""
        futures = deque(self.submit(function, items, name))
        while futures:
            yield futures.popleft().result()

    def _send(self, item: Any) -> Any:
        """A future whose value is the item's parcel."""
        return self.client.submit(copy, Parcel(self._plugins(), item), pure=False)
