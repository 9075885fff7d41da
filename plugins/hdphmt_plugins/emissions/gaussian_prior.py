"""The scale of the Gaussian's prior, from the data and from the states found in them."""

import warnings

import numpy as np

from hdphmt_core import Array, InputError

# The prior is scaled without each column's extremes, or one wild value would blur every state.
CLIPPED_SHARE = 0.005
# Past this, a value's square overflows or drowns the others in a sum.
MAX_DEVIATIONS = 1e6
# At least this share of the correlations is dropped, so a repeated column leaves the prior proper.
MIN_SHRINKAGE = 1e-4
# The prior's mean is worth this many values: a state may lie dozens of its own widths away.
MEAN_STRENGTH = 0.001
# The prior's covariance is at most this many times that within states, in any direction.
MAX_WIDENING = 16.0
# Past this many columns, what a vague prior charges a state in each would outweigh all that
# separates the states, so the prior tightens.
FEW_COLUMNS = 16
# The widest states, up to this share of the rows, may be glitches, and do not set the scale.
GLITCH_SHARE = 0.1


def standard_units(values: Array) -> tuple[Array, Array, Array]:
    """Each column's centre and unit (D,), and the columns' correlations (D, D)."""
    for column in np.flatnonzero(np.isnan(values).all(axis=0)):
        raise InputError(f"column {column} has no values. Leave it out.")
    low, high = np.nanquantile(values, [CLIPPED_SHARE, 1 - CLIPPED_SHARE], axis=0)
    clipped = np.where(low < high, values.clip(low, high), values)
    centre, span = np.nanmean(clipped, axis=0), np.nanmax(clipped, 0) - np.nanmin(clipped, 0)
    constant = span == 0
    if constant.any() and not constant.all():
        warnings.warn(
            f"column {constant.argmax()} is constant, which biases the model towards few "
            "states. Leave it out.",
            stacklevel=3,
        )
    span[constant] = 1
    unit = np.where(constant, 1, span * np.nanstd((clipped - centre) / span, axis=0))
    farthest = np.nanmax(np.abs(values - centre), axis=0) / unit
    for column in np.flatnonzero(~(farthest < MAX_DEVIATIONS)):
        raise InputError(
            f"column {column} has a value over {MAX_DEVIATIONS:,.0f} standard deviations "
            "from the rest. If it stands for a missing value, mark it as missing."
        )
    standard = np.nan_to_num((clipped - centre) / unit)
    correlation = standard.T @ standard / len(values)
    np.fill_diagonal(correlation, 1)
    return centre, unit, _shrunk(correlation, len(values))


def within_states(sums: Array) -> Array | None:
    """The covariance (D, D) within states whose scatter of (1, x) is `sums` (K, D + 1, D + 1), if
    they have enough rows to tell."""
    sums = sums[sums[:, 0, 0] > 0]
    sizes, means = sums[:, 0, 0], sums[:, 0, 1:] / sums[:, :1, 0]
    widths = np.trace(sums[:, 1:, 1:], axis1=1, axis2=2) / sizes - np.square(means).sum(axis=1)
    widest_first = np.argsort(-widths)
    usual = widest_first[np.cumsum(sizes[widest_first]) > GLITCH_SHARE * sizes.sum()]
    if (degrees := sizes[usual].sum() - len(usual)) <= 2 * len(usual):
        return None
    scatter = sums[usual, 1:, 1:].sum(axis=0) - means[usual].T @ sums[usual, 0, 1:]
    return _shrunk(scatter / degrees + np.eye(len(scatter)) / MAX_DEVIATIONS**2, degrees)


def narrowed(correlation: Array, within: Array) -> tuple[Array, float]:
    """The prior's covariance (D, D), and the strength of its mean.

    The data's own covariance is far too wide a guess at a state's if some states lie far apart.
    """
    crowding = min(1.0, FEW_COLUMNS / len(within))
    root = np.linalg.cholesky(max(1, MAX_WIDENING * crowding**2) * within)
    inverse = np.linalg.inv(root)
    ratios, axes = np.linalg.eigh(inverse @ correlation @ inverse.T)
    axes = root @ axes
    spread = (axes * ratios.clip(1 / MAX_DEVIATIONS**2, 1)) @ axes.T
    return spread, float(MEAN_STRENGTH ** (crowding**2) / np.maximum(ratios, 1).mean())


def _shrunk(covariance: Array, n_values: float) -> Array:
    """Towards its diagonal, by the oracle approximating shrinkage of Chen et al. (2010)."""
    variances, dimension = np.diag(covariance), len(covariance)
    squares = (covariance**2 / np.outer(variances, variances)).sum()
    excess = (n_values + 1) * max(squares - dimension, np.finfo(float).eps)
    share = np.clip((squares + dimension**2) / excess, MIN_SHRINKAGE, 1)
    shrunk: Array = (1 - share) * covariance + share * np.diag(variances)
    return shrunk
