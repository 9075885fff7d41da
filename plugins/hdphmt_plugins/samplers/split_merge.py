"""Metropolis-Hastings moves that split one state in two, or merge two into one.

Gibbs steps alone almost never create a state or empty a large one. These moves act on the nodes'
states and the global weights, with the transitions and the emission's parameters integrated out.
"""

import math

import attrs
import numpy as np
from scipy.special import betaln, softmax, xlogy

from hdphmt_core import (
    Array,
    ConjugateEmission,
    Counts,
    Dataset,
    Franchise,
    Rng,
    count_transitions,
    sample_dirichlet,
)
from hdphmt_plugins.samplers.allocation import Dealer, Links

# Most merges are refused at a glance, while a split deals all of a state's nodes.
SPLIT_SHARE = 0.3
# The beta distribution by which a split shares out the state's weight.
SPLIT_WEIGHTS = np.ones(2)
# While the burn-in is annealed, a move is given a start of up to these shares of the entropy of its
# cut. Exact moves are held back, since the neighbours' states are fitted to the states as they are.
SPLIT_HEAT, MERGE_HEAT = 0.7, 0.5
# How strongly a merge prefers a partner whose values are alike.
PARTNER_SHARPNESS = 4.0
# Past this loss, in units of the pair's entropy, all partners are equally unlikely.
HOPELESS_LOSS = 2.5


@attrs.frozen(eq=False)
class Assignment:
    """Each node's state (N,), the `counts` that follow, and the global weights' `franchise`."""

    states: Array
    counts: Counts
    franchise: Franchise


class Moves:
    """The moves on `values` (N, D), which like all states are in the order of the batches.

    With `heat` above 0 both moves are too easy, and they do not keep the posterior.
    """

    def __init__(
        self, data: Dataset, emission: ConjugateEmission, values: Array, heat: float
    ) -> None:
        self.links, self.emission, self.values, self.heat = Links.of(data), emission, values, heat
        self.switch_cost = data.observed[0].switch_cost

    def attempt(self, current: Assignment, rng: Rng) -> Assignment:
        """Propose a split or a merge, and return the assignment after it is accepted or refused."""
        move = self._split if rng.random() < SPLIT_SHARE else self._merge
        return move(current, rng) or current

    def _split(self, merged: Assignment, rng: Rng) -> Assignment | None:
        anchor = int(rng.integers(len(merged.states)))
        state, empty = merged.states[anchor], np.flatnonzero(merged.counts.occupancy == 0)
        others = np.flatnonzero(merged.states == state)
        if len(others) < 2 or len(empty) == 0:
            return None
        pair = np.array([state, rng.choice(empty)])
        anchors = np.array([anchor, rng.choice(others[others != anchor])])
        undealt = attrs.evolve(
            merged, franchise=_reshared(merged.franchise, pair, SPLIT_WEIGHTS, rng)
        )
        dealer = self._dealer(undealt, pair)
        states, log_deal = dealer.deal(anchors, rng, rng.random(len(merged.states)))
        old, statistics = merged.counts, merged.counts.statistics.copy()
        statistics[pair] = dealer.statistics(np.arange(len(dealer.nodes)), states)
        shape = len(old.root), len(old.child), len(statistics)
        moves = count_transitions(self.links.parent, self.links.label, states, shape)
        split = Assignment(states, Counts(*moves, statistics), undealt.franchise)
        log_ratio = self._log_odds(split, merged, pair) - log_deal
        log_ratio += SPLIT_HEAT * self.heat * float(_entropy(*split.counts.occupancy[pair]))
        return split if log_ratio > -rng.standard_exponential() else None

    def _merge(self, split: Assignment, rng: Rng) -> Assignment | None:
        occupied = np.flatnonzero(split.counts.occupancy)
        if len(occupied) < 2:
            return None
        kept = rng.choice(occupied)
        partners = self._partners(split, kept)
        pair = np.array([kept, rng.choice(len(partners), p=partners)])
        counts = _pooled(split.counts, pair)
        weights = _reshared(
            split.franchise, pair, _merged_shares(counts, split.franchise, pair), rng
        )
        merged = Assignment(np.where(split.states == pair[1], kept, split.states), counts, weights)
        # The move is accepted if dealing the nodes as they are now is at least this likely.
        least = self._log_odds(split, merged, pair, partners) - rng.standard_exponential()
        least -= MERGE_HEAT * self.heat * float(_entropy(*split.counts.occupancy[pair]))
        if not least <= 0:
            return None
        anchors = np.array([rng.choice(np.flatnonzero(split.states == state)) for state in pair])
        log_deal = self._dealer(split, pair).deal(anchors, rng, None, least)[1]
        return merged if log_deal >= least else None

    def _log_odds(
        self, split: Assignment, merged: Assignment, pair: Array, partners: Array | None = None
    ) -> float:
        """The log of a split's acceptance ratio, but for the probability of its deal."""
        sizes, n_nodes = split.counts.occupancy.astype(float), len(split.states)
        partner = (self._partners(split, pair[0]) if partners is None else partners)[pair[1]]
        n_occupied = np.count_nonzero(sizes)
        to_merge = (1 - SPLIT_SHARE) * partner / (n_occupied * sizes[pair].prod())
        to_split = SPLIT_SHARE / (n_nodes * (sizes[pair].sum() - 1) * (len(sizes) - n_occupied + 1))
        statistics = np.concatenate([split.counts.statistics[pair], merged.counts.statistics[pair]])
        values = self.emission.log_marginal(statistics) @ [1, 1, -1, -1]
        return (
            float(values + math.log(to_merge / to_split))
            + self._score(split, pair, SPLIT_WEIGHTS)
            - self._score(merged, pair, _merged_shares(merged.counts, merged.franchise, pair))
        )

    def _score(self, assignment: Assignment, pair: Array, proposal: Array) -> float:
        """log p(states, weights), less the log density of the pair's shares in Beta(proposal)."""
        franchise, counts = assignment.franchise, assignment.counts
        weights = franchise.state_weights
        log_shares = np.log(weights[pair] / weights[pair].sum())
        shares = (franchise.gamma / len(weights) - proposal) @ log_shares
        states = franchise.log_marginal(counts) - self.switch_cost * counts.switches
        return float(states + shares + betaln(*proposal))

    def _partners(self, assignment: Assignment, state: int) -> Array:
        """The probability (K,) that each other state is offered to `state`.

        Cutting one state's values in two gains at most the entropy of the cut, so a merge that
        loses much more than that joins two true states.
        """
        statistics, sizes = assignment.counts.statistics, assignment.counts.occupancy
        others = np.flatnonzero((sizes > 0) & (np.arange(len(sizes)) != state))
        own, theirs = statistics[[state]], statistics[others]
        marginals = self.emission.log_marginal(np.concatenate([theirs, theirs + own, own]))
        apart, joined = marginals[:-1].reshape(2, -1)
        entropy = _entropy(sizes[others], sizes[state])
        loss = np.clip((apart + marginals[-1] - joined) / entropy, 0, HOPELESS_LOSS)
        probabilities = np.zeros(len(sizes))
        probabilities[others] = softmax(-PARTNER_SHARPNESS * loss)
        return probabilities

    def _dealer(self, assignment: Assignment, pair: Array) -> Dealer:
        counts = assignment.counts
        nothing = Counts(0 * counts.root, 0 * counts.child, counts.statistics)
        prior = Counts(*assignment.franchise.posterior(nothing), counts.statistics).rows
        return Dealer(self.emission, self.values, self.links, assignment.states, pair, prior)


def _entropy(first: Array, second: Array) -> Array:
    """Of a cut of some nodes into parts of these sizes, in nats."""
    return np.asarray(
        xlogy(first + second, first + second) - xlogy(first, first) - xlogy(second, second)
    )


def _pooled(counts: Counts, pair: Array) -> Counts:
    """The counts once the second state's nodes have joined the first."""
    root, child, statistics = counts.root.copy(), counts.child.copy(), counts.statistics.copy()
    for by_state in root.T, child.T, child.swapaxes(0, 1), statistics:
        by_state[pair[0]] += by_state[pair[1]]
        by_state[pair[1]] = 0
    return Counts(root, child, statistics)


def _merged_shares(counts: Counts, franchise: Franchise, pair: Array) -> Array:
    """Nearly the shares' posterior: each row that leads to a state has a table or more."""
    leading = np.count_nonzero(counts.root[:, pair[0]]) + np.count_nonzero(
        counts.child[..., pair[0]]
    )
    return np.asarray(np.r_[leading, 0] + franchise.gamma / len(franchise.state_weights))


def _reshared(franchise: Franchise, pair: Array, proposal: Array, rng: Rng) -> Franchise:
    weights = franchise.state_weights.copy()
    weights[pair] = weights[pair].sum() * sample_dirichlet(proposal, rng)
    return attrs.evolve(franchise, state_weights=weights)
