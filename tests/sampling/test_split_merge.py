"""Split and merge moves keep the posterior, and their kernel equals its twin."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import gammaln, logsumexp, softmax

from forests import SHAPES, random_forest, seeds
from hdphmt import runtime
from hdphmt_core import (
    ConfigError,
    Counts,
    Dataset,
    Forest,
    Franchise,
    Observed,
    count_transitions,
    sample_dirichlet,
)
from hdphmt_plugins.emissions.multinomial import Multinomial
from hdphmt_plugins.emissions.zero_mean_gaussian import ZeroMeanGaussian
from hdphmt_plugins.samplers.allocation import Dealer, Links
from hdphmt_plugins.samplers.blocked import BlockedGibbs
from hdphmt_plugins.samplers.split_merge import Assignment, Moves

N_STATES, ALPHA, GAMMA, STICKINESS = 3, 2.0, 1.5, 1.0
DATA = Dataset([Observed(Forest([-1, 0, 0, 1, -1], [0, 0, 1, 0, 0]), np.c_[[0, 1, 0, 1, 1]])])
(BATCH,) = DATA.batches
WORDS = Multinomial(concentration=0.5).bind(BATCH.values)


def counted(states):
    root, child = count_transitions(
        BATCH.schedule.parent, BATCH.schedule.label, states, (1, 2, N_STATES)
    )
    return Counts(root, child, WORDS.hard_statistics(BATCH.values, states, N_STATES))


def exact_draws(n_draws, rng):
    """States and weights from their posterior, by enumerating the one and resampling the other."""
    every = np.array(list(product(range(N_STATES), repeat=DATA.n_nodes)))
    weights = sample_dirichlet(np.full((5000, N_STATES), GAMMA / N_STATES), rng)
    kappa = STICKINESS * np.vstack([np.zeros(N_STATES), np.eye(N_STATES), np.eye(N_STATES)])
    logs = np.empty((len(every), len(weights)))
    for index, counts in enumerate(map(counted, every)):
        rows, masses = counts.rows, ALPHA + kappa.sum(axis=1)
        used = np.nonzero(rows)
        prior = ALPHA * weights[:, used[1]] + kappa[used]
        logs[index] = (gammaln(prior + rows[used]) - gammaln(prior)).sum(axis=1)
        logs[index] -= (gammaln(masses + rows.sum(axis=1)) - gammaln(masses)).sum()
        logs[index] += WORDS.log_marginal(counts.statistics).sum()
    chosen = rng.choice(logs.size, n_draws, p=softmax(logs).ravel())
    for states, weight in zip(*np.unravel_index(chosen, logs.shape), strict=True):
        yield Assignment(
            every[states],
            counted(every[states]),
            Franchise(weights[weight], ALPHA, GAMMA, STICKINESS),
        )


def net_flow(heat, n_draws):
    """How many standard errors splits outnumber merges by, from exact draws; and their number."""
    rng = np.random.default_rng(0)
    moves = Moves(DATA, WORDS, BATCH.values, heat)
    changes = []
    for before in exact_draws(n_draws, rng):
        after = moves.attempt(before, rng)
        assert_allclose(after.counts.rows, counted(after.states).rows)
        assert_allclose(after.counts.statistics, counted(after.states).statistics)
        changes.append(len(set(after.states)) - len(set(before.states)))
    return sum(changes) / np.sqrt(np.count_nonzero(changes)), np.count_nonzero(changes)


@pytest.mark.parametrize("n_draws", [500, pytest.param(12_000, marks=pytest.mark.slow)])
def test_splits_and_merges_balance_under_the_exact_posterior(n_draws):
    errors, n_accepted = net_flow(0.0, n_draws)
    assert abs(errors) < 3.5
    assert n_accepted > 0.05 * n_draws


@pytest.mark.slow
def test_annealed_moves_do_not_balance():
    assert abs(net_flow(5.0, 3000)[0]) > 3.5


def dealing(shape, n_nodes, rng):
    forest = random_forest(shape, n_nodes, rng)
    data = Dataset([Observed(forest, rng.integers(3, size=(len(forest), 1)))])
    values, states = data.batches[0].values, rng.integers(3, size=len(forest))
    anchors = rng.choice(len(forest), 2, replace=False)
    states[anchors] = pair = np.array([2, 0])
    prior = 0.1 + rng.random((data.n_root_labels + 3 * data.n_child_labels, 3))
    emission, links = Multinomial(words=3).bind(values), Links.of(data)

    def deal(states, uniforms):
        dealer = Dealer(emission, values, links, states, pair, prior)
        return dealer.deal(anchors, np.random.default_rng(0), uniforms)

    return states, anchors, deal


@settings(max_examples=25)
@given(seeds, st.sampled_from(SHAPES), st.integers(2, 150))
def test_a_deal_equals_the_reference_and_scores_as_it_was_drawn(seed, shape, n_nodes):
    rng = np.random.default_rng(seed)
    states, _, deal = dealing(shape, n_nodes, rng)
    uniforms = rng.random(len(states))
    dealt, log_probability = deal(states, uniforms)
    with runtime(backend="reference"):
        expected, expected_log = deal(states, uniforms)
    assert_array_equal(dealt, expected)
    assert_array_equal(dealt == 1, states == 1)
    assert_allclose([expected_log, deal(dealt, None)[1]], log_probability, atol=1e-9)


@pytest.mark.parametrize("shape", ["chain", "ragged"])
def test_the_probabilities_of_all_deals_add_up_to_one(shape, monkeypatch):
    monkeypatch.setattr("hdphmt_plugins.samplers.allocation.FIRST_BLOCK", 2)
    states, anchors, deal = dealing(shape, 10, np.random.default_rng(1))
    free = np.setdiff1d(np.flatnonzero(states != 1), anchors)
    logs = []
    for sides in product([0, 2], repeat=len(free)):
        states[free] = sides
        logs.append(deal(states, None)[1])
    assert logsumexp(logs) == pytest.approx(0, abs=1e-9)


def test_moves_are_refused_where_they_would_be_wrong():
    sampler = BlockedGibbs(split_merge=1)
    with pytest.raises(ConfigError, match="clean data"):
        sampler.check(ZeroMeanGaussian(), noisy=True)


def test_alpha_and_the_stickiness_are_drawn_from_their_joint_posterior():
    rng, choices, weights = np.random.default_rng(0), 2.0 ** np.arange(12), np.array([0.7, 0.3])
    counts = Counts(np.array([[1, 0]]), np.array([[[90, 3], [2, 40]]]), np.empty((2, 0)))
    alphas = 2.0 ** np.arange(-8, 8)
    logs = [[Franchise(weights, a, 1, k).log_marginal(counts) for k in choices] for a in alphas]
    exact = np.exp(logs).sum(axis=1) * alphas**2 * np.exp(-2 * alphas / 5)
    current, seen = Franchise(weights, 1.0, 1), []
    for _ in range(1500):
        current = current.resample_stickiness(counts, choices, rng, 5.0)
        seen.append(current.alpha)
    assert np.abs(np.equal.outer(seen, alphas).mean(axis=0) - exact / exact.sum()).max() < 0.04
