"""The built-ins under the suite that plugin authors get, and that suite's own teeth."""

import doctest

import numpy as np
import pytest

import hdphmt
from hdphmt.testing import PartSuite
from hdphmt_core import PluginError
from hdphmt_plugins.emissions.zero_mean_student import ZeroMeanStudent


class Properties(PartSuite):
    max_examples = 10
    test_conformance = None  # test_plugins.py runs it on every built-in


class TestZeroMeanGaussian(Properties):
    part = "zero-mean-gaussian"


class TestZeroMeanStudent(Properties):
    part = "zero-mean-student"


class TestWavelet(Properties):
    part = "wavelet"


class TestColour(Properties):
    part = "dense-colour"


class TestQuadtree(Properties):
    part = "quadtree"


class TestBlocked(Properties):
    part = "blocked"


class TestCompiled(Properties):
    part = "numba"


def test_a_failing_input_is_shrunk():
    class FailsWhenEmpty(ZeroMeanStudent):
        def sample_parameters(self, values, states, n_states, rng, current):
            drawn = super().sample_parameters(values, states, n_states, rng, current)
            if current is not None:
                drawn["scale_matrix"][np.bincount(states, minlength=n_states) == 0] = np.nan
            return drawn

    class Suite(PartSuite):
        part = FailsWhenEmpty

    with pytest.raises(PluginError, match="`sample_parameters` gave NaN") as failure:
        Suite().test_any_assignment_gives_parameters()
    assert "(states): [0]" in "".join(failure.value.__notes__)
    assert Suite.test_statistics_add_up is None


@pytest.mark.slow
def test_the_strategies_examples_run():
    assert doctest.testmod(hdphmt.testing.strategies).failed == 0
