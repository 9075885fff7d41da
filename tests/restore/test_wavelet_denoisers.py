"""The paper's transforms and its three denoisers."""

import numpy as np
import pytest
import pywt
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, signal
from skimage.metrics import structural_similarity

import hdphmt
from hdphmt._metrics import add_noise, psnr, ssim
from hdphmt_plugins.features.steerable import SteerablePyramid
from hdphmt_plugins.features.wavelet import Wavelet
from hdphmt_plugins.restore.wavelet_tree import posterior_mean

PRESETS = ["empirical-bayes", "transfer", "haar"]
QUICK = {"sampler.sweeps": 2, "sampler.burn_in": 1, "sampler.clean_rounds": 1, "stages.0.shifts": 1}
TRANSFORMS = [
    SteerablePyramid(levels=2),
    SteerablePyramid(levels=2, orientations=3),
    Wavelet(levels=2),
    Wavelet(family="db3", levels=2),
]
CLEAN = pywt.data.camera()[80:208, 180:308].astype(float)
NOISY = add_noise(CLEAN, 25, "camera")


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_inverse_restores_all_but_the_low_pass(transform):
    image = np.random.default_rng(0).standard_normal((64, 48))
    if isinstance(transform, Wavelet):
        coarse, *details = pywt.wavedec2(image, transform.family, "periodization", 2)
        image = pywt.waverec2([0 * coarse, *details], transform.family, "periodization")
    else:
        radius = np.hypot(np.fft.fftfreq(64)[:, None], np.fft.fftfreq(48))
        image = np.fft.ifft2(np.fft.fft2(image) * (radius > 1 / 8)).real
    assert_allclose(transform.inverse(transform.forward(image)), image, atol=1e-3)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("kernel", [np.ones((1, 1)), np.array([[1, 0.5, 0], [0, 0.7, 0.3]])])
def test_noise_covariance_is_that_of_transformed_noise(transform, kernel):
    noise = ndimage.convolve(
        np.random.default_rng(0).standard_normal((384, 384)), kernel, mode="wrap"
    )
    expected = transform.noise_covariance(signal.correlate2d(kernel, kernel))
    for level, covariance in zip(transform.forward(noise), expected, strict=True):
        measured = np.cov(level.reshape(-1, level.shape[-1]).T)
        assert_allclose(measured, covariance, atol=0.06 * covariance.max())


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_denoise_and_know_their_error(preset):
    restored = hdphmt.Denoiser(preset).restore(NOISY, 25)
    best_blur = max(psnr(CLEAN, ndimage.gaussian_filter(NOISY, width)) for width in (0.7, 1, 1.4))
    assert psnr(CLEAN, restored.mean) > best_blur + 1.5
    assert 0.6 < np.mean(restored.std**2) / np.mean((restored.mean - CLEAN) ** 2) < 1.6


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (2, 3), (33, 65)])
def test_any_size_comes_back_in_its_own_shape(preset, shape):
    result = hdphmt.denoise(NOISY[: shape[0], : shape[1]], 25, preset=preset, settings=QUICK)
    assert result.shape == shape
    assert np.isfinite(result).all()


@pytest.mark.parametrize("value", [0.0, 0.1, -3e7])
def test_a_constant_picture_is_unchanged(value):
    constant = np.full((9, 20), value)
    assert_array_equal(hdphmt.denoise(constant, 5, preset="empirical-bayes"), constant)


def test_units_and_threads_do_not_matter():
    def denoise(scale, offset, n_jobs=2):
        options = {"preset": "empirical-bayes", "n_jobs": n_jobs}
        return (hdphmt.denoise(scale * NOISY + offset, scale * 25, **options) - offset) / scale

    plain = denoise(1, 0)
    assert_array_equal(denoise(1, 0, n_jobs=1), plain)
    assert_allclose(denoise(2.0**-20, 0), plain, atol=1e-9)
    assert psnr(CLEAN, denoise(37.3, 5000)) == pytest.approx(psnr(CLEAN, plain), abs=0.05)


def test_the_reference_back_end_denoises_alike():
    settings = {**QUICK, "features.levels": 2, "stages.0.fitted_shifts": 1, "sampler.max_states": 4}
    options = {"preset": "haar", "settings": settings}
    fast, slow = (
        hdphmt.denoise(NOISY[:24, :24], 25, backend=b, **options) for b in ("numba", "reference")
    )
    assert_allclose(slow, fast, atol=0.05)


def test_a_prior_learned_from_like_pictures_beats_one_from_others():
    rng = np.random.default_rng(0)
    stripes = [np.tile(255 * rng.random(64), (64, 1)) for _ in range(9)]
    settings = {
        **QUICK,
        "features.levels": 3,
        "stages.0.prior_share": 100,
        "stages.0.training_trees": 64,
    }
    settings["stages.0.training"] = {"name": "blocked", "max_states": 8, "sweeps": 10}
    clean = stripes.pop()
    noisy = add_noise(clean, 60, "stripes")

    def score(pictures):
        return psnr(
            clean, hdphmt.Denoiser("haar", settings=settings).fit(pictures).restore(noisy, 60).mean
        )

    assert score(stripes) > score([picture.T for picture in stripes]) + 1


@pytest.mark.parametrize("shape", [(2**15,), (48, 64, 64)])
def test_wavelets_of_signals_and_volumes_invert_and_know_their_noise(shape):
    transform, taps = Wavelet(family="db2", levels=2), np.array([1, 0.6, -0.2])
    white = np.random.default_rng(0).standard_normal(shape)
    noise = ndimage.convolve1d(white, taps, mode="wrap")
    lags = np.correlate(taps, taps, "full").reshape((1,) * (len(shape) - 1) + (-1,))
    levels = transform.forward(noise)
    for level, covariance in zip(levels, transform.noise_covariance(lags), strict=True):
        nodes = level.reshape(-1, level.shape[-1])
        assert_allclose(nodes.T @ nodes / len(nodes), covariance, atol=0.08 * covariance.max())
    coarse, *details = pywt.wavedecn(noise, "db2", "periodization", 2)
    wanted = pywt.waverecn([0 * coarse, *details], "db2", "periodization")
    assert_allclose(transform.inverse(levels), wanted, atol=1e-4)


@pytest.mark.parametrize(("kind", "best", "worst"), [(0, "haar", "sym8"), (1, "sym8", "haar")])
def test_a_signal_gets_the_family_that_suits_it_and_honest_error_bars(kind, best, worst):
    rng, times = np.random.default_rng(0), np.arange(1024)
    steps = np.cumsum(6 * rng.normal(size=1024) * (rng.random(1024) < 0.01))
    clean = [steps, 9 * np.sin((times / 150) ** 2)][kind][None]
    noisy = rng.normal(clean)

    def restore(family):
        settings = {"features.family": family, "sampler.sweeps": 8, "stages.0.shifts": 8}
        return hdphmt.Denoiser("signal", settings=settings).restore(noisy, 1)

    chosen, good, bad = map(restore, ("auto", best, worst))
    errors = [np.std(each.mean - clean) for each in (chosen, good, bad)]
    assert errors[0] < min(1.1 * errors[1], 0.85 * errors[2], 0.35)
    assert 0.8 < np.mean(np.abs(chosen.mean - clean) < 1.645 * chosen.std) < 0.98


def test_haar_uses_a_volumes_depth():
    clean = np.array([CLEAN[at // 4 :, 40:72][:32] for at in range(16)])
    noisy, settings = add_noise(clean, 25, "pan"), {"sampler.sweeps": 6, "stages.0.shifts": 2}
    settings |= {"features.levels": 3, "sampler.max_states": 8, "sampler.clean_rounds": 2}
    options = {"axes": "ZYX", "preset": "haar", "settings": settings}
    apart = hdphmt.denoise(noisy[:4], 25, neighbours=False, **options)
    assert psnr(clean[:4], hdphmt.denoise(noisy, 25, **options)[:4]) > psnr(clean[:4], apart) + 1.5


def test_mixing_the_filters_first_equals_the_emissions_own_moments(monkeypatch):
    denoiser = hdphmt.Denoiser("haar", settings=QUICK | {"topology.complete": True})
    fast = denoiser.restore(NOISY[:32, :32], 25)
    monkeypatch.setattr(posterior_mean, "is_wiener", lambda _: False)
    plain = denoiser.restore(NOISY[:32, :32], 25)
    assert_allclose([fast.mean, fast.std], [plain.mean, plain.std], atol=0.01)
    assert np.std(fast.mean - CLEAN[:32, :32]) < 15


def test_ssim_equals_scikit_images():
    expected = structural_similarity(
        CLEAN,
        NOISY.clip(0, 255),
        data_range=255,
        gaussian_weights=True,
        use_sample_covariance=False,
    )
    assert ssim(CLEAN, NOISY) == pytest.approx(expected, abs=1e-9)


def test_bytes_read_into_one_buffer_teach_the_same_as_floats():
    pictures, buffer = [CLEAN[:64, :64], CLEAN[64:, 64:]], np.empty((64, 64), np.uint8)

    def read():
        for picture in pictures:
            buffer[:] = picture
            yield buffer

    settings = {**QUICK, "features.levels": 3}
    settings["stages.0.training"] = {"name": "blocked", "max_states": 8, "sweeps": 2}
    first, second = (
        hdphmt.Denoiser("haar", settings=settings).fit(source).restore(NOISY, 25).mean
        for source in (pictures, read())
    )
    assert_array_equal(first, second)
