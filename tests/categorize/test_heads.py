import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm
from sklearn.linear_model import Ridge

from hdphmt._presets import load_task
from hdphmt._scenes import Pictures
from hdphmt_core import Dataset, Inference, sample_trees
from hdphmt_plugins.categorize.heads import FisherVector, fit_ridge, fit_sharpness
from hdphmt_plugins.emissions.diagonal_gaussian import DiagonalGaussian
from textures import QUICK, textures


def fitted_task(preset, **changes):
    images, labels = textures(5, seed=0)
    images = Pictures(images)
    task = load_task("categorize", preset, QUICK[preset] | changes)
    categories = np.unique(labels, return_inverse=True)[1]
    task = task.fit(images, categories, np.random.default_rng(0))
    return task, list(map(task.extract, images))


def test_ridge_and_its_leave_one_out_scores_equal_refitting():
    rng = np.random.default_rng(0)
    categories = np.repeat([0, 1, 2], [3, 5, 10])
    vectors = rng.normal(2, 1, (18, 30)) + categories[:, None]
    weights, offset, left_out = fit_ridge(vectors.copy(), categories, penalty=0.5)
    targets, importance = np.eye(3)[categories], 6 / np.bincount(categories)[categories]

    def refit(rows):
        ridge = Ridge(0.5 * vectors.var(axis=0).sum())
        return ridge.fit(vectors[rows], targets[rows], importance[rows]).predict(vectors)

    np.testing.assert_allclose(vectors @ weights.T + offset, refit(slice(None)), atol=1e-8)
    wanted = [refit(np.arange(18) != row)[row] for row in range(18)]
    np.testing.assert_allclose(left_out, wanted, atol=1e-8)


def test_calibration_recovers_the_true_sharpness():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 500, (4000, 4))
    categories = (scores * 0.004 + rng.gumbel(size=scores.shape)).argmax(axis=1)
    assert fit_sharpness(scores, categories)[0] == pytest.approx(0.004, rel=0.06)


def test_a_few_correct_pictures_do_not_give_certainty():
    categories = np.array([0, 0, 1, 1])
    scores = np.eye(2)[categories]
    sharpness, _ = fit_sharpness(scores, categories)
    assert softmax(sharpness * scores[0])[0] == pytest.approx(5 / 6, abs=1e-3)


def test_diagonal_gaussian_density_and_gradient():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(50, 3, (20, 2)), rng.random((20, 3))
    emission = DiagonalGaussian().bind(values)
    mean, deviation = rng.normal(50, 1, (3, 2)), rng.uniform(1, 4, (3, 2))
    parameters = {"mean": mean, "variance": deviation**2}

    def terms(shift=0.0, stretch=0.0):
        moved = mean + shift * deviation, deviation * np.exp(stretch / np.sqrt(2))
        return norm.logpdf(values[:, None], *moved)

    np.testing.assert_allclose(emission.log_likelihood(parameters, values), terms().sum(axis=2))
    slopes = np.dstack([terms(1e-5) - terms(-1e-5), terms(0, 1e-5) - terms(0, -1e-5)]) / 2e-5
    gradient = emission.gradient(parameters, emission.statistics(values, weights))
    np.testing.assert_allclose(gradient, np.einsum("nk,nkp->kp", weights, slopes), atol=1e-6)


def test_the_likelihood_head_ranks_by_marginal_likelihood():
    task, scenes = fitted_task("sift-hmt")
    tree = task.trees[0]
    for scene, scores in zip(scenes, task.scores(scenes), strict=True):
        data = Dataset([tree.topology.observe(scene[0])])
        draws = [model[0].draws[0] for model in task.head.models]
        likelihoods = [data.total(Inference(tree.emission, draw).log_likelihood) for draw in draws]
        assert np.array_equal(np.argsort(likelihoods), np.argsort(scores))


def test_uncalibrated_probabilities_follow_bayes_rule():
    task, scenes = fitted_task("sift-bow", **{"head.held_out": 0, "head.smooth": False})
    tree = task.trees[0]
    data = Dataset([tree.topology.observe(scenes[0][0])])
    draws = [model[0].draws[0] for model in task.head.models]
    likelihoods = [data.total(Inference(tree.emission, draw).log_likelihood) for draw in draws]
    np.testing.assert_allclose(task.judge()(scenes[0]).probabilities, softmax(likelihoods))


def test_a_stripe_of_the_fisher_vector_sees_only_its_own_rows():
    task, scenes = fitted_task("default", topology="bag")
    describe = FisherVector(task.trees[0], stripes=2, transitions=True)
    pyramid = scenes[0][0]
    changed = [np.vstack([np.split(level, 2)[0], -np.split(level, 2)[1]]) for level in pyramid]
    before, after = (np.split(describe(levels), 3) for levels in (pyramid, changed))
    np.testing.assert_allclose(before[0], after[0], atol=1e-5)
    assert np.linalg.norm(before[1] - after[1]) > 0.3
    np.testing.assert_allclose(np.linalg.norm(before, axis=1), [0.5**0.5, 0.5**0.5, 1], rtol=1e-4)


def test_a_sample_of_trees_keeps_to_its_budget_and_has_every_label():
    task, scenes = fitted_task("steerable-hmt")
    whole = task.trees[0].topology.observe(scenes[0][0]).forest
    (sample,) = sample_trees(task.trees, scenes, range(15), 3000, np.random.default_rng(0))
    assert 3000 <= len(sample.forest) <= 3000 + len(whole)
    assert sample.forest.n_root_labels == whole.n_root_labels
    assert set(np.bincount(sample.forest.ancestry()[0])) == {5}


def test_a_word_that_training_never_saw_can_be_scored():
    task, scenes = fitted_task("sift-hmt")
    without = [([np.minimum(level, 10) for level in scene[0]],) for scene in scenes]
    task = task.fit_trees(without, np.random.default_rng(0))
    assert task.trees[0].emission.n_words == 16
