"""`HDPHMT` and its Gaussian emission."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

import hdphmt
from forests import enumerate_joint, seeds
from hdphmt import HDPHMT, runtime
from hdphmt.plots import segmentation
from hdphmt_core import Forest, Transitions, simulate_states
from hdphmt_plugins.emissions.gaussian import Gaussian
from hdphmt_plugins.samplers.blocked import BlockedGibbs

QUICK = {"sweeps": 20, "max_states": 8}
MEANS = np.array([[0.0, 0.0], [7.0, 0.0], [0.0, 7.0]])
CHAIN = np.arange(400) - 1
TREES = np.r_[[-1] * 4, np.arange(396) // 2]


def simulated(parents, seed=0):
    rng = np.random.default_rng(seed)
    transitions = Transitions(np.full((1, 3), 1 / 3), [0.1 + 0.7 * np.eye(3)])
    states = simulate_states(Forest(parents, 0 * parents), transitions, rng)
    return MEANS[states] + rng.standard_normal((len(states), 2)), states


X, TRUTH = simulated(CHAIN)


@pytest.fixture(scope="module")
def model():
    return HDPHMT(n_chains=2, **QUICK).fit(X, lengths=[150, 250])


@pytest.mark.parametrize("parents", [CHAIN, TREES], ids=["chain", "trees"])
@pytest.mark.parametrize("start", [1, 32])
def test_the_states_and_their_number_are_found(parents, start):
    values, truth = simulated(parents)
    found = HDPHMT(initial_states=start, sweeps=30).fit(values, parents=parents)
    assert found.n_states_ == 3
    assert adjusted_rand_score(truth, found.predict(values, parents=parents)) > 0.97


def test_states_are_numbered_largest_first(model):
    sizes = np.bincount(model.predict(X, [150, 250]))
    assert list(sizes) == sorted(np.bincount(TRUTH), reverse=True)
    assert [int(line.split()[1]) for line in model.summary().splitlines()[1:]] == list(sizes)


def test_answers_are_those_of_summing_over_all_states(model):
    values, forest = X[::80] / 2 + 1.5, Forest([2, 2, -1, 0, -1], [0] * 5)

    def joint(draw):
        pairs = zip(draw.parameters["mean"], draw.parameters["covariance"], strict=True)
        evidence = np.array([multivariate_normal(*pair).logpdf(values) for pair in pairs]).T
        return enumerate_joint(forest, draw.transitions, evidence)

    states, logs = joint(model.draw_)
    marginals = np.einsum("m,mnk->nk", np.exp(logs - logsumexp(logs)), np.eye(3)[states])
    assert_array_equal(model.predict(values, parents=forest.parent), states[logs.argmax()])
    assert_allclose(model.predict_proba(values, parents=forest.parent), marginals, atol=1e-6)
    each = [logsumexp(joint(draw)[1]) for draw in model.draws_]
    assert_allclose(model.score(values, parents=forest.parent), logsumexp(each) - np.log(len(each)))


def test_row_order_and_units_do_not_matter():
    values, order = simulated(TREES)[0], np.random.default_rng(0).permutation(400)
    expected = HDPHMT(**QUICK).fit(values, parents=TREES).predict_proba(values, parents=TREES)
    parents = np.where(TREES < 0, -1, np.argsort(order)[TREES])[order]
    values = values[order] * [1e-6, 1e9] + [1e-3, 0]
    found = HDPHMT(**QUICK).fit(values, parents=parents).predict_proba(values, parents=parents)
    assert_allclose(found, expected[order], atol=1e-5)


def test_one_wild_value_does_not_blur_the_states():
    values = X.copy()
    values[7] = 9999
    states = HDPHMT(**QUICK).fit(values).predict(values)
    assert adjusted_rand_score(TRUTH, states) > 0.97


@settings(max_examples=20)
@given(seeds, st.integers(1, 4), st.sampled_from(["numba", "reference"]))
def test_missing_entries_are_marginalised(seed, dimension, backend):
    rng = np.random.default_rng(seed)
    values = 5 + rng.standard_normal((12, dimension)) * rng.uniform(0.1, 9, dimension)
    emission = Gaussian().bind(values)
    parameters = emission.sample_parameters(values, np.arange(12) % 2, 2, rng, None)
    seen = rng.random(values.shape) < 0.6
    with runtime(backend=backend):
        table = emission.log_likelihood(parameters, np.where(seen, values, np.nan))
    mean, covariance = parameters["mean"][1], parameters["covariance"][1]
    for value, kept, found in zip(values, seen, table[:, 1], strict=True):
        marginal = kept.any() and multivariate_normal(mean[kept], covariance[kept][:, kept])
        assert found == pytest.approx(marginal.logpdf(value[kept]) if marginal else 0)


def test_states_are_found_through_gaps():
    gaps = np.random.default_rng(0).random(X.shape) < 0.25
    values = np.where(gaps, np.nan, X)
    found = HDPHMT(max_states=8, sweeps=70).fit(values)
    whole = ~gaps.any(axis=1)
    assert adjusted_rand_score(TRUTH[whole], found.predict(values)[whole]) > 0.97
    assert found.score(np.full((3, 2), np.nan)) == pytest.approx(0, abs=1e-6)
    with pytest.raises(hdphmt.Error, match="Use the sampler 'blocked'"):
        HDPHMT(sampler="collapsed", **QUICK).fit(values)


@pytest.mark.parametrize("sampler", ["blocked", "collapsed"])
def test_any_emission_takes_blank_rows(sampler):
    truth = np.arange(120) // 30 % 2
    words = np.where(np.arange(120) % 10 == 5, np.nan, truth)
    states = HDPHMT("multinomial", sampler, 6, sweeps=40).fit(words).predict(words)
    assert not set(states[truth == 0]) & set(states[truth == 1])


def test_directions_have_their_own_transitions():
    directions, states = np.arange(400) % 2, np.arange(400) % 2
    for node in range(4, 400):
        states[node] = states[TREES[node]] ^ directions[node]
    values = 9 * states + np.random.default_rng(0).standard_normal(400)
    found = HDPHMT(stickiness=0, **QUICK).fit(values, parents=TREES, directions=directions)
    assert_allclose(found.draw_.transitions.child, [np.eye(2), 1 - np.eye(2)], atol=0.1)


def test_stickiness_raises_the_chance_of_staying(model):
    sticky = HDPHMT(stickiness=1e4, **QUICK).fit(X)
    assert np.diag(sticky.draw_.transitions.child[0]).min() > 0.98
    assert np.diag(model.draw_.transitions.child[0]).max() < 0.95


def test_a_binding_truncation_is_warned_of():
    with pytest.warns(UserWarning, match="truncation binds: 2 of max_states = 2"):
        HDPHMT(max_states=2, sweeps=10).fit(X)


def test_samples_come_from_the_model(model):
    values, states = model.sample([2000, 1000], random_state=1)
    means = [values[states == state].mean(axis=0) for state in range(3)]
    assert_allclose(means, model.draw_.parameters["mean"], atol=0.2)
    assert np.mean(model.predict(values, [2000, 1000]) == states) > 0.98


def test_traces_and_diagnostics_cover_every_chain(model):
    assert model.trace_["n_states"].shape == (2, 20)
    assert 0.8 < model.diagnostics_["log_likelihood"]["r_hat"] < 2


def test_a_saved_model_answers_alike(model, tmp_path):
    model.save(tmp_path / "model.npz")
    loaded = hdphmt.load(tmp_path / "model.npz")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert (loaded.score(X), loaded.summary()) == (model.score(X), model.summary())


def test_a_segmenter_of_format_1_opens():
    loaded = hdphmt.load(Path(__file__).parents[1] / "fixtures" / "format-1-segmenter.npz")
    assert adjusted_rand_score(TRUTH, loaded.predict(X)) > 0.97


def test_instances_and_clones_keep_their_settings():
    original = HDPHMT(Gaussian(scale=1), BlockedGibbs(max_states=7), sweeps=3, n_chains=2)
    fitted = clone(original).fit(X[:5])
    assert fitted.trace_["n_states"].shape == (2, 3)
    assert len(fitted.draws_[0].state_weights) == 7
    assert not hasattr(original, "n_states_")


@pytest.mark.parametrize("values", [[3.0], [[1.0, 2.0]] * 5, [1.0, np.nan]])
def test_the_smallest_data_has_one_state(values):
    assert HDPHMT(**QUICK).fit(values).n_states_ == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lengths": [2, 3]}, "lengths add up to 5"),
        ({"lengths": [4, 0]}, "at least 1"),
        ({"lengths": [4], "parents": [-1, 0, 1, 2]}, "not both"),
        ({"parents": [-1, 2, 3, 1]}, "row 1 is its own ancestor"),
        ({"parents": [-1, 0, 9, 1]}, "row 2 has the parent 9"),
        ({"parents": [np.nan, 0, 1, 2]}, "Mark a root with -1"),
        ({"parents": [-1, 0, 0, 1], "directions": [-1, 0, -1, 0]}, "row 2 has -1"),
        ({"X": [1, 2, np.inf]}, "infinite at row 2"),
        ({"X": [[1, 2], [3]]}, "one array of numbers"),
        ({"X": np.empty((0, 2))}, "shape"),
        ({"X": [np.nan] * 3}, "every value is missing"),
        ({"X": [[1, np.nan], [2, np.nan]]}, "column 1 has no values"),
    ],
)
def test_bad_data_is_refused_by_cause(arguments, message):
    with pytest.raises(hdphmt.Error, match=message):
        HDPHMT().fit(**{"X": X[:4], **arguments})


def test_other_columns_than_the_fitted_are_refused(model):
    with pytest.raises(hdphmt.Error, match="1 features, but HDPHMT is expecting 2"):
        model.predict(X[:, 0])


def test_plots_colour_each_node_by_its_state():
    bands = segmentation(X, TRUTH, [150, 250]).axes[0].images[0].get_array()[0]
    nodes = segmentation(X, TRUTH, parents=TREES).axes[0].collections[1].get_facecolor()
    for colours in bands, nodes:
        assert adjusted_rand_score(TRUTH, np.unique(colours, axis=0, return_inverse=True)[1]) == 1


def test_a_data_frame_keeps_its_names_and_its_gaps(tmp_path):
    frame = pd.DataFrame(X, columns=["size", "speed"]).astype("Float64")
    frame.loc[3, "size"], gapped = pd.NA, X.copy()
    gapped[3, 0] = np.nan
    HDPHMT(**QUICK).fit(frame).save(tmp_path / "model.npz")
    model = hdphmt.load(tmp_path / "model.npz")
    assert list(model.feature_names_in_) == ["size", "speed"] and "speed (sd)" in model.summary()
    assert model.score(frame) == HDPHMT(**QUICK).fit(gapped).score(gapped)
    with pytest.raises(hdphmt.Error, match="in that order"):
        model.predict(frame[["speed", "size"]])
    with pytest.raises(hdphmt.Error, match=r"Leave out \['name'\]"):
        model.fit(frame.assign(name="a"))
    assert not hasattr(model.fit(X[:9]), "feature_names_in_")


def test_chains_that_disagree_and_a_transposed_array_are_warned_of():
    with pytest.warns(UserWarning, match="chains disagree"):
        # Two states share out a ring in many ways.
        turns = np.arange(400) / 8
        ring = np.random.default_rng(0).normal(np.c_[np.cos(turns), np.sin(turns)], 0.3)
        HDPHMT(n_states=2, sweeps=8, n_chains=6, settings={"correlation": "independent"}).fit(ring)
    with pytest.warns(UserWarning, match="is a step a row"):
        HDPHMT(sweeps=1, max_states=4).fit(X[:12].T)


def test_a_fitted_model_is_drawn(model):
    lines = hdphmt.plots.model_summary(model).axes[4].lines
    assert_array_equal([line.get_ydata() for line in lines], model.trace_["log_likelihood"])


def test_a_class_in_place_of_an_instance_is_named():
    with pytest.raises(hdphmt.Error, match=r"Gaussian\(\), not the class"):
        HDPHMT(Gaussian).fit(X)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_pass_where_they_apply():
    linked = "a row's state depends on the rows beside it"
    excused = dict.fromkeys(
        ["check_methods_sample_order_invariance", "check_methods_subset_invariance"], linked
    )
    excused["check_fit1d"] = "a flat list is one column"
    check_estimator(
        HDPHMT(sweeps=2, initial_states=2, settings={"correlation": "independent"}),
        expected_failed_checks=excused,
    )
