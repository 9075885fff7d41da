"""The noise is chosen on evidence, so that no specimen is taken for it."""

import numpy as np
import pytest
import pywt.data
import skimage.data
from scipy import ndimage

import hdphmt

FAST = hdphmt.Denoiser("fast")
PHOTO = pywt.data.camera()[60:252, 130:322].astype(float)
rng = np.random.default_rng


def gain(noisy, clean, **options):
    return 20 * np.log10(
        np.std(noisy - clean) / np.std(FAST.restore(noisy, **options).mean - clean)
    )


def smooth(shape, width, seed=0):
    field = ndimage.gaussian_filter(rng(seed).normal(size=shape), width, axes=(-2, -1))
    return field / field.std()


def stars(width):
    sky = np.zeros((128, 128))
    np.add.at(sky, tuple(rng(0).integers(128, size=(2, 700))), 300 + 300 * rng(1).pareto(1.5, 700))
    return 100 + ndimage.gaussian_filter(sky, width)


SPECIMENS = {
    "gravel": lambda: 3 * ndimage.gaussian_filter(skimage.data.gravel() * 1.0, 1.2)[:480:3, :480:3],
    "tissue": lambda: 400 + 60 * smooth((160, 160), 1.2),
    "sharp stars": lambda: stars(0.55),
    "soft stars": lambda: stars(1.0),
}


@pytest.mark.parametrize("name", SPECIMENS)
def test_detail_that_fills_the_frame_is_not_noise(name):
    clean = SPECIMENS[name]()
    assert gain(rng(2).poisson(clean), clean) > -0.5


def test_correlated_noise_over_a_scene_is_removed_as_if_it_were_named():
    noisy = PHOTO + 20 * smooth(PHOTO.shape, 0.8)
    assert gain(noisy, PHOTO) > gain(noisy, PHOTO, noise="correlated") - 0.3 > 3


def test_still_frames_tell_texture_from_noise_of_the_same_spectrum():
    clean = np.repeat(100 + 20 * smooth((1, 96, 96), 0.7), 6, axis=0)
    found = FAST.restore(clean + 10 * smooth(clean.shape, 0.7, seed=1), axes="TYX").noise
    assert (found.name, found.sigma) == ("correlated", pytest.approx(10, rel=0.12))


def test_a_drifting_texture_is_not_noise():
    canvas = 400 + 60 * smooth((112, 112), 0.9)
    clean = np.stack([ndimage.shift(canvas, (0.4 * at, 0))[8:-8, 8:-8] for at in range(6)])
    assert FAST.restore(rng(1).normal(clean, 10), axes="TYX").noise.sigma < 13


def test_a_fixed_pattern_under_a_moving_scene_is_noise():
    clean = np.stack([PHOTO[:96, 3 * at :][:, :96] for at in range(8)])
    noisy = rng(0).normal(clean, 10) + rng(1).normal(0, 10, (96, 96))
    assert FAST.restore(noisy, axes="TYX").noise.sigma == pytest.approx(14.1, rel=0.1)


def test_clipped_highlights_do_not_hide_the_noise():
    scene = 1.4 * pywt.data.camera()[:224, 128:352]
    noisy = rng(0).normal(scene, 8).clip(0, 255).round()
    assert FAST.restore(noisy).noise.sigma == pytest.approx(8, rel=0.15)


def test_a_masked_background_does_not_hide_the_noise_of_magnitudes():
    radius = np.hypot(*np.indices((80, 80)) - 40)
    clean = np.where(radius < 12, 25.0, 100) * np.ones((6, 1, 1))
    scan = (radius < 36) * np.hypot(rng(0).normal(clean, 20), rng(1).normal(0 * clean, 20))
    found = FAST.restore(scan, noise="rician", axes="ZYX")
    assert found.mean[:, radius < 9].mean() == pytest.approx(25, rel=0.15)


@pytest.mark.parametrize("rate", [0.02, 0.3])
def test_sparse_counts_in_a_small_picture_are_noise(rate):
    counts = rng(0).poisson(rate, (40, 40))
    found = FAST.restore(counts).mean
    assert found.std() < 0.3 * counts.std()
    assert found.mean() == pytest.approx(counts.mean(), rel=0.1)


def test_grass_under_correlated_noise_is_no_field_of_that_noise():
    clean = skimage.data.camera()[::2, ::2]
    assert FAST.restore(clean + 20 * smooth(clean.shape, 0.85)).noise.name == "correlated"


def test_even_texture_is_no_scene_behind_its_own_finer_part():
    clean = 120 + ndimage.gaussian_filter(skimage.data.grass() / 3, 1.2)[::2, ::2]
    assert gain(clean + 2 * smooth(clean.shape, 0.8), clean) > -0.5


def test_grain_in_cells_is_kept():
    cells = ndimage.gaussian_filter(1.0 * (smooth((192, 192), 12, 1) > 0), 2)
    clean = (240 + 360 * cells) * np.exp(0.15 * smooth(cells.shape, 0.7))
    assert gain(rng(0).poisson(clean), clean) > -0.5


def test_correlated_photon_noise_above_an_offset_is_no_grain():
    noisy = 100 + PHOTO + np.sqrt(2 * PHOTO) * smooth(PHOTO.shape, 0.6)
    assert gain(noisy, 100 + PHOTO) > 4


@pytest.mark.parametrize(("name", "width", "sigma"), [("grass", 0.6, 6), ("gravel", 1.0, 4)])
def test_texture_that_the_colours_share_is_no_cameras_noise(name, width, sigma):
    relief = ndimage.gaussian_filter(getattr(skimage.data, name)() * 1.0, width)[:320:2, :320:2]
    clean = (1 + 0.15 * (relief - relief.mean()) / relief.std())[..., None] * (150, 90, 120)
    noisy = rng(0).normal(clean, sigma).round()
    found = hdphmt.denoise(noisy, channel_axis=-1, preset="fast")
    assert np.std(found - clean) < np.std(noisy - clean)
