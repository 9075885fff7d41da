"""Random forests, transitions and evidence, and the bare definitions to compare with."""

from itertools import product

import numpy as np
from hypothesis import strategies as st

from hdphmt_core import Forest, Transitions, sample_dirichlet
from hdphmt_plugins.topologies.quadtree import Quadtree

SHAPES = ["quadtree", "chain", "bag", "ragged", "star"]
seeds = st.integers(0, 2**32 - 1)


def random_forest(shape, n_nodes, rng, n_labels=3):
    """About `n_nodes` nodes, in a random order."""
    nodes = np.arange(n_nodes)
    label = rng.integers(n_labels, size=n_nodes)
    if shape == "quadtree":
        width = max(1, n_nodes // 21)
        levels = ((1, width), (2, 2 * width), (4, 4 * width))[: 2 if n_nodes < 21 else 3]
        built = Quadtree(transitions=rng.choice(["direction", "tied"])).build(levels)
        parent, label = built.parent, built.label
    else:
        parent = {
            "chain": nodes - 1,
            "bag": np.full(n_nodes, -1),
            "ragged": rng.integers(-1, nodes),
            "star": np.minimum(nodes - 1, 0),
        }[shape]
    place = rng.permutation(len(parent))
    order = np.argsort(place)
    return Forest(np.where(parent < 0, -1, place[parent])[order], label[order])


def random_transitions(forest, n_states, concentration, rng):
    root = np.full((forest.n_root_labels, n_states), concentration)
    child = np.full((forest.n_child_labels, n_states, n_states), concentration)
    return Transitions(sample_dirichlet(root, rng), sample_dirichlet(child, rng))


def enumerate_joint(forest, transitions, evidence):
    """Every assignment of states (M, N), with its log joint probability (M,)."""
    n_nodes, n_states = evidence.shape
    states = np.array(list(product(range(n_states), repeat=n_nodes)))
    logs = evidence[np.arange(n_nodes), states].sum(axis=1)
    for node, (parent, label) in enumerate(zip(forest.parent, forest.label, strict=True)):
        if parent < 0:
            logs += np.log(transitions.root[label, states[:, node]])
        else:
            logs += np.log(transitions.child[label, states[:, parent], states[:, node]])
    return states, logs
