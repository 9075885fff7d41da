"""The noise's correlation in space and between channels, from the flattest blocks."""

from collections.abc import Sequence
from functools import cache

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.noise.blocks import DCT, PARITY, RADIUS, SIDE, Blocks
from hdphmt_plugins.noise.floor import (
    FEWEST_BLOCKS,
    NEGLIGIBLE,
    NOTHING,
    RINGS,
    Floor,
    fit_energies,
    floor_of,
    white_variance,
)

SCALES = 3
REACH = 15  # the longest lag of an estimated autocovariance, in pixels
_LAGS = np.arange(-REACH, REACH + 1)

# A spectrum is a sum of bumps: a grid over all frequencies, and narrow ones at zero for blotches.
_BUMPS_A_SIDE = 7
_BUMP_WIDTH = 0.55  # of their spacing
_BLOTCH_WIDTHS = (1.0, 1.5, 2.2, 3.2, 4.6)  # of the autocovariance, in pixels

# Excess of the busier blocks over the flat ones at which none of a ring's energy counts as noise.
_ALL_TEXTURE = 1.0
# Camera noise is itself uneven, so up to this much is forgiven if every frequency shows it.
_FORGIVEN_EXCESS = 1.4
# From ring to ring towards zero frequency noise levels off, and texture does not. Into the two
# lowest rings of the picture, and the lowest ring of each halved picture, the noise may grow by
# its last growth to these powers ...
_GROWTH_POWERS = (1.5, 1.1, 0.8, 0.5)
_MOST_GROWTH = 3.0
# ... or else by this much: in brightness, and in colour, where cameras leave wide blotches.
_FREE_GROWTH = ((1.4, 1.3, 1.25, 1.15), (8.0, 5.0, 3.0, 1.6))

# Below these the noise is taken for white: texture alone can give as much.
_DOUBT = 1.0  # times the floor's unevenness is first taken off it
_WHITE_CORRELATION = 0.14
_INDEPENDENT_CHANNELS = 0.2


@attrs.frozen(eq=False)
class Spectrum:
    """What the blocks show of the noise, read both as correlated and as white."""

    autocovariance: Array  # (C, C, lags, lags)
    white_variances: Array  # (C,)
    is_white: bool
    unevenness: float


def spectrum_of(pyramid: Sequence[Blocks]) -> Spectrum:
    """`pyramid` has the blocks of the picture, then of the picture halved, and so on."""
    finest = pyramid[0]
    floors = [floor_of(finest, channel**2) for channel in finest.coefficients]
    white_variances = np.array([white_variance(floor) for floor in floors])
    unmixing, high_covariance = _independent_components(finest, floors)
    mixing = np.linalg.inv(unmixing)
    shapes, correlations, unevenness = [], [], []
    for number, weights in enumerate(unmixing):
        scales = [
            floor_of(blocks, np.tensordot(weights, blocks.coefficients, 1) ** 2)
            if len(floors) > 1 or blocks is not finest
            else floors[0]
            for blocks in pyramid
            if blocks is finest or len(blocks) >= 3 * FEWEST_BLOCKS
        ]
        # A difference between channels cancels most of the picture.
        balance = abs(unmixing[number].sum()) / abs(unmixing[number]).sum()
        shapes.append(
            _fitted_autocovariance(_noise_energies(scales, _FREE_GROWTH[bool(balance < 0.4)]))
        )
        correlations.append(_correlation_beyond_doubt(scales[0]))
        unevenness.append(scales[0].unevenness())
    deviations = np.sqrt(np.diag(high_covariance))
    between = high_covariance / np.outer(deviations, deviations) - np.eye(len(floors))
    return Spectrum(
        autocovariance=np.einsum("ak,bk,kyx->abyx", mixing, mixing, np.stack(shapes)),
        white_variances=white_variances,
        is_white=bool(
            np.median(correlations) < _WHITE_CORRELATION
            and np.abs(between).max() < _INDEPENDENT_CHANNELS + 3 * floors[0].error(RADIUS >= 5)
        ),
        unevenness=min(unevenness),
    )


def _independent_components(blocks: Blocks, floors: Sequence[Floor]) -> tuple[Array, Array]:
    """Mixes of the channels (rows) whose noise is uncorrelated at both high and low frequencies,
    and the channels' covariance at the high ones."""
    if len(floors) == 1:
        return np.ones((1, 1)), np.ones((1, 1))
    scaled = blocks.coefficients / np.sqrt([floor.flat.mean() for floor in floors])[:, None, None]
    chosen = floor_of(blocks, (scaled**2).sum(axis=0)).chosen

    def covariance(band: Array) -> Array:
        parts = [
            blocks.coefficients[:, rows][..., band & (parity == PARITY)]
            for parity, rows in enumerate(chosen)
        ]
        values = np.concatenate([part.reshape(len(floors), -1) for part in parts], axis=1)
        product = values @ values.T / values.shape[1]
        ridge = 1e-6 * np.diag(product) + NEGLIGIBLE * np.trace(product) + NOTHING
        return np.asarray(product + np.diag(ridge))

    high, low = covariance(RADIUS >= 5), covariance((RADIUS > 0) & (RADIUS < 2.5))
    whitening = np.linalg.inv(np.linalg.cholesky(high))
    unmixing = np.linalg.eigh(whitening @ low @ whitening.T)[1].T @ whitening
    return unmixing / np.linalg.norm(unmixing, axis=1, keepdims=True), high


def _noise_energies(scales: Sequence[Floor], free_growth: Sequence[float]) -> Array:
    """The noise's share of the floor: 63 coefficients of the picture, then 3 of each halved one.

    Going down in frequency, the noise follows the floor for as long as that is even, and stays
    level from there on.
    """
    finest = scales[0]
    usual = np.clip(min(finest.ring(ring)[1] for ring in RINGS[2:]), 1, _FORGIVEN_EXCESS)

    def purity_of(floor: Floor, ring: Array) -> float:
        excess = floor.ring(ring)[1] / usual - 1 - floor.error(ring)
        return float(np.clip(1 - excess / _ALL_TEXTURE, 0, 1))

    def following(level: float, floor: Floor, ring: Array, purity: float, most: float) -> float:
        energy = floor.ring(ring)[0]
        return max(min(level, energy * (1 + floor.error(ring))), min(energy * purity, most))

    # Strong noise may have died away at the highest frequencies and left texture there, so each
    # of their rings is judged alone.
    energy, excess = finest.ring(RINGS[-1])
    levels = [energy / max(excess / usual, 1)]
    for ring in reversed(RINGS[2:-1]):
        levels.append(following(levels[-1], finest, ring, purity_of(finest, ring), np.inf))
    purity = purity_of(finest, RINGS[2])
    growth = float(np.sqrt(levels[-1] / levels[-3]))
    low = [(finest, RINGS[1]), *((floor, RINGS[0]) for floor in scales)]
    for (floor, ring), power, free in zip(low, _GROWTH_POWERS, free_growth, strict=False):
        purity = min(purity, purity_of(floor, ring))
        most = levels[-1] * max(min(max(growth, 1) ** power, _MOST_GROWTH), free)
        levels.append(following(levels[-1], floor, ring, purity, most))
        growth = levels[-1] / levels[-2]
    levels += levels[-1:] * (SCALES - len(scales))

    energies = np.zeros(len(RADIUS))
    for ring, level in zip(reversed(RINGS), levels, strict=False):
        energies[ring] = finest.flat[ring] * level / finest.ring(ring)[0]
    return np.concatenate([energies[1:], np.repeat(levels[len(RINGS) :], RINGS[0].sum())])


def _correlation_beyond_doubt(floor: Floor) -> float:
    """The larger correlation of neighbours, across or down, once likely texture is taken off."""
    rest, level = np.zeros(len(RADIUS)), 0.0
    for ring in reversed(RINGS[2:]):
        energy = floor.flat[ring].mean()
        doubt = (floor.busier - floor.flattest)[ring].mean() / energy - 2 * floor.error(ring)
        level = max(min(level or energy, energy), energy * min(1 - _DOUBT * doubt, 1))
        rest[ring] = floor.flat[ring] * level / energy
    rest[RADIUS < 2.5] = level
    table = rest.reshape(SIDE, SIDE)
    cosines = np.cos(np.pi * (np.arange(SIDE) + 0.5) / SIDE)
    return float(max(abs(table.sum(axis) @ cosines) for axis in (0, 1)) / table.sum())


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
