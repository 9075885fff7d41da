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
from hdphmt_core.runtime.execution import Parcel, for_worker, thread_count
from hdphmt_core.runtime.registry import plugin_files
from hdphmt_plugins.restore.blocks import Window
from hdphmt_plugins.restore.pipeline import Restoration, RestoredPlane
from hdphmt_plugins.restore.stack import float_type


def lazy_results(restoration: Restoration, planes: Any, masks: Any, *, with_std: bool) -> list[Any]:
    """The mean and, if wanted, the deviation of `planes` (..., C, H, W), with nothing computed.

    `masks` is the stack's mask in that shape, if it is a dask array too.
    """
    stack, name = restoration.stack, f"hdphmt-{uuid4().hex}"
    every = list(restoration.windows())
    # The planes come through the graph, so their reader stays behind.
    bare = attrs.evolve(stack, read=np.empty, mask=stack.mask if masks is None else None)
    restore = partial(_restore, attrs.evolve(restoration, stack=bare), with_std)
    threads = max(thread_count() // len(every), 1)
    graph: dict[Any, Any] = {f"{name}-work": Parcel(plugin_files(), for_worker(restore, threads))}
    inputs = []
    sources: dict[int, list[tuple[int, int, float]]] = {}
    for at, window in enumerate(every):
        index = np.unravel_index(window.numbers, stack.shape) if stack.shape else ()
        box = tuple(slice(int(along.min()), int(along.max()) + 1) for along in index)
        parts = [one[box].rechunk(-1) for one in (planes, masks) if one is not None]
        inputs += parts
        keys = [(part.name, *[0] * part.ndim) for part in parts]
        graph[f"{name}-window", at] = (
            partial(_run, window, window is every[-1]),
            f"{name}-work",
            *keys,
        )
        pairs = zip(window.numbers.ravel().tolist(), window.weights.ravel().tolist(), strict=True)
        for place, (number, weight) in enumerate(pairs):
            if weight > 0:
                sources.setdefault(number, []).append((at, place, weight))
    fields = ("mean", "std") if with_std else ("mean",)  # along a first axis
    for at, field in enumerate(fields):
        for number, index in enumerate(np.ndindex(stack.shape)):
            windows = [(f"{name}-window", window) for window, _, _ in sources[number]]
            plane = partial(_plane, field, len(index) + 4, sources[number])
            graph[name, at, *index, 0, 0, 0] = (plane, *windows)
    plane_shape = (stack.plane_shape[0], *restoration.result_sides)
    chunks = (*((1,) * n for n in (len(fields), *stack.shape)), *((n,) for n in plane_shape))
    whole = HighLevelGraph.from_collections(name, graph, inputs)
    results: Any = da.Array(whole, name, chunks, float_type(planes.dtype))  # type: ignore[no-untyped-call]
    return [one.rechunk(planes.chunks) if one.shape == planes.shape else one for one in results]


def _run(window: Window, is_last: bool, work: Parcel, *parts: Array) -> Any:
    return work.content((window, is_last, parts))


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
    return np.array(getattr(plane, field), ndmin=ndim)
