"""The last linear step from the rounds' estimates to a mean, and its calibrated variance.

The weights are in `fitted.json`, which `benchmarks/fit_stacks.py` writes.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.blur import blur
from hdphmt_plugins.restore.neighbours.rounds import Estimates

FITTED = Path(__file__).with_name("fitted.json")
_WIDTH = 2.0
# The variance is fitted within these deviations of the noise, in grey levels, and held beyond.
SIGMA_LIMITS = (4.0, 80.0)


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
    return mean, np.exp(np.minimum(log_variance, 0)) + plane.shared_variance


@cache
def _weights(rounds: str) -> tuple[Array, Array]:
    stored = json.loads(FITTED.read_text(encoding="utf-8"))[rounds]
    return np.array(stored["mean"], np.float32), np.array(stored["variance"], np.float32)
