"""What tells noise from a specimen: frames that repeat, a scene behind the noise, whole counts.

In one grey picture a Gaussian texture is the same thing as correlated noise, so that is removed
only on evidence.
"""

from typing import Self

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.blur import blur
from hdphmt_plugins.restore.filling import filled
from hdphmt_plugins.restore.noise.blocks import halved

_CELL = 16  # pixels
# A scene has at least this much power at coarse scales, over the fine power of its flatter half.
_MIN_SCENE = 0.15
# Texture that is alike everywhere has coarse power of its own, so it needs more. It has at most
# this `coarse_ratio` and `unevenness`.
_MIN_EVEN_SCENE, _EVEN_RATIO, _EVEN_SPREAD = 0.6, 1.6, 0.35
_MAX_SKEWNESS = 0.55  # of noise; grains, fibres and stars have more
# Frames repeat a scene if they share this much of their detail, at a fine scale and a coarse one,
_MIN_SHARED = np.array([0.02, 0.1])
# and are still if those far apart differ by at most this much more than neighbours do.
_MAX_GROWTH = np.array([1.1, 1.25])
# If this much of the finest detail stays while the scene moves, it is the sensor's fixed pattern.
_FIXED_PATTERN = 0.2
_FLATTER = 0.75
_MIN_CELLS, _HEAVY_KURTOSIS = 8, 3.8  # Gaussian noise has 3
_MIN_PIXELS = 100
_DRAWN_REPEATS = 0.5  # the share of neighbours that are exactly equal
_DISPERSIONS = (0.8, 1.6)  # the variance over the mean, for counts with a faint scene


@attrs.frozen
class Texture:
    """What tells a scene under noise from even texture, in one channel's cells of 16 pixels.

    `contrast` is the power at coarse scales over the fine power of the flatter half of the cells,
    and `skewness` and `kurtosis` are of that fine detail. `unevenness` is the deviation of its log
    power, and `coarse_ratio` the coarse power of all cells over that of the flatter ones.
    """

    contrast: float = 0.0
    skewness: float = 0.0
    kurtosis: float = 3.0
    unevenness: float = 0.0
    coarse_ratio: float = 1.0

    @property
    def has_scene(self) -> bool:
        """Whether there is coarse structure, and what lies over it could be noise."""
        # A strong scene leaves some of its edges, and their skewness, in the flatter cells too.
        limit = _MAX_SKEWNESS * (2 if self.contrast > 1 else 1)
        is_even = self.coarse_ratio < _EVEN_RATIO and self.unevenness < _EVEN_SPREAD
        least = _MIN_EVEN_SCENE if is_even else _MIN_SCENE
        return self.contrast > least and abs(self.skewness) < limit

    @property
    def features(self) -> Array:
        logs = np.log(
            [self.contrast + 0.01, self.kurtosis, self.unevenness + 0.01, self.coarse_ratio]
        )
        return np.append(logs, np.arcsinh(4 * self.skewness))

    @classmethod
    def of(cls, crops: Array) -> Self:
        """From (n, h, w), with NaN for holes."""
        holes = np.isnan(crops)
        if holes.all() or min(crops.shape[1:]) < _CELL:
            return cls()
        values = filled(crops - crops[~holes].mean(), holes)
        values = (values / (np.abs(values).max() or 1)).astype(np.float32)
        soft = blur(values, 2)
        fine, middle, coarse = map(
            _cells, (values - soft, *(soft - blur(values, w) for w in (4, 8)))
        )
        powers, middles, coarses = (np.mean(one**2, axis=1) for one in (fine, middle, coarse))
        (usable,) = np.nonzero((_cells(holes).mean(axis=1) < 0.1) & (powers > 1e-14))
        if not len(usable):
            return cls()
        ranks = middles[usable] / powers[usable]
        flat = usable[ranks <= np.median(ranks)]
        scaled = fine[flat] / np.sqrt(powers[flat, None])
        squares = scaled**2
        return cls(
            contrast=coarses[usable].mean() / powers[flat].mean(),
            skewness=np.mean(squares * scaled),
            kurtosis=np.mean(squares**2),
            unevenness=np.log(powers[flat]).std(),
            coarse_ratio=(coarses[usable].mean() + 1e-14) / (coarses[flat].mean() + 1e-14),
        )


def compare_frames(crops: Array, near: Array, far: Array) -> tuple[bool, bool]:
    """Whether the `far` frames repeat the crops' scene, and whether nothing but noise changes."""
    change, step = (crops - far) / np.sqrt(2), (crops - near) / np.sqrt(2)
    if not (_finest(change) > 0 and _finest(crops) > 0):
        return False, False
    changes, steps, scene = (_energies(one) for one in (change, step, crops))
    is_still = bool((changes <= _MAX_GROWTH * steps).all())
    is_pattern = 1 - _finest(change) / _finest(crops) > _FIXED_PATTERN
    # A moving scene leaves its edges twice in a difference, so that must be clearly flatter.
    is_useful = is_still or (not is_pattern and _floor(change) < _FLATTER * _floor(crops))
    return is_useful and bool((changes <= (1 - _MIN_SHARED) * scene).all()), is_still


def has_heavy_tails(plane: Array, sigma: float) -> bool:
    """Whether the cells of a stabilised plane that hold only noise have deep, lone dark pixels.

    Bright ones may be stars, but no specimen is full of dark ones.
    """
    scaled = ((plane - plane.mean()) / (sigma or np.inf)).astype(np.float32)
    cells = _cells(scaled - blur(scaled, 1.5))
    powers = np.mean(cells**2, axis=1)
    flat = (powers > 0.3) & (powers < 1.3)
    kurtoses = 2 * np.mean((np.minimum(cells[flat], 0) ** 2) ** 2, axis=1) / powers[flat] ** 2
    return len(kurtoses) >= max(_MIN_CELLS, len(cells) / 4) and bool(
        np.median(kurtoses) > _HEAVY_KURTOSIS
    )


def count_step(crops: Array) -> float:
    """The step between the values, if they are sparse counts of independent events; or else 0."""
    values = crops[~np.isnan(crops)]
    lowest = values.min(initial=np.inf)
    if min(crops.shape[2:]) < 2 or 2 * np.count_nonzero(values == lowest) < len(values):
        return 0.0
    counts = np.unique(values) - lowest
    step = float(counts[1]) if len(counts) > 1 else 0.0
    if not step or not np.allclose(counts / step, np.round(counts / step)):
        return 0.0
    # Drawn lines and shapes are alike along some direction, and dithering is too even.
    steps = [np.diff(crops, axis=2), np.diff(crops, axis=3)]
    steps += [crops[..., 1:, 1:] - crops[..., :-1, :-1], crops[..., 1:, :-1] - crops[..., :-1, 1:]]
    variance = min(float(np.nanmean(one**2)) for one in steps) / 2
    dispersion = variance / step / np.mean(values - lowest)
    return step if _DISPERSIONS[0] < dispersion < _DISPERSIONS[1] else 0.0


def is_drawn(crops: Array, is_small: bool) -> bool:
    """Whether this is a two-tone picture or an icon, whose finest detail is not noise."""
    values = crops[~np.isnan(crops)]
    if len(values) < _MIN_PIXELS * crops.shape[1]:
        return True
    if ((values == values.min()) | (values == values.max())).all():
        return True
    if not is_small:
        return False
    # Without the darkest value, which photon counts repeat too.
    lit = np.where(crops > values.min(), crops, np.nan)
    steps = (np.diff(lit, axis=axis) for axis in (2, 3))
    return any((step == 0).sum() > _DRAWN_REPEATS * (~np.isnan(step)).sum() for step in steps)


def _cells(crops: Array, side: int = _CELL) -> Array:
    """(..., h, w) as (cells, pixels)."""
    rows, columns = (length // side for length in crops.shape[-2:])
    if not rows * columns:
        return np.zeros((0, side**2))
    strips = crops[..., : rows * side, : columns * side].reshape(-1, side, columns, side)
    return strips.swapaxes(1, 2).reshape(-1, side**2)


def _mean_square(*parts: Array) -> float:
    squares = np.concatenate([part[~np.isnan(part)] for part in parts]) ** 2
    return float(squares.mean()) if squares.size else 0.0


def _energies(crops: Array) -> Array:
    """Of the steps over 4 pixels: in the crops, and in them at a quarter of the size."""
    sizes = crops, halved(halved(crops))
    return np.array(
        [_mean_square(c[..., 4:, :] - c[..., :-4, :], c[..., 4:] - c[..., :-4]) for c in sizes]
    )


def _finest(crops: Array) -> float:
    return _mean_square(np.diff(np.diff(crops, 4, axis=2), 4, axis=3))


def _floor(crops: Array) -> float:
    """The variance between neighbours, in the flattest tenth of cells."""
    variances = _cells(np.diff(crops)).var(axis=1)
    return float(np.quantile(variances[variances > 0], 0.1)) if (variances > 0).any() else 0.0
