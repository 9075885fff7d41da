"""Learning a patch prior: online EM, symmetry, and tuning on the error."""

import attrs
import numpy as np
import pytest
import pywt.data

import hdphmt
from hdphmt._metrics import psnr
from hdphmt_core import ConfigError, Dataset, Problem, Transitions, run_chains, sample_tables
from hdphmt_plugins.emissions.zero_mean_gaussian import ZeroMeanGaussian
from hdphmt_plugins.features import dct
from hdphmt_plugins.features.patch_grid import spread_shifts
from hdphmt_plugins.restore.patch_tree import filters, gradient
from hdphmt_plugins.restore.patch_tree.tuning import tune
from hdphmt_plugins.samplers.online_em import OnlineEM, expected_tables

CLEAN = pywt.data.camera()[100:164, 200:264].astype(float)
NOISY = CLEAN + 25 * np.random.default_rng(0).standard_normal(CLEAN.shape)
TRAINING = [pywt.data.ascent()[200:328, 200:328], pywt.data.camera()[300:428, 200:328]]


@pytest.fixture(scope="module")
def trained():
    return hdphmt.Denoiser(settings={"sampler.max_states": 48}).fit(TRAINING)


def test_a_prior_from_two_small_pictures_denoises_and_survives_a_file(trained, tmp_path):
    result = trained.restore(NOISY, 25)
    assert psnr(CLEAN, result.mean) > psnr(CLEAN, NOISY) + 5
    assert 0.8 < np.mean(np.abs(result.mean - CLEAN) < 1.645 * result.std) < 0.97
    assert not np.allclose(result.mean, hdphmt.denoise(NOISY, 25), atol=1)
    trained.save(tmp_path / "prior.npz")
    np.testing.assert_array_equal(
        hdphmt.load(tmp_path / "prior.npz").restore(NOISY, 25).mean, result.mean
    )


def test_transitions_are_the_same_in_a_mirror(trained):
    child = trained._task.stages[0].prior.transitions.child
    mirrored = dct.state_permutation(2, 6)
    np.testing.assert_allclose(child[5][np.ix_(mirrored, mirrored)], child[4], rtol=1e-4)
    assert not np.allclose(child[5], child[4], rtol=0.1)


@pytest.mark.parametrize(
    "name",
    [
        "covariances",
        "evidence_covariances",
        "temperatures",
        "log_variance_scales",
        "fusion",
        "root",
        "child",
    ],
)
def test_the_gradient_matches_finite_differences(trained, name, monkeypatch):
    # The threshold makes tiny jumps in the error, which a difference would magnify.
    for module in (filters, gradient):
        monkeypatch.setattr(module, "FULL_FILTER_PROBABILITY", 0.0)
    prior, model = trained._task.stages[0].prior, trained._task.model

    def error_of(moved):
        return gradient.error_gradient(moved, model, CLEAN, NOISY, 25.0, spread_shifts(3))

    slope = error_of(prior)[1][name]
    # A random share of each entry's own gradient: a wrong entry cannot hide, nor the sum vanish.
    direction = slope * np.random.default_rng(1).random(slope.shape)
    if "covariances" in name:
        direction = direction + direction.mT
    direction *= (2e-3 if "covariances" not in name else 3e-4) / np.vdot(direction, slope)
    direction /= max(1, np.abs(direction).max() / (5 if "covariances" in name else 0.1))

    def moved(step):
        if name in ("root", "child"):
            rows = attrs.asdict(prior.transitions)
            rows[name] = rows[name] * np.exp(step)
            return attrs.evolve(prior, transitions=Transitions(**rows))
        return attrs.evolve(prior, **{name: getattr(prior, name) + step})

    difference = (error_of(moved(direction))[0] - error_of(moved(-direction))[0]) / 2
    assert difference == pytest.approx(np.vdot(direction, slope), rel=0.05)


def test_tuning_lowers_the_error_on_pictures_like_its_own(trained):
    prior, model = trained._task.stages[0].prior, trained._task.model
    tuned = tune(prior, model, [CLEAN], 30, np.random.default_rng(0))
    before, after = (
        gradient.error_gradient(each, model, CLEAN, NOISY, 25.0, spread_shifts(8))[0]
        for each in (prior, tuned)
    )
    assert after < before - 0.02


def test_states_that_do_not_come_in_eights_are_refused():
    with pytest.raises(ConfigError, match="max_states"):
        hdphmt.Denoiser(settings={"sampler.max_states": 20})


def test_expected_tables_are_the_mean_of_sampled_ones():
    customers, rng = np.array([0, 1, 5, 200]), np.random.default_rng(0)
    sampled = sample_tables(np.tile(customers, (4000, 1)), 1.5, rng).mean(axis=0)
    np.testing.assert_allclose(expected_tables(customers, np.full(4, 1.5)), sampled, rtol=0.02)


def test_online_em_recovers_the_states_of_a_tree():
    from hdphmt_core import Observed, simulate_states
    from hdphmt_plugins.topologies.quadtree import Quadtree

    rng = np.random.default_rng(0)
    forest = Quadtree(transitions="tied").build(((40, 40), (80, 80), (160, 160)))
    truth = Transitions(np.array([[0.5, 0.5]]), np.array([[[0.9, 0.1], [0.3, 0.7]]]))
    deviations = np.array([1.0, 6.0])[simulate_states(forest, truth, rng)]
    values = deviations[:, None] * rng.standard_normal((len(forest), 2))
    problem = Problem(Dataset([Observed(forest, values)]), ZeroMeanGaussian().bind(values))
    (draw,) = run_chains(OnlineEM(max_states=2), problem, rng).draws
    variances = draw.parameters["covariance"][:, 0, 0]
    order = np.argsort(variances)
    np.testing.assert_allclose(variances[order], [1, 36], rtol=0.06)
    np.testing.assert_allclose(
        draw.transitions.child[0][np.ix_(order, order)], truth.child[0], atol=0.02
    )
