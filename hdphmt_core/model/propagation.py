"""The fast path of belief propagation: prepares arrays for the kernels in `messages`."""

import math
import threading
from functools import cached_property
from typing import Any

import attrs
import numpy as np
from numpy.typing import DTypeLike

from hdphmt_core.arrays import Array
from hdphmt_core.interfaces.propagator import (
    Beam,
    Evidence,
    ImpossibleError,
    Linear,
    Lookup,
    Marginals,
    Propagator,
)
from hdphmt_core.model import messages
from hdphmt_core.model.forest import Schedule
from hdphmt_core.model.pruned_messages import draw_in_beam, pruned_marginals
from hdphmt_core.model.records import PROBABILITY_FLOOR, Transitions
from hdphmt_core.model.vector_math import MIDDLE_STRIP, NARROW_STRIP, STRIP
from hdphmt_core.runtime.blas import aligned, aligned_copy

# Rounding in float32 grows with the messages that a node sums; past this many it uses float64.
MAX_FLOAT32_CHILDREN = 32


class _Scratch(threading.local):
    """A thread's working table, kept because fresh memory is slowed by page faults."""

    MAX_BYTES = 2**25

    def __init__(self) -> None:
        self.memory = np.empty(0, np.uint8)

    def table(self, shape: tuple[int, int], dtype: np.dtype[Any]) -> Array:
        n_bytes = math.prod(shape) * dtype.itemsize
        if n_bytes > self.MAX_BYTES:
            return np.empty(shape, dtype)
        if n_bytes > len(self.memory):
            self.memory = aligned((n_bytes,), np.uint8)
        return self.memory[:n_bytes].view(dtype).reshape(shape)


_scratch = _Scratch()


@attrs.frozen(eq=False)
class _Matrices:
    """The transitions in one precision. `root` and `child` are views of `rows`."""

    rows: Array
    root: Array
    child: Array
    child_to_parent: Array

    @classmethod
    def of(cls, transitions: Transitions, dtype: np.dtype[Any]) -> "_Matrices":
        n_roots, n_states = transitions.root.shape
        stacked = np.concatenate([transitions.root, transitions.child.reshape(-1, n_states)])
        rows = aligned_copy(stacked, dtype)
        if dtype == np.float32:  # only pruning, which is not exact, takes zeros in this precision
            np.maximum(rows, PROBABILITY_FLOOR, out=rows)
        child = rows[n_roots:].reshape(transitions.child.shape)
        return cls(rows, rows[:n_roots], child, aligned_copy(child.mT, dtype))


@attrs.frozen(eq=False)
class _Upward:
    log_likelihood: float
    beliefs: Array
    messages: Array
    matrices: _Matrices


def _factors(evidence: Evidence) -> tuple[Array, Array, Array]:
    """Any evidence as the kernel takes it: a table, and its index or else its coefficients."""
    if isinstance(evidence, Linear):
        return evidence.features, np.empty(0, np.int64), evidence.coefficients
    if isinstance(evidence, Lookup):
        return (
            evidence.table,
            evidence.index.astype(np.int64, copy=False),
            np.empty((0, 0), evidence.table.dtype),
        )
    return evidence, np.arange(len(evidence)), np.empty((0, 0), evidence.dtype)


def _strips(matrices: Array, width: int, dtype: DTypeLike) -> Array:
    """Stacked, with their rows padded by zeros to a multiple of `width`."""
    n_states = matrices.shape[2]
    strips = aligned((len(matrices) * n_states, -(-n_states // width) * width), dtype)
    strips[:, :n_states], strips[:, n_states:] = matrices.reshape(-1, n_states), 0
    return strips


class CompiledPropagator(Propagator):
    """Works in the evidence's precision: float32 if it is given so, except on chains.

    Parameters
    ----------
    transitions : Transitions
        The model's.
    """

    def __init__(self, transitions: Transitions) -> None:
        super().__init__(transitions)
        self._matrices: dict[np.dtype[Any], _Matrices] = {}
        self._leaf_lookup: tuple[Array, Array] | None = None

    def log_likelihood(self, schedule: Schedule, evidence: Evidence) -> float:
        upward = self._upward(schedule, evidence, keep_leaves=False)
        return (
            upward.log_likelihood if upward else float(self._in_logs(schedule, evidence)[0].sum())
        )

    def log_likelihood_terms(self, schedule: Schedule, evidence: Evidence) -> Array:
        """A term (n,) for each node. Those of a tree add up to its log-likelihood."""
        self.check(schedule, evidence)
        return self._in_logs(schedule, evidence)[0]

    def draw(self, schedule: Schedule, evidence: Evidence, uniforms: Array) -> tuple[Array, float]:
        if not (upward := self._upward(schedule, evidence)):
            terms, tree = self._in_logs(schedule, evidence)
            return messages.choose_in_logs(*tree, uniforms), float(terms.sum())
        rows, n_roots = upward.matrices.rows, len(self.transitions.root)
        states = messages.draw_downward(
            upward.beliefs, schedule.parent, schedule.label, rows, n_roots, uniforms
        )
        return states, upward.log_likelihood

    def marginals(self, schedule: Schedule, evidence: Evidence, counts: bool = False) -> Marginals:
        if upward := self._upward(schedule, evidence, keep_messages=True):
            root, child = upward.matrices.root, upward.matrices.child
            found, log_likelihood = upward.beliefs, upward.log_likelihood
            pairs = np.zeros(child.shape if counts else (0, 0, 0))
            tree = found, upward.messages, schedule.parent, schedule.label
            if schedule.most_children == 1:
                messages.marginalise_chains(*tree, root, self._chain_strips[1], pairs)
            else:
                messages.marginalise_downward(*tree, schedule.block_starts, root, child, pairs)
            pairs = pairs * child if counts else pairs
        else:
            terms, in_logs = self._in_logs(schedule, evidence)
            log_likelihood, pairs = float(terms.sum()), np.zeros(self.transitions.child.shape)
            found = messages.marginalise_in_logs(*in_logs, pairs)
        if not counts:
            return Marginals(found, log_likelihood)
        is_root = schedule.parent < 0
        roots = np.eye(len(self.transitions.root))[:, schedule.label[is_root]] @ found[is_root]
        return Marginals(found, log_likelihood, roots, pairs)

    def most_likely(self, schedule: Schedule, evidence: Evidence) -> Array:
        self.check(schedule, evidence)
        return messages.choose_in_logs(*self._in_logs(schedule, evidence, True)[1], np.empty(0))

    def draw_in_beam(
        self, schedule: Schedule, evidence: Evidence, uniforms: Array, beam: Beam
    ) -> tuple[Array, float]:
        table, index, coefficients = _factors(evidence)
        if not self._is_floored or self._precision(schedule, table, coefficients) != np.float32:
            return self.draw(schedule, evidence, uniforms)
        self.check(schedule, evidence)
        rows, upward = self._matrices_in(table.dtype).rows, self._beam_strips
        states, log_likelihood = draw_in_beam(
            *(np.ascontiguousarray(table), index, aligned_copy(coefficients, np.float32)),
            *(schedule.parent, schedule.label, schedule.is_leaf, schedule.block_starts),
            *(rows, upward, self._log_guides),
            math.log(beam.width),
            *(beam.current, beam.slices, uniforms),
            _scratch.table((len(uniforms), upward.shape[1]), table.dtype),
        )
        if log_likelihood == -np.inf:
            raise ImpossibleError
        return states, log_likelihood

    def pruned_marginals(self, schedule: Schedule, evidence: Array, tolerance: float) -> Array:
        if not tolerance:
            return super().pruned_marginals(schedule, evidence, tolerance)
        self.check(schedule, evidence)
        if evidence.size and evidence.min() == -np.inf and np.isinf(evidence.max(axis=1)).any():
            raise ImpossibleError
        evidence = np.ascontiguousarray(evidence, np.float32)
        found = self._matrices_in(evidence.dtype)
        matrices = found.root, found.child, found.child_to_parent, self._ceilings
        scratch = _scratch.table(evidence.shape, evidence.dtype)
        return pruned_marginals(
            evidence, schedule.parent, schedule.label, *matrices, tolerance, scratch
        )

    @cached_property
    def _is_floored(self) -> bool:
        least = min(self.transitions.root.min(), self.transitions.child.min(initial=1))
        return bool(least > PROBABILITY_FLOOR / 2)

    @cached_property
    def _ceilings(self) -> Array:
        return np.asarray(self._matrices_in(np.dtype(np.float32)).child.max(axis=1))

    @cached_property
    def _beam_strips(self) -> Array:
        return _strips(self.transitions.child.mT, STRIP, np.float32)

    @cached_property
    def _chain_strips(self) -> tuple[Array, Array]:
        """For the way up, and for the way down."""
        child = self.transitions.child
        is_narrow = self.transitions.n_states <= MIDDLE_STRIP - NARROW_STRIP
        width = NARROW_STRIP if is_narrow else MIDDLE_STRIP
        return _strips(child.mT, width, np.float64), _strips(child, width, np.float64)

    @cached_property
    def _log_guides(self) -> Array:
        found = self._matrices_in(np.dtype(np.float32))
        return np.asarray(np.log(np.concatenate([found.root, found.child.mean(axis=1)])))

    def _precision(self, schedule: Schedule, table: Array, coefficients: Array) -> np.dtype[Any]:
        is_single = np.result_type(table, coefficients) == np.float32 and self._is_floored
        is_narrow = schedule.most_children <= MAX_FLOAT32_CHILDREN
        return np.dtype(np.float32 if is_single and is_narrow else np.float64)

    def _in_logs(
        self, schedule: Schedule, evidence: Evidence, maximise: bool = False
    ) -> tuple[Array, tuple[Array, Array, Array, Array, Array]]:
        """The log-likelihood's terms, and the arguments of the kernels that descend in logs."""
        with np.errstate(divide="ignore"):
            log_root = np.log(self.transitions.root, dtype=np.float64, order="C")
            log_child = np.log(self.transitions.child, dtype=np.float64, order="C")
        scores = np.array(evidence, np.float64, order="C")
        tree = scores, schedule.parent, schedule.label, log_root, log_child
        messages.pass_upward_in_logs(*tree, maximise, terms := np.zeros(len(scores)))
        if terms.min() == -np.inf:
            raise ImpossibleError
        return terms, tree

    def _matrices_in(self, dtype: np.dtype[Any]) -> _Matrices:
        if dtype not in self._matrices:
            self._matrices[dtype] = _Matrices.of(self.transitions, dtype)
        return self._matrices[dtype]

    def _upward(
        self,
        schedule: Schedule,
        evidence: Evidence,
        keep_leaves: bool = True,
        keep_messages: bool = False,
    ) -> _Upward | None:
        """None if the pass cannot be trusted outside logs."""
        self.check(schedule, evidence)
        n_nodes, n_states = len(schedule.nodes), self.transitions.n_states
        if schedule.most_children == 1:
            return self._up_chains(schedule, np.array(evidence, np.float64, order="C"))
        table, index, coefficients = _factors(evidence)
        dtype = self._precision(schedule, table, coefficients)
        matrices = self._matrices_in(dtype)
        leaves: Array = np.empty((0, 0, 0), dtype)
        if isinstance(evidence, Lookup) and self._is_floored and not keep_messages:
            leaves = self._leaf_messages(table, matrices)
        beliefs = _scratch.table((n_nodes, n_states), dtype)
        if keep_messages:  # the beliefs become the marginals, which the caller keeps
            beliefs, sent = np.empty_like(beliefs), beliefs
        else:
            sent = aligned((messages.CHUNK, n_states), dtype)
        log_likelihood = messages.pass_upward(
            np.ascontiguousarray(table, dtype),
            np.ascontiguousarray(index),
            aligned_copy(coefficients, dtype),
            schedule.parent,
            schedule.label,
            schedule.is_leaf,
            schedule.block_starts,
            matrices.root,
            matrices.child_to_parent,
            leaves,
            keep_leaves,
            beliefs,
            sent,
        )
        is_trusted = math.isfinite(log_likelihood)
        return _Upward(log_likelihood, beliefs, sent, matrices) if is_trusted else None

    def _up_chains(self, schedule: Schedule, beliefs: Array) -> _Upward | None:
        matrices = self._matrices_in(beliefs.dtype)
        sent = _scratch.table(beliefs.shape, beliefs.dtype)
        log_likelihood = messages.pass_up_chains(
            beliefs, schedule.parent, schedule.label, matrices.root, self._chain_strips[0], sent
        )
        is_trusted = log_likelihood > -np.inf
        return _Upward(log_likelihood, beliefs, sent, matrices) if is_trusted else None

    def _leaf_messages(self, table: Array, matrices: _Matrices) -> Array:
        """The log message of a leaf for each label and row of `table`, (labels, V, K)."""
        kept = self._leaf_lookup
        if kept is None or kept[0] is not table or kept[1].dtype != matrices.rows.dtype:
            peak = table.max(axis=1, keepdims=True).astype(matrices.rows.dtype)
            with np.errstate(invalid="ignore"):  # a row that no state can emit, and no node has
                likelihood = np.exp(table - peak)
            likelihood[likelihood < messages.NEGLIGIBLE] = 0
            kept = self._leaf_lookup = table, np.log(likelihood @ matrices.child_to_parent) + peak
        return kept[1]
