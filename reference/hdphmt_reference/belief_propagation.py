"""Exact inference on a forest, node by node and all in logs (journal appendices B and C.1)."""

from collections.abc import Callable

import numpy as np

from hdphmt_reference import Array


def log_sum_exp(logs: Array) -> Array:
    total: Array = np.logaddexp.reduce(logs, axis=-1)
    return total


def normalised(logs: Array) -> Array:
    """Probabilities along the last axis, or zeros where all are impossible."""
    peak = logs.max(axis=-1, keepdims=True, initial=-np.inf)
    weights = np.exp(logs - np.where(peak > -np.inf, peak, 0))
    return np.asarray(weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1))


class Trees:
    """A forest with its transitions, `root` (labels, K) and `child` (labels, K, K), and each node's
    `log_evidence` (N, K). A root's parent is -1, and is treated as having a single state."""

    def __init__(
        self, parent: Array, label: Array, root: Array, child: Array, log_evidence: Array
    ) -> None:
        self.parent, self.label, self.log_evidence = parent, label, log_evidence
        with np.errstate(divide="ignore"):
            self.log_root, self.log_child = np.log(root, dtype=float), np.log(child, dtype=float)
        children: dict[int, list[int]] = {}
        for node, above in enumerate(parent):
            children.setdefault(above, []).append(node)
        self.downward = list(children[-1])
        for node in self.downward:
            self.downward.extend(children.get(node, []))

    def log_transition(self, node: int) -> Array:
        """log pi(state | parent's state), with a row for each state of the parent."""
        if self.parent[node] < 0:
            return np.atleast_2d(self.log_root[self.label[node]])
        matrix: Array = self.log_child[self.label[node]]
        return matrix

    def prune(self, node: int, logs: Array) -> Array:
        """What a node's upward beliefs become before they are sent on: themselves."""
        return logs

    def upward(self, combine: Callable[[Array], Array] = log_sum_exp) -> tuple[Array, float]:
        """log p(values in a node's subtree | its state) by eq. 30, and their total by eq. 32."""
        subtree, total = self.log_evidence.astype(float), 0.0
        for node in reversed(self.downward):
            subtree[node] = self.prune(node, subtree[node])
            # Moving each node's peak into the total keeps long chains precise (eq. 37).
            if (total := total + subtree[node].max()) == -np.inf:
                break
            subtree[node] -= subtree[node].max()
            message = combine(self.log_transition(node) + subtree[node])
            if self.parent[node] < 0:
                total += message[0]
            else:
                subtree[self.parent[node]] += message
        return subtree, float(total)

    def log_likelihood(self) -> float:
        return self.upward()[1]

    def marginals_and_counts(self) -> tuple[Array, Array, Array]:
        """Eqs. 38 and 39, and the expected root and child counts."""
        subtree = self.upward()[0]
        marginals = np.empty_like(subtree)
        root_counts, child_counts = np.zeros(self.log_root.shape), np.zeros(self.log_child.shape)
        for node in self.downward:
            given_parent = normalised(self.log_transition(node) + subtree[node])  # eq. 41
            if self.parent[node] < 0:
                joint = given_parent
                root_counts[self.label[node]] += joint[0]
            else:
                joint = marginals[self.parent[node]][:, None] * given_parent
                child_counts[self.label[node]] += joint
            marginals[node] = joint.sum(axis=0)
        return marginals, root_counts, child_counts

    def draw(self, uniforms: Array) -> Array:
        """Eqs. 46 to 49: each state inverts its conditional distribution at the node's uniform."""

        def invert(node: int, logs: Array) -> int:
            return int(np.searchsorted(np.cumsum(normalised(logs))[:-1], uniforms[node], "right"))

        return self._descend(self.upward()[0], invert)

    def most_likely(self) -> Array:
        """Max-product: the same two passes with the sum replaced by a maximum."""
        subtree = self.upward(lambda logs: logs.max(axis=-1))[0]
        return self._descend(subtree, lambda _, logs: int(logs.argmax()))

    def _descend(self, subtree: Array, choose: Callable[[int, Array], int]) -> Array:
        states = np.zeros(len(self.parent), np.int32)
        for node in self.downward:
            row = 0 if self.parent[node] < 0 else states[self.parent[node]]
            states[node] = choose(node, self.log_transition(node)[row] + subtree[node])
        return states


class TreesInBeam(Trees):
    """The forest given slice variables. A state whose chance of being in a node's beam is under
    the node's slice is left out, and the others are divided by their chances."""

    width: float
    current: Array
    slices: Array

    def prune(self, node: int, logs: Array) -> Array:
        scores = logs + np.log(np.exp(self.log_transition(node)).mean(axis=0))
        chances = np.minimum(scores - scores.max() - np.log(self.width), 0)
        is_kept = chances >= max(chances[self.current[node]] + np.log(self.slices[node]), -1e30)
        return np.where(is_kept, logs - np.where(is_kept, chances, 0), -np.inf)
