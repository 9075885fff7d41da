"""What the hand-written vector code gains over plain loops: python benchmarks/vector_code.py"""

from timeit import repeat

import numba
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.vector_code import correlate_8, dot_5_by_20, multiply

REPEATS = 2000
jit = numba.njit(fastmath=True)


@jit
def product(out: Array, first: Array, second: Array, is_plain: bool) -> None:
    """(32, 64) times (64, 64), as in a group's filter."""
    for _ in range(REPEATS):
        for row in range(0, 32, 1 if is_plain else 4):
            if is_plain:
                out[row] = 0
                for step in range(64):
                    for column in range(out.shape[1]):
                        out[row, column] += first[row, step] * second[step, column]
            else:
                multiply(out, row * 64, first, row * 64, 64, 1, second, 0, 64, 64)


@jit
def correlation(out: Array, taps: Array, plane: Array, is_plain: bool) -> None:
    """An 8 x 8 patch with 8 x 16 places, as in matching."""
    for _ in range(REPEATS):
        if not is_plain:
            correlate_8(out, 0, 64, plane, 32, 0, 64)
            continue
        for row, down, across in np.ndindex(8, 8, 8):
            source, tap = plane.ravel()[(row + down) * 64 + across :], plane[down, 32 + across]
            for column in range(out.shape[1] // 4):
                out[row, column] += tap * source[column]


@jit
def class_filter(out: Array, taps: Array, plane: Array, is_plain: bool) -> None:
    """100 taps at a pixel, as in the correction."""
    flat_taps, flat = taps.ravel(), plane.ravel()
    for at in range(100 * REPEATS):
        start, total = at % 2048, np.float32(0)
        if is_plain:
            for row in range(5):
                for lane in range(20):
                    place = np.uint64(start + 64 * row + lane)
                    total += flat_taps[np.uint64(start + 20 * row + lane)] * flat[place]
        else:
            total = dot_5_by_20(taps, start, plane, start, 64)
        out[0, at % 64] = total


if __name__ == "__main__":
    arrays = np.random.default_rng(0).random((3, 64, 64), np.float32)
    for kernel in product, correlation, class_filter:
        plain, written = (
            min(repeat(lambda k=kernel, p=is_plain: k(*arrays, p), number=1))
            for is_plain in (True, False)
        )
        print(f"{kernel.__name__}: {plain / written:.1f} times as fast as the plain loop")
