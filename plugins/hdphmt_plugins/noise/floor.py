"""The spectrum of a picture's flattest blocks, and how far it can be taken for noise.

Noise is the same in every block and texture is not. So where the flattest blocks and the next
flattest hold equal energy, it is noise; where they differ, some of it is still the picture's.
"""

from itertools import pairwise

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.noise.blocks import PARITY, RADIUS, Blocks

# The blocks' ranks, as shares, that make up `flattest`, `flat` and `busier`.
_GROUPS = ((0.0, 0.03), (0.0, 0.12), (0.12, 0.35))
FEWEST_BLOCKS = 24
# Rings of coefficients, from the lowest frequencies; the block's mean is in none.
RINGS = [
    (low <= RADIUS) & (high > RADIUS)
    for low, high in ((1, 1.5), (1.5, 2.5), (2.5, 3.7), (3.7, 5), (5, 6.5), (6.5, 8), (8, 10))
]
# Pictures show most at low frequencies, so those count most in a block's rank.
_RANK_WEIGHTS = np.where(RADIUS > 0, 1 / np.maximum(RADIUS, 2), 0)
_IN_PARITY = PARITY[:, None] == np.arange(4)
NEGLIGIBLE = 1e-12  # of the mean energy: keeps ratios finite in pictures without noise
NOTHING = 1e-100  # does so for a constant channel


@attrs.frozen(eq=False)
class Floor:
    """Mean energies (64,) in three groups of blocks, and which blocks are `flat` by parity."""

    flattest: Array
    flat: Array
    busier: Array
    chosen: Array  # (4, blocks chosen)

    def ring(self, ring: Array) -> tuple[float, float]:
        """The flat blocks' energy in a ring, and how many times more the busier ones hold."""
        energy = float(self.flat[ring].mean())
        return energy, float(self.busier[ring].mean()) / energy

    def error(self, ring: Array) -> float:
        """The relative standard error of a ring's energy. Overlapping blocks count for half."""
        return float(np.sqrt(4 / (self.chosen.shape[1] * ring.sum())))

    def unevenness(self) -> float:
        """Busier over flattest blocks, at the frequencies where it is least: 1 in pure noise."""
        pairs = (first | second for first, second in pairwise(RINGS[2:]))
        return min(float(np.mean(self.busier[pair] / self.flattest[pair])) for pair in pairs)

    def coarse_unevenness(self) -> float:
        ratios = [self.busier[ring].mean() / self.flattest[ring].mean() for ring in RINGS[1:4]]
        return float(np.mean(ratios))


def floor_of(blocks: Blocks, energies: Array) -> Floor:
    """`energies` (blocks, 64) are squared coefficients of one channel, or of a mix of channels."""
    tiny = NEGLIGIBLE * energies.mean() + NOTHING
    count = len(blocks)
    groups = np.empty((len(_GROUPS), len(RADIUS)))
    typical = np.median(energies[:: 1 + count // 1000], axis=0) + tiny
    for _ in range(2):  # the second ranking weighs each coefficient against the floor itself
        by_parity = energies @ ((_RANK_WEIGHTS / typical)[:, None] * _IN_PARITY)
        activity = by_parity.sum(axis=1)
        chosen = []
        for parity, measured in enumerate(_IN_PARITY.T):
            others = activity - by_parity[:, parity]
            order = np.argsort(others + blocks.around(activity, others * 4 / 3), kind="stable")
            members = [order[int(low * count) :] for low, _ in _GROUPS]
            for group, (low, high) in enumerate(_GROUPS):
                members[group] = members[group][: max(int((high - low) * count), FEWEST_BLOCKS)]
                groups[group, measured] = energies[members[group]].mean(axis=0)[measured] + tiny
            chosen.append(members[1])
        typical = groups[1].copy()
    return Floor(groups[0], groups[1], groups[2], np.stack(chosen))


def fit_energies(basis: Array, observed: Array, weights: Array, start: Array) -> Array:
    """Non-negative amounts of the rows of `basis` that best explain chi-square energies."""
    amounts = start * np.exp(np.mean(np.log(observed / (start @ basis))))
    for _ in range(300):
        fitted = amounts @ basis
        amounts = (
            amounts * (basis @ (weights * observed / fitted**2)) / (basis @ (weights / fitted))
        )
    return np.asarray(amounts)


def white_variance(floor: Floor) -> float:
    """The level that the floor tends to at high frequencies, under texture that falls away."""
    if floor.flat.max() <= NOTHING:
        return 0.0
    used = RADIUS >= 3
    radius = RADIUS[used] / 3
    basis = np.stack([radius**0, radius**-2.5, radius**-4])
    scale = floor.flat[used].mean()
    start = np.array([1, 0.1, 0.1])
    level = scale * fit_energies(basis, floor.flat[used] / scale, radius, start)[0]
    # A steep floor leaves the level undetermined, and the fit may then put it at zero.
    return float(max(level, 0.7 * floor.flat[RINGS[-1]].mean()))
