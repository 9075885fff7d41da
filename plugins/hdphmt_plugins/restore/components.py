"""Turn a picture's channels into components whose noise, and whose detail, are uncorrelated."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import attrs
import numpy as np

from hdphmt_core import Array, Estimate, NoisyPicture

# Values this far from the picture's median, in grey levels of 255, are clipped while it is
# denoised and put back afterwards: float32 could not hold their neighbours' detail beside them.
MAX_DEVIATION = 4000.0
# No component's noise is taken to be under this share of the noisiest one's variance.
MIN_NOISE_SHARE = 1e-4
# Detail is measured between means of blocks this wide, where there is little noise.
BLOCK = 4
# Channels whose detail correlates by less are denoised apart: mixing them would crowd each
# component with the edges of all.
RELATED_CORRELATION = 0.6
# A component is scaled by its contrast, relative to a channel's, within these limits, so that one
# prior for grey photographs fits faint colour differences too.
CONTRAST_LIMITS = (0.12, 4.0)
# Three channels whose noises correlate by more than this are taken to come from a camera, which
# treats luma and colour differences apart. Its noise is nearly independent along these axes.
SHARED_CORRELATION = 0.15
CAMERA_AXES = np.array([[0.3, 0.59, 0.11], [1.77, 0, -1.77], [1.02, -2.04, 1.02]])


@attrs.frozen(eq=False)
class Components:
    """`planes` (C, H, W) in float32, strongest first, with the `autocovariances` (C, h, w) of their
    noise. `analysis` (C, C) takes the channels, less `offset` (C, H, W), to the planes."""

    planes: Array
    autocovariances: Array
    analysis: Array
    offset: Array

    @classmethod
    def from_picture(cls, picture: NoisyPicture) -> "Components":
        centre = np.median(picture.pixels[:, ::3, ::3], axis=(1, 2), keepdims=True)
        offset, centred = centre, np.empty(picture.pixels.shape, np.float32)
        with np.errstate(over="ignore"):
            np.subtract(picture.pixels, centre, out=centred)
        if max(centred.max(), -centred.min()) > MAX_DEVIATION:
            centred = centred.clip(-MAX_DEVIATION, MAX_DEVIATION)
            offset = picture.pixels - centred
        analysis = np.eye(1) if len(centred) == 1 else _analysis(centred, picture.autocovariance)
        return cls(
            mixed(analysis, centred),
            np.einsum("ia,ib,abyx->iyx", analysis, analysis, picture.autocovariance),
            analysis,
            np.broadcast_to(offset, centred.shape),
        )

    @property
    def noise_variances(self) -> Array:
        """(C,)."""
        return zero_lag(self.autocovariances)

    def to_planes(self, mean: Array) -> Array:
        return mixed(self.analysis, np.subtract(mean, self.offset, out=np.empty_like(self.planes)))

    def to_channels(self, means: Array, variances: Array) -> Estimate:
        synthesis = np.linalg.inv(self.analysis)
        variance = mixed(synthesis**2, variances).astype(float)
        return Estimate(mixed(synthesis, means) + self.offset, variance)


# Each stage is given the same picture, and only the first analyses it.
_ANALYSED: WeakKeyDictionary[NoisyPicture, list[tuple[Components, Array]]] = WeakKeyDictionary()


def mixed(matrix: Array, planes: Array) -> Array:
    """`matrix` (C, C) times `planes` (C, H, W), in their own precision."""
    if len(matrix) == 1:
        return planes * float(matrix[0, 0])
    return np.tensordot(matrix.astype(planes.dtype), planes, 1)


def by_related_channels(
    picture: NoisyPicture, denoise: Callable[[Components, Array], Estimate]
) -> Estimate:
    """Apply `denoise` to each set of channels that show one scene, with the channels' numbers."""
    if picture not in _ANALYSED:
        _ANALYSED[picture] = [
            (Components.from_picture(_of_channels(picture, chosen)), chosen)
            for chosen in related_channels(picture)
        ]
    if len(sets := _ANALYSED[picture]) == 1:
        return denoise(*sets[0])
    mean, variance = np.empty((2, *picture.pixels.shape))
    for parts, chosen in sets:
        found = denoise(parts, chosen)
        mean[chosen], variance[chosen] = found.mean, found.variance
    return Estimate(mean, variance)


def _of_channels(picture: NoisyPicture, chosen: Array) -> NoisyPicture:
    if len(chosen) == len(picture.pixels):
        return picture
    return NoisyPicture(picture.pixels[chosen], picture.autocovariance[np.ix_(chosen, chosen)])


def related_channels(picture: NoisyPicture) -> list[Array]:
    """The numbers of the channels in each set that shows one scene."""
    count, noise = len(picture.pixels), picture.autocovariance
    if count == 1 or _is_shared(noise):
        return [np.arange(count)]
    detail = _detail_covariance(picture.pixels, noise)
    # Detail far under the noise is too poorly measured to relate anything.
    deviations = np.sqrt(np.maximum(np.diag(detail), np.diag(zero_lag(noise)) / 200))
    linked = np.abs(detail) > RELATED_CORRELATION * np.outer(deviations, deviations)
    reached = np.linalg.matrix_power(linked | np.eye(count, dtype=bool), count)
    return [np.flatnonzero(row) for row in np.unique(reached, axis=0)]


def zero_lag(autocovariance: Array) -> Array:
    return autocovariance[..., autocovariance.shape[-2] // 2, autocovariance.shape[-1] // 2]


def channel_variances(autocovariance: Array) -> Array:
    """(C,), from (C, C, h, w)."""
    return np.diag(zero_lag(autocovariance))


def _analysis(pixels: Array, autocovariance: Array) -> Array:
    """The principal axes of the detail, once each channel is in units of its noise."""
    variances = channel_variances(autocovariance)
    if variances.max() <= 0:
        return np.eye(len(pixels))
    if len(pixels) == len(CAMERA_AXES) and _is_shared(autocovariance):
        return CAMERA_AXES
    scales = np.maximum(variances, MIN_NOISE_SHARE * variances.max()) ** -0.5
    detail = _detail_covariance(pixels, autocovariance)
    analysis = np.linalg.eigh(detail * np.outer(scales, scales))[1].T[::-1] * scales
    analysis /= np.linalg.norm(analysis, axis=1, keepdims=True)
    strengths = np.maximum(np.einsum("ia,ab,ib->i", analysis, detail, analysis), 0)
    typical = strengths.mean()
    contrasts = np.sqrt(strengths / typical) if typical > 0 else np.ones(len(pixels))
    scaled: Array = analysis / np.clip(contrasts, *CONTRAST_LIMITS)[:, None]
    return scaled


def _is_shared(autocovariance: Array) -> bool:
    """Whether all channels' noises go together, overall or at the highest frequency."""
    checkerboard = (-1.0) ** np.indices(autocovariance.shape[2:]).sum(axis=0)
    checkerboard *= zero_lag(checkerboard)
    for covariance in (zero_lag(autocovariance), (autocovariance * checkerboard).sum(axis=(2, 3))):
        deviations = np.sqrt(np.abs(np.diag(covariance)))
        if (covariance > SHARED_CORRELATION * np.outer(deviations, deviations)).all():
            return True
    return False


def _detail_covariance(pixels: Array, autocovariance: Array) -> Array:
    """Across channels (C, C), of the steps between neighbouring blocks, less the noise's part."""
    channels, rows, columns = len(pixels), pixels.shape[1] // BLOCK, pixels.shape[2] // BLOCK
    if min(rows, columns) < 2:
        return np.ones((channels, channels))
    cropped = pixels[:, : rows * BLOCK, : columns * BLOCK]
    strips = cropped.reshape(channels, rows, BLOCK, -1).sum(axis=2)
    blocks = strips.reshape(channels, rows, columns, BLOCK) @ np.full(BLOCK, BLOCK**-2.0)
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
