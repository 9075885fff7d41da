"""What people measure keeps its size or has wide error bars, and nothing is invented."""

import numpy as np
import pytest
import pywt.data
from scipy import ndimage

import hdphmt
from hdphmt.noise import PoissonGaussianNoise

FAST = hdphmt.Denoiser("fast")
PHOTONS = PoissonGaussianNoise(gain=1)
rng = np.random.default_rng


def covered(found, clean):
    return np.abs(found.mean - clean) < 1.645 * found.std


@pytest.mark.parametrize("width", [2, 5])
def test_sparse_spots_keep_their_brightness(width):
    rows, columns = np.indices((48, 48))
    distance = np.tile(np.hypot(rows - 23.3, columns - 24.4), (3, 3))
    noisy = rng(0).poisson(100 + 150 * 0.5 ** ((2 * distance / width) ** 2))
    clean = hdphmt.denoise(noisy)
    for region in (distance <= width / 2, distance > 10):
        assert clean[region].mean() == pytest.approx(noisy[region].mean(), rel=0.015)
    assert clean[distance > 10].std() < 2


def test_faint_spots_have_wide_error_bars():
    rows, columns = np.indices((20, 20))
    spots = np.tile(np.exp(-((rows - 10) ** 2 + (columns - 10) ** 2) / (2 * 1.4**2)), (9, 9))
    found = FAST.restore(rng(0).poisson(30 + 11 * spots))
    assert covered(found, 30 + 11 * spots)[spots == 1].mean() > 0.6
    assert np.median(found.std) < 0.5 * np.median(found.std[spots == 1])


def test_faint_transients_keep_their_size_within_their_error_bars():
    cells = np.hypot(*(np.indices((80, 80)) % 20 - 10)) < 5
    numbers = np.add.outer(np.arange(80) // 20 * 4, np.arange(80) // 20)
    since = np.arange(30)[:, None, None] - rng(0).integers(4, 26, 16)[numbers]
    clean = 3 + cells * (2 + 1.6 * np.where(since >= 0, np.exp(-np.abs(since) / 3), 0))
    found, onsets = FAST.restore(rng(1).poisson(clean), noise=PHOTONS), cells & (since == 0)
    assert found.mean[onsets].mean() - found.mean[cells & (since == -3)].mean() > 0.65 * 1.6
    assert covered(found, clean)[onsets].mean() > 0.75


def test_frames_keep_their_differences_in_contrast():
    phases = 40 * ndimage.gaussian_filter(rng(0).normal(size=(48, 48)), 3)
    pattern = np.cos(rng(1).uniform(0, 6, (20, 1, 1)) + phases)
    clean = pywt.data.camera()[100:148, 200:248] / 3 + 11 * pattern
    found = FAST.restore(rng(2).normal(clean, 12), 12).mean
    changes = [one - one.mean(axis=0) for one in (found, clean)]
    assert np.sum(changes[0] * pattern) > 0.85 * np.sum(changes[1] * pattern)
    assert np.std(found - clean) < 5


NOISES = {
    "white": lambda shape: rng(0).normal(size=shape),
    "photons": lambda shape: rng(0).poisson(1.0, shape),
    "pulses": lambda shape: rng(0).gamma(rng(1).poisson(2.0, shape)) / 2,
    "heavy tails": lambda shape: rng(0).standard_t(3, shape) / 3**0.5,
}


@pytest.mark.parametrize("shape", [(192, 192), (10, 64, 64)])
@pytest.mark.parametrize("kind", NOISES)
def test_noise_alone_leaves_no_spot(kind, shape):
    noisy = NOISES[kind](shape)
    assert np.abs(FAST.restore(noisy).mean - noisy.mean()).max() < 0.6


@pytest.mark.parametrize("key", ["stages", "passes"])
def test_a_stage_that_is_gone_is_refused_with_the_remedy(key):
    name = "spot-brightness" if key == "stages" else "faint-spots"
    with pytest.raises(hdphmt.Error, match=f"Take it out of {key}"):
        hdphmt.Denoiser(settings={key: [name]})
