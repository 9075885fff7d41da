"""Whether chains have mixed, judged on quantities that do not depend on the states' labels."""

import math

import numpy as np

from hdphmt_core import Fit

MIN_SWEEPS = 8


def diagnose(fit: Fit, burn_in: int) -> dict[str, dict[str, float]]:
    """`r_hat` and `ess` (effective sample size) of each traced quantity after `burn_in` sweeps.

    Both are NaN for a constant or too short a trace, and `r_hat` for a single chain.
    """
    from arviz_stats.base import array_stats

    found = {}
    for name, trace in fit.trace.items():
        kept = trace[:, burn_in:]
        varies = kept.shape[1] >= MIN_SWEEPS and np.ptp(kept) > 0
        with np.errstate(divide="ignore", invalid="ignore"):  # chains stuck at different values
            found[name] = {
                "r_hat": float(array_stats.rhat(kept)) if varies and len(kept) > 1 else math.nan,
                "ess": float(array_stats.ess(kept)) if varies else math.nan,
            }
    return found
