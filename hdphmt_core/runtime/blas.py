"""Getting the most from the BLAS: one thread for each of ours, and arrays as it likes them."""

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
# OpenBLAS's AVX-512 kernels do a product of up to a million multiplications without packing its
# factors. That is a third faster if their rows start on cache lines, and far slower if not.
_UNPACKED_ARCHITECTURES = ("SkylakeX", "Cooperlake", "SapphireRapids")
_MAX_UNPACKED = 10**6
_UNPACKED_ROWS = range(24, 257, 12)


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """`np.empty`, starting on a cache line."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:n_bytes].view(dtype).reshape(shape)


def aligned_copy(array: Array, dtype: DTypeLike) -> Array:
    copy = aligned(array.shape, dtype)
    copy[...] = array
    return copy


@cache
def product_rows(side: int, dtype: np.dtype[Any]) -> int | None:
    """The most rows to multiply by an aligned square matrix without packing, where that pays."""
    found = {library.get("architecture") for library in _controller().info()}
    if side * dtype.itemsize % CACHE_LINE or found.isdisjoint(_UNPACKED_ARCHITECTURES):
        return None
    return max((rows for rows in _UNPACKED_ROWS if rows * side**2 <= _MAX_UNPACKED), default=None)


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


class _SerialBlas:
    """Holds the BLAS to one thread. Where the limit is process-wide, its holders are counted."""

    def __init__(self) -> None:
        self.holders = 0
        self.before: list[tuple[Any, int]] = []
        self.renew_lock()

    def renew_lock(self) -> None:
        self.lock = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self.lock:
            own = _set_threads([(library, 1) for library in _libraries(per_thread=True)])
            if self.holders == 0:
                self.before = _set_threads(
                    [(library, 1) for library in _libraries(per_thread=False)]
                )
            self.holders += 1
        try:
            yield
        finally:
            with self.lock:
                self.holders -= 1
                _set_threads(own if self.holders else own + self.before)


serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.renew_lock)
