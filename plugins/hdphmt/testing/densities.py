"""Whether simulated values are spread as a log-likelihood says, constants included."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax
from scipy.stats import multivariate_normal

from hdphmt.testing.tools import MAX_ERRORS, differs, seeded
from hdphmt_core import Array

N_DRAWS = 10_000
N_PROPOSALS = 40_000
# An importance estimate from fewer effective draws has no trustworthy error.
MIN_EFFECTIVE = 300
# A density is integrated over a box that holds about this share of the values.
BOX_SHARE = 0.85

# From values (n, D) to their log-likelihoods (n, K).
LogLikelihood = Callable[[Array], Array]


def odds_complaint(simulated: list[Array], log_likelihood: LogLikelihood) -> str | None:
    """State j's values are taken for k's as often as k's for j's, however the odds are bounded."""
    tables = list(map(log_likelihood, simulated))
    if not all(np.isfinite(table[:, state]).all() for state, table in enumerate(tables)):
        return "a simulated value is impossible under its own state"
    for one, other in zip(*np.triu_indices(len(tables), 1), strict=True):
        shares = [softmax(tables[state][:, [one, other]], axis=1) for state in (one, other)]
        gap = abs(shares[0][:, 1].mean() - shares[1][:, 0].mean())
        # A few values more or less, of a rare kind, are no evidence.
        if gap > 10 / len(shares[0]) and differs(shares[0][:, 1], shares[1][:, 0]):
            return "simulated values are not spread as their likelihood says"
    return None


def mass_complaint(simulated: list[Array], log_likelihood: LogLikelihood) -> str | None:
    """The likelihood of a region adds up to the share of a state's simulated values in it."""
    for state, values in enumerate(simulated):
        is_whole = (values == np.floor(values)).all()
        regions = (_counted if is_whole else _integrated)(
            values, lambda points, state=state: log_likelihood(points)[:, state]
        )
        for share, mass, variance in regions:
            binomial = max(share * (1 - share), mass * (1 - mass))
            error = np.sqrt(binomial / len(values) + variance)
            if not abs(mass - share) <= MAX_ERRORS * error + 10 / len(values):
                return f"values with a frequency of {share:.3g} have a probability of {mass:.3g}"
    return None


def _counted(values: Array, log_mass: Callable[..., Array]) -> list[tuple[float, float, float]]:
    """For the points that some of the values took: the rest's share there, and their mass."""
    numbers, some = np.unique(values, axis=0, return_inverse=True)[1].ravel(), len(values) // 10
    taken, first = np.unique(numbers[:some], return_index=True)
    mass = float(np.exp(log_mass(values[first])).sum())
    return [(float(np.isin(numbers[some:], taken).mean()), mass, 0.0)]


def _integrated(
    values: Array, log_density: Callable[..., Array]
) -> list[tuple[float, float, float]]:
    """For a box and parts of it: the values' share, and the mass by importance sampling, with its
    variance. Nothing if the values have no density, as with atoms or on a sphere."""
    dimension = values.shape[1]
    has_atoms = any(len(np.unique(column)) < 0.9 * len(column) for column in values.T)
    if has_atoms or np.ptp(np.linalg.norm(values, axis=1)) < 1e-5 * np.abs(values).max():
        return []
    outside = (1 - BOX_SHARE ** (1 / dimension)) / 2
    low, middle, high = np.quantile(values, [outside, 0.5, 1 - outside], axis=0)
    size = high - low
    standard = (values - middle) / size

    def regions(points: Array) -> Array:
        inside = (((low - middle) / size < points) & (points < (high - middle) / size)).all(axis=1)
        signs = points[:, :, None] * points[:, None, :4] > 0  # these show a transposed matrix
        within = np.abs(points).max(axis=1, keepdims=True) < [np.inf, 0.3, 0.2, 0.1]
        halves = np.hstack([within, points > 0, *signs.T.mT])
        return np.asarray(inside[:, None] & halves)

    seen = regions(standard)
    covariance = np.atleast_2d(np.cov(standard[seen[:, 0]].T))
    if np.linalg.eigvalsh(covariance)[0] < 1e-9:
        return []
    proposal = multivariate_normal(
        standard[seen[:, 0]].mean(axis=0), (1 + 1 / dimension) * covariance
    )
    points = proposal.rvs(N_PROPOSALS, seeded()).reshape(N_PROPOSALS, dimension)
    hit, weights = regions(points), np.zeros(N_PROPOSALS)
    kept = points[hit[:, 0]]
    logs = log_density(middle + size * kept) + np.log(size).sum() - proposal.logpdf(kept)
    weights[hit[:, 0]] = np.exp(np.nan_to_num(logs, nan=-np.inf).clip(max=100))
    if weights.any() and weights.sum() ** 2 < MIN_EFFECTIVE * np.square(weights).sum():
        return []
    masses = hit * weights[:, None]
    return list(zip(seen.mean(0), masses.mean(0), masses.var(0) / N_PROPOSALS, strict=True))
