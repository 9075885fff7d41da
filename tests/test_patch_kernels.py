"""The patch denoiser's kernels against their NumPy twins, and its algebra against definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

from hdphmt_plugins.emissions.zero_mean_gaussian import ZeroMeanGaussian
from hdphmt_plugins.patches import basis, group_kernels, pyramid, tree_kernels
from hdphmt_reference import patches as reference

seeds = st.integers(0, 2**32 - 1)
few = settings(max_examples=15)


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


@few
@given(seeds, st.integers(1, 40))
def test_patches_are_read_and_added_as_the_twins_do(seed, count):
    rng = np.random.default_rng(seed)
    plane, corners = floats(rng, 19, 30), rng.integers((12, 23), size=(count, 2))
    read = tree_kernels.read_patches(plane, corners)
    np.testing.assert_array_equal(read, reference.read_patches(plane, corners))
    ours, theirs = np.zeros((2, 19, 30, 4), np.float32)
    patches = floats(rng, 3, count, 64)
    tree_kernels.add_patches(ours, corners, *patches)
    reference.add_patches(theirs, corners, *patches)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@few
@given(seeds, st.integers(1, 250), st.integers(1, 9))
def test_one_product_gives_the_quadratics_of_all_flips(seed, count, forms):
    rng = np.random.default_rng(seed)
    weights = floats(rng, len(basis.PAIRS), forms)
    arguments = floats(rng, count, 64), basis.PAIRS, basis.PAIR_BOUNDS, weights, floats(rng, forms)
    np.testing.assert_allclose(
        tree_kernels.flipped_quadratics(*arguments),
        reference.flipped_quadratics(*arguments),
        atol=1e-3,
    )


@few
@given(seeds, st.integers(1, 30), st.sampled_from([0.0, 0.1, 0.99]))
def test_filters_are_mixed_as_the_twin_does(seed, count, threshold):
    rng = np.random.default_rng(seed)
    marginals = rng.dirichlet(np.ones(7), count).astype(np.float32)
    arguments = floats(rng, count, 64), marginals, floats(rng, 7, 64, 64), threshold
    np.testing.assert_allclose(
        tree_kernels.mix_filters(*arguments), reference.mix_filters(*arguments), atol=1e-4
    )


@few
@given(seeds, st.integers(1, 3), st.integers(32, 90), st.integers(32, 90), st.integers(3, 8))
def test_matching_finds_the_nearest_patches(seed, channels, height, width, side):
    rng = np.random.default_rng(seed)
    # Small whole numbers make the distances exact, and ties common.
    guide = rng.integers(-3, 4, (channels, height, width)).astype(np.float32)
    energies = sliding_window_view((guide**2).sum(axis=0), (side, side)).sum(axis=(2, 3))
    references = np.vstack(
        [rng.integers(energies.shape, size=(3, 2)), np.array(energies.shape) - 1]
    )
    arguments = np.pad(guide, [(0, 0), (0, 0), (0, 64)]), energies, references, side
    np.testing.assert_array_equal(
        group_kernels.match_patches(*arguments), reference.match_patches(*arguments)
    )


@few
@given(seeds, st.integers(3, 8), st.booleans())
def test_groups_get_the_wiener_filter_of_their_own_gaussian(seed, side, white):
    rng = np.random.default_rng(seed)
    pilot = 2 * floats(rng, 24, 30)
    precision = np.pad(np.cov(floats(rng, side**2, 200)), (0, 64 - side**2)).astype(np.float32)
    arguments = (
        pilot + floats(rng, *pilot.shape),
        pilot,
        rng.integers((17, 23), size=(3, 32, 2)),
        rng.random((side, side), np.float32),
        precision[:0] if white else precision,
        rng.random(3, np.float32),
        0.1,
        40.0,
    )
    np.testing.assert_allclose(
        group_kernels.filter_groups(*arguments), reference.filter_groups(*arguments), atol=2e-3
    )


@pytest.mark.parametrize("symmetry", range(8))
def test_a_symmetry_acts_on_cosines_as_on_pixels(symmetry):
    rng = np.random.default_rng(0)
    patch, matrix, turn = floats(rng, 8, 8), floats(rng, 64, 64), basis.TURNS[symmetry]
    turned = basis.COSINES @ basis.turned(patch, symmetry).ravel()
    np.testing.assert_allclose(turned, turn @ basis.COSINES @ patch.ravel(), atol=1e-6)
    np.testing.assert_allclose(basis.turn_matrices(matrix, symmetry), turn @ matrix @ turn.T)
    np.testing.assert_allclose(basis.turn_matrices(matrix, symmetry, True), turn.T @ matrix @ turn)
    for state, becomes in enumerate(basis.turn_states(symmetry, 1)):
        np.testing.assert_array_equal(basis.TURNS[becomes], turn @ basis.TURNS[state])


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (3, 2), (4, 4)])
def test_each_levels_noise_covariance_follows_from_the_autocovariance(shape):
    kernel = np.random.default_rng(0).standard_normal(shape)
    # The response of every level's first patch to each white impulse behind the noise.
    impulses = np.eye((31 + shape[0]) * (31 + shape[1])).reshape(-1, 31 + shape[0], 31 + shape[1])
    noises = signal.fftconvolve(impulses, kernel[None], "valid", axes=(1, 2))
    responses = np.array([[p[:8, :8].ravel() for p in pyramid.pyramid(noise)] for noise in noises])
    found = pyramid.noise_covariances(signal.correlate2d(kernel, kernel))
    for level, covariance in enumerate(found):
        cosines = responses[:, level] @ basis.COSINES.T
        np.testing.assert_allclose(covariance, cosines.T @ cosines, atol=1e-4)


def test_filters_agree_with_the_emission_under_slanted_noise():
    import hdphmt
    from hdphmt_plugins.patches.filters import ROUNDING_VARIANCE, LevelFilters

    prior = hdphmt.Denoiser()._task.with_prior().stages[0].prior
    rng, slant = np.random.default_rng(0), np.array([[20.0, 3], [0, 12]])
    noise = pyramid.noise_covariances(signal.correlate2d(slant, slant))[0]
    filters, emission = LevelFilters(prior, 0, noise), ZeroMeanGaussian()

    def states(families):
        turned = np.concatenate([basis.turn_matrices(families, s) for s in range(8)])
        return {"covariance": turned[:, 1:, 1:] + ROUNDING_VARIANCE * np.eye(63)}

    values = 30 * floats(rng, 20, 64)
    marginals = np.zeros((20, prior.transitions.n_states), np.float32)
    for row in marginals:
        row[rng.choice(len(row), 2, replace=False)] = 0.3, 0.7
    restored = values + filters.restore(values, marginals).changes @ basis.COSINES.T
    moments = emission.clean_moments(states(prior.covariances[0]), noise[1:, 1:])
    np.testing.assert_allclose(restored[:, 1:], moments(values[:, 1:], marginals)[0], atol=0.01)

    seen = (noise * basis.KEPT * (basis.PARITY[:, None] == basis.PARITY))[1:, 1:]
    exact = emission.noisy_evidence(states(prior.evidence_covariances[0]), seen)(values[:, 1:])
    gap = filters.evidence(values) - prior.temperatures[0] * exact
    assert np.ptp(gap) < 0.05


@given(st.integers(32, 200), st.integers(32, 700), st.integers(1, 16))
@few
def test_bands_of_shifted_trees_cover_every_level_and_stay_inside(height, width, n_shifts):
    from hdphmt_plugins.topologies.quadtree import Quadtree

    covered = [np.zeros(plane.shape, bool) for plane in pyramid.pyramid(np.zeros((height, width)))]
    for shift in pyramid.spread_shifts(n_shifts).tolist():
        for band in pyramid.bands(pyramid.grid((height, width), shift)):
            (placed,) = pyramid.place(Quadtree(), [band])
            for mask, corners in zip(covered, placed.corners, strict=True):
                assert corners.min() >= 0 and (corners + 8 <= mask.shape).all()
                rows, columns = corners.T[:, :, None] + np.arange(8)
                mask[rows[:, :, None], columns[:, None]] = True
    assert all(mask.all() for mask in covered)
