"""Telling noise from texture in the floor, ring by ring from the highest frequencies down.

The noise follows the floor for as long as that is even. Towards zero frequency noise levels off
and texture does not, which limits how fast it may grow in the last rings.
"""

from collections.abc import Sequence

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.noise.blocks import RADIUS, SIDE
from hdphmt_plugins.noise.floor import RINGS, Floor

SCALES = 3  # the picture, and the picture halved once and twice
_TEXTURE_GROWTH = 3.2  # texture grows this many times faster than the steepest noise


@attrs.frozen(kw_only=True)
class Expectation:
    """What a kind of noise is like. Tuples are for the picture's two lowest rings, and then the
    lowest ring of each halved picture."""

    carried: tuple[float, ...]  # it may grow into a ring by its last growth to this power,
    most_growth: float  # up to this,
    free: tuple[float, ...]  # or else by this much
    steepest: tuple[float, ...]  # growth out of the ring beyond this is texture
    uneven: tuple[float, float]  # the range of the busier blocks' excess that is the noise's own
    most_climb: float  # of the floor, from ring to ring over its three lowest
    all_texture: float  # so much more excess, and none of a ring is noise
    least_share: float  # of the floor at high frequencies
    allowance: float  # its mean over the picture, relative to the flattest blocks


# Tuned on simulated noise over training pictures. A camera smooths flat areas most, amplifies the
# noise of strong colours, and leaves it in wide blotches.
ANY_NOISE = Expectation(
    carried=(1.5, 1.1, 0.8, 0.5),
    free=(1.4, 1.3, 1.25, 1.15),
    steepest=(2.6, 2.4, 3.8),
    uneven=(1.0, 1.4),
    most_climb=2.2,
    most_growth=4.0,
    all_texture=1.0,
    least_share=0.0,
    allowance=1.0,
)
CAMERA_BRIGHTNESS = Expectation(
    carried=(0.85, 0.7, 0.6, 0.5),
    most_growth=4.0,
    free=(1.4, 1.3, 1.25, 1.15),
    steepest=(2.6, 3.0, 3.0),
    uneven=(1.3, 1.5),
    most_climb=2.4,
    all_texture=1.0,
    least_share=0.6,
    allowance=1.3,
)
CAMERA_COLOUR = attrs.evolve(
    CAMERA_BRIGHTNESS,
    free=(8.0, 5.0, 3.0, 1.6),
    steepest=(9.0, 6.0, 3.0),
    most_climb=np.inf,
    allowance=1.8,
)


def noise_energies(scales: Sequence[Floor], expected: Expectation) -> Array:
    """The noise's share of the floor: 63 coefficients of the picture, then 3 of each halved one."""
    finest = scales[0]
    usual = np.clip(min(finest.ring(ring)[1] for ring in RINGS[2:]), *expected.uneven)

    def purity_of(floor: Floor, ring: Array) -> float:
        excess = floor.ring(ring)[1] / usual - 1 - floor.error(ring)
        return float(np.clip(1 - excess / expected.all_texture, 0, 1))

    def following(floor: Floor, ring: Array, purity: float, most: float) -> float:
        energy = floor.ring(ring)[0]
        return max(min(levels[-1], energy * (1 + floor.error(ring))), min(energy * purity, most))

    # Strong noise may have died away at the highest frequencies and left texture there, so each
    # of their rings is judged alone. Lower down, texture that is once seen stays.
    energy, excess = finest.ring(RINGS[-1])
    levels = [float(energy / max(excess / usual, 1))]
    for ring in reversed(RINGS[2:-1]):
        purity = max(purity_of(finest, ring), expected.least_share)
        levels.append(following(finest, ring, purity, np.inf))
    growth = min(np.sqrt(levels[-1] / levels[-3]), 1.2 * levels[-1] / levels[-2])
    low = [(finest, RINGS[1]), *((floor, RINGS[0]) for floor in scales)]
    energies = [floor.ring(ring)[0] for floor, ring in low]
    for step, (floor, ring) in enumerate(low):
        purity = min(purity, purity_of(floor, ring))
        carried = min(max(growth, 1) ** expected.carried[step], expected.most_growth)
        most = levels[-1] * max(carried, expected.free[step])
        if step + 1 < len(low):
            steepness = energies[step + 1] / energies[step] / expected.steepest[step]
            most = min(most, energies[step] * (1 - (steepness - 1) / (_TEXTURE_GROWTH - 1)))
        assured = levels[-1] * expected.least_share * max(carried, expected.free[step]) ** 0.7
        levels.append(max(following(floor, ring, purity, most), min(assured, energies[step])))
        growth = levels[-1] / levels[-2]
    levels += levels[-1:] * (SCALES - len(scales))

    # A floor that shows no sign of levelling off is texture all over, if soft and even.
    climb = np.sqrt(energies[1] / finest.ring(RINGS[2])[0])
    doubt = min(1.0, expected.most_climb / climb) ** 2
    first = len(RINGS) - 3
    levels[first:] = [max(level * doubt, min(level, levels[first - 1])) for level in levels[first:]]

    shares = np.zeros(len(RADIUS))
    for ring, level in zip(reversed(RINGS), levels, strict=False):
        shares[ring] = finest.flat[ring] * level / finest.ring(ring)[0]
    coarser = np.repeat(levels[len(RINGS) :], RINGS[0].sum())
    return np.asarray(expected.allowance * np.concatenate([shares[1:], coarser]))


def correlation_beyond_doubt(floor: Floor) -> float:
    """The larger correlation of neighbours, across or down, once likely texture is taken off."""
    rest, level = np.zeros(len(RADIUS)), 0.0
    for ring in reversed(RINGS[2:]):
        energy = floor.flat[ring].mean()
        doubt = (floor.busier - floor.flattest)[ring].mean() / energy - 2 * floor.error(ring)
        level = max(min(level or energy, energy), energy * min(1 - doubt, 1))
        rest[ring] = floor.flat[ring] * level / energy
    rest[RADIUS < 2.5] = level
    table = rest.reshape(SIDE, SIDE)
    cosines = np.cos(np.pi * (np.arange(SIDE) + 0.5) / SIDE)
    return float(max(abs(table.sum(axis) @ cosines) for axis in (0, 1)) / table.sum())
