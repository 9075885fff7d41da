"""The Gaussian families' kernels against their NumPy twins."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hdphmt_core import product
from hdphmt_plugins.emissions import gaussian_kernels, quadratic, wishart
from hdphmt_plugins.emissions.gaussian import Gaussian
from hdphmt_reference import quadratic as reference

seeds, sizes = st.integers(0, 2**32 - 1), st.integers(1, 12)
few = settings(max_examples=20)


@few
@given(seeds, sizes, sizes, st.sampled_from([np.float32, np.float64]))
def test_features_and_their_sums(seed, count, dimension, dtype):
    rng = np.random.default_rng(seed)
    values, centre = rng.normal(size=(count, dimension)).astype(dtype), rng.normal(size=dimension)
    states = rng.integers(3, size=count, dtype=np.int32)
    for name, arguments in {
        "quadratic_features": (values,),
        "outer_sums": (values, states, 4),
        "centred_powers": (values, centre.astype(dtype)),
        "power_sums": (values, centre, states, 4),
    }.items():
        ours, theirs = (getattr(module, name)(*arguments) for module in (quadratic, reference))
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-12)


@few
@given(seeds, sizes, sizes, st.sampled_from([np.float32, np.float64]))
def test_forms_of_the_features(seed, count, dimension, dtype):
    def whole(*shape):  # small whole numbers make the sums exact in any order
        return rng.integers(-9, 9, shape).astype(dtype)

    rng, n_features = np.random.default_rng(seed), 1 + dimension * (dimension + 1) // 2
    for name, factors in {
        "quadratic_form": whole(n_features, 19),
        "apply_mixed": whole(count, dimension**2 + n_features),
    }.items():
        values = whole(count, dimension)
        ours, theirs = (getattr(one, name)(values, factors) for one in (quadratic, reference))
        np.testing.assert_array_equal(ours, theirs)


def test_rows_of_another_length_are_refused():
    with pytest.raises(ValueError, match="length"):
        product(np.ones((12, 5)), np.ones((4, 32)))
    with pytest.raises(ValueError, match="columns"):
        Gaussian().bind(np.random.default_rng(0).normal(size=(9, 3))).lifted(np.ones((9, 2)))


@few
@given(seeds, sizes, st.integers(0, 14))
def test_a_root_has_no_more_columns_than_its_matrix_has_rank(seed, size, rank):
    factors = np.random.default_rng(seed).normal(size=(3, size, rank))
    factors[0, 0] = 0
    matrices = factors @ factors.mT
    roots = wishart.square_root(matrices)
    np.testing.assert_allclose(roots @ roots.mT, matrices, atol=1e-10)
    np.testing.assert_allclose(roots[..., rank:], 0, atol=1e-6)
    np.testing.assert_allclose(roots, reference.square_root(matrices), atol=1e-6)


@few
@given(seeds, sizes)
def test_triangles_are_filled_and_inverted(seed, size):
    rng = np.random.default_rng(seed)
    diagonals, entries = 2 + rng.random((3, size)), rng.normal(size=(3, size * (size - 1) // 2))
    diagonals[2, size // 2 :] = 0
    triangles = wishart.lower_triangles(diagonals, entries)
    np.testing.assert_array_equal(triangles, reference.lower_triangles(diagonals, entries))
    expected = reference.invert_lower(triangles[:2])
    np.testing.assert_allclose(wishart.invert_lower(triangles[:2]), expected, atol=1e-9)


@given(seeds, st.integers(0, 110), st.integers(1, 70), st.integers(1, 70), st.sampled_from("fd"))
def test_products_of_any_shape(seed, count, depth, width, dtype):
    rng = np.random.default_rng(seed)
    rows, matrix = (rng.integers(-9, 9, s).astype(dtype) for s in ((count, depth), (depth, width)))
    expected = reference.matrix_product(rows, matrix)
    np.testing.assert_array_equal(product(rows, matrix), expected, strict=True)


@few
@given(seeds, st.integers(1, 110), st.integers(1, 45))
def test_the_gaussian_with_a_mean(seed, count, size):
    rng = np.random.default_rng(seed)
    values, centre, unit = rng.normal(size=(count, size)), *(1 + rng.random((2, size)))
    lifted = reference.lift(values, centre, unit)
    statistics = reference.outer_sums(lifted, rng.integers(3, size=count), 3)
    values[0, 0] = np.nan
    for name, arguments in {
        "lift": (values, centre, unit),
        "squared_lengths": (lifted, np.tril(rng.normal(size=(3, size, size + 1)), 1)),
        "centred_scatter": (statistics, statistics[:, 1 : size + 1] / 7, np.outer(unit, unit)),
    }.items():
        ours, theirs = (getattr(one, name)(*arguments) for one in (gaussian_kernels, reference))
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_wide_states_have_the_exact_density():
    rng = np.random.default_rng(0)
    emission = Gaussian().bind(values := rng.normal(5, 3, (300, 100)))
    drawn = emission.sample_posterior(emission.hard_statistics(values, np.arange(300) % 2, 2), rng)
    exact = stats.multivariate_normal(drawn["mean"][1], drawn["covariance"][1]).logpdf(values)
    np.testing.assert_allclose(emission.log_likelihood(drawn, values)[:, 1], exact)
