"""Belief propagation with pruning: it equals its twin, and tends to the exact marginals."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forests import SHAPES, random_forest, random_transitions, seeds
from hdphmt_core import CompiledPropagator, InputError
from hdphmt_plugins.backends.reference import ReferenceBackend


def problem(seed, shape, n_states):
    rng = np.random.default_rng(seed)
    forest = random_forest(shape, 8 if shape == "star" else 45, rng)
    transitions = random_transitions(forest, n_states, 1.0, rng)
    evidence = 3 * rng.standard_normal((len(forest), n_states), np.float32)
    return transitions, forest.schedules[0], evidence


@settings(max_examples=30)
@given(seeds, st.sampled_from(SHAPES), st.sampled_from([1, 5, 64, 150]), st.floats(1e-3, 0.5))
def test_the_kernel_equals_its_twin(seed, shape, n_states, tolerance):
    transitions, *given_ = problem(seed, shape, n_states)
    ours = CompiledPropagator(transitions).pruned_marginals(*given_, tolerance)
    twin = ReferenceBackend().propagator(transitions).pruned_marginals(*given_, tolerance)
    np.testing.assert_allclose(ours, twin, atol=2e-4)


@pytest.mark.parametrize("shape", ["quadtree", "chain"])
def test_the_error_falls_with_the_tolerance(shape):
    transitions, *given_ = problem(0, shape, 70)
    engine = CompiledPropagator(transitions)
    exact = engine.marginals(*given_).probabilities
    errors = [np.abs(engine.pruned_marginals(*given_, t) - exact).max() for t in (0.1, 1e-3, 1e-7)]
    assert errors[0] > 10 * errors[1] and errors[1] < 0.01 and errors[2] < 1e-4


def test_a_value_that_no_state_can_emit_is_refused():
    transitions, schedule, evidence = problem(0, "quadtree", 5)
    evidence[7] = -np.inf
    with pytest.raises(InputError, match="impossible"):
        CompiledPropagator(transitions).pruned_marginals(schedule, evidence, 0.01)
