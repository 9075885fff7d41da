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
from hdphmt_plugins.restore.filling import interpolated
from hdphmt_plugins.restore.psf import gaussian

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


def point_image(kind, shape, **metadata):
    blur = Convolution(kind).for_recording(shape, 1, metadata)
    point = np.zeros(blur.adjoint(np.zeros(shape)).shape)
    point[tuple(side // 2 for side in point.shape)] = 1
    return blur.forward(point)


def test_a_microscopes_psf_has_the_textbook_widths():
    lens, shape = "na=0.5,wavelength=0.5,immersion=1,spacing=0.25/0.02/0.02", (33, 71, 71)
    wide = point_image(f"widefield:{lens}", shape)
    assert 0.02 * wide[16, 35, 35:].argmin() == pytest.approx(0.61, abs=0.02)
    assert 0.25 * wide[16:, 35, 35].argmin() == pytest.approx(0.5 / (1 - 0.75**0.5), abs=0.2)
    closed = point_image(f"confocal:{lens},pinhole=0,excitation=0.5", shape)
    np.testing.assert_allclose(closed, wide**2 / np.sum(wide**2), atol=0.01 * closed.max())
    assert closed.max() > point_image(f"confocal:{lens}", shape).max() > wide.max()
    sizes = {"pixel size": {"Z": 0.25, "Y": 0.02, "X": 0.02}, "refractive index": 1}
    told = point_image(
        "widefield:", shape, wavelengths=[0.5], **sizes, **{"numerical aperture": 0.5}
    )
    np.testing.assert_array_equal(told, wide)


def test_a_widefield_ball_gets_its_brightness_back_and_nothing_is_invented():
    spacing, text = (0.25, 0.1, 0.1), "widefield:na=1.3,wavelength=0.5"
    depths = 0.6 - np.linalg.norm((np.indices((11, 27, 27)).T - (5, 13, 13)) * spacing, axis=-1).T
    psf = point_image(text, depths.shape, **{"pixel size": dict(zip("ZYX", spacing, strict=True))})
    soft = signal.fftconvolve(400.0 * (depths > 0), psf, "same").clip(0) + 2
    counts = np.random.default_rng(0).poisson(soft)
    found = hdphmt.deblur(counts, text, spacing=spacing, axes="ZYX", preset="fast")
    assert counts[depths > 0.15].mean() < 200
    assert found[depths > 0.15].mean() == pytest.approx(400, rel=0.15)
    assert found[depths < -0.5].max() < 20


def test_a_psf_that_is_too_wide_does_not_break_a_ring_up():
    ring = 2e4 * np.exp(-((np.hypot(*np.indices((48, 48)) - 24) - 9) ** 2) / 2) + 10
    counts = np.random.default_rng(0).poisson(ndimage.gaussian_filter(ring, 1.5))
    found = hdphmt.deblur(counts, "gaussian:1.73", preset="fast")
    assert ndimage.label(found > found.max() / 3, np.ones((3, 3)))[1] == 1


def test_each_channel_has_its_own_psf():
    truth, widths = np.stack([SCENE[:48, :48]] * 2, axis=-1), (0.8, 2.0)
    psfs = np.stack([np.pad(gaussian((w, w)), 8 - int(4 * w + 0.5)) for w in widths], axis=-1)
    soft = np.stack([ndimage.gaussian_filter(truth[..., 0], w) for w in widths], axis=-1)
    noisy = np.random.default_rng(0).normal(soft, 1)
    found = hdphmt.deblur(noisy, psfs, 1, channel_axis=-1, preset="fast")
    for channel in np.s_[..., 0], np.s_[..., 1]:
        assert error(found[channel], truth[channel]) < 0.8 * error(noisy[channel], truth[channel])


def test_a_psf_is_resampled_and_cropped_with_a_note():
    fine = Convolution(gaussian((3, 3)), psf_spacing=(0.05, 0.05))
    fitted = fine.for_recording((40, 40), 1, {"pixel size": {"Y": 0.1, "X": 0.1}})
    wanted = gaussian((1.52, 1.52)) / gaussian((1.52, 1.52)).sum()
    np.testing.assert_allclose(fitted.kernels.values[0], wanted, atol=3e-4)
    assert "resampled" in fitted.summary()
    assert "cropped to 7 x 25" in fine.for_recording((4, 40), 1, {}).summary()
    with pytest.raises(hdphmt.Error, match="too far apart"):
        fine.for_recording((40, 40), 1, {"pixel size": {"Y": 100, "X": 100}})


def test_saturated_pixels_are_lower_bounds_and_hot_ones_stay():
    scene = 0.5 * SCENE[:56, :56]
    scene[20:23, 20:23] = 5000
    seen = np.random.default_rng(0).normal(ndimage.gaussian_filter(scene, 1.5), 1).clip(0, 255)
    seen[45, 45] = 250
    found = hdphmt.deblur(seen, "gaussian:1.5", 1, preset="fast")
    rest = ~ndimage.binary_dilation(seen >= 250)
    assert error(found[rest], scene[rest]) < 0.8 * error(seen[rest], scene[rest])
    assert found[21, 21] > 1000 and found[45, 45] == 250


def test_a_spline_follows_slopes_and_only_those_planes_that_are_alike():
    y, x = np.indices((64, 64))
    slope, hole = (8.0 * x + 3 * y)[None, None], (np.hypot(y - 32, x - 32) < 20)[None, None]
    np.testing.assert_allclose(interpolated(slope * ~hole, hole)[0], slope, atol=0.1)
    alike = np.stack([SCENE[:48, :48] + 2 * step for step in range(5)])[None]
    unlike = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=alike.shape), (0, 0, 3, 3)
    )
    holes = np.zeros(alike.shape, bool)
    holes[0, 2, 20:25, 10:40] = True
    for planes, share in (alike, 0.2), (unlike, 1.2):
        alone = inpaint_biharmonic(planes[0, 2], holes[0, 2])
        found = interpolated(planes * ~holes, holes)[0, 0, 2]
        assert error(found, planes[0, 2]) < share * error(alone, planes[0, 2])


def test_a_lost_frame_is_filled_from_the_next_ones():
    film = np.stack([SCENE[:32, :32] * (1 - step / 20) for step in range(5)])
    lost = np.arange(5)[:, None, None] == np.full(film.shape, 2)
    found = hdphmt.inpaint(film * ~lost, lost, 0, axes="TYX", preset="fast")
    assert error(found[2], film[2]) < 2


def test_exact_data_are_solved_only_near_the_holes_and_doubt_grows_inwards():
    picture, shapes = np.tile(SCENE, (3, 3)), []

    class Watched(Mask):
        def for_tile(self, rows, columns):
            return self

        def forward(self, scene):
            shapes.append(scene.shape)
            return scene

    hole = np.zeros(picture.shape, bool)
    hole[34:62, 34:62] = True
    found = FAST.restore(picture, 0, operator=Watched(hole))
    assert np.max(shapes) < 100
    np.testing.assert_array_equal(found.mean[~hole], picture[~hole])
    assert found.std[44:52, 44:52].mean() > 2 * found.std[34, 34:62].mean() > 0


@pytest.mark.parametrize("shape", [(60,), (60, 1), (8, 8)])
def test_signals_and_tiny_pictures_are_filled_and_deblurred(shape):
    ramp = 50 + np.indices(shape).sum(axis=0) / 4
    hole = np.isin(np.arange(ramp.size), [27, 28]).reshape(shape)
    quick = {"features.family": "haar", "stages.0.shifts": 2, "stages.0.fitted_shifts": 1}
    how = {"preset": "fast"} if shape == (8, 8) else {"preset": "signal", "settings": quick}
    assert error(hdphmt.inpaint(ramp * ~hole, hole, 0, **how), ramp) < 0.05
    assert error(hdphmt.deblur(ramp, np.ones(np.minimum(shape, 3)), 0.1, **how), ramp) < 0.2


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
        ("airy:1", "starts with one of"),
        ("widefield:na=1.4,wavelength=520", "520 nm is 0.52"),
        ("widefield:na=1.4,wavelength=0.52", "needs spacing"),
        ("widefield:na=1.4,lambda=0.52", "'lambda=0.52'"),
        ("confocal:na=1.4,wavelength=0.5,immersion=1.33,spacing=1/1", "under the refractive"),
        (np.ones((2, 1, 3, 3)) * [[[[1]]], [[[2]]]], "2 channels, and the picture has 1"),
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
