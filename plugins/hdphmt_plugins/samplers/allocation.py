"""The proposal of a split: a set of nodes is dealt to two states, one node after another.

This is Dahl's (2003) sequential allocation, on a forest. Each node sees the transitions of all
nodes dealt before it. It sees their values only up to the start of its block, so that an emission
needs no more than its vectorised methods.
"""

import math

import attrs
import numpy as np

from hdphmt_core import Array, ConjugateEmission, Dataset, Forest, compiled

# Each block is this share of the nodes dealt so far, or the least size. Smaller blocks follow the
# states more closely, and each costs a round of Python.
BLOCK_SHARE = 0.7
MIN_BLOCK = 5


@attrs.frozen(eq=False)
class Links:
    """The batches of a dataset as one forest, with parents before children.

    Node n's children are `children[child_starts[n] : child_starts[n + 1]]`.
    """

    parent: Array
    label: Array
    children: Array
    child_starts: Array
    weights: Array

    @classmethod
    def of(cls, data: Dataset) -> "Links":
        forest = Forest.joined([batch.schedule for batch in data.batches])
        parent, label = forest.parent, forest.label
        children = np.argsort(parent, kind="stable")
        starts = np.cumsum(np.bincount(parent + 1, None, len(parent) + 1))
        seen = (
            np.ones(len(b.schedule.nodes)) if b.hidden is None else ~b.hidden for b in data.batches
        )
        return cls(
            parent, label, children, starts, data.observed[0].weight * np.concatenate(list(seen))
        )

    def statistics(
        self, emission: ConjugateEmission, values: Array, nodes: Array, sides: Array
    ) -> Array:
        seen = self.weights[nodes] > 0
        return float(self.weights.max()) * emission.hard_statistics(
            values[nodes[seen]], sides[seen], 2
        )

    def descent(self, node: int, states: Array, pair: Array, reach: int) -> list[int]:
        """The node, its first child and so on, for as long as they are in either state."""
        line = [node]
        while len(line) < reach and self.child_starts[node] < self.child_starts[node + 1]:
            node = self.children[self.child_starts[node]]
            if states[node] != pair[0] and states[node] != pair[1]:
                break
            line.append(node)
        return line


def allocate(
    emission: ConjugateEmission,
    values: Array,
    links: Links,
    states: Array,
    pair: Array,
    anchors: Array,
    reach: int,
    pseudo_counts: Array,
    n_root_labels: int,
    uniforms: Array | None,
    least: float = -math.inf,
) -> tuple[Array, float]:
    """Deal the nodes of the two states `pair`, keeping each of the `anchors` in its own.

    Each state starts out like its anchor and the line of up to `reach` - 1 nodes below it, since a
    single value says little of a long regime.

    Returns all nodes' states, and the log-probability of that deal. Without `uniforms` (N,), the
    deal is that of `states`, and scoring stops once it is below `least`. `pseudo_counts` is the
    prior of the transitions, shaped as `Counts.rows`.
    """
    members = np.flatnonzero((states == pair[0]) | (states == pair[1]))
    states = states.astype(np.int64)
    states[anchors] = pair
    is_free = (members != anchors[0]) & (members != anchors[1])
    # A uniform of 0 or 1 forces the first or the second state.
    forced = (states[members] == pair[1]).astype(float)
    uniforms = forced if uniforms is None else np.where(is_free, uniforms[members], forced)
    seen, totals = pseudo_counts.copy(), pseudo_counts.sum(axis=1)
    seeds = [links.descent(anchor, states, pair, reach) for anchor in anchors]
    sides = np.repeat([0, 1], [len(seed) for seed in seeds])
    statistics = links.statistics(emission, values, np.array(seeds[0] + seeds[1]), sides)
    start, log_probability = 0, 0.0
    while start < len(members) and log_probability >= least:
        block = slice(start, start + max(MIN_BLOCK, int(BLOCK_SHARE * start)))
        nodes, free = members[block], is_free[block]
        log_odds = links.weights[nodes]
        if (seen_nodes := log_odds > 0).any():
            evidence = emission.log_likelihood(
                emission.mean_parameters(statistics), values[nodes[seen_nodes]]
            )
            log_odds[seen_nodes] *= np.nan_to_num(evidence[:, 1] - evidence[:, 0])
        log_chances = deal_nodes(
            *(nodes, log_odds, uniforms[block], pair, states, seen, totals),
            *(links.parent, links.label, links.children, links.child_starts),
            n_root_labels,
        )
        log_probability += log_chances[free].sum()
        sides = (states[nodes[free]] == pair[1]).astype(np.int64)
        statistics = statistics + links.statistics(emission, values, nodes[free], sides)
        start = block.stop
    return states, log_probability


@compiled
def deal_nodes(
    nodes: Array,
    log_odds: Array,
    uniforms: Array,
    pair: Array,
    states: Array,
    seen: Array,
    totals: Array,
    parent: Array,
    label: Array,
    children: Array,
    child_starts: Array,
    n_root_labels: int,
) -> Array:
    """Give each node one of `pair` in `states`, and return the log-probability of each choice.

    `log_odds` is the values' evidence for the second state. `seen` and its row sums `totals` gain
    each transition once both of its ends are known.
    """
    n_states, first, second = seen.shape[1], pair[0], pair[1]
    log_chances = np.empty(len(nodes))
    for position, node in enumerate(nodes):
        above = label[node]
        if parent[node] >= 0:
            above = n_root_labels + above * n_states + states[parent[node]]
        odds = log_odds[position] + math.log(seen[above, second] / seen[above, first])
        for child in children[child_starts[node] : child_starts[node + 1]]:
            rows, below = n_root_labels + label[child] * n_states, states[child]
            one, other = rows + first, rows + second
            if below == first or below == second:  # noqa: SIM109  (not dealt yet, so either)
                ratio = (seen[other, first] + seen[other, second]) / (
                    seen[one, first] + seen[one, second]
                )
            else:
                ratio = seen[other, below] / seen[one, below]
            odds += math.log(ratio * totals[one] / totals[other])
        log_first = -max(odds, 0.0) - math.log1p(math.exp(-abs(odds)))
        is_second = uniforms[position] > 0 and uniforms[position] >= math.exp(log_first)
        log_chances[position] = log_first + odds if is_second else log_first
        states[node] = second if is_second else first
        seen[above, states[node]] += 1
        totals[above] += 1
        for child in children[child_starts[node] : child_starts[node + 1]]:
            if states[child] != first and states[child] != second:
                row = n_root_labels + label[child] * n_states + states[node]
                seen[row, states[child]] += 1
                totals[row] += 1
    return log_chances
