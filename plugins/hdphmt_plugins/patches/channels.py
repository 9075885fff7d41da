"""Turn a picture's channels into components whose noise, and whose detail, are uncorrelated."""

import attrs
import numpy as np

from hdphmt_core import Array, Estimate, NoisyPicture

# Values this far from the picture's median, in grey levels of 255, are clipped while it is
# denoised and put back afterwards: float32 could not hold their neighbours' detail beside them.
REACH = 4000.0
# No component's noise is taken to be under this share of the noisiest one's variance.
LEAST_NOISE_SHARE = 1e-4
# Detail is measured between means of blocks this wide, where there is little noise.
BLOCK = 4
# A component is scaled by its contrast, relative to a channel's, to this power and within these
# limits, so that one prior for grey photographs fits faint colour differences too.
CONTRAST_POWER = 1.0
CONTRAST_LIMITS = (0.2, 4.0)


@attrs.frozen(eq=False)
class Components:
    """`planes` (C, H, W) in float32, strongest first, with the `autocovariances` (C, h, w) of their
    noise. `analysis` (C, C) takes the channels, less `offset` (C, H, W), to the planes."""

    planes: Array
    autocovariances: Array
    analysis: Array
    offset: Array

    @classmethod
    def of(cls, picture: NoisyPicture) -> "Components":
        centre = np.median(picture.pixels[:, ::3, ::3], axis=(1, 2), keepdims=True)
        centred = np.clip(picture.pixels - centre, -REACH, REACH)
        analysis = np.eye(1) if len(centred) == 1 else _analysis(centred, picture.autocovariance)
        return cls(
            np.tensordot(analysis, centred, 1).astype(np.float32),
            np.einsum("ia,ib,abyx->iyx", analysis, analysis, picture.autocovariance),
            analysis,
            picture.pixels - centred,
        )

    @property
    def noise_variances(self) -> Array:
        """(C,)."""
        return zero_lag(self.autocovariances)

    def to_planes(self, mean: Array) -> Array:
        return np.tensordot(self.analysis, mean - self.offset, 1).astype(np.float32)

    def to_channels(self, means: Array, variances: Array) -> Estimate:
        synthesis = np.linalg.inv(self.analysis)
        return Estimate(
            np.tensordot(synthesis, means, 1) + self.offset,
            np.tensordot(synthesis**2, variances, 1),
        )


def zero_lag(autocovariance: Array) -> Array:
    return autocovariance[..., autocovariance.shape[-2] // 2, autocovariance.shape[-1] // 2]


def _analysis(pixels: Array, autocovariance: Array) -> Array:
    """Whiten the noise across channels, then turn to the principal axes of the detail."""
    variances, axes = np.linalg.eigh(zero_lag(autocovariance))
    if variances[-1] <= 0:
        return np.eye(len(pixels))
    variances = np.maximum(variances, LEAST_NOISE_SHARE * variances[-1])
    whitening = (axes / np.sqrt(variances)).T
    detail = _detail_covariance(pixels, autocovariance)
    strengths, axes = np.linalg.eigh(whitening @ detail @ whitening.T)
    analysis = (axes.T @ whitening)[::-1]
    analysis /= np.linalg.norm(analysis, axis=1, keepdims=True)
    strengths = np.maximum(np.einsum("ia,ab,ib->i", analysis, detail, analysis), 0)
    typical = strengths.mean()
    contrasts = np.sqrt(strengths / typical) if typical > 0 else np.ones(len(pixels))
    scaled: Array = analysis / np.clip(contrasts**CONTRAST_POWER, *CONTRAST_LIMITS)[:, None]
    return scaled


def _detail_covariance(pixels: Array, autocovariance: Array) -> Array:
    """Across channels (C, C), of the steps between neighbouring blocks, less the noise's part."""
    channels, rows, columns = len(pixels), pixels.shape[1] // BLOCK, pixels.shape[2] // BLOCK
    if min(rows, columns) < 2:
        return np.ones((channels, channels))
    cropped = pixels[:, : rows * BLOCK, : columns * BLOCK]
    blocks = cropped.reshape(channels, rows, BLOCK, columns, BLOCK).mean(axis=(2, 4))
    steps = np.hstack([np.diff(blocks, axis=axis).reshape(channels, -1) for axis in (1, 2)])
    # The largest steps are left out: a few hot pixels would choose the axes.
    sizes = np.abs(steps).max(axis=0)
    steps = steps[:, sizes <= np.quantile(sizes, 0.998)]
    height, width = (np.abs(np.arange(side) - side // 2) for side in autocovariance.shape[2:])

    def overlap(lags: Array) -> Array:
        shared: Array = np.maximum(BLOCK - np.abs(lags), 0) / BLOCK**2
        return shared

    weights = 2 * np.outer(overlap(height), overlap(width))
    weights -= np.outer(overlap(height - BLOCK), overlap(width)) / 2
    weights -= np.outer(overlap(height), overlap(width - BLOCK)) / 2
    noise = (autocovariance * weights).sum(axis=(2, 3))
    covariance: Array = steps @ steps.T / steps.shape[1] - (noise + noise.T) / 2
    return covariance
