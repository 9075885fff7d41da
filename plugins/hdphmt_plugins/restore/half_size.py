"""Pictures that are softer than their pixels, as microscopes and small sensors make them.

Priors are learned on sharp photographs. An oversampled picture looks like one of those at half its
size, so it is denoised there too, and that result is used wherever nothing is sharp.
The constants were tuned on simulated microscopes and cameras.
"""

from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, Estimate, Inner, NoisyBlock, Pass, Rng, TreeModel
from hdphmt_plugins.restore.blur import blur

_MIN_SIDE = 64
# Sharpness is the estimate's power above half the highest frequency, over its posterior variance.
# The half-size result fades out between these for the whole picture,
_SOFT, _SHARP = 0.06, 0.12
# and counts for half where the sharpness within this many pixels is this much.
_LOCAL_WIDTH, _LOCALLY_SHARP = 3.0, 0.15
_MAX_SHARE = 0.9
# Correlated noise is measured a little low, which matters more when nothing else hides it.
_CORRELATED_INFLATION = 1.25


@attrs.frozen(kw_only=True, eq=False)
class HalfSize(Pass):
    """Denoises a soft picture at half size too. Plain white noise is left to the stages alone."""

    name: ClassVar[str] = "half-size"

    def run(self, model: TreeModel, block: NoisyBlock, inner: Inner, rng: Rng) -> Estimate:
        is_plain = not block.is_stabilised and block.autocovariance.shape[2:] == (1, 1)
        if is_plain or min(block.pixels.shape[-2:]) < _MIN_SIDE:
            return inner(block)
        return block.map_planes(lambda plane: _at_both_sizes(plane, inner))


def _at_both_sizes(plane: NoisyBlock, inner: Inner) -> Estimate:

    full, shape = inner(plane), plane.pixels.shape[-2:]
    variance = full.variance[0, 0].mean(axis=0)
    if not variance.any():
        return full
    small = (shape[0] + 1) // 2, (shape[1] + 1) // 2
    fine = np.mean((full.mean - _resized(_resized(full.mean, small), shape))[0, 0] ** 2, axis=0)
    # A few sharp things, such as hot pixels or a scale bar, do not make the picture sharp.
    sharpness = np.minimum(fine, 10 * variance.mean()).mean() / variance.mean()
    if sharpness >= _SHARP:
        return full
    inflation = _CORRELATED_INFLATION if plane.autocovariance.shape[2:] != (1, 1) else 1.0
    lags = inflation * _halved(plane.autocovariance)
    half = inner(attrs.evolve(plane, pixels=_resized(plane.pixels, small), autocovariance=lags))
    fine, variance = (blur(one, _LOCAL_WIDTH) for one in (fine, variance))
    share = _MAX_SHARE * min(1.0, (_SHARP - sharpness) / (_SHARP - _SOFT))
    local = fine / (_LOCALLY_SHARP * np.maximum(variance, 1e-9 * variance.max()))
    change = _resized(half.mean, shape) - full.mean
    return Estimate(full.mean + share / (1 + local**2) * change, full.variance)


def _resized(planes: Array, shape: tuple[int, ...]) -> Array:
    """By dropping or adding DCT coefficients, which keeps white noise white."""
    from scipy import fft

    coefficients = fft.dctn(planes, axes=(-2, -1), norm="forward")
    return np.asarray(fft.idctn(coefficients, s=shape, axes=(-2, -1), norm="forward"))


def _halved(autocovariance: Array) -> Array:
    """Of the noise in a picture resized to half: an ideal low-pass, at every other lag."""
    for axis in (2, 3):
        reach = autocovariance.shape[axis] // 2
        lags = np.arange(-reach, reach + 1)
        filters = np.sinc(lags[:, None] - lags / 2) / 2
        autocovariance = np.moveaxis(np.tensordot(filters, autocovariance, (1, axis)), 0, axis)
    return autocovariance
