"""The noise's kind and its power spectrum, predicted from the floors of levelled blocks."""

from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.noise.blocks import DCT, NEGLIGIBLE, RADIUS, RINGS, Blocks
from hdphmt_plugins.restore.noise.record import OPPONENT
from hdphmt_plugins.restore.noise.regression import (
    SCALES,
    Description,
    channel_covariances,
    correlations,
    describe,
    regression,
)

GREY_KINDS = ("none", "white", "correlated")
COLOUR_KINDS = ("none", "separate", "photograph")
_TEXTURE_SCORES = (0.2, 0.6)  # from a scene that has flat areas to one that may have none
_MIN_LUMA_SHARE = 0.3  # JPEG may have removed all of the colours' noise
_MIN_SHARED = 0.2  # correlation between channels; texture alone can give less

# In a sharp picture, the second highest ring has at least this share of the second lowest's energy.
_SHARP_SHARE = 0.015
_MAX_WHITE_FLOOR = 0.03  # of the noise's power at zero frequency


class Spectrum:
    """Of channels that are each measured alone, or in mixes whose noises are uncorrelated."""

    def __init__(self, pyramid: Sequence[Blocks]) -> None:
        self._pyramid = pyramid
        self.channels = [describe(pyramid, channel) for channel in range(len(pyramid[0].means))]
        self.varies = np.asarray(pyramid[0].coefficients.any(axis=(1, 2)))

    @property
    def is_mixed(self) -> bool:
        """Whether the channels' noises are correlated."""
        return self._unmixing is not None

    @cached_property
    def white_variances(self) -> Array:
        """(C,), if the noise is taken for white."""
        shares = np.exp(regression("white")(_features(self.channels))[:, 0])
        return np.asarray(shares * [one.unit for one in self.channels] * self.varies)

    def correlated(self) -> tuple[Array, Array]:
        """The autocovariance (C, C, lags, lags), and the white floor (C, C) over the sigmas."""
        unmixing, parts = np.eye(len(self.channels)), self.channels
        if self._unmixing is not None:
            unmixing = self._unmixing
            parts = Spectrum([blocks.mixed(unmixing) for blocks in self._pyramid]).channels
        shapes = _autocovariances(parts, regression("correlated")(_features(parts)))
        return _assembled(parts, shapes, unmixing, self.varies)

    @cached_property
    def _unmixing(self) -> Array | None:
        """Mixes of the channels whose noises are uncorrelated; None if the channels' own are."""
        count = len(self.channels)
        if count == 1 or not self.varies.all():
            return None
        covariances = channel_covariances(self._pyramid[0], self.channels[0].chosen)
        between = correlations(covariances)
        if (np.abs(between).min(axis=0) - np.eye(count)).max() < _MIN_SHARED:
            return None
        return np.asarray(np.linalg.eigh(between[0])[1].T / np.sqrt(np.diag(covariances[0])))


class PhotographSpectrum:
    """Of three channels as a camera's. `pyramid` holds their `OPPONENT` mixes."""

    def __init__(self, pyramid: Sequence[Blocks], step: float) -> None:
        self.channels = luma, *colours = [describe(pyramid, channel) for channel in range(3)]
        mixing = np.linalg.inv(OPPONENT)
        covariances = mixing @ channel_covariances(pyramid[0], luma.chosen) @ mixing.T
        between = np.sort(correlations(covariances)[:, *np.triu_indices(3, 1)], axis=1)
        relative = [np.append(one.features, np.log(one.unit / luma.unit)) for one in colours]
        self.features = np.concatenate(
            [luma.features, np.mean(relative, axis=0), between.ravel(), np.ptp(relative, 0)[-1:]]
        )
        self.features = np.append(self.features, luma.coarseness(step))
        # The colour differences are predicted by one regression, each from its own floors.
        self.colour_features = np.stack([np.append(self.features, own) for own in relative])

    @cached_property
    def scores(self) -> dict[str, float]:
        scores = regression("colour-kind")(self.features[None])[0]
        return dict(zip(COLOUR_KINDS, scores.tolist(), strict=True))

    def correlated(self) -> tuple[Array, Array]:
        """As `Spectrum.correlated`.

        Where a scene has no flat area its texture adds to the luma's floor, but hardly to the
        colours'. The luma is then taken to have no more noise than they have.
        """
        shares = regression("luma")(self.features[None]), regression("chroma")(self.colour_features)
        shapes = _autocovariances(self.channels, np.concatenate(shares))
        luma, *colours = shapes[:, REACH, REACH]
        finest = self.channels[0].floor[len(RINGS) - 1]  # which no texture reaches through a lens
        texture = regression("textured")(self.features[None])[0, 0]
        bounded = np.clip(max(np.mean(colours), finest) / luma, _MIN_LUMA_SHARE, 1)
        shapes[0] *= np.interp(texture, _TEXTURE_SCORES, (1, bounded))
        return _assembled(self.channels, shapes, OPPONENT, np.ones(3, bool))


def _features(parts: Sequence[Description]) -> Array:
    return np.stack([part.features for part in parts])


def _autocovariances(parts: Sequence[Description], log_shares: Array) -> Array:
    return np.stack(list(map(_autocovariance, parts, np.exp(log_shares))))


def _assembled(
    parts: Sequence[Description], shapes: Array, unmixing: Array, varies: Array
) -> tuple[Array, Array]:
    shapes[~varies] = 0
    floors = np.clip(list(map(_white_floor, parts)), 0, _MAX_WHITE_FLOOR * shapes.sum(axis=(1, 2)))
    mixing = np.linalg.inv(unmixing)
    autocovariance = np.einsum("ak,bk,kyx->abyx", mixing, mixing, shapes)
    sigmas = np.where(varies, np.sqrt(np.diag(autocovariance[..., REACH, REACH])), np.inf)
    return autocovariance, (mixing * floors) @ mixing.T / np.outer(sigmas, sigmas)


def _autocovariance(part: Description, shares: Array) -> Array:
    """`shares` are the noise's energy over the floor's."""
    levels, energies = shares * part.floor, np.zeros(len(part.flat))
    for ring, level, share in zip(RINGS, levels, shares, strict=False):
        # Within a ring the noise has the floor's shape, as far as the floor is noise.
        shape = part.flat[ring] ** min(share, 1)
        energies[ring] = level * shape / shape.mean()
    return fit_autocovariance(
        np.concatenate([energies[1:], np.repeat(levels[len(RINGS) :], RINGS[0].sum())])
    )


def _white_floor(part: Description) -> float:
    """White noise to assume on top, where a soft picture has nothing at high frequencies.

    Priors are learned on sharp pictures. They read a patch without high frequencies as flat, and
    would erase its soft detail, unless they are told that noise hides those frequencies.
    """
    return float(_SHARP_SHARE * (part.mean[1] - part.floor[1]) - part.mean[-2])


REACH = 15  # the longest lag of an estimated autocovariance, in pixels
# Under this correlation between neighbours, a spectrum's errors cost more than it gains over white.
MIN_CORRELATION = 0.1
_LAGS = np.arange(-REACH, REACH + 1)

# A spectrum is a sum of bumps: a grid over all frequencies, and narrow ones at zero for blotches.
_BUMPS_A_SIDE = 7
_BUMP_WIDTH = 0.55  # of their spacing
_BLOTCH_WIDTHS = np.geomspace(1, REACH / 2.5, 6)  # of the autocovariance, in pixels
_ROUNDS = 300


def fit_autocovariance(energies: Array) -> Array:
    """`energies` are of 63 coefficients of the picture, then of 3 of each halved one.

    The bumps' amounts take multiplicative steps towards the most likely for chi-square energies.
    """
    shapes, responses = _basis()
    scale = energies.mean()
    observed = energies / scale + NEGLIGIBLE
    amounts = np.full(len(shapes), np.exp(np.log(observed / responses.sum(axis=0)).mean()))
    for _ in range(_ROUNDS):
        fitted = amounts @ responses
        amounts *= (responses @ (observed / fitted**2)) / (responses @ (1 / fitted))
    return np.asarray(scale * np.tensordot(amounts, shapes, 1))


@cache
def _basis() -> tuple[Array, Array]:
    """Autocovariances of non-negative spectra, and the energies that each gives."""
    spacing = np.pi / (_BUMPS_A_SIDE - 1)
    envelope = np.exp(-0.5 * (_LAGS * _BUMP_WIDTH * spacing) ** 2)
    bumps = np.cos(np.outer(np.arange(_BUMPS_A_SIDE) * spacing, _LAGS)) * envelope
    bumps[1:-1] *= 2
    bumps /= bumps[:, REACH].sum()
    blotches = np.exp(-0.5 * (_LAGS / np.array(_BLOTCH_WIDTHS)[:, None]) ** 2)
    blotches /= blotches.sum(axis=1, keepdims=True)
    pairs = [(down, across) for down in bumps for across in bumps] + [(b, b) for b in blotches]
    responses = [
        np.concatenate(
            [
                np.outer(_response(down, scale), _response(across, scale)).ravel()[used]
                for scale, used in enumerate([RADIUS > 0] + [RINGS[0]] * (SCALES - 1))
            ]
        )
        for down, across in pairs
    ]
    shapes = np.stack([np.outer(down, across) for down, across in pairs])
    return shapes, np.stack(responses)


def _response(autocovariance: Array, scale: int) -> Array:
    """The variances of the 8 coefficients of a line of noise that was halved `scale` times."""
    filters = np.repeat(DCT, 2**scale, axis=1) / np.sqrt(2**scale)
    lags = np.subtract.outer(*2 * [np.arange(filters.shape[1])])
    covariance = np.where(
        abs(lags) <= REACH, autocovariance[np.clip(lags, -REACH, REACH) + REACH], 0
    )
    return np.asarray(np.maximum(np.einsum("ki,ij,kj->k", filters, covariance, filters), 0))


def lags_of_spectrum(power: Array) -> Array:
    """The autocovariance of noise with this power at the frequencies of `numpy.fft.fft2`."""
    lags = np.fft.fftshift(np.fft.ifft2(power).real)
    for axis, side in enumerate(power.shape):
        reach = min((side - 1) // 2, 2 * REACH + 2)
        lags = lags.take(np.arange(-reach, reach + 1) + side // 2, axis=axis)
    # Cutting the lags short can make the spectrum negative; white noise makes up for that.
    grid = [4 * REACH + 2 * side for side in lags.shape]
    centre = tuple(side // 2 for side in lags.shape)
    padded = np.pad(lags, [(0, size - side) for size, side in zip(grid, lags.shape, strict=True)])
    lowest = np.fft.fft2(np.roll(padded, np.negative(centre), axis=(0, 1))).real.min()
    lags[centre] -= min(lowest, 0)
    return np.asarray(lags)
