"""The emission under which a patch prior is learned."""

from collections.abc import Callable

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConjugateEmission,
    Parameters,
    Rng,
)
from hdphmt_plugins.features.dct import N_SYMMETRIES, SYMMETRY_MATRICES

# States are told apart through noise of this deviation, in grey levels, so that none is spent on
# differences that any real noise would hide.
DITHER = 5.0
# A new family starts from this share of the patches: those most like one random patch.
SEED_SHARE = 0.01


@attrs.frozen(kw_only=True, eq=False)
class Symmetric(ConjugateEmission):
    """Ties the states of `family` in eights, one for each way to turn a patch.

    Parameters are those of the B families. Each state's statistics are its family's.
    """

    family: ConjugateEmission

    @property
    def name(self) -> str:  # type: ignore[override]  # not a constant, so not offered as a plugin
        return f"symmetric {self.family.name}"

    def evidence(self, parameters: Parameters) -> Callable[[Array], Array]:
        upright = self.family.evidence(parameters)
        return lambda values: np.hstack([np.asarray(upright(view)) for view in _upright(values)])

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        return self.evidence(parameters)(values)

    def statistics(self, values: Array, weights: Array) -> Array:
        """Gives each value wholly to its likeliest state: in 63 dimensions little is lost."""
        return self.hard_statistics(values, weights.argmax(axis=1), weights.shape[1])

    def hard_statistics(self, values: Array, states: Array, n_states: int) -> Array:
        n_families = n_states // N_SYMMETRIES
        symmetries, families = np.divmod(states, n_families)
        upright = np.array(_upright(values))[symmetries, np.arange(len(values))]
        return np.tile(
            self.family.hard_statistics(upright, families, n_families), (N_SYMMETRIES, 1)
        )

    def sample_posterior(self, statistics: Array, rng: Rng) -> Parameters:
        return self.family.sample_posterior(family_statistics(statistics), rng)

    def mean_parameters(self, statistics: Array) -> Parameters:
        """No variance is under the dither's. A family with few patches would else lose them all."""
        parameters = self.family.mean_parameters(family_statistics(statistics))
        if not is_covariance(parameters):
            return parameters
        variances, axes = np.linalg.eigh(parameters["covariance"])
        return {
            "covariance": (axes * np.maximum(variances, DITHER**2)[:, None]) @ axes.mT,
        }

    def log_marginal(self, statistics: Array) -> Array:
        shared = self.family.log_marginal(family_statistics(statistics)) / N_SYMMETRIES
        return np.tile(shared, N_SYMMETRIES)

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        symmetries, families = np.divmod(states, len(next(iter(parameters.values()))))
        upright = self.family.simulate(parameters, families, rng)
        turned: Array = np.einsum("nij,nj->ni", SYMMETRY_MATRICES[symmetries, 1:, 1:], upright)
        return turned

    def initial_parameters(self, values: Array, n_states: int, rng: Rng) -> Parameters:
        """Seed the families over the range of contrast, more of them where it is high."""
        lengths = np.linalg.norm(values, axis=1) + np.finfo(np.float32).eps
        n_families = n_states // N_SYMMETRIES
        ranks = np.sqrt((np.arange(n_families) + rng.random(n_families)) / n_families) * len(values)
        seeds = np.argsort(lengths)[ranks.astype(int)]
        likeness = np.abs(values @ values[seeds].T) / np.outer(lengths, lengths[seeds])
        likeness -= np.abs(np.log(lengths[:, None] / lengths[seeds]))
        members = likeness >= np.quantile(likeness, 1 - SEED_SHARE, axis=0)
        statistics = [
            self.family.hard_statistics(values[chosen], np.zeros(chosen.sum(), int), 1)
            for chosen in members.T
        ]
        return self.mean_parameters(np.vstack(statistics * N_SYMMETRIES))


def _upright(values: Array) -> list[Array]:
    """DCT coefficients (n, 63) with each symmetry undone."""
    return [values @ turn[1:, 1:] for turn in SYMMETRY_MATRICES]


def is_covariance(parameters: Parameters) -> bool:
    """Whether they are one full covariance for each family, which a prior can widen and tune."""
    return list(parameters) == ["covariance"] and parameters["covariance"].ndim == 3


def family_statistics(statistics: Array) -> Array:
    return statistics[: len(statistics) // N_SYMMETRIES]
