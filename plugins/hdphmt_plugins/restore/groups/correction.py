"""A last, learned correction: a linear filter for each class of pixel, as in RAISR.

Romano, Isidoro and Milanfar (2017) sort pixels by the local gradient. Here each table of filters
sorts them in its own way, and corrects what the tables before it left, from the estimate, the
residual and the two stages' disagreement. `benchmarks/fitting/correction.py` fits the filters.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import attrs
import numpy as np

from hdphmt_core import Array, parallel_map, read_arrays
from hdphmt_plugins.restore.blur import blur, interleaved, mirrored
from hdphmt_plugins.restore.groups.kernels import FAR_STEP, NEAR_REACH, filter_by_class

FOLDER = Path(__file__).with_name("corrections")
N_ANGLES = 16
# The filters are linear, and far stronger edges than they were fitted to would mislead them. So a
# correction is held to this many posterior deviations.
_MAX_DEVIATIONS = 1.0
_BAND_ROWS, _HALO = 256, 16


@attrs.frozen(eq=False)
class Planes:
    """One component (H, W), in units of the noise: the estimates of the `tree`, of the `groups`
    and of both, and the tree's `variance`."""

    noisy: Array
    tree: Array
    groups: Array
    variance: Array
    estimate: Array


# Each gives a pixel's angle, from 0 to `N_ANGLES`, and three measures that are cut into ranges.
Sorting = Callable[[Planes], tuple[Array, list[Array]]]


def by_orientation(planes: Planes) -> tuple[Array, list[Array]]:
    angles, strength, coherence = _structure(planes.estimate, 1.2)
    return angles, [strength, coherence, blur((planes.noisy - planes.estimate) ** 2, 2.0)]


def by_side_of_edge(planes: Planes) -> tuple[Array, list[Array]]:
    down, across = np.gradient(planes.estimate)
    bend = planes.estimate - blur(planes.estimate, 1.0)
    side = np.sign(bend)
    return _sector(down * side, across * side), [down**2 + across**2, np.abs(bend), planes.variance]


def by_wide_orientation(planes: Planes) -> tuple[Array, list[Array]]:
    angles, strength, coherence = _structure(blur(planes.estimate, 1.0), 3.0)
    change = blur((planes.estimate - planes.tree) ** 2, 2.0) / planes.variance
    return angles, [strength, coherence, change]


SORTINGS: tuple[Sorting, ...] = by_orientation, by_side_of_edge, by_wide_orientation


def corrected(planes: Planes, name: str) -> Array:
    """The estimate after each of the tables in the file `name`."""
    tops = range(0, len(planes.noisy), _BAND_ROWS)
    return np.concatenate(list(parallel_map(partial(_band, planes, _tables(name)), tops)))


def classes(sorting: Sorting, planes: Planes, limits: Array) -> Array:
    """`limits` (3, n) cut the measures into ranges, and are padded with infinity."""
    angles, measures = sorting(planes)
    number = np.zeros(angles.shape, np.uint16)
    for measure, cuts in zip(measures, limits, strict=True):
        number *= np.uint16(np.isfinite(cuts).sum() + 1)
        for cut in cuts[np.isfinite(cuts)].tolist():
            number += measure > cut
    return np.asarray(number * np.uint16(N_ANGLES) + angles)


def inputs(planes: Planes) -> tuple[Array, Array]:
    """What the filters read, padded: four planes from nearby, and two blurred ones from afar."""
    own = planes.estimate
    near = np.stack([own, planes.noisy - own, planes.tree - own, planes.groups - own])
    pairs = (near, NEAR_REACH), (blur(near[:2], 1.5), FAR_STEP)
    first, second = (
        interleaved(part, *(mirrored(side, reach) for side in own.shape)) for part, reach in pairs
    )
    return first, second


def apply_table(planes: Planes, sorting: Sorting, limits: Array, filters: Array) -> Planes:
    change = filter_by_class(*inputs(planes), classes(sorting, planes, limits), filters)
    bound = _MAX_DEVIATIONS * np.sqrt(planes.variance)
    return attrs.evolve(
        planes, estimate=planes.estimate + np.minimum(np.maximum(change, -bound), bound)
    )


def _band(planes: Planes, tables: list[tuple[Array, Array]], top: int) -> Array:
    start = max(top - _HALO, 0)
    part = Planes(
        *(one[start : top + _BAND_ROWS + _HALO] for one in attrs.astuple(planes, recurse=False))
    )
    for sorting, table in zip(SORTINGS, tables, strict=False):
        part = apply_table(part, sorting, *table)
    return part.estimate[top - start : top - start + _BAND_ROWS]


@cache
def _tables(name: str) -> list[tuple[Array, Array]]:
    file = read_arrays(FOLDER / f"{name}.npz")
    count = len(file) // 2
    return [(file[f"limits{n}"], file[f"filters{n}"].astype(np.float32)) for n in range(count)]


def _structure(plane: Array, width: float) -> tuple[Array, Array, Array]:
    """The structure tensor's doubled angle, its trace, and its squared coherence."""
    down, across = np.gradient(plane)
    first, second, both = blur(np.stack([across**2, down**2, 2 * across * down]), width)
    trace = first + second
    return (
        _sector(both, first - second),
        trace,
        ((first - second) ** 2 + both**2) / (trace**2 + 1e-12),
    )


def _sector(up: Array, across: Array) -> Array:
    """A sixteenth of the circle: bits for the two signs, the steeper half, and the nearer axis."""
    tall, wide = np.abs(up), np.abs(across)
    is_near_axis = np.minimum(tall, wide) < np.float32(np.tan(np.pi / 8)) * np.maximum(tall, wide)
    bits = up < 0, across < 0, tall > wide, is_near_axis
    return np.asarray(sum(bit.view(np.uint8) * np.uint8(1 << n) for n, bit in enumerate(bits)))
