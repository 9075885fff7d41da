"""`hdphmt.inference` against the sum over all states, and nodes with no observation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import hdphmt
import hdphmt_core as core
from forests import SHAPES, enumerate_joint, random_forest
from hdphmt import inference


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("sharpness", [1, 2000])
def test_left_to_right_models_equal_enumeration(shape, sharpness):
    rng = np.random.default_rng(0)
    forest = random_forest(shape, 7, rng, 2)
    labels = np.where(forest.parent < 0, 0, forest.label % 2)
    child = np.triu(rng.random((2, 3, 3)))
    child /= child.sum(axis=2, keepdims=True)
    initial, evidence = np.array([0.7, 0.3, 0]), sharpness * rng.standard_normal((len(forest), 3))
    with np.errstate(divide="ignore"):
        states, logs = enumerate_joint(
            core.Forest(forest.parent, labels), core.Transitions(initial[None], child), evidence
        )
    problem, posterior = (
        (forest.parent, initial, child, evidence, labels),
        np.exp(logs - logsumexp(logs)),
    )
    assert inference.log_likelihood(*problem) == pytest.approx(logsumexp(logs))
    assert_allclose(
        inference.marginals(*problem), np.tensordot(posterior, np.eye(3)[states], 1), atol=1e-9
    )
    assert_array_equal(inference.most_likely(*problem), states[logs.argmax()])
    assert posterior[(states == inference.draw(*problem)).all(axis=1)] > 0


@pytest.mark.parametrize("backend", ["numba", "reference"])
def test_a_long_chain_keeps_an_unlikely_path_that_is_the_only_one(backend):
    problem = np.arange(500) - 1, [1, 0], np.eye(2), np.tile([-5.0, 0], (500, 1))
    with hdphmt.runtime(backend=backend):
        assert inference.log_likelihood(*problem) == pytest.approx(-2500)
        assert not inference.marginals(*problem)[:, 1].any()
        problem[3][7, 0] = -np.inf
        assert inference.log_likelihood(*problem) == -np.inf
        with pytest.raises(hdphmt.Error, match="impossible"):
            inference.most_likely(*problem)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"initial": [0.5, 0.6]}, "sum 1"),
        ({"transitions": [[1.5, -0.5], [0, 1]]}, "below 0"),
        ({"transitions": [np.eye(2)]}, "with `labels`"),
        ({"log_evidence": np.zeros((3, 2))}, "a row for each node"),
        ({"log_evidence": [[0, np.nan], [0, 0]]}, "NaN"),
        ({"log_evidence": "none"}, "real numbers"),
        ({"parents": [1, 0]}, "cycle"),
        ({"transitions": [np.eye(2)], "labels": [0, 1]}, "label or direction 1"),
    ],
)
def test_bad_arguments_are_refused_by_name(change, message):
    given = {
        "parents": [-1, 0],
        "initial": [1, 0],
        "transitions": np.eye(2),
        "log_evidence": np.zeros((2, 2)),
    }
    with pytest.raises(hdphmt.Error, match=message):
        inference.marginals(**given | change)


@pytest.mark.parametrize(
    ("sampler", "emission"),
    [
        ("blocked", "zero-mean-student"),
        ("blocked", "multinomial"),
        ("collapsed", "multinomial"),
        ("online-em", "gaussian"),
    ],
)
def test_the_values_of_hidden_nodes_change_nothing(sampler, emission):
    rng, traces = np.random.default_rng(0), []
    forest, values, hidden = (
        random_forest("ragged", 60, rng),
        rng.integers(4, size=(60, 1)),
        rng.random(60) < 0.3,
    )
    for filler in 0, 3:
        nodes = core.Observed(forest, np.where(hidden[:, None], filler, values), hidden=hidden)
        problem = core.Problem(
            core.Dataset([nodes]), core.bind(core.resolve(core.Emission, emission), nodes)
        )
        own = core.build(core.Sampler, {"name": sampler, "max_states": 4, "sweeps": 4})
        fit = core.run_chains(own, problem, np.random.default_rng(0))
        assert fit.draws[0].counts.occupancy.sum() == pytest.approx(60)
        traces.append(fit.trace["log_likelihood"])
    assert_array_equal(*traces)


def test_a_child_may_come_first_and_a_root_may_be_its_own_parent():
    rest = [1, 0], [[0, 1], [1, 0]], np.zeros((2, 2))
    for parents in [1, -1], [1, 1]:
        assert list(inference.most_likely(parents, *rest)) == [1, 0]
