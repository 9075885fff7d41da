"""From related planes to one estimate: a pilot, rounds of groups, and a linear blend of those.

The blend's weights, and those of its variance, are in `fitted.json`, which
`benchmarks/fitting/stacks.py` writes.
"""

import json
from functools import cache
from pathlib import Path

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.blur import blur
from hdphmt_plugins.restore.groups.refine import Round, refine
from hdphmt_plugins.restore.neighbours import alignment
from hdphmt_plugins.restore.neighbours.alignment import drift
from hdphmt_plugins.restore.neighbours.pilot import RelatedPlanes, pilot
from hdphmt_plugins.restore.patch_tree.tuning import GRAIN_VARIANCE

FITTED = Path(__file__).with_name("fitted.json")
_WIDTH = 2.0
# The variance is fitted within these deviations of the noise, in grey levels, and held beyond.
SIGMA_LIMITS = (4.0, 80.0)


# Under noise of this deviation, in grey levels, float32 cannot tell patches apart.
_MIN_GROUPED_SIGMA = 0.4
_MIN_GROUPED_SIDE = 16
# Flat patches follow what moves, and cubes what continues through the planes, as in BM4D. They were
# tuned on stacks that no figure is reported on.
_FLATS = Round(
    side=8,
    stride=8,
    candidates=800,
    reach=9,
    match_leak=0.08,
    leak=0.015,
    inflation=1.4,
    window_width=0.4,
    min_variance=0.008,
)
_CUBES = attrs.evolve(_FLATS, side=4, stride=4, depth=4, candidates=540, reach=5)


@attrs.frozen(eq=False)
class Estimates:
    """All are (T, Z, C, H, W), or one plane of that, in units of the noise that is not shared.

    `first` and `last` are the results of those rounds, and `spread` is the last one's cubes less
    its flat patches. `unit` is in the planes' units, and `sigma` the same in grey levels.
    """

    noisy: Array
    pilot: Array
    pilot_variance: Array
    first: Array
    last: Array
    spread: Array
    shared_variance: Array
    unit: float
    sigma: float

    def plane(self, place: tuple[int, ...]) -> "Estimates":
        values = attrs.astuple(self, recurse=False)
        return Estimates(*(one[place] if isinstance(one, np.ndarray) else one for one in values))


def estimates(related: RelatedPlanes, rounds: int) -> Estimates:
    n_times, n_depths, _, height, width = related.planes.shape
    spectrum = alignment.noise_spectrum(related.lags, (height, width))
    # A volume drifts as a whole, so its middle plane stands for it.
    shifts = drift(alignment.structure(related.planes[:, n_depths // 2], spectrum))
    found = pilot(related, shifts)
    unit = found.noise**0.5
    noisy, start, variance = found.noisy, found.mean, found.variance
    if unit != 1:
        noisy, start, variance = noisy / unit, start / unit, variance / unit**2
    shared = found.shared_variance / unit**2
    del found
    sigma = unit * float(np.sqrt(np.sum(related.synthesis**2) / len(related.synthesis)))

    def refined(current: Array, plan: Round, axis: int, phase: int) -> Array:
        moves, results = np.zeros((n_depths, 2)) if axis else shifts, []
        whole = noisy, current, np.broadcast_to(variance, noisy.shape)
        for a, b, c in zip(
            *(np.moveaxis(one, (1 - axis, 2), (0, 1)) for one in whole), strict=True
        ):
            results.append(refine(a, b, c, related.lags, plan, phase, moves))
        return np.moveaxis(np.stack(results), (0, 1), (1 - axis, 2))

    first = last = start
    spread = np.zeros_like(start)
    can_group = min(height, width) >= _MIN_GROUPED_SIDE and sigma >= _MIN_GROUPED_SIGMA
    for number in range(rounds if can_group else 0):
        spread = refined(last, _CUBES, int(n_depths > 1), number)
        last = refined(last, _FLATS, int(n_depths > n_times), number)
        spread -= last
        last += spread / 2
        first = first if number else last
    return Estimates(noisy, start, variance, first, last, spread, shared, unit, sigma)


def residual_power(found: Estimates) -> Array:
    """About each pixel, over all planes (C, H, W). Above 1, grain was removed with the noise."""
    power = np.zeros(found.noisy.shape[2:], np.float32)
    for place in np.ndindex(found.noisy.shape[:2]):
        power += (found.noisy[place] - found.last[place]) ** 2
    count = np.prod(found.noisy.shape[:2]).item()
    # Less than the noise's power says little, since a sigma that is too high gives that too.
    return np.asarray(np.clip(blur(power / count, 6 + 24 / count**0.5), 0.97, 1.2) - 1)


def terms(plane: Estimates, power: Array) -> tuple[list[Array], list[Array], list[Array]]:
    """Steps from the last round, what their weights vary with, and the terms of log variance."""
    change, residual = plane.last - plane.pilot, plane.noisy - plane.last
    smooth = blur(plane.last, 1.0)
    steps = [change, plane.last - plane.first, plane.spread, blur(residual, 1.0), residual]
    local = [
        plane.pilot_variance,
        *(blur(one**2, _WIDTH) for one in (change, plane.spread, plane.last - smooth)),
    ]
    # Logs, about 0 in typical places, and bounded so that the fit is never extrapolated far.
    logs = [np.log(np.clip(one, 0, 4) / 0.03 + 0.03) / 2 for one in local]
    ones = np.ones_like(change)
    level = np.log(np.clip(plane.sigma, *SIGMA_LIMITS) / 25).item()
    factors = [ones, *logs, 10 * power]
    return (
        steps,
        factors,
        [
            *factors,
            level * ones,
            *(one**2 for one in logs),
            10 * power * logs[0],
            (10 * power) ** 2,
        ],
    )


def blended(plane: Estimates, power: Array, rounds: int) -> tuple[Array, Array]:
    """One plane's mean and variance (C, H, W), in units of the noise."""
    step_weights, variance_weights = _weights("one" if rounds == 1 else "several")
    steps, factors, log_terms = terms(plane, power)
    weights = np.tensordot(step_weights, np.stack(np.broadcast_arrays(*factors)), 1)
    mean = plane.last + np.einsum("kcyx,kcyx->cyx", weights, np.stack(steps))
    log_variance = np.tensordot(variance_weights, np.stack(np.broadcast_arrays(*log_terms)), 1)
    grain = GRAIN_VARIANCE / (plane.sigma**2 + 4 * GRAIN_VARIANCE)
    return mean, np.exp(np.minimum(log_variance, 0)) + plane.shared_variance + grain


@cache
def _weights(rounds: str) -> tuple[Array, Array]:
    stored = json.loads(FITTED.read_text(encoding="utf-8"))[rounds]
    return np.array(stored["mean"], np.float32), np.array(stored["variance"], np.float32)
