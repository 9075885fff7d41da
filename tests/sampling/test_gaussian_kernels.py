"""The Gaussian families' kernels against their NumPy twins."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hdphmt_plugins.emissions import quadratic, wishart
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
def test_triangles_are_solved(seed, size):
    rng = np.random.default_rng(seed)
    triangles = wishart.sample_wishart_root(np.full(3, size + 2.0), size, rng)
    sides = rng.normal(size=triangles.shape)
    expected = reference.solve_lower(triangles, sides)
    np.testing.assert_allclose(wishart.solve_lower(triangles, sides), expected, atol=1e-9)
