"""Exact inference on a batch of trees, given transitions and each node's evidence."""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import attrs
import numpy as np

from hdphmt_core.arrays import Array
from hdphmt_core.errors import InputError
from hdphmt_core.forest import Schedule
from hdphmt_core.records import Transitions


@attrs.frozen(eq=False)
class Lookup:
    """Log evidence `table[index]`, left unexpanded: `table` is (V, K) and `index` (n,).

    Hand every batch the same table object, and the leaves' messages are computed only once.
    """

    table: Array
    index: Array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.table[self.index], dtype)


# log p(value | state) for the nodes of a schedule, in its order: (n, K).
Evidence: TypeAlias = Array | Lookup


@attrs.frozen(eq=False)
class Marginals:
    """`probabilities` (n, K), and on request the expected counts, shaped as the transitions."""

    probabilities: Array
    log_likelihood: float
    root_counts: Array | None = None
    child_counts: Array | None = None


class Propagator(ABC):
    """Every array of nodes, given or returned, is in the schedule's order."""

    def __init__(self, transitions: Transitions) -> None:
        self.transitions = transitions

    @abstractmethod
    def log_likelihood(self, schedule: Schedule, evidence: Evidence) -> float:
        """log p(values), with the states summed out (journal B.1)."""

    @abstractmethod
    def marginals(self, schedule: Schedule, evidence: Evidence, counts: bool = False) -> Marginals:
        """Each node's posterior over states (B.2)."""

    @abstractmethod
    def draw(self, schedule: Schedule, evidence: Evidence, uniforms: Array) -> tuple[Array, float]:
        """A joint draw of the states (C.1) from one uniform per node, and the log-likelihood."""

    @abstractmethod
    def most_likely(self, schedule: Schedule, evidence: Evidence) -> Array:
        """The most probable joint states, by max-product."""

    def check(self, schedule: Schedule, evidence: Evidence) -> None:
        """Refuse what would send a kernel out of bounds, or poison its sums."""
        table = evidence.table if isinstance(evidence, Lookup) else evidence
        rows = evidence.index if isinstance(evidence, Lookup) else evidence
        wanted = len(schedule.nodes), self.transitions.n_states
        if (len(rows), *table.shape[1:]) != wanted:
            raise InputError(f"the evidence has shape {np.shape(evidence)}, not {wanted}.")
        if isinstance(evidence, Lookup) and not 0 <= rows.min() <= rows.max() < len(table):
            raise InputError(f"a value is outside the model's range of 0 to {len(table) - 1}.")
        if not table.max() < np.inf:
            raise InputError("the emission's log-likelihood is NaN or infinite for some value.")
        n_roots = np.count_nonzero(schedule.parent < 0)
        for labels, known in (
            (schedule.label[:n_roots], self.transitions.root),
            (schedule.label[n_roots:], self.transitions.child),
        ):
            if labels.max(initial=-1) >= len(known):
                raise InputError(
                    f"the forest has the label or direction {labels.max()}, "
                    f"but the model was learned with only {len(known)}."
                )
