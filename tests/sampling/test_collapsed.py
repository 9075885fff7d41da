"""The collapsed sampler against the exact joint, its reference and the blocked sampler."""

from typing import ClassVar

import attrs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import gammaln, softmax

from forests import SHAPES, random_forest, seeds
from hdphmt import runtime
from hdphmt_core import (
    ConfigError,
    ConjugateEmission,
    Dataset,
    Inference,
    Observed,
    Problem,
    run_chains,
)
from hdphmt_plugins.emissions.multinomial import Multinomial
from hdphmt_plugins.emissions.zero_mean_gaussian import ZeroMeanGaussian
from hdphmt_plugins.samplers.blocked import BlockedGibbs
from hdphmt_plugins.samplers.collapsed import CollapsedGibbs, CollapsedState, Nodes, reassign


@attrs.frozen(kw_only=True, eq=False)
class WithoutKernels(ConjugateEmission):
    name: ClassVar[str] = "without-kernels"
    inner: ConjugateEmission
    log_likelihood = simulate = sample_posterior = mean_parameters = None

    def statistics(self, values, weights):
        return self.inner.statistics(values, weights)

    def log_marginal(self, statistics):
        return self.inner.log_marginal(statistics)


@st.composite
def assigned_forests(draw, most_nodes):
    rng = np.random.default_rng(draw(seeds))
    shape, n_labels = draw(st.sampled_from(SHAPES)), draw(st.integers(1, 3))
    forest = random_forest(shape, draw(st.integers(2, most_nodes)), rng, n_labels)
    if draw(st.booleans()):
        values, emission = rng.integers(4, size=(len(forest), 1)), Multinomial(concentration=0.5)
    else:
        values, emission = rng.standard_normal((len(forest), 2)), ZeroMeanGaussian(scale=1)
    states = np.unique(rng.integers(3, size=len(forest)), return_inverse=True)[1]
    state = CollapsedState(states, rng.dirichlet(np.full(states.max() + 2, 3)), 2.0, 1.5)
    return Nodes.of(Dataset([Observed(forest, values)])), emission.bind(values), state, rng


def log_joint(nodes, emission, states, weights, alpha):
    """log p(values, states | weights), from the Dirichlet-multinomial of every row."""
    counts, prior = nodes.count(states, len(weights)).rows, alpha * weights
    rows = gammaln(alpha) - gammaln(alpha + counts.sum(axis=1))
    cells = gammaln(prior + counts) - gammaln(prior)
    statistics = emission.hard_statistics(nodes.values, states, len(weights))
    return rows.sum() + cells.sum() + emission.log_marginal(statistics).sum()


@given(assigned_forests(most_nodes=9))
def test_conditionals_are_ratios_of_the_exact_joint(assigned):
    nodes, emission, state, rng = assigned
    others = [node for node, own in enumerate(state.states) if (state.states == own).sum() > 1]
    if not others:
        return
    node, candidates = rng.choice(others), range(len(state.weights))
    options = [np.where(np.arange(len(state.states)) == node, k, state.states) for k in candidates]
    joints = [log_joint(nodes, emission, option, state.weights, state.alpha) for option in options]
    bounds = np.concatenate([[0], np.cumsum(softmax(joints))])
    # The sweep inverts the conditional at a uniform, so it changes state exactly at these bounds.
    for k in candidates:
        for uniform in (bounds[k] + 1e-10, bounds[k + 1] - 1e-10):
            moved = reassign(nodes, emission, state, np.array([node]), np.array([[uniform, 0.5]]))
            assert_array_equal(moved.states, options[k])


@settings(max_examples=25)
@given(assigned_forests(most_nodes=25), st.sampled_from([1.5, 200.0]))
def test_compiled_reference_and_derived_sweeps_agree(assigned, concentration):
    nodes, emission, state, rng = assigned
    weights = rng.dirichlet([*np.ones(len(state.weights) - 1), concentration])
    state = CollapsedState(state.states, weights, concentration, concentration)
    randomness = rng.permutation(len(state.states)), rng.random((len(state.states), 2))
    fast = reassign(nodes, emission, state, *randomness)
    derived = reassign(nodes, WithoutKernels(inner=emission), state, *randomness)
    with runtime(backend="reference"):
        slow = reassign(nodes, emission, state, *randomness)
    for other in (derived, slow):
        assert_array_equal(fast.states, other.states)
        assert_allclose(fast.weights, other.weights, rtol=1e-9)


def words_problem(words, shape, rng):
    values = np.array(words)[:, None]
    data = Dataset([Observed(random_forest(shape, len(values), rng, n_labels=1), values)])
    return Problem(data, Multinomial(concentration=0.2).bind(values))


def test_states_are_born_past_the_start():
    rng = np.random.default_rng(0)
    problem = words_problem(np.arange(300) % 30, "bag", rng)
    fit = run_chains(CollapsedGibbs(max_states=1, sweeps=20, alpha=100, gamma=20), problem, rng)
    assert fit.trace["n_states"][0, -1] > 15
    assert fit.draws[0].transitions.n_states == fit.trace["n_states"][0, -1] + 1


def test_states_are_removed():
    rng = np.random.default_rng(0)
    problem = words_problem(np.arange(60) % 2, "chain", rng)
    fit = run_chains(CollapsedGibbs(max_states=30, sweeps=60, alpha=1, gamma=0.1), problem, rng)
    assert fit.trace["n_states"][0, -1] < 6 < fit.trace["n_states"][0, 0]


def test_noisy_data_is_refused():
    with pytest.raises(ConfigError, match="noisy"):
        CollapsedGibbs().check(ZeroMeanGaussian(), noisy=True)


@pytest.mark.slow
def test_both_samplers_agree_on_which_nodes_share_a_state():
    rng = np.random.default_rng(0)
    problem = words_problem([0, 0, 1, 1, 2, 0, 1, 2], "ragged", rng)
    pairs, means, errors = np.triu_indices(8, 1), [], []
    for sampler in (
        CollapsedGibbs(alpha=2, gamma=1),
        BlockedGibbs(alpha=2, gamma=1, max_states=60),
    ):
        state, shared = sampler.init(problem, rng, None), []
        for sweep in range(20_000):
            state = sampler.step(problem, state, rng)[0]
            if isinstance(state, CollapsedState):
                states = state.states
            else:
                inference = Inference(problem.emission, sampler.draw(problem, state, rng))
                states = problem.data.per_node(lambda b, i=inference, s=sweep: i.draw(b, s)[0])
            shared.append(states[pairs[0]] == states[pairs[1]])
        batch_means = np.reshape(shared, (40, -1, len(pairs[0]))).mean(axis=1)
        means.append(batch_means.mean(axis=0))
        errors.append(batch_means.std(axis=0, ddof=1) / np.sqrt(40))
    assert np.ptp(means[0]) > 0.2
    assert np.hypot(*errors).max() < 0.02
    assert (np.abs(means[0] - means[1]) < 4 * np.hypot(*errors)).all()
