"""What gives rows their states: a model of the rows' features, whose states may be grouped."""

from collections.abc import Callable

import attrs
import numpy as np

from hdphmt_core import Array, Batch, Dataset, Draw, Emission, Inference, Rng, storable
from hdphmt_plugins.segment.annotated import packed
from hdphmt_plugins.segment.correlation import Treatment
from hdphmt_plugins.segment.rows import Rows

# Two states are one level if their Bhattacharyya distance is under this for a row, and under
# `MAX_VISIT_DISTANCE` for a whole visit to the briefer: they differ in tails or in timing alone.
MAX_ROW_DISTANCE = 0.1
MAX_VISIT_DISTANCE = 0.5
SIMULATED_ROWS = 1000


@storable("decoder")
@attrs.frozen(eq=False)
class Decoder:
    """A `draw` for an `emission` of the features that `treatment` makes. Its state k is reported
    as `groups[k]`."""

    treatment: Treatment
    emission: Emission
    draw: Draw
    groups: Array

    @property
    def n_states(self) -> int:
        return int(self.groups.max()) + 1

    @property
    def is_plain(self) -> bool:
        treatment, is_grouped = self.treatment, self.n_states < len(self.groups)
        return treatment.kind == "independent" and treatment.weight == 1 and not is_grouped

    def most_likely(self, rows: Rows) -> Array:
        inference, data = self.prepared(rows)
        return np.asarray(self.groups[data.per_node(inference.most_likely)], np.int64)

    def marginals(self, rows: Rows, states: Array | None = None) -> Array:
        """(N, K), or only the probability (N,) of each row's own of `states`."""
        inference, data = self.prepared(rows)
        joins = np.eye(self.n_states)[self.groups]

        def of(batch: Batch) -> Array:
            found = inference.marginals(batch).probabilities
            if (self.groups != np.arange(len(self.groups))).any():
                found = found @ joins
            if states is None:
                return found
            return np.asarray(found[np.arange(len(found)), states[batch.schedule.nodes]])

        return data.per_node(of).astype(float, copy=False)

    def state_sampler(self, rows: Rows) -> Callable[[Rng], Array]:
        """A function that draws the rows' states (N,) from their posterior."""
        inference, data = self.prepared(rows)

        def draw(rng: Rng) -> Array:
            seed = int(rng.integers(2**63))
            return np.asarray(self.groups[data.per_node(lambda b: inference.draw(b, seed)[0])])

        return draw

    def prepared(self, rows: Rows) -> tuple[Inference, Dataset]:
        described = self.treatment.described(rows)
        emission, observed = packed(self.emission, described, self.treatment.weight, self.groups)
        return Inference(emission, self.draw), Dataset([observed])


def alike_states(emission: Emission, draw: Draw, rng: Rng) -> Array:
    """A group (K,) for each state, shared by those that a visit could not tell apart."""
    from scipy.sparse.csgraph import connected_components

    n_states, child = draw.transitions.n_states, draw.transitions.child
    if not len(child):
        return np.arange(n_states)
    overlap = np.empty((n_states, n_states))
    for state in range(n_states):
        values = emission.simulate(draw.parameters, np.full(SIMULATED_ROWS, state), rng)
        table = emission.log_likelihood(draw.parameters, values)
        # sqrt(p q) over the even mixture of p and q, which is at most 1 and so averages well.
        overlap[state] = (1 / np.cosh((table - table[:, [state]]).clip(-99, 99) / 2)).mean(axis=0)
    distance = -np.log((overlap + overlap.T) / 2)
    leaving = 1 - np.diag(child.mean(axis=0))
    limit = np.minimum(MAX_ROW_DISTANCE, MAX_VISIT_DISTANCE * np.maximum.outer(leaving, leaving))
    return np.asarray(connected_components(distance < limit)[1])
