"""Deblurring, inpainting and other operators."""

import numpy as np
import pytest
import pywt.data
import tifffile
from click.testing import CliRunner
from scipy import ndimage, signal
from skimage.restoration import inpaint_biharmonic, richardson_lucy

import hdphmt
from hdphmt.cli import main
from hdphmt.operators import Convolution, Mask, Subsampling
from hdphmt_core import Operator
from hdphmt_plugins.restore.operators.psf import gaussian

SCENE = pywt.data.camera()[100:196, 200:296].astype(float)
SHAKE = np.tril(np.eye(7) + np.eye(7, k=-1)) * np.linspace(1, 2, 7)  # not symmetric
SHAKE /= SHAKE.sum()
TRUTH = SCENE[3:-3, 3:-3]
BLURRED = np.random.default_rng(0).normal(signal.fftconvolve(SCENE, SHAKE, "valid"), 2)
FAST = hdphmt.Denoiser("fast")


def error(estimate, truth=TRUTH):
    return np.sqrt(np.mean((estimate - truth) ** 2))


@pytest.fixture(scope="module")
def sharp():
    return FAST.restore(BLURRED, 2, operator=Convolution(SHAKE))


def test_it_beats_richardson_lucy_and_does_not_ring_at_the_edges(sharp):
    padded = np.pad(BLURRED.clip(0), 8, "symmetric")
    peers = (richardson_lucy(padded, SHAKE, n, clip=False)[8:-8, 8:-8] for n in (3, 10, 30))
    assert error(sharp.mean) < 0.75 * min(map(error, peers))
    rim = np.pad(np.zeros((84, 84), bool), 3, constant_values=True)
    assert error(sharp.mean[rim], TRUTH[rim]) < error(BLURRED[rim], TRUTH[rim])
    assert sharp.mean.mean() == pytest.approx(TRUTH.mean(), rel=0.003)


def test_the_interval_covers_and_is_wide_where_more_was_lost(sharp):
    assert 0.83 < np.mean(np.abs(sharp.mean - TRUTH) < 1.645 * sharp.std) < 0.97
    assert sharp.std.mean() > 1.5 * FAST.restore(TRUTH + (BLURRED - BLURRED.round()), 2).std.mean()
    hole = np.pad(np.ones((12, 12), bool), 39)
    std = FAST.restore(TRUTH, 2, operator=Mask(hole)).std
    assert std[42:48, 42:48].min() > 2 * np.median(std[~hole])


def test_a_measured_psf_and_other_units_give_the_same(sharp):
    measured = 900 * np.pad(SHAKE, 5) + 100
    found = hdphmt.deblur(BLURRED * 1e-4, measured, 2e-4, preset="fast")
    assert error(found * 1e4, sharp.mean) < 0.3


def test_the_noise_is_estimated(sharp):
    assert error(hdphmt.deblur(BLURRED, SHAKE, preset="fast")) < 1.06 * error(sharp.mean)


def test_counts_stay_positive_and_points_keep_their_light():
    points = np.full((72, 72), 0.5)
    points[12::16, 12::16] = 1500
    psf = gaussian((1.5, 1.5)) / gaussian((1.5, 1.5)).sum()
    counts = np.random.default_rng(0).poisson(signal.fftconvolve(points, psf, "valid"))
    found = hdphmt.deblur(counts, psf, preset="fast")
    assert found.min() >= 0 and found.sum() == pytest.approx(counts.sum(), rel=0.03)
    assert found[6::16, 6::16].min() > 2.5 * counts[6::16, 6::16].mean()


def test_a_volume_is_sharpened_along_z_in_any_order_of_axes():
    slab = np.zeros((20, 36, 36)) + 20
    slab[8:12, 10:26, 10:26] = 200
    psf = gaussian((1.5, 0.6, 0.6))
    soft = np.random.default_rng(0).normal(ndimage.convolve(slab, psf / psf.sum()), 2)
    found = hdphmt.deblur(soft, psf, 2, axes="ZYX", preset="fast")
    assert error(found, slab) < 0.5 * error(soft, slab)
    turned = hdphmt.deblur(soft.T, psf.T, 2, axes="XYZ", preset="fast")
    np.testing.assert_allclose(turned.T, found, atol=1e-3)


def test_colour_holes_and_tiles():
    scene = np.tile(SCENE, (1, 3))[:48, :, None] * [1, 0.8, 0.5]
    soft = signal.fftconvolve(scene, SHAKE[..., None], "valid")
    noisy = np.random.default_rng(0).normal(soft, 2)
    noisy[20:24, 30:34] = np.nan
    whole, tiled = (
        hdphmt.deblur(noisy, SHAKE, 2, channel_axis=-1, preset="fast", settings=settings)
        for settings in ({}, {"tile": 160})
    )
    known, truth = ~np.isnan(noisy), scene[3:-3, 3:-3]
    assert (np.isnan(tiled) == ~known).all()
    errors = [error(one[known], truth[known]) for one in (whole, tiled, noisy)]
    assert errors[1] < 1.05 * errors[0] < 0.6 * errors[2]


def test_inpainting_returns_known_pixels_exactly_and_beats_biharmonic():
    mask = np.random.default_rng(0).random(SCENE.shape) < 0.5
    found = hdphmt.inpaint(np.where(mask, 1e9, SCENE), mask, 0, preset="fast")
    np.testing.assert_array_equal(found[~mask], SCENE[~mask])
    assert error(found, SCENE) < 0.9 * error(inpaint_biharmonic(SCENE, mask), SCENE)
    with pytest.raises(hdphmt.Error, match="nothing to fill in from"):
        hdphmt.inpaint(SCENE, np.ones_like(mask), 0)


def test_subsampling_gives_a_larger_picture():
    psf = gaussian((1, 1))
    small = ndimage.convolve(SCENE, psf / psf.sum())[::2, ::2]
    found = FAST.restore(small, 1, operator=Subsampling(psf, 2)).mean
    cubic = ndimage.map_coordinates(small, np.indices(SCENE.shape) / 2, mode="nearest")
    assert error(found, SCENE) < 0.8 * error(cubic, SCENE)


def test_an_operator_needs_only_its_map_and_the_adjoint():
    gains = np.linspace(0.3, 1, 96)

    class Shading(Operator):
        name = "shading"

        def forward(self, scene):
            return scene * gains

        adjoint = forward

    noisy = np.random.default_rng(0).normal(SCENE * gains, 5)
    found = FAST.restore(noisy, 5, operator=Shading()).mean
    assert error(found, SCENE) < 0.7 * error(noisy / gains, SCENE)


@pytest.mark.parametrize(
    ("psf", "cause"),
    [
        (np.zeros((5, 5)), "empty"),
        (np.zeros((0, 0)), "empty"),
        (np.full((3, 3), np.nan), "not finite"),
        (gaussian((20, 20)), "larger than the picture"),
        (np.ones(5), "2 dimensions, or 3"),
        (np.ones((3, 3, 3)), "no Z axis"),
        (np.pad(gaussian((1, 1)), (0, 30)), "far off centre"),
        (np.fft.ifftshift(np.pad(gaussian((1, 1)), 8)), "fftshift"),
    ],
)
def test_a_bad_psf_is_refused_by_cause(psf, cause):
    with pytest.raises(hdphmt.Error, match=cause):
        hdphmt.deblur(BLURRED, psf)


def test_the_commands_give_what_the_functions_do(tmp_path, monkeypatch, sharp):
    monkeypatch.chdir(tmp_path)
    mask = np.eye(90, dtype=np.uint8)
    for name, values in {"in": BLURRED, "psf": SHAKE, "mask": mask}.items():
        tifffile.imwrite(f"{name}.tif", values)
    for line in "deblur -o a.tif --psf psf.tif --std s.tif", "inpaint -o b.tif --mask mask.tif":
        words = [*line.split(), "in.tif", "--sigma", "2", "--preset", "fast"]
        result = CliRunner().invoke(main, words)
        assert result.exit_code == 0, result.output
    np.testing.assert_allclose(tifffile.imread("a.tif"), sharp.mean, atol=1e-3)
    np.testing.assert_allclose(tifffile.imread("s.tif"), sharp.std, atol=1e-3)
    expected = hdphmt.inpaint(BLURRED, mask, 2, preset="fast")
    np.testing.assert_allclose(tifffile.imread("b.tif"), expected, atol=1e-3)
    assert (
        "gaussian:1.5"
        in CliRunner()
        .invoke(main, ["deblur", "in.tif", "-o", "c.tif", "--psf", "gaussian:x"])
        .output
    )
