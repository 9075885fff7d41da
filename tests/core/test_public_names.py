"""These names are promised for good. Add to them with care, and never take one away."""

import importlib
import subprocess
import sys

import pytest

PUBLIC = {
    "hdphmt": """
        Categorizer Denoiser Error HDPHMT ImageModel TreeFeatures denoise load register run runtime
        deblur inpaint calibrate
    """,
    "hdphmt.operators": """
        Convolution Mask Subsampling
    """,
    "hdphmt.noise": """
        CameraNoise CorrelatedNoise CorrelatedPoissonGaussianNoise PoissonGaussianNoise
        InterleavedNoise MosaicNoise RicianNoise StripedNoise VaryingNoise WhiteNoise
    """,
    "hdphmt.plots": """
        confusion_matrix curves marginal_fits model_summary pairwise_histograms pictures
        segmentation state_maps
    """,
    "hdphmt.testing": """
        PartSuite check geweke_test
    """,
    "hdphmt.testing.strategies": """
        evidence forests generators parameters pictures problems transitions values
    """,
    "hdphmt_core": """
        Array Backend Batch CensoredEmission CompiledPredictive CompiledPropagator ConfigError
        ConjugateEmission ContinuousEmission
        Counts Dataset DifferentiableEmission Draw Emission Estimate Evidence FeatureTransform
        Fit Forest Format Franchise Head IncompleteEmission Inference InputError InvertibleTransform
        Linear LogPredictive Lookup Marginals NoiseModel NoiseSample NoisyEmission NoisyPicture
        Observed
        Parameters PluginError Problem Propagator Rng Sampler Scene Schedule Series Stage Task
        Topology
        Transitions TreeModel Update WordTransform build compiled compiled_with_callbacks
        count_transitions describe distribute fitted hookimpl jit load_model parallel_map positive
        progress propagator require resolve run_chains sample_concentration sample_dirichlet
        sample_tables sample_trees save_model simulate_states split_levels storable unknown within
        word_start WienerEmission Inner NoisyBlock Pass StackPass Operator
        thread_count
        ConditionalEmission StickySampler Tally bind simulate_values truncation_binds
        Code aligned_copy instruction warn_if_unsettled ImpossibleError Beam PROBABILITY_FLOOR
        NUMPY_HEADERS read_arrays multiply product
    """,
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names_are_exactly_these(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert all(hasattr(module, public) for public in module.__all__)


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "hdphmt", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "segment" in result.stdout
    assert "click" in result.stderr
    assert "numpy" not in result.stderr
