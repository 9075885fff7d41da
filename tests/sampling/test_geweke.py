"""The samplers keep the joint distribution, and the test can tell when one does not."""

import attrs
import numpy as np
import pytest

from hdphmt.testing import geweke_test
from hdphmt_core import Franchise, PluginError, sample_dirichlet
from hdphmt_plugins.emissions.gaussian import Gaussian
from hdphmt_plugins.emissions.multinomial import Multinomial
from hdphmt_plugins.emissions.zero_mean_gaussian import ZeroMeanGaussian
from hdphmt_plugins.samplers.blocked import BlockedGibbs
from hdphmt_plugins.samplers.collapsed import CollapsedGibbs

VECTORS = np.random.default_rng(0).standard_normal((20, 2))
WORDS = np.arange(3)[:, None]
NOISE = np.array([[[0.5, 0.3], [0.3, 0.4]], [[0.1, 0.0], [0.0, 1.0]]])
PAPERS = ZeroMeanGaussian(degrees_of_freedom=5, scale=2)
QUICK = {"chains": 40, "steps": 8}
BRIEF = {"chains": 24, "steps": 6}
THOROUGH = {"chains": 100, "steps": 25}


def blocked(**settings):
    return BlockedGibbs(**{"max_states": 4, "alpha": 2.0, "gamma": 4.0, **settings})


@pytest.mark.parametrize(("noise", "resample"), [(None, False), (NOISE, True)])
def test_the_blocked_sampler_passes(noise, resample):
    geweke_test(blocked(resample_concentrations=resample), PAPERS, VECTORS, noise=noise, **QUICK)


def test_sticky_transitions_and_split_merge_moves_pass():
    sampler = blocked(resample_stickiness=True, resample_concentrations=True, split_merge=2)
    geweke_test(sampler, Gaussian(), VECTORS, **BRIEF)


@pytest.mark.parametrize("length", [QUICK, pytest.param(THOROUGH, marks=pytest.mark.slow)])
def test_a_beam_passes(length, monkeypatch):
    monkeypatch.setattr("hdphmt_plugins.samplers.blocked.BEAM_STATES", 0)
    geweke_test(blocked(beam_width=1.0), Multinomial(concentration=0.7), WORDS, **length)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("emission", "values"),
    [(PAPERS, VECTORS), (Multinomial(concentration=0.7), WORDS)],
    ids=["vectors", "words"],
)
def test_the_moves_pass_under_the_papers_emissions(emission, values):
    geweke_test(blocked(split_merge=6), emission, values, chains=80, steps=15)


def test_the_collapsed_sampler_passes_a_short_run():
    geweke_test(CollapsedGibbs(alpha=2.0, gamma=2.0), PAPERS, VECTORS, n_states=100, **BRIEF)


@pytest.mark.slow
@pytest.mark.parametrize("resample", [False, True], ids=["fixed", "resampled"])
@pytest.mark.parametrize("noise", [None, NOISE], ids=["clean", "noisy"])
def test_the_blocked_sampler_passes_a_long_run(noise, resample):
    sampler = blocked(resample_concentrations=resample, clean_rounds=2)
    geweke_test(sampler, PAPERS, VECTORS, noise=noise, **THOROUGH)


@pytest.mark.slow
def test_the_blocked_sampler_passes_on_words():
    geweke_test(blocked(), Multinomial(concentration=0.7), WORDS, **THOROUGH)


@pytest.mark.slow
@pytest.mark.parametrize("resample", [False, True], ids=["fixed", "resampled"])
@pytest.mark.parametrize("moves", [0, 6], ids=["gibbs", "split-merge"])
def test_sticky_transitions_moves_and_missing_values_pass(moves, resample):
    sampler = blocked(stickiness=3.0, split_merge=moves, resample_concentrations=resample)
    missing = np.random.default_rng(0).random((24, 2)) < 0.3
    geweke_test(sampler, Gaussian(), VECTORS, missing=missing, chains=80, steps=15)


@pytest.mark.slow
@pytest.mark.parametrize("resample", [False, True], ids=["fixed", "resampled"])
@pytest.mark.parametrize(
    ("emission", "values"),
    [(PAPERS, VECTORS), (Multinomial(concentration=0.7), WORDS)],
    ids=["vectors", "words"],
)
def test_the_collapsed_sampler_passes(emission, values, resample):
    sampler = CollapsedGibbs(alpha=2.0, gamma=2.0, resample_concentrations=resample)
    geweke_test(sampler, emission, values, n_states=100, chains=60, steps=20)


class NoisyTakenAsClean(ZeroMeanGaussian):
    def sample_clean_statistics(self, parameters, noisy_statistics, noise, rng):
        return noisy_statistics


class CountsTwice(ZeroMeanGaussian):
    def sample_posterior(self, statistics, rng):
        return super().sample_posterior(2 * statistics, rng)


class IgnoresTheValues(ZeroMeanGaussian):
    def sample_posterior(self, statistics, rng):
        return super().sample_posterior(0 * statistics, rng)


@pytest.mark.parametrize(
    ("faulty", "noise"), [(IgnoresTheValues, None), (NoisyTakenAsClean, NOISE)]
)
def test_a_wrong_posterior_of_the_emission_fails(faulty, noise):
    emission = faulty(**attrs.asdict(PAPERS))
    with pytest.raises(PluginError, match="fails the Geweke test"):
        geweke_test(blocked(), emission, VECTORS, noise=noise, **QUICK)


def test_a_short_run_catches_a_collapsed_sampler_that_opens_too_many_states(monkeypatch):
    def lavish(concentrations, rng):
        return sample_dirichlet(np.append(concentrations[:-1], 8 * concentrations[-1]), rng)

    monkeypatch.setattr("hdphmt_plugins.samplers.collapsed.sample_dirichlet", lavish)
    with pytest.raises(PluginError, match="fails the Geweke test"):
        geweke_test(CollapsedGibbs(alpha=2.0, gamma=2.0), PAPERS, VECTORS, n_states=100, **BRIEF)


def test_counting_customers_as_tables_fails(monkeypatch):
    monkeypatch.setattr("hdphmt_core.model.hdp.sample_tables", lambda customers, *_: customers)
    with pytest.raises(PluginError, match="fails the Geweke test"):
        geweke_test(blocked(resample_concentrations=True), PAPERS, VECTORS, **QUICK)


@pytest.mark.slow
def test_an_overconfident_posterior_fails():
    with pytest.raises(PluginError, match="fails the Geweke test"):
        geweke_test(blocked(), CountsTwice(**attrs.asdict(PAPERS)), VECTORS, **THOROUGH)


@pytest.mark.slow
def test_transposed_transition_counts_fail(monkeypatch):
    right = Franchise.sample_transitions

    def transposed(self, counts, rng):
        return right(self, attrs.evolve(counts, child=counts.child.mT), rng)

    monkeypatch.setattr(Franchise, "sample_transitions", transposed)
    with pytest.raises(PluginError, match="fails the Geweke test"):
        geweke_test(blocked(alpha=1.0, gamma=8.0), PAPERS, VECTORS, **THOROUGH)
