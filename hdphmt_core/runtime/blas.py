"""One BLAS thread for each of ours, and arrays that start on cache lines."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from threadpoolctl import OpenBLASController, ThreadpoolController

from hdphmt_core.arrays import Array

CACHE_LINE = 64

_lock = threading.Lock()
_before: list[list[tuple[Any, int]]] = []  # an entry for each holder; the first has the old limits
if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from another thread
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """`np.empty`, starting on a cache line."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:n_bytes].view(dtype).reshape(shape)


def aligned_copy(array: Array, dtype: DTypeLike = np.float32) -> Array:
    """A copy that starts on a cache line: a vector that straddles two loads half as fast."""
    copy = aligned(array.shape, dtype)
    copy[...] = array
    return copy


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg.cython_blas  # noqa: F401  (numba's BLAS must be loaded to be found)

    return ThreadpoolController()


@cache
def _libraries(per_thread: bool) -> list[Any]:
    """The BLAS libraries whose limit binds only the thread that sets it, or else the others."""

    def is_per_thread(library: Any) -> bool:
        uses_openmp = getattr(library, "threading_layer", "") == "openmp" and os.name == "posix"
        return library.internal_api == "mkl" or (library.internal_api == "openblas" and uses_openmp)

    found = _controller().select(user_api="blas").lib_controllers
    return [library for library in found if is_per_thread(library) == per_thread]


def _set_threads(counts: list[tuple[Any, int]]) -> list[tuple[Any, int]]:
    """Set each library's number of threads, and return the numbers that they had."""
    before = [(library, library.num_threads) for library, _ in counts]
    for library, count in counts:
        library.set_num_threads(count)
        # Else threadpoolctl ignores all other threads, the last holder among them.
        OpenBLASController.clear_controlling_thread()
    return before


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold the BLAS to one thread. A process-wide limit lasts until its last holder leaves."""
    with _lock:
        own = _set_threads([(library, 1) for library in _libraries(per_thread=True)])
        shared = [] if _before else _libraries(per_thread=False)
        _before.append(_set_threads([(library, 1) for library in shared]))
    try:
        yield
    finally:
        with _lock:
            _set_threads(own + _before.pop())
