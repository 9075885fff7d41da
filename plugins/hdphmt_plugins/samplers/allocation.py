"""The proposal of a split: the nodes of two states are dealt between them, tree after tree.

Two states that fit are first found without regard to the nodes' present states: the launch state
of Jain and Neal (2004). The deal itself is sequential (Dahl 2003), in blocks. Each is
drawn by belief propagation, under parameters that follow the launch and the blocks before it. An
emission needs no more than its vectorised methods.
"""

import math
from weakref import WeakKeyDictionary

import attrs
import numpy as np

from hdphmt_core import Array, ConjugateEmission, Dataset, Forest, Rng, compiled

# The launch takes at most this many nodes, in runs of this length.
LAUNCH_NODES, LAUNCH_RUN = 2048, 64
# Its second state is fitted this often to the nodes that it suits best, as in the concentration
# steps of Rousseeuw and Van Driessen (1999). They are from this share of the nodes up to a half, so
# that a small, tight cluster is found too. Some rough deals follow.
CONCENTRATION_STEPS, LEAST_SHARE, ROUGH_DEALS = 4, 0.03, 2
# The launch counts for one of these multiples of its nodes. With a small one a deal can follow
# another split than the launch's; with a large one it keeps each rare word in one state.
LAUNCH_WEIGHTS = (0.3, 0.3, 10.0)
# The second state starts like a run of nodes of one of these lengths, for short regimes and long.
SEED_LENGTHS = (1, 1, 30)
# Added to the prior's counts, so that a deal may try a transition that it has not yet seen.
SMOOTHING = 0.1
# Each block is so many times as large as those before it together, or has the first's size.
BLOCK_GROWTH, FIRST_BLOCK = 2, 32

_LINKS: "WeakKeyDictionary[Dataset, Links]" = WeakKeyDictionary()


@attrs.frozen(eq=False)
class Links:
    """The batches of a dataset as one forest.

    Node n's children are `children[child_starts[n] : child_starts[n + 1]]`. `order` goes through
    the trees in a shuffled order, each from its root down. `weights` is 0 for a hidden node.
    """

    parent: Array
    label: Array
    children: Array
    child_starts: Array
    order: Array
    weights: Array
    n_root_labels: int

    @classmethod
    def of(cls, data: Dataset) -> "Links":
        if data not in _LINKS:
            forest = Forest.joined([batch.schedule for batch in data.batches])
            parent, tree = forest.parent, forest.ancestry()[0]
            seen = [
                np.ones(len(b.schedule.nodes)) if b.hidden is None else ~b.hidden
                for b in data.batches
            ]
            _LINKS[data] = cls(
                parent,
                forest.label,
                np.argsort(parent, kind="stable"),
                np.cumsum(np.bincount(parent + 1, None, len(parent) + 1)),
                np.argsort(
                    np.random.default_rng(0).permutation(tree.max() + 1)[tree], kind="stable"
                ),
                data.observed[0].weight * np.concatenate(seen, dtype=float),
                data.n_root_labels,
            )
        return _LINKS[data]


class Dealer:
    """Deals the nodes that have either state of `pair` in `states` (N,).

    `pseudo_counts` is the prior of the transitions, shaped as `Counts.rows`.
    """

    def __init__(
        self,
        emission: ConjugateEmission,
        values: Array,
        links: Links,
        states: Array,
        pair: Array,
        pseudo_counts: Array,
    ) -> None:
        self.emission, self.links, self.pair, self.states = emission, links, pair, states
        self.nodes = links.order[((states == pair[0]) | (states == pair[1]))[links.order]]
        self.values, self.weights = values[self.nodes], links.weights[self.nodes]
        self.prior, self.beliefs = pseudo_counts + SMOOTHING, np.zeros(len(states))

    def deal(
        self, anchors: Array, rng: Rng, uniforms: Array | None, least: float = -math.inf
    ) -> tuple[Array, float]:
        """All nodes' states, with each of the `anchors` in its own, and the deal's log-probability.

        Without `uniforms` (N,), the deal is that of `states`, and scoring stops below `least`.
        """
        nodes, states = self.nodes, self.states.astype(np.int64)
        places = np.array([np.argmax(nodes == anchor) for anchor in anchors])
        statistics, seen = self._launch(places, rng)
        states[anchors] = self.pair
        is_free = (nodes != anchors[0]) & (nodes != anchors[1])
        # A uniform of 0 or 1 forces the first or the second state.
        forced = (states[nodes] == self.pair[1]).astype(float)
        uniforms = forced if uniforms is None else np.where(is_free, uniforms[nodes], forced)
        start, log_probability = 0, 0.0
        while start < len(nodes) and log_probability >= least:
            block = np.arange(
                start, min(len(nodes), start + max(FIRST_BLOCK, BLOCK_GROWTH * start))
            )
            chances = self._draw(
                block, self._log_odds(statistics, block), uniforms[block], states, seen
            )
            log_probability, start = log_probability + chances[is_free[block]].sum(), block[-1] + 1
            if start < len(nodes):
                statistics = statistics + self.statistics(block, states)
        return states, log_probability

    def statistics(self, places: Array, states: Array) -> Array:
        """Those of some of the `nodes`, by their side of the pair in `states`: (2, S)."""
        return self._sum(places, (states[self.nodes[places]] == self.pair[1]).astype(np.int64))

    def _launch(self, anchors: Array, rng: Rng) -> tuple[Array, Array]:
        """The statistics and the transition counts from which a deal starts."""
        n_nodes, n_runs = len(self.nodes), -(-len(self.nodes) // LAUNCH_RUN)
        some = np.flatnonzero(
            np.repeat(rng.permutation(n_runs) * LAUNCH_RUN < LAUNCH_NODES, LAUNCH_RUN)[:n_nodes]
        )
        length = SEED_LENGTHS[rng.integers(len(SEED_LENGTHS))]
        weight = LAUNCH_WEIGHTS[rng.integers(len(LAUNCH_WEIGHTS))]
        seed = np.arange(anchors[1], min(anchors[1] + length, n_nodes))
        statistics = self._sum(np.r_[some, seed], np.repeat([0, 1], [len(some), len(seed)]))
        statistics[1] += statistics[0] / (10 * len(some))  # one value has no width
        n_first = int(len(some) * (1 - (2 * LEAST_SHARE) ** rng.random() / 2))
        for _ in range(CONCENTRATION_STEPS):
            sides = np.zeros(len(some), np.int64)
            sides[np.argpartition(self._log_odds(statistics, some), n_first)[n_first:]] = 1
            statistics = self._sum(some, sides)
        states, seen = self.states.astype(np.int64), self.prior.copy()
        states[self.nodes] = self.pair[0]
        for _ in range(ROUGH_DEALS):
            seen = (seen + self.prior) / 2
            self._draw(some, self._log_odds(statistics, some), rng.random(len(some)), states, seen)
            statistics = self.statistics(some, states)
        seen = self.prior + (seen - self.prior) * min(weight, 1) / 2
        first, second = self._log_odds(statistics, anchors)
        if first > second:  # the launch has the anchors the other way round
            swap, n_roots = np.arange(seen.shape[1]), self.links.n_root_labels
            swap[self.pair] = self.pair[::-1]
            dealt = (seen - self.prior)[:, swap]
            dealt[n_roots:] = (
                dealt[n_roots:].reshape(-1, len(swap), len(swap))[:, swap].reshape(-1, len(swap))
            )
            statistics, seen = statistics[::-1], self.prior + dealt
        return weight * statistics, seen

    def _sum(self, places: Array, sides: Array) -> Array:
        seen = self.weights[places] > 0
        sums = self.emission.hard_statistics(self.values[places[seen]], sides[seen], 2)
        return np.asarray(self.weights.max() * sums)

    def _log_odds(self, statistics: Array, places: Array) -> Array:
        """The values' evidence for the second state."""
        log_odds = self.weights[places]
        if (seen := log_odds > 0).any():
            parameters = self.emission.mean_parameters(statistics)
            table = self.emission.log_likelihood(parameters, self.values[places[seen]]).clip(-1e30)
            log_odds[seen] *= table[:, 1] - table[:, 0]
        return np.asarray(log_odds)

    def _draw(
        self, places: Array, log_odds: Array, uniforms: Array, states: Array, seen: Array
    ) -> Array:
        links = self.links
        forest = links.parent, links.label, links.children, links.child_starts, links.n_root_labels
        nodes = self.nodes[places]
        return deal_nodes(nodes, log_odds, uniforms, self.pair, states, seen, self.beliefs, *forest)


@compiled
def deal_nodes(
    nodes: Array,
    log_odds: Array,
    uniforms: Array,
    pair: Array,
    states: Array,
    seen: Array,
    beliefs: Array,
    parent: Array,
    label: Array,
    children: Array,
    child_starts: Array,
    n_root_labels: int,
) -> Array:
    """Give each node one of `pair` in `states`, and return the log-probability of each choice.

    `log_odds` is the values' evidence for the second state. `seen` gains each transition once both
    of its ends are known. `beliefs` (N,) is scratch, and is zero before and after.
    """
    n_states, first, second = seen.shape[1], pair[0], pair[1]
    n_labels = (len(seen) - n_root_labels) // n_states
    ratios = np.empty(n_labels)  # of the two states' totals
    for direction in range(n_labels):
        rows = n_root_labels + direction * n_states
        ratios[direction] = seen[rows + first].sum() / seen[rows + second].sum()
    for position in range(len(nodes) - 1, -1, -1):
        node, odds = nodes[position], log_odds[position]
        for at in range(child_starts[node], child_starts[node + 1]):
            child = children[at]
            rows, below = n_root_labels + label[child] * n_states, states[child]
            if below == first or below == second:  # noqa: SIM109
                share = 1 / (1 + math.exp(min(-beliefs[child], 700.0)))
                one = seen[rows + first, first] * (1 - share) + seen[rows + first, second] * share
                other = (
                    seen[rows + second, first] * (1 - share) + seen[rows + second, second] * share
                )
            else:
                one, other = seen[rows + first, below], seen[rows + second, below]
            odds += math.log(other / one * ratios[label[child]])
        beliefs[node] = odds
    log_chances = np.empty(len(nodes))
    for position, node in enumerate(nodes):
        above = label[node]
        if parent[node] >= 0:
            above = n_root_labels + above * n_states + states[parent[node]]
        odds, beliefs[node] = beliefs[node] + math.log(seen[above, second] / seen[above, first]), 0
        log_first = -max(odds, 0.0) - math.log1p(math.exp(-abs(odds)))
        is_second = uniforms[position] > 0 and uniforms[position] >= math.exp(log_first)
        log_chances[position] = log_first + odds if is_second else log_first
        states[node] = second if is_second else first
    for node in nodes:
        above = label[node]
        if parent[node] >= 0:
            above = n_root_labels + above * n_states + states[parent[node]]
        seen[above, states[node]] += 1
        for at in range(child_starts[node], child_starts[node + 1]):
            child = children[at]
            if states[child] != first and states[child] != second:
                seen[n_root_labels + label[child] * n_states + states[node], states[child]] += 1
    return log_chances
