"""From the noise's energy in DCT coefficients to an autocovariance that gives those energies."""

from functools import cache

import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.noise.estimation.blocks import DCT, RADIUS
from hdphmt_plugins.restore.noise.estimation.features import SCALES
from hdphmt_plugins.restore.noise.estimation.floor import NEGLIGIBLE, RINGS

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
