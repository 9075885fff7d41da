"""The error bars of a restored scene.

The denoiser's variance says where the scene is busy, and a probe says how much the operator lost.
`benchmarks/fit_deblurring.py` fits the log-linear map from those to the errors' 90% quantile.
"""

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.splitting.linear import LinearProblem

WEIGHTS = (0.833, 0.94, 0.347, 0.509, 1.922, 0.119, 1.809, -0.388)
# The probe is restored under a prior of this deviation, in grey levels of 255, in so many steps.
_PROBE_DEVIATION, _PROBE_STEPS = 15.0, 4
_FLOOR = 0.05  # of a variance, in squared grey levels


def error_variance(
    problem: LinearProblem,
    scene: Array,
    early: Array,
    early_variance: Array,
    variance: Array,
    level: float,
) -> Array:
    """From the denoiser's estimate and variance in an `early` round, and its last `variance`."""
    terms = error_terms(problem, scene, early, early_variance, variance, level)
    return np.asarray(np.exp(sum(w * term for w, term in zip(WEIGHTS, terms, strict=True))))


def error_terms(
    problem: LinearProblem,
    scene: Array,
    early: Array,
    early_variance: Array,
    variance: Array,
    level: float,
) -> list[Array | float]:
    from scipy import ndimage

    def around(values: Array, width: int) -> Array:
        return np.asarray(
            np.maximum(ndimage.uniform_filter(ndimage.uniform_filter(values, width), width), 0)
        )

    # What is left of a random scene once data of zero have been fitted is what the data cannot see.
    probe = np.random.default_rng(0).integers(2, size=scene.shape).astype(np.float32) * 2 - 1
    blind = attrs.evolve(problem, data=np.zeros_like(problem.data), floor=None)
    lost = (blind.solve(probe, _PROBE_DEVIATION**2, 0.01, _PROBE_STEPS) * probe).clip(0, 1)
    seen = np.abs(problem.adjoint(problem.known * problem.forward(np.ones_like(probe))))
    unseen = 1 - (seen / (seen.max() or 1)).clip(0, 1)
    return [
        1.0,
        np.log(variance + _FLOOR),
        np.log(early_variance + _FLOOR),
        np.log(around((scene - early) ** 2, 3) + 1),
        np.log(around(lost, 9) + 0.02),
        unseen,
        around(unseen, 3) ** 4,
        float(np.log(level)),
    ]
