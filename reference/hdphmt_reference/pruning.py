"""Belief propagation in which each message sums over only the likely states."""

import numpy as np

from hdphmt_reference import Array
from hdphmt_reference.belief_propagation import Trees, normalised


def pruned_marginals(trees: Trees, tolerance: float) -> Array:
    """Each node's marginal (N, K). States under `tolerance` of a node's best send no message."""

    def kept(scores: Array) -> Array:
        chosen: Array = scores >= tolerance * scores.max()
        return chosen

    subtree, messages = trees.log_evidence.astype(float), {}
    for node in reversed(trees.downward):
        if trees.parent[node] >= 0:
            transition, belief = np.exp(trees.log_transition(node)), normalised(subtree[node])
            messages[node] = transition @ (belief * kept(belief * transition.max(axis=0)))
            subtree[trees.parent[node]] += np.log(messages[node])
    marginals = np.empty_like(subtree)
    for node in trees.downward:
        above = marginals[trees.parent[node]]
        weights = above * kept(above) / messages[node] if node in messages else np.ones(1)
        from_above = weights @ np.exp(trees.log_transition(node))
        marginals[node] = normalised(subtree[node] + np.log(from_above))
    return marginals
