"""The noise's correlation in space and between channels, from the flattest blocks."""

from collections.abc import Sequence
from functools import cache

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.noise.blocks import DCT, RADIUS, Blocks
from hdphmt_plugins.noise.components import components_of
from hdphmt_plugins.noise.floor import (
    FEWEST_BLOCKS,
    NEGLIGIBLE,
    RINGS,
    Floor,
    fit_energies,
    floor_of,
    white_variance,
)
from hdphmt_plugins.noise.separation import (
    ANY_NOISE,
    CAMERA_BRIGHTNESS,
    CAMERA_COLOUR,
    SCALES,
    correlation_beyond_doubt,
    noise_energies,
)

REACH = 15  # the longest lag of an estimated autocovariance, in pixels
_LAGS = np.arange(-REACH, REACH + 1)

# A spectrum is a sum of bumps: a grid over all frequencies, and narrow ones at zero for blotches.
_BUMPS_A_SIDE = 7
_BUMP_WIDTH = 0.55  # of their spacing
_BLOTCH_WIDTHS = (1.0, 1.5, 2.2, 3.2, 4.6)  # of the autocovariance, in pixels

# In a sharp picture, the second highest ring has at least this share of the second lowest's energy.
_SHARP_SHARE = 0.015
_MOST_VEIL = 0.03  # of the noise's power at zero frequency

_MOST_ABOVE_USUAL = 1.15

# Below this the noise is taken for white: texture alone can give as much.
_WHITE_CORRELATION = 0.14


@attrs.frozen(eq=False)
class Spectrum:
    """What the blocks show of the noise, read both as correlated and as white."""

    autocovariance: Array  # (C, C, lags, lags)
    veil: Array  # (C, C), over the channels' sigmas: see `_lacking`
    white_variances: Array  # (C,)
    is_white: bool
    is_photograph: bool
    unevenness: float  # where it is least
    coarse_unevenness: float  # at the lower frequencies, where correlated noise is strongest


def spectrum_of(pyramid: Sequence[Blocks]) -> Spectrum:
    """`pyramid` has the blocks of the picture, then of the picture halved, and so on."""
    finest = pyramid[0]
    floors = [floor_of(finest, channel**2) for channel in finest.coefficients]
    components = components_of(finest, floors)
    noises, lacking, correlations, unevenness = [], [], [], []
    for number, weights in enumerate(components.unmixing):
        energies = [
            np.tensordot(weights, blocks.coefficients, 1) ** 2
            for blocks in pyramid
            if blocks is finest or len(blocks) >= 3 * FEWEST_BLOCKS
        ]
        scales = [floors[0] if len(floors) == 1 else floor_of(finest, energies[0])]
        scales += map(floor_of, pyramid[1:], energies[1:])
        expected = CAMERA_COLOUR if number else CAMERA_BRIGHTNESS
        noises.append(noise_energies(scales, expected if components.is_photograph else ANY_NOISE))
        lacking.append(_lacking(energies[0], scales[0]))
        correlations.append(correlation_beyond_doubt(scales[0]))
        unevenness.append(scales[0].unevenness())
        if components.is_photograph:
            # JPEG erases faint noise from some blocks, so the very flattest say little.
            unevenness.append(1.1 * min(scales[0].ring(ring)[1] for ring in RINGS[1:5]))
    if components.are_independent and len(floors) > 2:
        noises = _without_the_pictures_mix(noises, components.unmixing, floors)
    shapes = [_fitted_autocovariance(noise) for noise in noises]
    veils = np.clip(lacking, 0, [_MOST_VEIL * shape.sum() for shape in shapes])
    mixing = np.linalg.inv(components.unmixing)
    autocovariance = np.einsum("ak,bk,kyx->abyx", mixing, mixing, np.stack(shapes))
    sigmas = np.sqrt(np.diag(autocovariance[..., REACH, REACH]))
    return Spectrum(
        autocovariance=autocovariance,
        veil=(mixing * veils) @ mixing.T / np.outer(sigmas, sigmas),
        white_variances=np.array([white_variance(floor) for floor in floors]),
        is_white=components.are_independent and bool(np.median(correlations) < _WHITE_CORRELATION),
        is_photograph=components.is_photograph,
        unevenness=min(unevenness),
        coarse_unevenness=float(np.mean([floor.coarse_unevenness() for floor in floors])),
    )


def _without_the_pictures_mix(
    noises: list[Array], unmixing: Array, floors: Sequence[Floor]
) -> list[Array]:
    """With independent channels every mix has a like spectrum, but one holds most of the picture.
    So none may much exceed the usual one."""
    sizes = unmixing**2 @ [floor.flat[RINGS[3]].mean() for floor in floors]
    relative = np.stack(noises) / sizes[:, None]
    return list(
        np.minimum(relative, _MOST_ABOVE_USUAL * np.median(relative, axis=0)) * sizes[:, None]
    )


def _lacking(energies: Array, floor: Floor) -> float:
    """White noise to assume on top, where a soft picture has nothing at high frequencies.

    Priors are learned on sharp pictures. They read a patch without high frequencies as flat, and
    would erase its soft detail, unless they are told that noise hides those frequencies.
    """
    mean = energies.mean(axis=0)
    return float(_SHARP_SHARE * (mean - floor.flat)[RINGS[1]].mean() - mean[RINGS[-2]].mean())


def _fitted_autocovariance(energies: Array) -> Array:
    shapes, responses, start = _basis()
    scale = energies.mean()
    observed = energies / scale + NEGLIGIBLE
    amounts = fit_energies(responses, observed, np.ones(len(observed)), start)
    return np.asarray(scale * np.tensordot(amounts, shapes, 1))


@cache
def _basis() -> tuple[Array, Array, Array]:
    """Autocovariances of non-negative spectra, the energies that each gives, and a white start."""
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
    return shapes, np.stack(responses), np.ones(len(pairs))


def _response(autocovariance: Array, scale: int) -> Array:
    """The variances of the 8 coefficients of a line of noise that was halved `scale` times."""
    filters = np.repeat(DCT, 2**scale, axis=1) / np.sqrt(2**scale)
    lags = np.subtract.outer(*2 * [np.arange(filters.shape[1])])
    covariance = np.where(
        abs(lags) <= REACH, autocovariance[np.clip(lags, -REACH, REACH) + REACH], 0
    )
    return np.asarray(np.maximum(np.einsum("ki,ij,kj->k", filters, covariance, filters), 0))
