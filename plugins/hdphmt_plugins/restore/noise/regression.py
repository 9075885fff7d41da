"""The shipped kernel ridge regressions, and what they see: a channel's floors, in no units.

`benchmarks/fitting/noise_estimator.py` fits them all to simulated noise, and writes `fitted.npz`.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import attrs
import numpy as np

from hdphmt_core import Array, read_arrays
from hdphmt_plugins.restore.noise.blocks import (
    COLUMNS,
    HALVES,
    RINGS,
    ROWS,
    Blocks,
    Floors,
    floors_of,
    merged,
)

SCALES = 3  # the picture, and the picture halved once and twice
_TIERS = (0.04, 0.15, 0.4, 0.75)
_FLAT = 2  # tiers
_STEPS = 20  # in a deviation of the noise, past which values are as good as continuous
_COARSE_BANDS = (0, 1, 2, 4)
FINE = np.asarray(RINGS[3:].any(axis=0))
_MIDDLE = np.asarray(RINGS[1:3].any(axis=0))


@attrs.frozen(eq=False)
class Description:
    """A channel's `features`, and the floor against which its noise is predicted."""

    features: Array
    floor: Array  # (9,): of the flat blocks, in the 7 rings and the lowest of each halved picture
    flat: Array  # (64,): the same for each coefficient
    mean: Array  # (7,): of all blocks
    chosen: Array  # (2, blocks): the flat ones, for each half of the coefficients

    @property
    def unit(self) -> float:
        return float(self.flat[FINE].mean())

    def coarseness(self, step: float) -> Array:
        """Of values `step` apart, against the floor at fine and at middle frequencies."""
        return np.asarray(np.arcsinh(_STEPS * step / np.sqrt(self.floor[[4, 1]])))


def describe(pyramid: Sequence[Blocks], channel: int) -> Description:
    """`pyramid` has the blocks of each scale. One without blocks repeats the scale before."""
    tables: list[Array] = []
    floor: list[float] = []
    for scale, blocks in enumerate(pyramid):
        if not len(blocks):
            tables.append(tables[-1])
            floor.append(floor[0 if scale == 1 else -1])
            continue
        floors = floors_of(blocks, channel)
        tiers = floors.tiers(_TIERS)
        tables.append(floors.rings(tiers, len(_TIERS) + 1))
        flat_rings = floors.rings((tiers >= _FLAT).astype(np.intp), 2)[0]
        floor.extend(flat_rings[: 1 if scale else None])
        if not scale:
            chosen, finest = tiers < _FLAT, floors
    flat = finest.coefficients(chosen)
    unit = flat[FINE].mean()
    bands = [tables[0], *(merged(table, _COARSE_BANDS) for table in tables[1:])]
    # Each tier against the second, which is steadier than the first and flatter than the rest.
    ratios = [np.delete(table / table[1], 1, axis=0).ravel() for table in bands]
    contrast = pyramid[0].means[channel].var() + finest.tiny
    levels = np.concatenate([*(table[1] for table in bands), [contrast]]) / unit
    others = [
        *(_anisotropy(flat, band) for band in (FINE, _MIDDLE)),
        *(_sparsity(finest, chosen, flat, band) for band in (FINE, _MIDDLE)),
        *((len(blocks) + 1) ** -0.25 for blocks in (pyramid[0], pyramid[-1])),
    ]
    features = np.concatenate([np.log(np.concatenate([levels, *ratios])), others])
    mean = np.diff([0, *_TIERS, 1]) @ tables[0]
    return Description(features, np.array(floor), flat, mean, chosen)


def channel_covariances(blocks: Blocks, chosen: Array) -> Array:
    """(2, C, C): between channels in the `chosen` blocks, at fine and at middle frequencies."""
    covariances = []
    for band in (FINE, _MIDDLE):
        parts = [
            blocks.coefficients[:, rows][..., band & half].reshape(len(blocks.means), -1)
            for rows, half in zip(chosen, HALVES, strict=True)
        ]
        values = np.concatenate(parts, axis=1)
        covariances.append(values @ values.T / values.shape[1])
    return np.stack(covariances)


def correlations(covariances: Array) -> Array:
    deviations = np.sqrt(np.einsum("...aa->...a", covariances))
    deviations = np.where(deviations > 0, deviations, np.inf)
    return np.asarray(covariances / deviations[..., None] / deviations[..., None, :])


def _anisotropy(flat: Array, band: Array) -> float:
    across, down = (flat[band & side].mean() for side in (COLUMNS > ROWS, COLUMNS < ROWS))
    return float(abs(np.log(across / down)) ** 0.5)


def _sparsity(floors: Floors, chosen: Array, flat: Array, band: Array) -> float:
    """The mean size of flat blocks' coefficients over their root mean square: 0.8 if Gaussian."""
    used = band & HALVES[0]
    return float(np.sqrt(floors.energies[chosen[0]][:, used] / flat[used]).mean())


FITTED = Path(__file__).with_name("fitted.npz")


@attrs.frozen(eq=False)
class Regression:
    """A linear term, plus Laplace kernels around `anchors` in a projection of the features."""

    limits: Array  # (2, F): features are held to the range that the fit saw
    centre: Array  # (F,)
    linear: Array  # (1 + F, outputs)
    projection: Array  # (F, R)
    anchors: Array  # (M, R)
    weights: Array  # (M, outputs)

    def __call__(self, features: Array) -> Array:
        """(n, F) to (n, outputs)."""
        centred = np.clip(features, *self.limits) - self.centre
        kernels = np.exp(-distances(centred @ self.projection, self.anchors))
        return np.asarray(self.linear[0] + centred @ self.linear[1:] + kernels @ self.weights)


def distances(points: Array, anchors: Array) -> Array:
    squares = (points**2).sum(axis=1)[:, None] + (anchors**2).sum(axis=1) - 2 * points @ anchors.T
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


@cache
def fitted_arrays() -> dict[str, Array]:
    return {name: array.astype(float) for name, array in read_arrays(FITTED).items()}


@cache
def regression(name: str) -> Regression:
    fields = attrs.fields(Regression)
    return Regression(*(fitted_arrays()[f"{name}.{field.name}"] for field in fields))


def penalty(law: str) -> float:
    """The log-likelihood that a law must gain over simpler ones: more than chance gives it."""
    return float(fitted_arrays().get(f"penalty.{law}", 0.0))
