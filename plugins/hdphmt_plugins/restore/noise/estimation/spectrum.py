"""The noise's kind and its power spectrum, predicted from the floors of levelled blocks."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.noise.estimation.autocovariance import REACH, fit_autocovariance
from hdphmt_plugins.restore.noise.estimation.blocks import Blocks
from hdphmt_plugins.restore.noise.estimation.features import (
    Description,
    channel_covariances,
    correlations,
    describe,
)
from hdphmt_plugins.restore.noise.estimation.floor import RINGS
from hdphmt_plugins.restore.noise.estimation.regression import regression

GREY_KINDS = ("none", "white", "correlated")
COLOUR_KINDS = ("none", "separate", "photograph")
# Luma and two colour differences. A camera treats them apart, so their noises are uncorrelated.
OPPONENT = np.array([[0.299, 0.587, 0.114], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[1], [2], [6]])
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
        return _assembled(parts, regression("correlated")(_features(parts)), unmixing, self.varies)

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

    @property
    def is_textured(self) -> bool:
        """Whether, more likely than not, the scene has texture everywhere and no flat area."""
        return bool(regression("textured")(self.features[None])[0, 0] > 1 / 2)

    def correlated(self) -> tuple[Array, Array]:
        """As `Spectrum.correlated`."""
        shares = regression("luma")(self.features[None]), regression("chroma")(self.colour_features)
        return _assembled(self.channels, np.concatenate(shares), OPPONENT, np.ones(3, bool))


def _features(parts: Sequence[Description]) -> Array:
    return np.stack([part.features for part in parts])


def _assembled(
    parts: Sequence[Description], log_shares: Array, unmixing: Array, varies: Array
) -> tuple[Array, Array]:
    shapes = np.stack(list(map(_autocovariance, parts, np.exp(log_shares))))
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
