"""The noise models' estimates, on a photograph with simulated noise."""

import numpy as np
import pytest
import pywt
from scipy import ndimage

from hdphmt.noise import CorrelatedNoise, CorrelatedPoissonGaussianNoise, PoissonGaussianNoise
from hdphmt_core import NoiseModel, build, resolve

PHOTO = pywt.data.camera()[60:380, 130:450].astype(float)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def estimated(noisy, model="auto"):
    return resolve(NoiseModel, model).estimate(noisy.reshape(1, -1, *noisy.shape[-2:]))


def blurred(noise, width):
    energy = np.linalg.norm(ndimage.gaussian_filter(np.pad([[1.0]], 10), width))
    return ndimage.gaussian_filter(noise, width, axes=(-2, -1), mode="wrap") / energy


def neighbour_correlation(noise):
    return np.mean(noise[..., 1:] * noise[..., :-1]) / noise.var()


@pytest.mark.parametrize("sigma", [5, 15, 50])
def test_white_noise_is_recognised_and_measured(rng, sigma):
    found = estimated(PHOTO + rng.normal(0, sigma, PHOTO.shape))  # it has grain of its own
    assert (found.name, found.sigma) == ("white", pytest.approx(np.hypot(sigma, 1.3), rel=0.04))


def test_each_channel_has_its_own_level(rng):
    sigmas = np.array([8, 16, 30])
    found = estimated(PHOTO + sigmas[:, None, None] * rng.normal(size=(3, *PHOTO.shape)))
    assert (found.name, found.channel_sigmas) == ("white", pytest.approx(sigmas, rel=0.05))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("width", [0.52, 0.85])
def test_correlated_noise_is_recognised_and_measured(rng, width, channels):
    noise = blurred(rng.normal(0, 20, (channels, *PHOTO.shape)), width)
    found = estimated(PHOTO + noise)
    assert (found.name, found.sigma) == ("correlated", pytest.approx(20, rel=0.1))
    assert found.correlation == pytest.approx(neighbour_correlation(noise), abs=0.04)


def test_correlation_between_channels_is_measured(rng):
    noise = rng.normal(0, 12, PHOTO.shape) + rng.normal(0, 6, (3, *PHOTO.shape))
    covariance = estimated(PHOTO + noise).record.covariance
    centre = covariance.shape[-1] // 2
    np.testing.assert_allclose(covariance[..., centre, centre], 144 + 36 * np.eye(3), rtol=0.15)


@pytest.mark.parametrize("peak", [10, 100])
def test_photon_noise_is_recognised_and_measured(rng, peak):
    gain = 255 / peak
    found = estimated(gain * rng.poisson(PHOTO / gain) + rng.normal(100, 2, PHOTO.shape))
    assert (found.name, found.gain) == ("poisson-gaussian", pytest.approx(gain, rel=0.1))
    assert found.offset == pytest.approx(100, abs=8)


def test_filtered_photon_noise_is_recognised_and_measured(rng):
    found = estimated(PHOTO + blurred(4 * rng.poisson(PHOTO / 4) - PHOTO, 0.7))
    assert (found.name, found.gain) == ("correlated-poisson-gaussian", pytest.approx(4, rel=0.15))


def test_noise_that_peaks_in_the_midtones_is_made_level(rng):
    ramp = np.tile(np.linspace(20, 235, 320), (320, 1))
    noisy = ramp + (2 + 8 * np.sin(np.pi * ramp / 255) ** 2) * blurred(
        rng.normal(size=ramp.shape), 0.7
    )
    found = estimated(noisy, "camera")
    residual = found.stabilise(noisy[None])[0] - found.stabilise(ramp[None])[0]
    deviations = [strip.std() for strip in np.hsplit(residual, 8)]
    assert deviations == pytest.approx(8 * [found.sigma], rel=0.2)


def test_a_clean_photograph_has_next_to_no_noise():
    assert estimated(PHOTO).sigma < 1.4


@pytest.mark.parametrize("photons", [0.2, 1, 5, 300])
def test_the_inverse_is_unbiased(rng, photons):
    noisy = 3.0 * rng.poisson(photons, (1, 500, 500)) + 10
    model = estimated(noisy, PoissonGaussianNoise(gain=3, offset=10))
    mean = model.stabilise(noisy).mean(axis=(1, 2))
    clean, _ = model.record.curves[0].inverse(mean)
    assert (clean - 10) / 3 == pytest.approx(photons, rel=0.01)


def test_a_given_spectrum_is_the_autocovariance(rng):
    kernel = np.array([[1.0, 2.0], [0.0, 3.0]])
    power = np.abs(np.fft.fft2(kernel, (16, 16))) ** 2
    found = estimated(PHOTO, CorrelatedNoise(spectrum=power))
    np.testing.assert_allclose(
        found.autocovariance(1)[0, 0, 6:9, 6:9], [[3, 6, 0], [2, 14, 2], [0, 6, 3]], atol=1e-9
    )
    both = estimated(
        np.full((40, 40), 50.0), CorrelatedPoissonGaussianNoise(gain=2, spectrum=power)
    )
    assert (both.sigma, both.correlation) == pytest.approx((10, 4 / 14))


def test_settings_come_from_a_config_and_are_checked():
    model = build(NoiseModel, {"name": "poisson-gaussian", "gain": [1, 2.5], "offset": 100})
    assert (model.gain, model.offset) == ((1.0, 2.5), 100.0)
    for bad in ({"gain": -1}, {"gain": "high"}):
        with pytest.raises(ValueError, match="gain"):
            build(NoiseModel, {"name": "poisson-gaussian", **bad})
    with pytest.raises(ValueError, match="spectrum"):
        CorrelatedNoise(spectrum=[[1, -1]])


@pytest.mark.parametrize("model", [PoissonGaussianNoise(gain=1e-12, read_sigma=1e-4), "camera"])
def test_stabilising_is_undone_however_faint_the_noise(rng, model):
    noisy = rng.normal(PHOTO, 1e-4)[None]
    found = estimated(noisy, model)
    undone, _ = found.undo(found.stabilise(noisy), np.zeros_like(noisy), noisy)
    np.testing.assert_allclose(undone, noisy, atol=found.sigma)


def test_dithered_pictures_and_icons_have_no_noise(rng):
    dithered = 255.0 * (rng.uniform(0, 255, PHOTO.shape) < PHOTO)
    icon = np.kron(rng.integers(0, 256, (32, 8)), np.ones((1, 4)))
    assert estimated(dithered).sigma == estimated(icon).sigma == 0
    assert estimated(rng.normal(np.ones_like(icon), 5)).sigma == pytest.approx(5, rel=0.15)


def test_an_instruments_faint_noise_is_not_taken_for_grain(rng):
    found = estimated(rng.normal(16 * ndimage.gaussian_filter(PHOTO, 0.8), 20).round())
    assert found.sigma == pytest.approx(20, rel=0.25)


def test_a_smooth_tissue_that_fills_the_frame_is_not_noise(rng):
    tissue = 1000 + 300 * blurred(rng.normal(size=(160, 160)), 1.5)
    assert estimated(rng.normal(tissue, 8)).sigma < 20
    assert estimated(tissue, "correlated").sigma > 150
