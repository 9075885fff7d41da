"""The workers of a dask scheduler."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from hdphmt_core.errors import InputError

CONNECT_SECONDS = 10


def _same(item: Any) -> Any:
    return item


def _map_chunk(function: "_Parcel", items: "_Parcel") -> list[Any]:
    return list(map(function.content, items.content))


class Cluster:
    """Everything is sent as a task, never scattered, so dask can redo what a lost worker held."""

    def __init__(self, address: str, plugins: Callable[[], object]) -> None:
        """`plugins()` gives what a worker must unpickle before a job's classes exist there."""
        self._plugins = plugins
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
            self.close()
            raise InputError(f"the scheduler at {address} has no workers. Start `dask worker`s.")
        self._held: weakref.WeakKeyDictionary[Any, dict[Any, list[Any]]] = (
            weakref.WeakKeyDictionary()
        )

    @property
    def size(self) -> int:
        """How many tasks can run at once."""
        return sum(self.client.nthreads().values())

    def close(self) -> None:
        self.client.close()

    def hold(self, owner: Any, key: Any, items: Callable[[], Iterable[Any]]) -> list[Any]:
        """Keep `items()` on the workers while `owner` lives. `map` takes the handles."""
        held = self._held.setdefault(owner, {})
        if key not in held:
            held[key] = [self._send(item) for item in items()]
        return held[key]

    def submit(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """A future for each item. The function travels to each worker once."""
        from distributed import Future

        shared = self._send(function)
        sent = (item if isinstance(item, Future) else self._packed(item) for item in items)
        return [self.client.submit(_Parcel.call, shared, item, pure=False) for item in sent]

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        yield from _results(self.submit(function, items))

    def map_chunks(
        self, function: Callable[[Any], Any], items: Iterable[Any], size: int
    ) -> Iterator[Any]:
        """`map`, with `size` items to a task."""
        shared, remaining = self._send(function), iter(items)
        submit = partial(self.client.submit, _map_chunk, shared, pure=False)
        chunks = iter(lambda: [*islice(remaining, size)], [])
        futures = [submit(self._packed(chunk)) for chunk in chunks]
        return chain.from_iterable(_results(futures))

    def _send(self, item: Any) -> Any:
        return self.client.submit(_same, self._packed(item), pure=False)

    def _packed(self, content: Any) -> "_Parcel":
        return _Parcel(self._plugins(), content)


def _results(futures: list[Any]) -> Iterator[Any]:
    """In order. Each future is let go, so that its worker can forget the result."""
    futures.reverse()
    while futures:
        yield futures.pop().result()


class _Parcel:
    """Keeps dask from searching an argument's lists and tuples for tasks of its own."""

    def __init__(self, plugins: object, content: Any) -> None:
        self.plugins = plugins  # first, so that they are unpickled before the content
        self.content = content

    def call(self, argument: "_Parcel") -> Any:
        return self.content(argument.content)
