"""Second opinions from the picture at other sizes, where a patch spans more or less of the scene.

Priors are learned on sharp photographs, and an oversampled picture looks like one when it is
reduced. Sizes change by dropping or adding DCT coefficients, which keeps white noise white. The
constants were tuned on held-out training crops, and on simulated microscopes and cameras.
"""

from typing import Any, ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, Estimate, Inner, NoisyBlock, Pass, Rng, TreeModel
from hdphmt_plugins.restore.blur import blur, dct, inverse_dct

_MIN_SIDE = 64
# Reduced copies serve where the estimate's detail is under this share of the noise, and enlarged
# ones count for this much elsewhere.
_HALF_FLAT, _ENLARGED_SHARE = 0.04, 0.22
# Sharpness is the estimate's power above half the highest frequency, over its posterior variance.
# The half-size result fades out between these for the whole picture,
_SOFT, _SHARP = 0.06, 0.12
# and counts for half where the sharpness within this many pixels is this much.
_LOCAL_WIDTH, _LOCALLY_SHARP = 3.0, 0.15
_MAX_SHARE = 0.9


def _check_factors(_: Any, __: Any, factors: tuple[float, ...]) -> None:
    if not all(0.25 <= factor <= 2 and factor != 1 for factor in factors):
        raise ConfigError(f"factors must be from 0.25 to 2, and not 1: {list(factors)}.")


@attrs.frozen(kw_only=True, eq=False)
class Rescaled(Pass):
    """Under plain white noise, blends the stages' result with theirs at `factors` of the size."""

    name: ClassVar[str] = "rescaled"

    factors: tuple[float, ...] = attrs.field(default=(0.6, 1.2, 1.6), validator=_check_factors)

    def draft(self) -> Self:
        return attrs.evolve(self, factors=())

    def run(self, model: TreeModel, block: NoisyBlock, inner: Inner, rng: Rng) -> Estimate:
        found = inner(block)
        if not (self.factors and _is_plain(block) and _can_resize(block)):
            return found
        noisy, own = dct(block.pixels), dct(found.mean)
        reduced, enlarged = np.zeros((2, *own.shape))
        for factor in self.factors:
            other = dct(_at_size(block, noisy, factor, inner, rng))
            height, width = np.minimum(other.shape[-2:], own.shape[-2:])
            change = other[..., :height, :width] - own[..., :height, :width]
            if factor > 1:
                enlarged += _ENLARGED_SHARE * change
                continue
            down, across = np.linspace(0, 1, height)[:, None], np.linspace(0, 1, width)
            share = np.maximum(1 - down**2 - across**2, 0) / sum(f < 1 for f in self.factors)
            reduced[..., :height, :width] += share * change
        mean = found.mean.astype(np.float32)
        detail = blur(((mean - blur(mean, 1.0)) ** 2).sum(axis=2, keepdims=True), 2.5)
        flatness = 1 / (1 + detail / (_HALF_FLAT * np.trace(block.autocovariance).item()))
        change = flatness * inverse_dct(reduced) + (1 - flatness) * inverse_dct(enlarged)
        return Estimate(found.mean + change, found.variance)


@attrs.frozen(kw_only=True, eq=False)
class HalfSize(Pass):
    """Under any but plain white noise, uses a soft picture's half wherever nothing is sharp."""

    name: ClassVar[str] = "half-size"

    def run(self, model: TreeModel, block: NoisyBlock, inner: Inner, rng: Rng) -> Estimate:
        if _is_plain(block) or not _can_resize(block):
            return inner(block)
        # Correlated noise mostly comes with a soft picture, whose full size needs only a draft.
        is_draft = block.autocovariance[0, 0].size > 1
        found = inner(block, draft=is_draft)
        fine, variance, sharpness = _sharpness(found)
        if is_draft and sharpness > _SOFT:
            found = inner(block)
            fine, variance, sharpness = _sharpness(found)
        if sharpness >= _SHARP:
            return found
        sides = block.pixels.shape[-2:]
        half = inverse_dct(dct(_at_size(block, dct(block.pixels), 0.5, inner, rng)), sides)
        fine, variance = (blur(one.astype(np.float32), _LOCAL_WIDTH) for one in (fine, variance))
        share = _MAX_SHARE * min(1.0, (_SHARP - sharpness) / (_SHARP - _SOFT))
        local = fine / (_LOCALLY_SHARP * np.maximum(variance, 1e-9 * variance.max()))
        return Estimate(found.mean + share / (1 + local**2) * (half - found.mean), found.variance)


def _sharpness(found: Estimate) -> tuple[Array, Array, float]:
    """The estimate's power above half the highest frequency, its variance, and their ratio."""
    own = dct(found.mean.astype(np.float32))
    own[..., : round(own.shape[-2] / 2), : round(own.shape[-1] / 2)] = 0
    fine, variance = (
        v.mean(axis=2, keepdims=True) for v in (inverse_dct(own) ** 2, found.variance)
    )
    # A few sharp things, such as hot pixels or a scale bar, do not make the picture sharp.
    typical = float(variance.mean())
    return fine, variance, np.minimum(fine, 10 * typical).mean() / typical if typical else np.inf


def _is_plain(block: NoisyBlock) -> bool:
    return not block.is_stabilised and block.autocovariance.shape[2:] == (1, 1)


def _can_resize(block: NoisyBlock) -> bool:
    return min(block.pixels.shape[-2:]) >= _MIN_SIDE and bool(block.autocovariance.any())


def _at_size(
    block: NoisyBlock, coefficients: Array, factor: float, inner: Inner, rng: Rng
) -> Array:
    """The stages' mean for the block at `factor` of its size, from the block's DCT."""
    height, width = coefficients.shape[-2:]
    sides, lags = (round(factor * height), round(factor * width)), block.autocovariance
    if factor > 1:  # the new frequencies get noise like the others'
        variances, axes = np.linalg.eigh(lags[..., 0, 0])
        white = rng.standard_normal((*coefficients.shape[:3], *sides))
        more = np.einsum("ab,tzbyx->tzayx", axes * np.sqrt(variances.clip(0)), white)
        more[..., :height, :width] = coefficients
        coefficients = more
    for axis in (2, 3):  # an ideal low-pass filter, at the new spacing
        steps = np.arange(lags.shape[axis]) - lags.shape[axis] // 2
        filters = np.sinc(steps[:, None] - factor * steps)
        lags = np.moveaxis(np.tensordot(filters, lags, (1, axis)), 0, axis)
    gain = _gain(block, factor)
    resized = attrs.evolve(
        block,
        pixels=gain * inverse_dct(coefficients, sides),
        autocovariance=gain**2 * lags,
        holes=None,
    )
    return np.asarray(inner(resized).mean / gain)


def _gain(block: NoisyBlock, factor: float) -> float:
    """An orthonormal DCT keeps the noise's size and not the contrast. A half keeps the contrast."""
    return 1.0 if _is_plain(block) else factor
