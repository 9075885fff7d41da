"""The sticky prior of Fox, Sudderth, Jordan and Willsky (2011): extra weight on staying put.

A state's row of transitions is Dirichlet(alpha beta + kappa at its own entry). Roots have no kappa.
"""

import attrs
import numpy as np

from hdphmt_core import Counts, Franchise, Rng, sample_tables


def staying(counts: Counts, stickiness: float) -> Counts:
    """The prior's kappa as counts, to add to those from which transitions are drawn."""
    child = np.broadcast_to(stickiness * np.eye(counts.root.shape[1]), counts.child.shape)
    return Counts(0 * counts.root, child, 0 * counts.statistics)


def resample_sticky(
    franchise: Franchise,
    counts: Counts,
    stickiness: float,
    rng: Rng,
    prior_means: tuple[float, float] | None,
) -> Franchise:
    """`Franchise.resample` under the sticky prior.

    Each self-transition is owed either to kappa or to the global weights. The latter tell of the
    weights and of gamma just as in the plain model; only alpha also depends on the former.
    """
    alpha, weights = franchise.alpha, franchise.state_weights
    child, own = np.rint(counts.child).astype(np.int64), np.arange(len(weights))
    kappas_share = rng.beta(stickiness, np.broadcast_to(alpha * weights, child.shape[:2]))
    child[:, own, own] -= rng.binomial(child[:, own, own], kappas_share)
    shared = attrs.evolve(counts, child=child)
    if prior_means is not None:
        n_tables = sample_tables(shared.rows, alpha * weights, rng).sum()
        sizes = counts.rows.sum(axis=1)
        masses = alpha + staying(counts, stickiness).rows.sum(axis=1)
        log_fractions = np.log(rng.beta(masses[sizes > 0], sizes[sizes > 0]))
        rate = Franchise.PRIOR_SHAPE / prior_means[0] - log_fractions.sum()
        alpha = float(rng.gamma(Franchise.PRIOR_SHAPE + n_tables, 1 / rate))
    updated = attrs.evolve(franchise, alpha=alpha).resample(shared, rng, prior_means)
    return attrs.evolve(updated, alpha=alpha)
