"""The patch denoiser's kernels against their NumPy twins, and its algebra against definitions."""

from functools import reduce
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, signal

import hdphmt
from hdphmt_plugins.emissions.zero_mean_gaussian import ZeroMeanGaussian
from hdphmt_plugins.features import dct, patch_grid
from hdphmt_plugins.restore import convolving
from hdphmt_plugins.restore.blur import blur, curvature, interleaved, mirrored, smoothed
from hdphmt_plugins.restore.groups import kernels as group_kernels
from hdphmt_plugins.restore.groups import matching
from hdphmt_plugins.restore.patch_tree import kernels as tree_kernels
from hdphmt_reference import filters as reference_filters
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
    read = patch_grid.read_patches(plane, corners)
    np.testing.assert_array_equal(read, reference.read_patches(plane, corners))
    ours, theirs = np.zeros((2, 19, 30, 4), np.float32)
    patches = floats(rng, 3, count, 64)
    tree_kernels.add_patches(ours, corners, *patches)
    reference.add_patches(theirs, corners, *patches)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@few
@given(seeds, st.integers(1, 250), st.sampled_from([1, 6, 64, 70]))
def test_one_product_gives_the_quadratics_of_all_flips(seed, count, forms):
    rng = np.random.default_rng(seed)
    weights = floats(rng, len(dct.PAIRS), forms + -forms % 64)
    arguments = floats(rng, count, 64), dct.PAIRS, dct.PAIR_BOUNDS, weights, floats(rng, forms)
    np.testing.assert_allclose(
        tree_kernels.flipped_quadratics(*arguments),
        reference.flipped_quadratics(*arguments),
        atol=1e-3,
    )


@few
@given(seeds, st.integers(1, 30), st.sampled_from([0.0, 0.1, 0.99]), st.integers(1, 2))
def test_filters_are_mixed_as_the_twin_does(seed, count, threshold, n_sets):
    rng = np.random.default_rng(seed)
    marginals = rng.dirichlet(np.ones(12), count).astype(np.float32)
    arguments = (
        floats(rng, count, 64),
        marginals,
        floats(rng, n_sets, 3, 64, 64),
        dct.COEFFICIENT_SIGNS,
        threshold,
    )
    np.testing.assert_allclose(
        tree_kernels.mix_filters(*arguments), reference.mix_filters(*arguments), atol=1e-4
    )


@few
@given(seeds, st.integers(1, 30), st.sampled_from([12, 64, 136]))
def test_tables_are_mixed_as_the_twin_does(seed, count, n_states):
    rng = np.random.default_rng(seed)
    marginals = rng.dirichlet(np.ones(n_states), count).astype(np.float32)
    arguments = marginals, floats(rng, n_states, 3, 64), 0.9 / n_states
    np.testing.assert_allclose(
        tree_kernels.mix_tables(*arguments), reference.mix_tables(*arguments), atol=1e-5
    )


@few
@given(seeds, st.integers(1, 63), st.sampled_from([1e-4, 1.0, 1e4]))
def test_covariances_are_inverted_as_the_twin_does(seed, size, noise):
    roots = 30 * np.random.default_rng(seed).standard_normal((3, size, 1 + size // 2))
    covariances = roots @ roots.mT + noise * np.eye(size)
    ours, theirs = (module.invert_covariances(covariances) for module in (tree_kernels, reference))
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5 / noise)
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-5)


@given(
    seeds,
    st.integers(1, 3),
    st.integers(1, 4),
    st.sampled_from([4, 8]),
    st.sampled_from([(4, 3, 3), (4, 7, 7), (2, 9, 21), (1, 25, 25), (1, 56, 64)]),
    st.sampled_from([0, 1, 3]),
)
def test_matching_finds_the_nearest_patches(seed, channels, depth, side, search, contrast):
    rng = np.random.default_rng(seed)
    extent = search + rng.integers([3, 9, 9])
    # Small whole numbers make the distances exact, and ties common. With no contrast, all tie.
    shape = channels, *np.add(extent, [depth, side, side]) - 1
    guide = rng.integers(-contrast, contrast + 1, shape)
    guide = np.pad(guide, [(0, 0), (0, 0), *((0, n) for n in matching.SPARE)]).astype(np.float32)
    patches = sliding_window_view((guide**2).sum(axis=0), (depth, side, side))
    offsets = -rng.integers(search, size=(search[0], 3))
    offsets[:, 0], offsets[1:, 1:] = np.arange(search[0]), offsets[1:, 1:] + rng.integers(-9, 9, 2)
    references = rng.integers([extent[0] - search[0] + 1, *extent[1:]], size=(4, 3))
    references[-1, 1:] = extent[1:] - 1
    arguments = guide, patches.sum(axis=(3, 4, 5)) / -2, references, offsets, *search[1:]
    np.testing.assert_array_equal(
        matching.match_patches(*arguments), reference.match_patches(*arguments)
    )


@few
@given(seeds, st.sampled_from([4, 8]), st.booleans())
def test_groups_get_the_wiener_filter_of_their_own_gaussian(seed, side, white):
    rng = np.random.default_rng(seed)
    pilot = 2 * floats(rng, 24, 30)
    precision = np.pad(np.cov(floats(rng, side**2, 200)), (0, 64 - side**2)).astype(np.float32)
    arguments = (
        pilot + floats(rng, *pilot.shape),
        pilot,
        rng.integers((13, 23), size=(3, 32, 2)) @ [30, 1],
        np.sort(rng.permutation(12)[:side]),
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
    patch, matrix, turn = floats(rng, 8, 8), floats(rng, 64, 64), dct.SYMMETRY_MATRICES[symmetry]
    turned = dct.DCT @ dct.apply_symmetry(patch, symmetry).ravel()
    np.testing.assert_allclose(turned, turn @ dct.DCT @ patch.ravel(), atol=1e-6)
    np.testing.assert_allclose(dct.transform_matrices(matrix, symmetry), turn @ matrix @ turn.T)
    np.testing.assert_allclose(
        dct.transform_matrices(matrix, symmetry, True), turn.T @ matrix @ turn
    )
    for state, becomes in enumerate(dct.state_permutation(symmetry, 1)):
        np.testing.assert_array_equal(
            dct.SYMMETRY_MATRICES[becomes], turn @ dct.SYMMETRY_MATRICES[state]
        )


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (3, 2), (4, 4)])
def test_each_levels_noise_covariance_follows_from_the_autocovariance(shape):
    kernel = np.random.default_rng(0).standard_normal(shape)
    # The response of every level's first patch to each white impulse behind the noise.
    impulses = np.eye((31 + shape[0]) * (31 + shape[1])).reshape(-1, 31 + shape[0], 31 + shape[1])
    noises = signal.fftconvolve(impulses, kernel[None], "valid", axes=(1, 2))
    responses = np.array(
        [[p[:8, :8].ravel() for p in patch_grid.pyramid(noise)] for noise in noises]
    )
    found = patch_grid.noise_covariances(signal.correlate2d(kernel, kernel))
    for level, covariance in enumerate(found):
        coefficients = responses[:, level] @ dct.DCT.T
        np.testing.assert_allclose(covariance, coefficients.T @ coefficients, atol=1e-4)


@pytest.mark.parametrize("slant", [[[20.0, 3], [0, 12]], [[20.0]]], ids=["slanted", "white"])
def test_filters_agree_with_the_emission(slant):
    import hdphmt
    from hdphmt_plugins.restore.patch_tree.filters import LevelFilters, LevelStates
    from hdphmt_plugins.restore.patch_tree.prior import ROUNDING_VARIANCE

    prior = hdphmt.Denoiser()._task.with_prior().stages[0].prior
    rng = np.random.default_rng(0)
    noise = patch_grid.noise_covariances(signal.correlate2d(slant, slant))[0]
    emission = ZeroMeanGaussian()
    filters = LevelFilters(LevelStates(emission, prior, 0, are_kept=True), noise)

    def states(families):
        turned = np.concatenate([dct.transform_matrices(families, s) for s in range(8)])
        return {"covariance": turned[:, 1:, 1:] + ROUNDING_VARIANCE * np.eye(63)}

    values = 30 * floats(rng, 20, 64)
    marginals = np.zeros((20, prior.transitions.n_states), np.float32)
    for row in marginals:
        row[rng.choice(len(row), 2, replace=False)] = 0.3, 0.7
    restored = values + filters.restore(values, marginals).changes @ dct.DCT.T
    moments = emission.clean_moments(states(prior.covariances[0]), noise[1:, 1:])
    np.testing.assert_allclose(restored[:, 1:], moments(values[:, 1:], marginals)[0], atol=0.01)

    seen = (noise * dct.EVIDENCE_MASK * (dct.PARITY[:, None] == dct.PARITY))[1:, 1:]
    exact = emission.noisy_evidence(states(prior.evidence_covariances[0]), seen)(values[:, 1:])
    gap = filters.evidence(values) - prior.temperatures[0] * exact
    assert np.ptp(gap) < 0.05


@given(st.integers(32, 200), st.integers(32, 700), st.integers(1, 16))
@few
def test_bands_of_shifted_trees_cover_every_level_and_stay_inside(height, width, n_shifts):
    from hdphmt_plugins.topologies.quadtree import Quadtree

    covered = [
        np.zeros(plane.shape, bool) for plane in patch_grid.pyramid(np.zeros((height, width)))
    ]
    for shift in patch_grid.spread_shifts(n_shifts).tolist():
        for band in patch_grid.bands(patch_grid.grid((height, width), shift)):
            (placed,) = patch_grid.place(Quadtree(), [band])
            for mask, corners in zip(covered, placed.corners, strict=True):
                assert corners.min() >= 0 and (corners + 8 <= mask.shape).all()
                rows, columns = corners.T[:, :, None] + np.arange(8)
                mask[rows[:, :, None], columns[:, None]] = True
    assert all(mask.all() for mask in covered)


@few
@given(seeds, st.integers(1, 20), st.sampled_from([1, 7, 63, 64, 65, 150]), st.floats(0.3, 6))
def test_the_blur_is_scipys_on_both_back_ends(seed, height, width, sigma):
    planes = floats(np.random.default_rng(seed), 2, height, width)
    expected = ndimage.gaussian_filter(planes, sigma, truncate=3.0, axes=(1, 2))
    for backend in "numba", "reference":
        with hdphmt.runtime(backend=backend):
            np.testing.assert_allclose(blur(planes, sigma), expected, atol=1e-5)


@few
@given(seeds, st.integers(1, 4), st.integers(1, 70))
def test_components_share_evidence_as_the_twin_does(seed, n_components, n_states):
    ours = 10 * floats(np.random.default_rng(seed), n_components, 5, n_states)
    theirs = ours.copy()
    tree_kernels.share_evidence(ours, 0.4, 4.0)
    reference.share_evidence(theirs, 0.4, 4.0)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@few
@given(seeds, st.integers(1, 12), st.integers(1, 12))
def test_each_pixel_gets_the_filter_of_its_class(seed, height, width):
    rng = np.random.default_rng(seed)
    near, far = floats(rng, height + 4, width + 4, 4), floats(rng, height + 8, width + 8, 2)
    arguments = near, far, rng.integers(5, size=(height, width), dtype="u2"), floats(rng, 5, 118)
    expected = reference_filters.filter_by_class(*arguments)
    np.testing.assert_allclose(group_kernels.filter_by_class(*arguments), expected, atol=1e-4)


@few
@given(seeds, st.lists(st.integers(1, 9), min_size=1, max_size=3))
def test_the_stencils_are_scipys_on_both_back_ends(seed, shape):
    values = floats(np.random.default_rng(seed), *shape).T
    smooth = values
    for axis in range(values.ndim):
        smooth = ndimage.correlate1d(smooth, [0.25, 0.5, 0.25], axis, mode="nearest")
    bent = -ndimage.laplace(values, mode="nearest")
    for backend in "numba", "reference":
        with hdphmt.runtime(backend=backend):
            np.testing.assert_allclose(smoothed(values), smooth, atol=1e-5)
            np.testing.assert_allclose(curvature(values, [1.0] * values.ndim), bent, atol=1e-4)


@pytest.mark.parametrize("shape", [(40, 33), (130, 300), (420, 260)])
def test_the_pieces_of_work_hold_each_shifts_patches_once(shape):
    topology = hdphmt.Denoiser()._task.topology
    corners = np.vstack([one.corners[0] for one in patch_grid.placements(topology, shape, 8)])
    wanted = [patch_grid.grid(shape, shift)[0] for shift in patch_grid.spread_shifts(8).tolist()]
    wanted = np.vstack([patch_grid.patch_corners(*axes) for axes in wanted])
    assert sorted(corners.tolist()) == sorted(wanted.tolist())


@given(seeds, st.integers(2, 3), st.sampled_from(["product", "sparse", "dense"]))
def test_both_ways_to_convolve_equal_the_definition(seed, ndim, kind):
    rng = np.random.default_rng(seed)
    margins = tuple(rng.integers(0, 9, ndim).tolist())
    kernel = reduce(np.multiply.outer, [rng.random(2 * far + 1) for far in margins])
    if kind != "product":
        kernel = rng.random(kernel.shape)
        kernel *= kernel >= (np.quantile(kernel, 0.98) if kind == "sparse" else 0)
    kernel /= kernel.sum()
    data = rng.standard_normal(rng.integers(1, 12, ndim))
    scene = rng.standard_normal(np.add(data.shape, kernel.shape) - 1)
    quickest = convolving.quickest(kernel, margins)
    assert kind == "dense" or isinstance(quickest, convolving.ByTaps)
    for backend, way in product(
        ["numba", "reference"], [quickest, convolving.ByFourier(kernel, margins)]
    ):
        with hdphmt.runtime(backend=backend):
            blurred, spread = way.forward(scene), way.adjoint(data)
        np.testing.assert_allclose(blurred, signal.convolve(scene, kernel, "valid"), atol=1e-9)
        np.testing.assert_allclose(spread, signal.convolve(data, np.flip(kernel)), atol=1e-9)


@few
@given(seeds, st.integers(1, 4), st.integers(1, 9), st.integers(1, 9), st.integers(0, 5))
def test_planes_are_mirrored_out_and_interleaved(seed, count, height, width, reach):
    planes = floats(np.random.default_rng(seed), count, height, width)
    expected = np.stack([np.pad(plane, reach, "symmetric") for plane in planes], axis=-1)
    for function in interleaved, reference_filters.interleaved:
        found = function(planes, mirrored(height, reach), mirrored(width, reach))
        np.testing.assert_array_equal(found, expected)
