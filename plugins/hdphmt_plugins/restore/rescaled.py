"""Second opinions from the picture at other sizes, where a patch spans more or less of the scene.

Sizes change by dropping or adding DCT coefficients, which keeps white noise white.
"""

from typing import Any, ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, Estimate, Inner, NoisyBlock, Pass, Rng, TreeModel
from hdphmt_plugins.restore.blur import blur

_MIN_SIDE = 64
# Tuned on held-out training crops and CC0 pictures. Reduced copies serve where the estimate is
# flat, and at low frequencies; enlarged ones where its detail is over this share of the noise.
_HALF_FLAT, _ENLARGED_SHARE = 0.04, 0.22


def _check_factors(_: Any, __: Any, factors: tuple[float, ...]) -> None:
    if not all(0.25 <= factor <= 2 and factor != 1 for factor in factors):
        raise ConfigError(f"factors must be from 0.25 to 2, and not 1: {list(factors)}.")


@attrs.frozen(kw_only=True, eq=False)
class Rescaled(Pass):
    """Blends the stages' result with theirs at `factors` of the size.

    It acts under plain white noise. Under any other, the pass `half-size` does its work.
    """

    name: ClassVar[str] = "rescaled"

    factors: tuple[float, ...] = attrs.field(default=(0.6, 1.2, 1.6), validator=_check_factors)

    def draft(self) -> Self:
        return attrs.evolve(self, factors=())

    def run(self, model: TreeModel, block: NoisyBlock, inner: Inner, rng: Rng) -> Estimate:
        is_plain = not block.is_stabilised and block.autocovariance.shape[2:] == (1, 1)
        is_plain &= bool(block.autocovariance.any())
        if not (is_plain and self.factors) or min(block.pixels.shape[-2:]) < _MIN_SIDE:
            return inner(block)
        seed = int(rng.integers(2**63))
        return block.map_planes(lambda plane: self._blended(plane, inner, seed))

    def _blended(self, plane: NoisyBlock, inner: Inner, seed: int) -> Estimate:
        found, noisy = inner(plane), _dct(plane.pixels[0, 0])
        own, covariance = _dct(found.mean[0, 0]), plane.autocovariance[..., 0, 0]
        changes = np.zeros((2, *own.shape))  # from the reduced copies, and from the enlarged ones
        for factor in self.factors:
            height, width = (round(factor * side) for side in noisy.shape[1:])
            shared = np.s_[:, : min(height, noisy.shape[1]), : min(width, noisy.shape[2])]
            spectrum, share = noisy[shared], np.array(_ENLARGED_SHARE)
            if factor > 1:
                spectrum = _noise(covariance, (height, width), seed)
                spectrum[shared] = noisy
            else:
                down, across = np.linspace(0, 1, height)[:, None], np.linspace(0, 1, width)
                share = np.maximum(1 - down**2 - across**2, 0) / sum(f < 1 for f in self.factors)
            other = attrs.evolve(plane, pixels=_dct(spectrum, inverse=True)[None, None], holes=None)
            difference = _dct(inner(other).mean[0, 0])[shared] - own[shared]
            changes[int(factor > 1)][shared] += share * difference
        mean = found.mean[0, 0].astype(np.float32)
        detail = blur(((mean - blur(mean, 1.0)) ** 2).sum(axis=0), 2.5) / np.trace(covariance)
        flatness = 1 / (1 + detail / _HALF_FLAT)
        reduced, enlarged = (_dct(one, inverse=True) for one in changes)
        return Estimate(found.mean + flatness * reduced + (1 - flatness) * enlarged, found.variance)


def _noise(covariance: Array, sides: tuple[int, int], seed: int) -> Array:
    """White within each channel, with this covariance between them."""
    variances, axes = np.linalg.eigh(covariance)
    white = np.random.default_rng(seed).standard_normal((len(covariance), *sides))
    return np.tensordot(axes * np.sqrt(variances.clip(0)), white, 1)


def _dct(planes: Array, inverse: bool = False) -> Array:
    from scipy import fft

    return np.asarray((fft.idctn if inverse else fft.dctn)(planes, axes=(1, 2), norm="ortho"))
