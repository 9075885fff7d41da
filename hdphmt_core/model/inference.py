"""Questions put to one draw about a dataset. Results per node are in the data's own order."""

from collections.abc import Callable

import numpy as np

from hdphmt_core.arrays import Array, Parameters, Rng
from hdphmt_core.interfaces.emission import Emission, NoisyEmission
from hdphmt_core.interfaces.part import require
from hdphmt_core.interfaces.propagator import Evidence, Lookup, Marginals
from hdphmt_core.model.data import Batch, Dataset, Observed
from hdphmt_core.model.forest import Forest
from hdphmt_core.model.records import Draw, Transitions
from hdphmt_core.runtime.kernels import propagator


def batch_evidence(
    emission: Emission, parameters: Parameters, noise: Array | None
) -> Callable[[Batch], Evidence]:
    """A function from a batch to its evidence, seen through each group's `noise` if given."""
    if noise is None:
        clean = emission.evidence(parameters)
        return lambda batch: clean(batch.values)
    noisy = require(emission, NoisyEmission, "noisy data")
    by_group = [noisy.noisy_evidence(parameters, covariance) for covariance in noise]

    def evidence(batch: Batch) -> Evidence:
        values = batch.values
        groups = list(batch.groups())
        table = np.concatenate([by_group[group](values[rows]) for group, rows in groups])
        index = np.empty(len(values), np.int64)
        index[np.concatenate([rows for _, rows in groups])] = np.arange(len(values))
        return table if (np.diff(index) == 1).all() else table[index]

    return evidence


class Inference:
    """One draw, prepared once to answer for any number of batches.

    Parameters
    ----------
    emission : Emission
        The family, bound.
    draw : Draw
        Its parameters and the transitions.
    noise : ndarray, optional
        The batches' `Dataset.noise`.
    """

    def __init__(self, emission: Emission, draw: Draw, noise: Array | None = None) -> None:
        self._evidence = batch_evidence(emission, draw.parameters, noise)
        self._propagator = propagator(draw.transitions)

    def log_likelihood(self, batch: Batch) -> float:
        return self._propagator.log_likelihood(batch.schedule, self._evidence(batch))

    def marginals(self, batch: Batch, counts: bool = False) -> Marginals:
        return self._propagator.marginals(batch.schedule, self._evidence(batch), counts)

    def most_likely(self, batch: Batch) -> Array:
        return self._propagator.most_likely(batch.schedule, self._evidence(batch))

    def draw(self, batch: Batch, seed: int) -> tuple[Array, float]:
        """States and log-likelihood. Each batch takes its own random stream from `seed`."""
        uniforms = np.random.default_rng([seed, batch.index]).random(len(batch.schedule.nodes))
        return self._propagator.draw(batch.schedule, self._evidence(batch), uniforms)


def simulate_states(forest: Forest, transitions: Transitions, rng: Rng) -> Array:
    """Draw the states (N,) of a forest that has no evidence.

    Parameters
    ----------
    forest : Forest
        Of N nodes.
    transitions : Transitions
        The model's.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    ndarray of shape (N,)
        The states.
    """
    nothing, prior = np.zeros((1, transitions.n_states)), propagator(transitions)
    uniforms = rng.random(len(forest))

    def draw(batch: Batch) -> Array:
        nodes = batch.schedule.nodes
        return prior.draw(batch.schedule, Lookup(nothing, 0 * nodes), uniforms[nodes])[0]

    return Dataset([Observed(forest, np.empty((len(forest), 0)))]).per_node(draw)
