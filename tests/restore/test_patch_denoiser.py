"""What users can count on from the presets fast, default and best."""

import numpy as np
import pytest
import pywt.data
from scipy import ndimage
from skimage import data

import hdphmt
from hdphmt._metrics import psnr
from hdphmt_plugins.restore.measure import contrast_range

CLEAN = pywt.data.camera()[80:240, 160:320].astype(float)


def with_noise(clean, sigma=25):
    return clean + sigma * np.random.default_rng(0).standard_normal(clean.shape)


NOISY = with_noise(CLEAN)
BM3D = 29.36  # dB, from the bm3d package 4.0.3 on NOISY


@pytest.fixture(scope="module")
def denoiser():
    return hdphmt.Denoiser()


@pytest.fixture(scope="module")
def result(denoiser):
    return denoiser.restore(NOISY, 25)


def test_every_preset_beats_bm3d_and_the_slower_ones_beat_fast(result):
    fast, best = (psnr(CLEAN, hdphmt.denoise(NOISY, 25, preset=name)) for name in ("fast", "best"))
    assert BM3D < fast < min(psnr(CLEAN, result.mean), best) - 0.1


def test_the_interval_covers_what_it_claims_at_every_level_of_doubt(result):
    inside = np.abs(result.mean - CLEAN) < 1.645 * result.std
    fifths = inside.ravel()[np.argsort(result.std, axis=None)].reshape(5, -1).mean(axis=1)
    assert 0.86 < fifths.mean() < 0.94
    assert fifths.min() > 0.8 and fifths.max() < 0.98


@pytest.mark.parametrize(("unit", "offset"), [(1 / 255, 0), (16, 1000), (1e-9, 0)])
def test_units_do_not_matter(denoiser, result, unit, offset):
    scaled = denoiser.restore(NOISY * unit + offset, 25 * unit)
    # Rounding may swap two equally near patches, so the few largest differences are let off.
    assert np.quantile(np.abs((scaled.mean - offset) / unit - result.mean), 0.9) < 0.05
    assert np.quantile(np.abs(scaled.std / unit - result.std), 0.9) < 0.05


@pytest.mark.parametrize("value", [4095, 65535, -1e9])
def test_a_hot_pixel_does_not_spread(denoiser, result, value):
    hot = NOISY.copy()
    hot[70, 90] = value
    mean = denoiser.restore(hot, 25).mean
    mean[70, 90] = result.mean[70, 90]
    assert psnr(CLEAN, mean) > psnr(CLEAN, result.mean) - 0.05


def test_contrast_ignores_hot_pixels_and_noise():
    hot = NOISY.copy()
    hot[::16, ::16] = 65535
    expected = pytest.approx(contrast_range(CLEAN[None]), rel=0.1)
    assert contrast_range(hot[None], np.full((1, 1, 1, 1), 25.0**2)) == expected
    assert contrast_range(with_noise(CLEAN, 50)[None], np.full((1, 1, 1, 1), 50.0**2)) == expected


def test_pure_noise_comes_back_flat(denoiser):
    mean = denoiser.restore(with_noise(np.zeros((160, 160))), 25).mean
    assert mean.std() < 0.05 * 25
    assert np.abs(mean).max() < 0.3 * 25


def test_rare_bright_spots_on_a_dark_ground_keep_their_light(denoiser):
    spots = np.zeros((160, 160))
    spots[40, 43] = spots[101, 118] = 1
    clean = ndimage.gaussian_filter(spots, 1.5)
    clean *= 30 / clean.max()
    noisy = with_noise(clean, 1)
    mean = denoiser.restore(noisy, 1).mean
    assert mean[clean > 5].sum() == pytest.approx(noisy[clean > 5].sum(), rel=0.02)
    assert mean[clean < 0.01].std() < 0.2


def test_repeated_texture_gains_from_its_own_patches(denoiser):
    rows, columns = np.indices((96, 96))
    clean = 128 + rows + 25 * np.sin(1.3 * columns + 0.9 * rows + 3 * np.sin(rows / 30))
    noisy, tree_alone = with_noise(clean), hdphmt.Denoiser(settings={"stages": ["patch-tree"]})
    alone = psnr(clean, tree_alone.restore(noisy, 25).mean)
    assert psnr(clean, denoiser.restore(noisy, 25).mean) > alone + 1.5


def test_colour_channels_help_each_other():
    clean = data.astronaut()[60:156, 170:266].astype(float)
    noisy = with_noise(clean)
    apart = np.moveaxis(hdphmt.denoise(np.moveaxis(noisy, 2, 0), 25, axes="QYX"), 0, 2)
    assert psnr(clean, hdphmt.denoise(noisy, 25, channel_axis=-1)) > psnr(clean, apart) + 1.5


def test_unrelated_channels_do_each_other_little_harm():
    clean = np.array([pywt.data.ascent()[y : y + 64, 250:314] for y in range(100, 420, 64)], float)
    noisy = with_noise(clean)
    apart = psnr(clean, hdphmt.denoise(noisy, 25))
    assert psnr(clean, hdphmt.denoise(noisy, 25, channel_axis=0)) > apart - 0.5


def test_correlated_noise_is_better_removed_when_it_is_known(denoiser):
    kernel = np.outer([1, 2, 1], [1, 2, 1]) / 6
    noisy = CLEAN + ndimage.convolve(with_noise(0 * CLEAN, 15), kernel, mode="wrap")
    noise = hdphmt.noise.CorrelatedNoise(spectrum=np.abs(np.fft.fft2(15 * kernel, (32, 32))) ** 2)
    known = denoiser.restore(noisy, noise=noise).mean
    assert psnr(CLEAN, known) > psnr(CLEAN, denoiser.restore(noisy, 15).mean) + 2
    tree_alone = hdphmt.denoise(noisy, noise=noise, settings={"stages": ["patch-tree"]})
    assert psnr(CLEAN, known) > psnr(CLEAN, tree_alone)


@pytest.mark.parametrize("shape", [(1, 2), (3, 50), (33, 35), (70, 9)])
def test_pictures_of_any_size_are_taken(denoiser, shape):
    found = denoiser.restore(NOISY[: shape[0], : shape[1]], 25)
    assert found.mean.shape == found.std.shape == shape
    assert np.abs(found.mean - NOISY[: shape[0], : shape[1]]).max() < 150 and found.std.min() > 0


@pytest.mark.parametrize("sigma", [1e-6, 0.01, 0.6])
def test_slight_noise_leaves_the_picture_nearly_alone(denoiser, sigma):
    noisy = with_noise(CLEAN[:64, :64], sigma)
    assert (denoiser.restore(noisy, sigma).mean - noisy).std() < max(sigma, 1e-4)


def test_threads_do_not_change_the_result():
    one, three = (hdphmt.Denoiser(n_jobs=n).restore(NOISY, 25).mean for n in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_the_reference_back_end_gives_the_same_picture():
    ours, theirs = (
        hdphmt.Denoiser("fast", backend=backend).restore(NOISY[:40, :48], 25).mean
        for backend in ("numba", "reference")
    )
    assert np.quantile(np.abs(ours - theirs), 0.9) < 0.05


@pytest.mark.parametrize("sigma", [10, 40])
def test_the_learned_correction_and_the_other_sizes_each_gain(sigma):
    """On average: either can lose a few hundredths of a dB on one picture."""
    pictures = [CLEAN, pywt.data.ascent()[200:328, 200:328], pywt.data.aero()[200:328, 200:328]]
    bare, default, best = (
        np.mean([psnr(p, hdphmt.denoise(with_noise(p, sigma), sigma, **options)) for p in pictures])
        for options in ({"settings": {"stages.1.correction": ""}}, {}, {"preset": "best"})
    )
    assert bare + 0.02 < default < best - 0.02


def test_the_correction_leaves_no_seam_between_its_bands(monkeypatch):
    noisy = with_noise(pywt.data.camera()[:300, 200:264].astype(float))
    whole = hdphmt.denoise(noisy, 25)
    monkeypatch.setattr("hdphmt_plugins.restore.groups.correction._BAND_ROWS", 1000)
    assert np.abs(hdphmt.denoise(noisy, 25) - whole).max() < 0.5
