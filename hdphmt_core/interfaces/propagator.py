"""Exact inference on a batch of trees, given transitions and each node's evidence."""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import attrs
import numpy as np

from hdphmt_core.arrays import Array
from hdphmt_core.errors import InputError
from hdphmt_core.model.forest import Schedule
from hdphmt_core.model.records import Transitions


@attrs.frozen(eq=False)
class Lookup:
    """Log evidence ``table[index]``, left unexpanded.

    Parameters
    ----------
    table : ndarray of shape (V, K)
        Hand every batch the same object, and the leaves' messages are computed only once.
    index : ndarray of shape (n,)
        Each node's row.
    """

    table: Array
    index: Array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.table[self.index], dtype)


@attrs.frozen(eq=False)
class Linear:
    """Log evidence ``features @ coefficients``, left unmultiplied.

    The product is then made a few rows at a time, and used while it is still in cache.

    Parameters
    ----------
    features : ndarray of shape (n, F)
        Of the nodes.
    coefficients : ndarray of shape (F, K)
        Of the states.
    """

    features: Array
    coefficients: Array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.features @ self.coefficients, dtype)

    def is_surely_finite(self) -> bool:
        """By a bound that is much quicker than the product, and holds in single precision."""
        largest = np.maximum(self.features.max(), -self.features.min())
        bound = float(largest) * float(np.abs(self.coefficients).sum(axis=0).max())
        return bound < float(np.finfo(np.float32).max) / 4


# log p(value | state) for the nodes of a schedule, in its order: (n, K).
Evidence: TypeAlias = Array | Lookup | Linear


@attrs.frozen(eq=False)
class Marginals:
    """What belief propagation finds for a batch.

    Parameters
    ----------
    probabilities : ndarray of shape (n, K)
        Of each node's states.
    log_likelihood : float
        Of the batch.
    root_counts, child_counts : ndarray, optional
        On request, the expected counts, shaped as the transitions.
    """

    probabilities: Array
    log_likelihood: float
    root_counts: Array | None = None
    child_counts: Array | None = None


class ImpossibleError(InputError):
    """Evidence whose probability is zero."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message or "the values are impossible under every choice of states.")


@attrs.frozen(eq=False)
class Beam:
    """Slice variables, which leave unlikely states out of a draw and keep the posterior.

    A state's score at a node is its upward belief times its mean transition probability. A state
    within `width` of the best score is always in the beam. One that is a further factor f below is
    in it with the probability 1 / f, and then counts f times. The current state is always in it.
    This is beam sampling (Van Gael, Saatci, Teh and Ghahramani 2008), sliced on the beliefs.

    Parameters
    ----------
    width : float
        Between 0 and 1.
    current : ndarray of shape (n,)
        The nodes' states so far.
    slices : ndarray of shape (n,)
        Uniform on (0, 1].
    """

    width: float
    current: Array
    slices: Array


class Propagator(ABC):
    """Belief propagation under one set of transitions.

    Every array of nodes, given or returned, is in the schedule's order.

    Parameters
    ----------
    transitions : Transitions
        The model's.
    """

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

    def draw_in_beam(
        self, schedule: Schedule, evidence: Evidence, uniforms: Array, beam: Beam
    ) -> tuple[Array, float]:
        """A step from the beam's current states that keeps their posterior, and an estimate of the
        log-likelihood that errs on the high side. By default it is `draw`."""
        return self.draw(schedule, evidence, uniforms)

    def pruned_marginals(self, schedule: Schedule, evidence: Array, tolerance: float) -> Array:
        """The marginals (n, K), for which messages may leave out unlikely states.

        A back end may ignore a state that is under `tolerance` times as likely as a node's best.
        By default none is ignored.
        """
        return self.marginals(schedule, evidence).probabilities

    def check(self, schedule: Schedule, evidence: Evidence) -> None:
        """Refuse what would send a kernel out of bounds, or poison its sums."""
        wanted = len(schedule.nodes), self.transitions.n_states
        if (shape := _shape(evidence)) != wanted:
            raise InputError(f"the evidence has shape {shape}, not {wanted}.")
        if isinstance(evidence, Lookup):
            index, evidence = evidence.index, evidence.table
            if not 0 <= index.min() <= index.max() < len(evidence):
                raise InputError(
                    f"a value is outside the model's range of 0 to {len(evidence) - 1}."
                )
        is_safe = isinstance(evidence, Linear) and evidence.is_surely_finite()
        if not is_safe and not np.asarray(evidence).max() < np.inf:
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


def _shape(evidence: Evidence) -> tuple[int, ...]:
    if isinstance(evidence, Lookup):
        return len(evidence.index), *evidence.table.shape[1:]
    if isinstance(evidence, Linear):
        return len(evidence.features), *evidence.coefficients.shape[1:]
    return np.shape(evidence)
