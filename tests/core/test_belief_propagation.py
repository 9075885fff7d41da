"""The reference equals the sum over all states, and the fast path equals the reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from forests import enumerate_joint, random_forest, random_transitions, seeds
from hdphmt.testing.strategies import problems
from hdphmt_core import (
    Beam,
    CompiledPropagator,
    Forest,
    InputError,
    Linear,
    Lookup,
    Transitions,
    simulate_states,
)
from hdphmt_plugins.backends.reference import ReferenceBackend
from hdphmt_reference.belief_propagation import Trees


def reference(forest, transitions, evidence):
    return Trees(forest.parent, forest.label, transitions.root, transitions.child, evidence)


def assert_fast_equals_reference(forest, transitions, evidence, tolerance):
    slow, fast = reference(forest, transitions, evidence), CompiledPropagator(transitions)
    marginals, root_counts, child_counts = slow.marginals_and_counts()
    results = [fast.marginals(s, evidence[s.nodes], counts=True) for s in forest.schedules]
    for schedule, result in zip(forest.schedules, results, strict=True):
        assert_allclose(result.probabilities, marginals[schedule.nodes], rtol=0, atol=tolerance)
    close = {"rtol": tolerance, "atol": tolerance}
    assert_allclose(sum(r.root_counts for r in results), root_counts, **close)
    assert_allclose(sum(r.child_counts for r in results), child_counts, **close)
    assert_allclose(sum(r.log_likelihood for r in results), slow.log_likelihood(), **close)
    alone = sum(fast.log_likelihood(s, evidence[s.nodes]) for s in forest.schedules)
    assert_allclose(alone, slow.log_likelihood(), **close)


@given(problems(max_nodes=7, max_states=3))
def test_reference_equals_enumeration(problem):
    forest, transitions, _ = problem
    states, logs = enumerate_joint(*problem)
    total = np.logaddexp.reduce(logs)
    posterior = np.exp(logs - total)
    trees = reference(*problem)
    marginals, _, child_counts = trees.marginals_and_counts()
    one_hot = np.eye(transitions.n_states)[states]
    pairs = np.zeros_like(child_counts)
    for node in np.flatnonzero(forest.parent >= 0):
        pairs[forest.label[node]] += (one_hot[:, forest.parent[node]].T * posterior) @ one_hot[
            :, node
        ]

    assert_allclose(trees.log_likelihood(), total, rtol=1e-9, atol=1e-9)
    assert_allclose(marginals, np.tensordot(posterior, one_hot, 1), atol=1e-9)
    assert_allclose(child_counts, pairs, atol=1e-9)
    assert_array_equal(trees.most_likely(), states[logs.argmax()])


def test_reference_draws_follow_the_joint_posterior():
    rng = np.random.default_rng(0)
    forest = Forest([-1, 0, 0, 1], [0, 0, 1, 1])
    problem = forest, random_transitions(forest, 2, 1.0, rng), rng.standard_normal((4, 2))
    logs, trees = enumerate_joint(*problem)[1], reference(*problem)
    drawn = [trees.draw(rng.random(4)) @ [8, 4, 2, 1] for _ in range(4000)]
    expected = np.exp(logs - np.logaddexp.reduce(logs))
    assert_allclose(np.bincount(drawn, minlength=16) / 4000, expected, atol=0.025)


@given(problems(max_nodes=150, max_states=20))
def test_fast_path_equals_reference_in_float64(problem):
    assert_fast_equals_reference(*problem, 1e-9)


@given(problems(max_nodes=150, max_states=20))
def test_fast_path_equals_reference_in_float32(problem):
    forest, transitions, evidence = problem
    assert_fast_equals_reference(forest, transitions, evidence.astype(np.float32), 1e-4)


@pytest.mark.parametrize(
    ("shape", "n_nodes"), [("star", 3000), ("quadtree", 9000), ("chain", 3000)]
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-4)])
def test_wide_long_and_many_batched_forests(shape, n_nodes, dtype, tolerance):
    rng = np.random.default_rng(1)
    forest = random_forest(shape, n_nodes, rng)
    evidence = (3 * rng.standard_normal((len(forest), 5))).astype(dtype)
    assert_fast_equals_reference(
        forest, random_transitions(forest, 5, 0.1, rng), evidence, tolerance
    )


@given(problems(max_nodes=150, max_states=50), seeds)
def test_same_uniforms_draw_the_same_states(problem, seed):
    forest, transitions, evidence = problem
    uniforms = np.random.default_rng(seed).random(len(forest))
    slow, fast, (schedule,) = reference(*problem), CompiledPropagator(transitions), forest.schedules
    nodes = schedule.nodes
    assert_array_equal(
        fast.draw(schedule, evidence[nodes], uniforms[nodes])[0], slow.draw(uniforms)[nodes]
    )


@pytest.mark.parametrize("n_states", [15, 16, 17, 48, 130])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_draws_agree_at_every_vector_width_and_avoid_impossible_states(n_states, dtype):
    rng = np.random.default_rng(n_states)
    forest = random_forest("quadtree", 630, rng)
    transitions, (schedule,) = random_transitions(forest, n_states, 1.0, rng), forest.schedules
    evidence = rng.standard_normal((len(forest), n_states)).astype(dtype)
    evidence[:, [0, 7, -2, -1]] = -np.inf
    fast, nodes = CompiledPropagator(transitions), schedule.nodes
    uniforms = rng.random(len(forest))
    drawn = fast.draw(schedule, evidence[nodes], uniforms[nodes])[0]
    assert_array_equal(drawn, reference(forest, transitions, evidence).draw(uniforms)[nodes])
    for extreme in 0.0, np.nextafter(1, 0):
        drawn = fast.draw(schedule, evidence[nodes], np.full(len(forest), extreme))[0]
        assert np.isfinite(evidence[nodes, drawn]).all()


@given(problems(max_nodes=150, max_states=20))
def test_max_product_equals_reference(problem):
    forest, transitions, evidence = problem
    (schedule,) = forest.schedules
    found = CompiledPropagator(transitions).most_likely(schedule, evidence[schedule.nodes])
    assert_array_equal(found, reference(*problem).most_likely()[schedule.nodes])


@pytest.mark.parametrize(("shape", "n_nodes"), [("quadtree", 2500), ("chain", 600), ("star", 300)])
@pytest.mark.parametrize("n_states", [7, 128])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-4)])
def test_linear_evidence_equals_the_reference(shape, n_nodes, n_states, dtype, tolerance):
    rng = np.random.default_rng(n_states)
    forest = random_forest(shape, n_nodes, rng)
    transitions, (schedule,) = random_transitions(forest, n_states, 1.0, rng), forest.schedules
    features, coefficients = (
        rng.standard_normal(size).astype(dtype) for size in ((len(forest), 5), (5, n_states))
    )
    slow, nodes = reference(forest, transitions, features @ coefficients), schedule.nodes
    fast, linear = CompiledPropagator(transitions), Linear(features[nodes], coefficients)
    found = fast.marginals(schedule, linear)
    assert_allclose(found.probabilities, slow.marginals_and_counts()[0][nodes], atol=tolerance)
    assert_allclose(fast.log_likelihood(schedule, linear), slow.log_likelihood(), tolerance)
    uniforms = rng.random(len(forest))
    same = fast.draw(schedule, linear, uniforms[nodes])[0] == slow.draw(uniforms)[nodes]
    assert same.mean() > 1 - 100 * tolerance


@given(problems(max_nodes=150, max_states=20), seeds)
def test_looked_up_evidence_equals_the_expanded_table(problem, seed):
    forest, transitions, evidence = problem
    rng, fast, (schedule,) = (
        np.random.default_rng(seed),
        CompiledPropagator(transitions),
        forest.schedules,
    )
    lookup = Lookup(evidence[:4], rng.integers(len(evidence[:4]), size=len(forest)))
    table, uniforms = np.asarray(lookup), rng.random(len(forest))
    assert_allclose(
        fast.log_likelihood(schedule, lookup), fast.log_likelihood(schedule, table), 1e-7, 1e-12
    )
    assert_array_equal(
        fast.draw(schedule, lookup, uniforms)[0], fast.draw(schedule, table, uniforms)[0]
    )
    assert_allclose(
        fast.marginals(schedule, lookup).probabilities,
        fast.marginals(schedule, table).probabilities,
    )


def test_a_state_with_evidence_of_minus_infinity_is_impossible():
    rng = np.random.default_rng(2)
    forest = random_forest("ragged", 50, rng)
    evidence = rng.standard_normal((50, 3))
    evidence[np.arange(50), rng.integers(3, size=50)] = -np.inf
    assert_fast_equals_reference(forest, random_transitions(forest, 3, 1.0, rng), evidence, 1e-9)


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        (np.full((2, 2), np.nan), "NaN"),
        (np.zeros((2, 3)), "shape"),
        (Linear(np.zeros((3, 1)), np.zeros((1, 2))), "shape"),
        (Linear(np.array([[0], [np.nan]]), np.ones((1, 2))), "NaN"),
        (Linear(np.ones((2, 1)), np.array([[0, np.nan]])), "NaN"),
        (np.full((2, 2), -np.inf), "impossible"),
        (Lookup(np.zeros((3, 2)), np.array([0, 3])), "range"),
    ],
)
def test_bad_evidence_is_refused(evidence, message):
    forest = Forest([-1, 0], [0, 0])
    fast = CompiledPropagator(random_transitions(forest, 2, 1.0, np.random.default_rng(0)))
    with pytest.raises(InputError, match=message):
        fast.log_likelihood(forest.schedules[0], evidence)


def test_a_direction_that_the_model_never_saw_is_refused():
    transitions = random_transitions(Forest([-1, 0], [0, 0]), 2, 1.0, np.random.default_rng(0))
    with pytest.raises(InputError, match="direction 1"):
        simulate_states(Forest([-1, 0], [0, 1]), transitions, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("parent", "message"),
    [
        ([-1, 2, 1], "row 1 is its own ancestor"),
        ([0], "cycle"),
        ([-1, 5], "row 1 has the parent 5"),
    ],
)
def test_a_broken_forest_is_refused_with_its_row(parent, message):
    with pytest.raises(InputError, match=message):
        _ = Forest(parent, [0] * len(parent)).schedules


@pytest.mark.parametrize("shape", ["quadtree", "chain", "ragged"])
@pytest.mark.parametrize("n_states", [3, 130])
def test_a_draw_in_a_beam_equals_the_reference(shape, n_states):
    rng = np.random.default_rng(n_states)
    forest = random_forest(shape, 300, rng)
    transitions, (schedule,) = random_transitions(forest, n_states, 0.3, rng), forest.schedules
    features, coefficients = (
        rng.standard_normal(s, np.float32) for s in ((len(forest), 4), (4, n_states))
    )
    fast, slow = CompiledPropagator(transitions), ReferenceBackend().propagator(transitions)
    for evidence in (
        Linear(features, coefficients),
        Lookup(coefficients, rng.integers(4, size=len(forest))),
    ):
        current, exact = fast.draw(schedule, evidence, rng.random(len(forest)))
        given = (
            schedule,
            evidence,
            rng.random(len(forest)),
            Beam(0.5, current, rng.random(len(forest), np.float32)),
        )
        ours, theirs = fast.draw_in_beam(*given), slow.draw_in_beam(*given)
        assert_array_equal(ours[0], theirs[0])
        assert ours[1] == pytest.approx(theirs[1], abs=0.01) and ours[1] != pytest.approx(
            exact, abs=0.01
        )


def test_steps_in_a_beam_keep_the_posterior():
    rng, copies = np.random.default_rng(0), 1500
    tree = Forest([-1, 0, 0, 1], [0, 0, 1, 1])
    problem = tree, random_transitions(tree, 3, 1.0, rng), rng.standard_normal((4, 3), np.float32)
    logs, (schedule,) = enumerate_joint(*problem)[1], Forest.joined([tree] * copies).schedules
    fast, evidence = CompiledPropagator(problem[1]), problem[2][schedule.nodes % 4]
    states, seen = np.zeros(4 * copies, np.int32), []
    for _ in range(40):
        beam = Beam(1.0, states, 1 - rng.random(len(states), np.float32))
        states = fast.draw_in_beam(schedule, evidence, rng.random(len(states)), beam)[0]
        seen.append(states[np.argsort(schedule.nodes)].reshape(-1, 4) @ [27, 9, 3, 1])
    shares = np.bincount(np.ravel(seen[10:]), minlength=81) / (30 * copies)
    assert_allclose(shares, np.exp(logs - np.logaddexp.reduce(logs)), atol=0.008)


@given(problems(max_nodes=40, max_states=6), seeds, st.sampled_from([1, 1000]))
def test_transitions_with_zeros_equal_the_reference(problem, seed, sharpness):
    (forest, dense, _), rng = problem, np.random.default_rng(seed)
    root, child = (
        rows * (rng.random(rows.shape) < 0.6) + 1e-300 * np.eye(dense.n_states)[0]
        for rows in (dense.root, dense.child)
    )
    transitions = Transitions(*(rows / rows.sum(-1, keepdims=True) for rows in (root, child)))
    evidence = sharpness * rng.standard_normal((len(forest), dense.n_states))
    assert_fast_equals_reference(forest, transitions, evidence, 1e-8)
    fast, slow = CompiledPropagator(transitions), reference(forest, transitions, evidence)
    (schedule,), uniforms = forest.schedules, rng.random(len(forest))
    nodes = schedule.nodes
    assert_array_equal(fast.most_likely(schedule, evidence[nodes]), slow.most_likely()[nodes])
    assert_array_equal(
        fast.draw(schedule, evidence[nodes], uniforms[nodes])[0], slow.draw(uniforms)[nodes]
    )
