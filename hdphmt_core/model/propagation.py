"""The fast path of belief propagation: prepares arrays for the kernels in `messages`."""

import math
import threading
from typing import Any

import attrs
import numpy as np

from hdphmt_core.arrays import Array
from hdphmt_core.errors import InputError
from hdphmt_core.interfaces.propagator import Evidence, Linear, Lookup, Marginals, Propagator
from hdphmt_core.model import messages
from hdphmt_core.model.forest import Schedule
from hdphmt_core.model.pruned_messages import pruned_marginals
from hdphmt_core.model.records import Transitions
from hdphmt_core.runtime.blas import aligned, aligned_copy, product_rows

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
    ceilings: Array

    @classmethod
    def of(cls, transitions: Transitions, dtype: np.dtype[Any]) -> "_Matrices":
        n_roots, n_states = transitions.root.shape
        stacked = np.concatenate([transitions.root, transitions.child.reshape(-1, n_states)])
        rows = aligned_copy(stacked, dtype)
        child = rows[n_roots:].reshape(transitions.child.shape)
        return cls(rows, rows[:n_roots], child, aligned_copy(child.mT, dtype), child.max(axis=1))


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
        return evidence.table, evidence.index, np.empty((0, 0), evidence.table.dtype)
    return evidence, np.arange(len(evidence)), np.empty((0, 0), evidence.dtype)


class CompiledPropagator(Propagator):
    """Works in the evidence's precision: float32 if it is given so, else float64.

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
        return self._upward(schedule, evidence, keep_leaves=False).log_likelihood

    def draw(self, schedule: Schedule, evidence: Evidence, uniforms: Array) -> tuple[Array, float]:
        upward = self._upward(schedule, evidence)
        rows, n_roots = upward.matrices.rows, len(self.transitions.root)
        states = messages.draw_downward(
            upward.beliefs, schedule.parent, schedule.label, rows, n_roots, uniforms
        )
        return states, upward.log_likelihood

    def marginals(self, schedule: Schedule, evidence: Evidence, counts: bool = False) -> Marginals:
        upward = self._upward(schedule, evidence, keep_messages=True)
        root, child = upward.matrices.root, upward.matrices.child
        pair_sums = np.zeros(child.shape if counts else (0, 0, 0))
        structure = schedule.parent, schedule.label, schedule.block_starts
        messages.marginalise_downward(
            upward.beliefs, upward.messages, *structure, root, child, pair_sums
        )
        if not counts:
            return Marginals(upward.beliefs, upward.log_likelihood)
        is_root = schedule.parent < 0
        root_counts = np.eye(len(root))[:, schedule.label[is_root]] @ upward.beliefs[is_root]
        return Marginals(upward.beliefs, upward.log_likelihood, root_counts, pair_sums * child)

    def pruned_marginals(self, schedule: Schedule, evidence: Array, tolerance: float) -> Array:
        if not tolerance:
            return super().pruned_marginals(schedule, evidence, tolerance)
        self.check(schedule, evidence)
        if evidence.size and evidence.min() == -np.inf and np.isinf(evidence.max(axis=1)).any():
            raise InputError("a value is impossible under every state of the emission.")
        evidence = np.ascontiguousarray(evidence, np.float32)
        found = self._matrices_in(evidence.dtype)
        matrices = found.root, found.child, found.child_to_parent, found.ceilings
        scratch = _scratch.table(evidence.shape, evidence.dtype)
        return pruned_marginals(
            evidence, schedule.parent, schedule.label, *matrices, tolerance, scratch
        )

    def most_likely(self, schedule: Schedule, evidence: Evidence) -> Array:
        self.check(schedule, evidence)
        log_root = np.log(self.transitions.root, dtype=np.float64)
        log_child = np.log(self.transitions.child, dtype=np.float64, order="C")
        scores = np.array(evidence, np.float64, order="C")
        return messages.max_product(scores, schedule.parent, schedule.label, log_root, log_child)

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
    ) -> _Upward:
        self.check(schedule, evidence)
        n_nodes, n_states = len(schedule.nodes), self.transitions.n_states
        table, index, coefficients = _factors(evidence)
        single = (
            np.result_type(table, coefficients) == np.float32
            and schedule.most_children <= MAX_FLOAT32_CHILDREN
        )
        dtype = np.dtype(np.float32 if single else np.float64)
        matrices = self._matrices_in(dtype)
        leaves: Array = np.empty((0, 0, 0), dtype)
        if isinstance(evidence, Lookup) and not keep_messages:
            leaves = self._leaf_messages(table, matrices)
        chunk = product_rows(n_states, dtype) or messages.CHUNK
        beliefs = _scratch.table((n_nodes, n_states), dtype)
        if keep_messages:  # the beliefs become the marginals, which the caller keeps
            beliefs, sent = np.empty_like(beliefs), beliefs
        else:
            sent = aligned((chunk, n_states), dtype)
        log_likelihood = messages.pass_upward(
            np.ascontiguousarray(table, dtype),
            np.ascontiguousarray(index, np.int64),
            aligned_copy(coefficients, dtype),
            schedule.parent,
            schedule.label,
            schedule.is_leaf,
            schedule.block_starts,
            matrices.root,
            matrices.child_to_parent,
            leaves,
            keep_leaves,
            chunk,
            beliefs,
            sent,
        )
        if not math.isfinite(log_likelihood):
            raise InputError("a value is impossible under every state of the emission.")
        return _Upward(log_likelihood, beliefs, sent, matrices)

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
