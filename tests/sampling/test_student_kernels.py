"""The compiled Student-t predictive against its twin, SciPy's density and a fresh start."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_t

from forests import seeds
from hdphmt_plugins.emissions import student
from hdphmt_reference import collapsed as reference


def states(rng, dimension):
    roots = rng.standard_normal((3, dimension, dimension + 3))
    return dimension + rng.uniform(1, 50, 3), roots @ roots.mT


@settings(max_examples=20)
@given(seeds, st.integers(1, 6))
def test_the_predictive_is_a_student_t(seed, dimension):
    rng = np.random.default_rng(seed)
    (degrees, scatters), value = states(rng, dimension), 3 * rng.standard_normal(dimension)
    expected = [
        multivariate_t(shape=scatter / freedom, df=freedom).logpdf(value)
        for freedom, scatter in zip(degrees - dimension + 1, scatters, strict=True)
    ]
    for module in (student, reference):
        found = np.empty(3)
        module.student_log_predictive(student.student_rows(degrees, scatters), value, found)
        np.testing.assert_allclose(found, expected, atol=1e-8)


@settings(max_examples=20)
@given(seeds, st.integers(1, 6))
def test_adding_a_value_equals_a_fresh_start_and_removing_it_undoes_that(seed, dimension):
    rng = np.random.default_rng(seed)
    (degrees, scatters), value = states(rng, dimension), rng.standard_normal(dimension)
    before = student.student_rows(degrees, scatters)[0]
    after = student.student_rows(degrees + 1, scatters + np.outer(value, value))[0]
    for module in (student, reference):
        row = before.copy()
        module.student_update(row, value, 1.0)
        np.testing.assert_allclose(row, after, atol=1e-8)
        module.student_update(row, value, -1.0)
        np.testing.assert_allclose(row, before, atol=1e-7)
