"""These names are promised for good. Add to them with care, and never take one away."""

import importlib
import subprocess
import sys

import pytest

PUBLIC = {
    "hdphmt": """
        Categorizer Denoiser Error HDPHMT TreeFeatures denoise load register run runtime
    """,
    "hdphmt.noise": """
        CameraNoise CorrelatedNoise CorrelatedPoissonGaussianNoise PoissonGaussianNoise
        WhiteNoise
    """,
    "hdphmt.plots": """
        confusion_matrix curves marginal_fits model_summary pairwise_histograms pictures
        segmentation state_maps
    """,
    "hdphmt.testing": """
        check geweke_test
    """,
    "hdphmt_core": """
        Array Backend Batch CONCENTRATION_SHAPE CompiledPredictive CompiledPropagator
        ConfigError ConjugateEmission Counts Dataset DifferentiableEmission Draw Emission Error
        Estimate Evidence FeatureTransform Fit Forest Franchise Head IncompleteEmission
        Inference InputError InvertibleTransform LogPredictive Lookup Marginals ModelFileError
        NoiseModel NoisyEmission NoisyPicture Observed Parameters Part PluginError Problem
        Propagator Rng Sampler Scene Schedule Stage Task Topology Transitions TreeModel Update
        WordTransform atomic_write build burn_in compiled compiled_with_callbacks
        count_transitions describe distribute fast_exp fast_log fitted hookimpl jit load_model
        override parallel_map positive posterior_mean progress propagator read_toml register
        require resolve run_chains runtime sample_concentration sample_dirichlet sample_tables
        sample_trees save_model simulate_states split_levels stack_rows storable unknown within
        word_start
    """,
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names_are_exactly_these(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == PUBLIC[name].split()
    assert all(hasattr(module, public) for public in module.__all__)


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "hdphmt", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "segment" in result.stdout
    assert "click" in result.stderr
    assert "numpy" not in result.stderr
