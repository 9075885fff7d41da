"""States that match what people mean: plain ones, regimes of correlated rows, and families."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, special, stats
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hdphmt
from hdphmt import HDPHMT

FIXTURES = Path(__file__).parents[1] / "fixtures"
TRUTH = np.arange(600) // 50 % 2


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def agreement(truth, values, **options):
    return adjusted_rand_score(truth, HDPHMT(sweeps=20, **options).fit(values).predict(values))


def test_states_in_many_columns(rng):
    truth = np.arange(300) // 30 % 3
    assert agreement(truth, rng.normal(rng.normal(0, 0.7, (3, 50))[truth])) > 0.95


def test_levels_in_turn_and_a_far_level_beside_two_near_ones(rng):
    turn, far = np.arange(500) % 5, np.arange(600) // 40 % 3
    assert agreement(turn, rng.normal(50 * turn)) > 0.95
    assert agreement(far, rng.normal(np.array([0, 5, 3000])[far])) > 0.95


def test_a_drifting_signal_has_its_regimes_and_a_true_likelihood(rng):
    values = 12 * TRUTH + signal.lfilter([1], [1, -0.85], rng.normal(size=600))
    model = HDPHMT(sweeps=20).fit(values)
    assert adjusted_rand_score(TRUTH, model.predict(values)) > 0.9
    grid = np.linspace(-30, 40, 141)
    assert np.trapezoid([np.exp(model.score([x])) for x in grid], grid) == pytest.approx(
        1, abs=1e-3
    )
    assert HDPHMT(sweeps=20, settings={"correlation": "independent"}).fit(values).n_states_ > 2


def test_each_kind_of_column_is_given_its_family(rng):
    frame = pd.DataFrame(
        {
            "gaussian": rng.normal(100 + 3 * TRUTH, 0.5).round(),
            "poisson": rng.poisson(2 + 6 * TRUTH),
            "bernoulli": rng.random(600) < 0.2 + 0.6 * TRUTH,
            "categorical": np.where(rng.random(600) < 0.8 - 0.6 * TRUTH, "rest", "run"),
            "gamma": rng.exponential(1 + 4 * TRUTH),
            "zero-inflated-gamma": rng.exponential(1 + TRUTH) * (rng.random(600) < 0.7),
            "von-mises": np.degrees(rng.vonmises(np.pi * TRUTH, 3)),
        }
    )
    model = HDPHMT(families="auto", sweeps=20).fit(frame)
    assert model.families_ == tuple(frame.columns)
    assert adjusted_rand_score(TRUTH, model.predict(frame)) > 0.97
    with pytest.warns(UserWarning, match="never seen 'swim'"):
        model.predict(frame.assign(categorical="swim"))


@pytest.mark.parametrize(
    ("families", "message"),
    [
        (["poisson"], "1 families for 2 columns"),
        ({"y": "poisson"}, "unknown column 'y'"),
        ({"x": "poison"}, "Did you mean 'poisson'"),
        ({"x": "poisson"}, "whole numbers"),
        ({"word": "gamma"}, "holds words"),
    ],
)
def test_a_family_that_cannot_be_is_refused(families, message):
    with pytest.raises(hdphmt.Error, match=message):
        HDPHMT(families=families).fit(pd.DataFrame({"x": [0.5, 1, 2], "word": list("aba")}))


@pytest.mark.parametrize("family", ["gamma", "gaussian"])
def test_a_censored_value_is_a_lower_bound(rng, family):
    lives = rng.gamma(25, 0.8, 400)
    model = HDPHMT(families=[family], n_states=1, sweeps=30)
    model.fit(lives.clip(max=20), censored=lives > 20)
    assert model.sample([4000])[0].mean() == pytest.approx(20, abs=0.5)
    chance = np.exp(model.score([24.0], censored=[True]))
    law, fixed = {"gamma": (stats.gamma, {"floc": 0}), "gaussian": (stats.norm, {})}[family]
    likeliest = law.fit(stats.CensoredData.right_censored(lives.clip(max=20), lives > 20), **fixed)
    assert chance == pytest.approx(law.sf(24, *likeliest), abs=0.04)
    if family == "gamma":  # the likeliest Gaussian's tail is itself 0.05 under the truth
        assert chance == pytest.approx(stats.gamma(25, scale=0.8).sf(24), abs=0.06)


def test_known_rows_number_the_states(rng):
    values, known = rng.normal(6 * TRUTH), np.full(600, -1)
    for labels in (0, 1), (1, 0):
        known[[0, 50]] = labels
        states = HDPHMT(sweeps=10).fit(values, known=known).predict(values)
        assert np.mean(states == np.array(labels)[TRUTH]) > 0.99


def test_draws_are_numbered_alike_and_intervals_hold_the_truth(rng):
    truth = np.cumsum(rng.random(3000) < 0.1) % 2
    values = rng.normal(6 * truth)
    model = HDPHMT(n_chains=2, sweeps=30).fit(values)
    means = np.array([draw.parameters["mean"][:2, 0] for draw in model.draws_])
    assert np.ptp(means, axis=0).max() < 0.3
    assert (
        model.transitions(0.99).loc[0, 1]["low"] < 0.1 < model.transitions(0.99).loc[0, 1]["high"]
    )
    dwell, visits = model.dwell_times(), model.intervals(values)
    assert (dwell["high"] - dwell["low"]).max() < 4
    np.testing.assert_allclose(
        dwell["estimate"], visits.groupby("state")["length"].mean(), rtol=0.1
    )


def test_a_pipeline_passes_lengths_and_names(rng):
    values = rng.normal(6 * TRUTH)[:, None]
    pipeline = make_pipeline(StandardScaler(), HDPHMT(sweeps=10)).set_output(transform="pandas")
    found = pipeline.fit_transform(values, TRUTH, hdphmt__lengths=[300, 300])
    assert list(found.columns) == ["hdphmt0", "hdphmt1"]
    with pytest.raises(hdphmt.Error, match="add up to 7"):
        pipeline.fit(values, hdphmt__lengths=[7])
    assert pipeline.fit(values, TRUTH)[-1].n_states_ == 2
    assert pipeline[-1].__sklearn_tags__().input_tags.allow_nan


def test_a_table_past_max_rows_keeps_a_rare_state(rng):
    truth = np.where(np.arange(12_000) // 40 == 170, 2, np.arange(12_000) // 100 % 2)
    values = rng.normal(8 * truth)
    values[::10] = np.nan
    states = HDPHMT(sweeps=10, settings={"max_rows": 2000}).fit(values).predict(values)
    assert adjusted_rand_score(truth, states) > 0.97 and len(set(states)) == 3


def test_brief_visits_to_far_levels_under_slow_noise(rng):
    truth = np.cumsum(rng.random(2000) < 0.01) % 2
    noise = signal.lfilter([0.3], [1, -0.95], rng.normal(size=2000))
    assert agreement(truth, 9 * truth + noise) > 0.98
    assert HDPHMT(sweeps=20).fit(noise).n_states_ == 1


def test_levels_without_noise():
    truth = np.repeat([0, 1, 2, 0], [30, 12, 25, 9])
    assert agreement(truth, np.array([1.0, 2.5, 7])[truth]) == 1


def test_heavy_tails_are_no_states(rng, tmp_path):
    truth = np.arange(1200) // 60 % 2
    values = 5 * truth + rng.standard_t(2.5, 1200)
    HDPHMT(sweeps=20).fit(values).save(tmp_path / "model.npz")
    model = hdphmt.load(tmp_path / "model.npz")
    assert model.n_states_ == 2 and adjusted_rand_score(truth, model.predict(values)) > 0.97
    assert model.sample([9])[0].shape == (9, 1) and clone(model).fit(values[:200]).n_states_ > 1
    assert model.score(values) / 1200 == pytest.approx(-stats.t(2.5).entropy() - 0.08, abs=0.06)


def test_an_autoregression_on_lineages(rng):
    parents, kind = (np.arange(600) - 2) // 2, np.arange(600) % 2
    values = rng.normal(size=600)
    for node in range(2, 600):
        kind[node] = kind[parents[node]]
        values[node] = (0.9, -0.9)[kind[node]] * values[parents[node]] + 1 + 0.3 * rng.normal()
    model = HDPHMT("autoregressive", sweeps=20).fit(values, parents=parents)
    assert_allclose(np.sort(model.draw_.parameters["slope"].ravel()), [-0.9, 0.9], atol=0.05)
    simulated, states = model.sample(parents=parents)
    assert np.mean(model.predict(simulated, parents=parents) == states) > 0.95
    with pytest.raises(hdphmt.Error, match="fitted with `parents`"):
        model.predict(values)


def test_draws_of_correlated_rows_are_the_chains_and_dwell_as_long_as_the_visits(rng):
    truth, turns = np.arange(1200) // 150 % 2, np.arange(1200) / 3
    values = np.c_[np.cos(turns), np.sin(turns), np.sin(2 * turns)] * (1 + 5 * truth[:, None])
    model = HDPHMT(sweeps=40).fit(values + rng.normal(0, 0.1, values.shape))
    assert [draw.alpha for draw in model.draws_] == list(model.trace_["alpha"][0, 20:])
    assert model.draw_.parameters["mean"].shape == (model.n_states_, 3)
    dwell = model.dwell_times()[:2]
    assert (dwell["low"] < 150).all() and (dwell["high"] > 150).all() and dwell["high"].max() < 1500


def test_a_truncation_that_the_user_did_not_set_is_raised(rng):
    truth = np.arange(1200) // 10 % 40
    model = HDPHMT(sweeps=4).fit(rng.normal(20 * np.c_[truth % 7, truth // 7]))
    assert model.n_states_ == 40 == model.n_states_posterior_.idxmax()


def test_chains_that_disagree_run_longer_before_anyone_is_warned(rng, monkeypatch):
    monkeypatch.setattr("hdphmt_core.model.chain.MAX_R_HAT", 0.0)
    settings = {"sampler.sweeps": 16, "most_sweeps": 70}
    with pytest.warns(UserWarning, match="disagree after 64 sweeps"):
        model = HDPHMT(n_chains=2, settings=settings).fit(rng.normal(6 * TRUTH[:200]))
    assert [draw.alpha for draw in model.draws_[:20]] == list(model.trace_["alpha"][0, -20:])


def test_each_trees_likelihood_is_given_for_arviz(rng):
    values, lengths = rng.normal(6 * TRUTH), [100, 500]
    model = HDPHMT(n_chains=2, sweeps=10).fit(values, lengths=lengths)
    found = model.to_arviz(values, lengths=lengths)
    assert found["posterior"]["alpha"].shape == (2, 8)
    first = special.logsumexp(found["log_likelihood"]["tree"][..., 0]) - np.log(16)
    assert first == pytest.approx(model.score(values[:100]))
    with pytest.raises(hdphmt.Error, match="write `lengths=`"):
        model.score(values, lengths)


@pytest.mark.parametrize(
    "kind", ["independent", "grouped", "drift", "movement", "waves", "families", "sampled"]
)
def test_a_file_of_format_1_gives_its_answers(kind, tmp_path):
    with np.load(FIXTURES / "answers" / "segmenters.npz") as answers:
        values, states, score = (answers[f"{kind}-{key}"] for key in ("values", "states", "score"))
    hdphmt.load(FIXTURES / f"format-1-segmenter-{kind}.npz").save(tmp_path / "again.npz")
    model = hdphmt.load(tmp_path / "again.npz")
    assert (model.predict(values) == states).all() and model.score(values) == pytest.approx(score)
    assert (model.dwell_times()["estimate"] >= 1).all()
    assert clone(model).families == (
        ["poisson", "gaussian", "von-mises"] if kind == "families" else None
    )
