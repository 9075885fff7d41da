"""A restoration as a dask graph: a task for each window, and one for each plane."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import uuid4

import attrs
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from hdphmt_core import Array
from hdphmt_core.runtime.execution import for_worker, thread_count
from hdphmt_core.runtime.plugin_files import plugin_files
from hdphmt_plugins.restore.blocks import Window
from hdphmt_plugins.restore.driver import Restoration, RestoredPlane
from hdphmt_plugins.restore.stack import float_type


class _Work:
    """What every window needs. As a class of its own, dask neither searches nor copies it."""

    def __init__(self, run: Callable[[Any], list[RestoredPlane]]) -> None:
        self.plugins = plugin_files()  # first, so that a worker loads them before the parts
        self.run = run


def lazy_results(restoration: Restoration, planes: Any, masks: Any, *, with_std: bool) -> list[Any]:
    """The mean and, if wanted, the deviation of `planes` (..., C, H, W), with nothing computed.

    `masks` is the stack's mask in that shape, if it is a dask array too.
    """
    stack, name = restoration.stack, f"hdphmt-{uuid4().hex}"
    every = list(restoration.windows())
    # The planes come through the graph, so their reader stays behind.
    bare = attrs.evolve(stack, read=np.empty, mask=stack.mask if masks is None else None)
    restore = partial(_restore, attrs.evolve(restoration, stack=bare), with_std)
    work = _Work(for_worker(restore, max(thread_count() // len(every), 1)))
    graph: dict[Any, Any] = {name: work}
    inputs = []
    sources: dict[int, list[tuple[int, int, float]]] = {}
    for at, window in enumerate(every):
        index = np.unravel_index(window.numbers, stack.shape) if stack.shape else ()
        box = tuple(slice(int(along.min()), int(along.max()) + 1) for along in index)
        parts = [one[box].rechunk(-1) for one in (planes, masks) if one is not None]
        inputs += parts
        keys = [(part.name, *[0] * part.ndim) for part in parts]
        graph[f"{name}-window", at] = (partial(_run, window, at == len(every) - 1), name, *keys)
        pairs = zip(window.numbers.ravel().tolist(), window.weights.ravel().tolist(), strict=True)
        for place, (number, weight) in enumerate(pairs):
            if weight > 0:
                sources.setdefault(number, []).append((at, place, weight))
    results, dtype = [], float_type(planes.dtype)
    plane_shape = (stack.plane_shape[0], *restoration.result_sides)
    chunks = (*((1,) * length for length in stack.shape), *((n,) for n in plane_shape))
    shared = HighLevelGraph.from_collections(name, graph, inputs)
    for field in ("mean", "std")[: 1 + with_std]:
        layer: dict[Any, Any] = {
            (f"{name}-{field}", *index, 0, 0, 0): (
                partial(_plane, field, len(index), sources[number]),
                *((f"{name}-window", at) for at, _, _ in sources[number]),
            )
            for number, index in enumerate(np.ndindex(stack.shape))
        }
        whole = HighLevelGraph(
            {**shared.layers, f"{name}-{field}": layer},
            {**shared.dependencies, f"{name}-{field}": {name}},
        )
        result: Any = da.Array(whole, f"{name}-{field}", chunks, dtype)  # type: ignore[no-untyped-call]
        results.append(result.rechunk(planes.chunks) if result.shape == planes.shape else result)
    return results


def _run(window: Window, is_last: bool, work: _Work, *parts: Array) -> list[RestoredPlane]:
    return work.run((window, is_last, parts))


def _restore(restoration: Restoration, with_std: bool, item: Any) -> list[RestoredPlane]:
    window, is_last, parts = item
    stack = restoration.stack
    order = np.sort(window.numbers, axis=None)

    def reader(part: Array) -> Callable[[int], Array]:
        flat = part.reshape(-1, *stack.plane_shape)
        return lambda number: flat[np.searchsorted(order, number)]

    pixels, *masks = map(reader, parts)
    own = attrs.evolve(stack, read=pixels, mask=masks[0] if masks else stack.mask)
    loaded = attrs.evolve(restoration, stack=own).read_window(window)
    restored = restoration.restore_window(window, *loaded, with_std=with_std)
    for line in restoration.measured.warnings if is_last else ():
        warnings.warn(line, stacklevel=1)
    return restored


def _plane(
    field: str, ndim: int, sources: list[tuple[int, int, float]], *windows: list[RestoredPlane]
) -> Array:
    """From its one window, or faded from the first into the second."""
    plane = windows[0][sources[0][1]]
    for window, (_, place, weight) in zip(windows[1:], sources[1:], strict=True):
        plane = plane.towards(window[place], weight)
    # A copy, so that the window can be let go.
    return np.array(getattr(plane, field), ndmin=ndim + 3)
