"""The patch tree takes its evidence and estimates from the emission that the preset names."""

from typing import ClassVar

import attrs
import numpy as np
import pytest
import pywt.data

import hdphmt
from hdphmt._metrics import psnr
from hdphmt_core import ConfigError, NoisyEmission
from hdphmt_plugins.emissions.zero_mean_gaussian import ZeroMeanGaussian

CLEAN = pywt.data.camera()[100:164, 200:264].astype(float)
NOISY = CLEAN + 25 * np.random.default_rng(0).standard_normal(CLEAN.shape)
TRAINING = [pywt.data.ascent()[200:264, 200:328], pywt.data.camera()[300:364, 200:328]]


@hdphmt.register
@attrs.frozen(kw_only=True, eq=False)
class Independent(NoisyEmission):
    """Plain NumPy, with a variance for each coefficient."""

    name: ClassVar[str] = "independent-coefficients"

    def variances(self, parameters):
        return parameters["variance"]

    def statistics(self, values, weights):
        return weights.T @ np.column_stack([np.ones(len(values)), values**2])

    def mean_parameters(self, statistics):
        return {"variance": (statistics[:, 1:] + 25) / (statistics[:, :1] + 1)}

    def sample_posterior(self, statistics, rng):
        return self.mean_parameters(statistics)

    def log_likelihood(self, parameters, values):
        return self.noisy_evidence(parameters, np.zeros((values.shape[1],) * 2))(values)

    def noisy_evidence(self, parameters, noise):
        total = self.variances(parameters) + np.diag(noise)
        return lambda values: -(values**2 @ (1 / total.T) + np.log(total).sum(axis=1)) / 2

    def clean_moments(self, parameters, noise):
        gains = 1 - np.diag(noise) / (self.variances(parameters) + np.diag(noise))
        return lambda values, weights: (weights @ gains * values, weights @ gains * np.diag(noise))

    simulate = log_marginal = sample_clean_statistics = None


@hdphmt.register
@attrs.frozen(kw_only=True, eq=False)
class Diagonal(Independent):
    """The same, but it reads the shipped prior's covariances."""

    name: ClassVar[str] = "diagonal-of-covariance"

    def variances(self, parameters):
        return np.diagonal(parameters["covariance"], axis1=1, axis2=2)

    def mean_parameters(self, statistics):
        variances = super().mean_parameters(statistics)["variance"]
        return {"covariance": variances[:, None] * np.eye(variances.shape[1])}


@hdphmt.register
@attrs.frozen(kw_only=True, eq=False)
class Overriding(ZeroMeanGaussian):
    name: ClassVar[str] = "overriding-gaussian"

    kept: float = 0.0

    def clean_moments(self, parameters, noise):
        inherited = super().clean_moments(parameters, noise)

        def moments(values, marginals):
            mean, variance = inherited(values, marginals)
            return mean + self.kept * (values - mean), variance

        return moments


def tree_alone(emission):
    settings = {"emission": emission, "stages": [{"name": "patch-tree", "shifts": 2}]}
    return hdphmt.denoise(NOISY, 25, settings=settings)


def test_a_plain_emission_changes_the_default_presets_result():
    theirs = hdphmt.denoise(NOISY, 25, settings={"emission": Diagonal.name})
    ours = hdphmt.denoise(NOISY, 25)
    assert psnr(CLEAN, theirs) > psnr(CLEAN, NOISY) + 5 and np.std(theirs - ours) > 1


def test_the_compiled_filters_give_what_the_emissions_own_methods_do():
    compiled, plain = tree_alone("zero-mean-gaussian"), tree_alone(Overriding.name)
    assert 0 < np.std(compiled - plain) < 0.15 * np.std(compiled - CLEAN)


def test_a_subclass_that_overrides_the_estimates_is_obeyed():
    untouched = tree_alone({"name": Overriding.name, "kept": 1.0})
    np.testing.assert_allclose(untouched, NOISY, atol=0.05)


def test_an_emission_with_its_own_parameters_needs_and_learns_its_own_prior(tmp_path):
    settings = {"emission": Independent.name, "sampler.max_states": 32}
    with pytest.raises(ConfigError, match="train a prior for yours"):
        hdphmt.denoise(NOISY, 25, settings={"emission": Independent.name})
    hdphmt.Denoiser("fast", settings=settings).fit(TRAINING).save(tmp_path / "prior.npz")
    found = hdphmt.load(tmp_path / "prior.npz").restore(NOISY, 25).mean
    assert psnr(CLEAN, found) > psnr(CLEAN, NOISY) + 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"emission": Diagonal.name, "stages.0.tuning_steps": 5}, "WienerEmission"),
        ({"sampler": "collapsed"}, "sampler 'collapsed' does not keep"),
    ],
)
def test_what_cannot_be_learned_is_refused_when_the_config_loads(settings, message):
    with pytest.raises(ConfigError, match=message):
        hdphmt.Denoiser(settings=settings)
