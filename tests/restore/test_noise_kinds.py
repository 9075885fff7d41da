"""Noise that varies, stripes, magnitudes and mosaics; outliers; and the check on the result."""

import subprocess
import sys

import numpy as np
import pytest
import pywt.data
import skimage.data
from scipy import ndimage

import hdphmt
from hdphmt import noise as models
from hdphmt_plugins.restore.filling import filled

PHOTO = pywt.data.camera()[60:252, 130:322].astype(float)
FAST = hdphmt.Denoiser("fast")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def loss(noisy, clean, truth, name):
    """In dB, of estimating the noise, which must be found to be of the kind `name`."""
    found, known = FAST.restore(noisy), FAST.restore(noisy, noise=truth)
    assert found.noise.name == name
    assert np.std(known.mean - clean) < 0.7 * np.std(noisy - clean)
    return 10 * np.log10(np.mean((found.mean - clean) ** 2) / np.mean((known.mean - clean) ** 2))


def test_noise_that_varies_across_the_frame(rng):
    field = np.linspace(5, 25, 192) * np.ones((192, 1))
    truth = models.VaryingNoise(base=models.WhiteNoise(sigma=1), field=field)
    assert loss(rng.normal(PHOTO, field), PHOTO, truth, "varying") < 0.5


def test_detectors_that_take_the_planes_in_turn(rng):
    clean, sigmas = np.stack([PHOTO[:96, :96]] * 4), np.array([10, 30] * 2)[:, None, None]
    truth = models.InterleavedNoise(detectors=[models.WhiteNoise(sigma=s) for s in (10, 30)])
    assert loss(rng.normal(clean, sigmas), clean, truth, "interleaved") < 0.4


@pytest.mark.parametrize("sigmas", [[5, 20], [10, 10, 10, 30]])
def test_one_plane_that_is_noisier_than_the_rest(rng, sigmas):
    clean = np.stack([PHOTO[:128, :128]] * len(sigmas))
    noisy = rng.normal(clean, np.array(sigmas)[:, None, None])
    together, alone = FAST.restore(noisy).mean[-1], FAST.restore(noisy[-1], sigmas[-1]).mean
    assert np.std(together - clean[-1]) < 1.2 * np.std(alone - clean[-1])


def test_stripes(rng):
    noisy = rng.normal(PHOTO, 12) + rng.normal(0, 8, 192)
    truth = models.StripedNoise(base=models.WhiteNoise(sigma=12), row_sigma=0, column_sigma=8)
    assert loss(noisy, PHOTO, truth, "striped") < 0.4


def test_a_mosaic(rng):
    clean = PHOTO * np.tile([[0.5, 1], [1, 0.3]], (96, 96))
    truth = models.MosaicNoise(base=models.WhiteNoise(sigma=10))
    assert loss(rng.normal(clean, 10), clean, truth, "mosaic") < 0.6


def test_magnitudes_lose_their_bias(rng):
    disc = np.hypot(*np.ogrid[-80:80, -80:80]) < 50
    found = FAST.restore(np.hypot(rng.normal(60 * disc, 20), rng.normal(0 * disc, 20)))
    assert found.noise.name == "rician"
    assert found.mean[ndimage.binary_erosion(disc, iterations=4)].mean() == pytest.approx(60, 0.02)
    assert np.median(found.mean[~disc]) < 6


@pytest.mark.parametrize("texture", ["gravel", "grass", "brick"])
def test_texture_is_not_noise_and_the_user_is_told(texture):
    clean = getattr(skimage.data, texture)()
    with pytest.warns(UserWarning, match="no noise was found.*--sigma"):
        np.testing.assert_array_equal(FAST.restore(clean).mean, clean)


def test_a_wrong_sigma_is_warned_of(rng):
    with pytest.warns(UserWarning, match="than the noise that was assumed. Leave out --sigma"):
        FAST.restore(rng.normal(PHOTO, 5), 30)


@pytest.mark.parametrize("extreme", [-3e38, 65535])
def test_outliers_affect_only_themselves_and_can_be_replaced(rng, extreme):
    noisy, is_hot = rng.normal(PHOTO, 12).astype(np.float32), rng.random(PHOTO.shape) < 0.002
    expected = np.std(FAST.restore(noisy).mean - PHOTO)
    noisy[is_hot] = extreme
    kept, replaced = (FAST.restore(noisy, hot_pixels=flag).mean for flag in (False, True))
    assert (kept[is_hot] == np.float32(extreme)).all()
    assert max(np.std((kept - PHOTO)[~is_hot]), np.std(replaced - PHOTO)) < 1.04 * expected


def test_a_photomultipliers_tall_pulses_are_denoised(rng):
    noisy = 4 * rng.gamma(rng.poisson(0.6, (256, 256)))
    assert FAST.restore(noisy).mean.max() < noisy.max() / 2


def test_a_specimen_in_a_large_empty_frame(rng):
    frame, box = np.zeros((1500, 1500), np.float32), np.s_[1100:1292, 200:392]
    frame[box] = rng.normal(PHOTO + 100, 15)
    assert hdphmt.Denoiser("fast", settings={"stages.0.shifts": 1}).restore(
        frame
    ).noise.sigma == pytest.approx(15, rel=0.08)


def test_few_photons_leave_no_specks_below_the_offset(rng):
    noisy = 50 + rng.normal(3 * rng.poisson(0.4, (160, 160)), 4)
    noise = models.PoissonGaussianNoise(gain=3, offset=50, read_sigma=4)
    assert FAST.restore(noisy, noise=noise).mean.min() > 49


@pytest.mark.parametrize("is_colour", [False, True])
@pytest.mark.parametrize("kind", ["correlated", "photons"])
def test_the_interval_covers(rng, kind, is_colour):
    clean = skimage.data.coffee()[100:260, 200:360].astype(float)
    clean = clean if is_colour else clean.mean(axis=2)
    noise = ndimage.gaussian_filter(rng.normal(0, 45, clean.shape), 0.7, axes=(0, 1))
    noisy = clean + noise if kind == "correlated" else 5 * rng.poisson(clean / 5)
    found = hdphmt.Denoiser(channel_axis=-1 if is_colour else None).restore(noisy)
    assert 0.84 < np.mean(np.abs(found.mean - clean) < 1.645 * found.std) < 0.965


def test_a_few_holes_are_filled_as_many_are(rng):
    pixels, holes = rng.normal(size=(2, 40, 60)), np.zeros((2, 40, 60), bool)
    holes[0, 0, 0] = holes[1, 7, 8:10] = holes[0, 39, 5] = True
    more = holes | (np.arange(60) > 40)
    few, many = (filled(np.where(one, np.nan, pixels), one) for one in (holes, more))
    np.testing.assert_allclose(few[..., :30], many[..., :30])


def test_denoising_imports_no_slow_part_of_scipy():
    code = "import sys, hdphmt; hdphmt.Denoiser('fast'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "hdphmt_plugins.builtin" in loaded.split()
    assert not {"scipy.signal", "scipy.stats", "scipy.optimize"} & set(loaded.split())


def photographed(rng, scene):
    """With fine noise in the luma and blotches in the colours, as a camera leaves them."""
    widths, sizes = np.array([0.6, 2, 2]), np.array([4, 2.5, 2.5])
    parts = [ndimage.gaussian_filter(rng.normal(size=scene.shape[:2]), one) for one in widths]
    noise = np.dstack([size * part / part.std() for size, part in zip(sizes, parts, strict=True)])
    return (scene + noise @ [[1, 1, 1], [0, -0.34, 1.77], [1.4, -0.71, 0]]).round().astype("u1")


def test_texture_from_edge_to_edge_is_kept_in_a_photograph():
    rng = np.random.default_rng(0)
    relief = ndimage.gaussian_filter(rng.normal(size=(192, 192)), 1.3)
    scene = np.exp(0.06 * relief / relief.std())[..., None] * [170, 140, 100]
    noisy = photographed(rng, scene)
    found = hdphmt.Denoiser("fast", channel_axis=-1).restore(noisy, noise="camera")
    assert np.std(found.mean - scene) < np.std(noisy - scene)
