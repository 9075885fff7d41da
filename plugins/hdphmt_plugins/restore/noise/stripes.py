"""Offsets that a whole row shares. Columns are the rows of the transposed picture.

Each row's offset is Gaussian and independent of the others. The picture's own mean step from a row
to the next is taken as Student's t, so that a horizon stays where it is.
"""

import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.noise.levels import MEDIAN_DEVIATION

MIN_SIDE = 16
_MIN_Z = 4.5  # of the test that the halves of the rows agree
_MAX_SMOOTHNESS = 2.0  # the size from second differences over that from fourth; stripes give 1
_WIDTH = 9  # pixels along a row, over which texture is judged
_FILLED = 0.01  # of the usual energy; a place with less has no noise, and so is no data
_DEGREES_OF_FREEDOM = 3
_ROUNDS = 3


def has_stripes(planes: Array) -> bool:
    """Whether the two halves of most rows of (n, H, W) stand out from the next rows alike."""
    if min(planes.shape[1:]) < MIN_SIDE:
        return False
    bends = np.diff(planes[..., :: 1 + planes.shape[2] // 300], 2, axis=1)
    signs = (bends > 0).view(np.int8) - (bends < 0).view(np.int8)
    left, right = (np.sign(half.sum(axis=2)) for half in np.array_split(signs, 2, axis=2))
    agreement = left * right
    if agreement.sum() <= _MIN_Z * np.sqrt(np.count_nonzero(agreement)):
        return False
    # Lines of the picture itself are wider than a row, or few.
    second, fourth = _variances(planes)
    return bool(0 < second < _MAX_SMOOTHNESS * fourth)


def stripe_sigma(planes: Array) -> float:
    """The standard deviation of the offsets of the rows of (n, H, W), which may hold NaN."""
    if min(planes.shape[1:]) < MIN_SIDE:
        return 0.0
    return float(np.sqrt(max(_variances(planes)[1], 0)))


def row_offsets(plane: Array, sigma: float) -> tuple[Array, float]:
    """The posterior mean (H,) of the offsets in (H, W), and its mean variance."""
    from scipy import fft, linalg

    if sigma == 0 or min(plane.shape) < MIN_SIDE:
        return np.zeros(len(plane)), sigma**2
    steps = np.nan_to_num(_steps(plane[None] / sigma)[0])
    # The picture's part of the steps, by Whittle's likelihood: stripes have no low frequencies.
    gains = 4 * np.sin(np.pi / 2 * np.arange(1, len(plane)) / len(plane)) ** 2
    tried = np.geomspace(1e-4, 1e2, 25)
    rest, offsets = steps, np.zeros(len(plane))
    variances = np.full(len(steps), np.inf)
    for _ in range(_ROUNDS):
        limit = 3 * np.sqrt(np.median(variances))
        powers = fft.dst(np.diff(offsets) + rest.clip(-limit, limit), 1, norm="ortho") ** 2
        totals = gains + tried[:, None]
        usual = tried[(np.log(totals) + powers / totals).sum(axis=1).argmin()]
        variances = np.full(len(steps), usual)
        if offsets.any():
            variances = (_DEGREES_OF_FREEDOM * usual + rest**2) / _DEGREES_OF_FREEDOM
        weights = np.pad(1 / variances, 1)
        bands = np.stack([-weights[:-1], 1 + weights[:-1] + weights[1:]])
        offsets = linalg.solveh_banded(bands, -np.diff(weights * np.pad(steps, 1)))
        rest = steps - np.diff(offsets)
    return sigma * offsets, float(sigma**2 * np.mean(usual / (usual + np.append(0, gains))))


def _variances(planes: Array) -> tuple[float, float]:
    """What the rows' halves share, from second and from fourth differences; by medians."""
    left, right = map(_steps, np.array_split(planes, 2, axis=2))
    found = []
    for order, gain in ((1, 6), (3, 70)):
        both = np.abs(np.diff([left + right, left - right], order)).reshape(2, -1)
        both = both[:, ~np.isnan(both[0])]
        same, apart = np.median(both, axis=1) / MEDIAN_DEVIATION if both.size else (0, 0)
        found.append(float(same**2 - apart**2) / (4 * gain))
    return found[0], found[1]


def _steps(planes: Array) -> Array:
    """(n, H - 1): from each row to the next, where the picture is flattest. NaN without data."""
    from scipy import ndimage

    steps = np.diff(planes, axis=1)
    known = ~np.isnan(steps)
    steps[~known] = 0
    weights = known.astype(float)
    for _ in range(_ROUNDS):
        totals = weights.sum(axis=2, keepdims=True)
        means = (weights * steps).sum(axis=2, keepdims=True) / np.where(totals > 0, totals, 1)
        energies = ndimage.uniform_filter((steps - means) ** 2 * known, (1, 3, _WIDTH))
        usual = np.median(energies[..., ::_WIDTH][known[..., ::_WIDTH]]) if known.any() else 0
        if not usual > 0:
            break
        rough = ndimage.uniform_filter1d(np.gradient(steps, axis=2) ** 2, _WIDTH)
        weights = (known & (rough > _FILLED * usual)) / (1 + (energies / usual) ** 2)
    return np.asarray(np.where(totals > 0, means, np.nan)[..., 0])
