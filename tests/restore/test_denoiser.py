"""`hdphmt.denoise` and `Denoiser.restore`: shapes, units, holes, tiles and stacks."""

import numpy as np
import pytest
from scipy import ndimage

import hdphmt
from hdphmt._io.array_stack import NamedArray
from hdphmt.noise import PoissonGaussianNoise, WhiteNoise
from hdphmt_plugins.restore.blocks import windows
from quick_denoiser import QUICK, scene, with_noise

NOISES = [
    "auto",
    "white",
    "correlated",
    "poisson-gaussian",
    "correlated-poisson-gaussian",
    "camera",
]


def denoise(noisy, sigma=None, **options):
    return hdphmt.denoise(noisy, sigma, **(QUICK | options))


def restore(noisy, channel_axis=None, **options):
    return hdphmt.Denoiser(channel_axis=channel_axis, **QUICK).restore(noisy, **options)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (2, 3), (9, 8), (33, 31), (2, 1, 40, 41)])
def test_any_size_comes_back_in_its_shape(shape, noise):
    result = restore(with_noise(np.full(shape, 50.0)), noise=noise)
    assert result.mean.shape == result.std.shape == shape
    assert np.isfinite(result.mean).all() and np.isfinite(result.std).all()


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("value", [0.0, 0.1, np.nan])
@pytest.mark.parametrize("side", [10, 40])
def test_a_constant_picture_is_unchanged(value, noise, side):
    picture = np.full((side, side), value)
    np.testing.assert_array_equal(denoise(picture, noise=noise), picture)
    np.testing.assert_array_equal(denoise(picture, 5), picture)


@pytest.mark.parametrize("noise", NOISES)
def test_units_do_not_matter(noise):
    noisy = np.random.default_rng(0).poisson(scene() / 4) * 4.0
    expected = denoise(noisy, noise=noise)
    for factor in (2.0**-60, 2.0**40):
        np.testing.assert_allclose(denoise(noisy * factor, noise=noise) / factor, expected, 1e-7)
    shifted = (denoise(noisy * 3.7 - 1e5, noise=noise) + 1e5) / 3.7
    assert np.std(shifted - expected) < 0.05 * np.std(expected - scene())


def test_the_found_noise_can_be_passed_back():
    noisy = np.random.default_rng(0).poisson(scene() / 4).astype(np.uint8)
    first = restore(noisy)
    assert first.noise.name == "poisson-gaussian" and first.mean.dtype == np.float32
    np.testing.assert_array_equal(denoise(noisy, noise=first.noise), first.mean)
    assert restore(noisy, sigma=3).noise.sigma == 3


def test_the_channel_axis_may_be_anywhere_and_threads_change_nothing():
    noisy = with_noise(np.broadcast_to(scene(48, 40), (4, 3, 48, 40)))
    expected = denoise(noisy, channel_axis=1, n_jobs=1)
    assert np.std(expected - scene(48, 40)) < 7
    for axis in (0, -1):
        moved = denoise(np.moveaxis(noisy, 1, axis), channel_axis=axis, n_jobs=3)
        np.testing.assert_allclose(np.moveaxis(moved, axis, 1), expected, 1e-9)


def test_grey_saved_as_colour_gives_the_grey_result():
    noisy = with_noise(scene())
    np.testing.assert_array_equal(
        denoise(np.dstack(3 * [noisy]), channel_axis=-1), np.dstack(3 * [denoise(noisy)])
    )


@pytest.mark.parametrize("noise", NOISES)
def test_an_empty_channel_stays_empty_and_spoils_no_other(noise):
    noisy = np.stack([with_noise(scene()), np.zeros_like(scene()), with_noise(scene(), 20, 1)])
    result = restore(noisy, 0, noise=noise)
    assert not result.mean[1].any()
    assert result.noise.channel_sigmas == pytest.approx((10, 0, 20), rel=0.1, abs=1e-3)


@pytest.mark.parametrize("share", [0.001, 0.2])
def test_missing_pixels_stay_missing_and_do_not_spread(share):
    noisy = with_noise(scene())
    missing = np.random.default_rng(1).random(noisy.shape) < share
    missing[20:60, 90:] = True
    holed = np.where(missing, np.nan, noisy)
    result = restore(holed)
    np.testing.assert_array_equal(np.isnan(result.mean), missing)
    np.testing.assert_array_equal(np.isnan(result.std), missing)
    assert result.noise.sigma == pytest.approx(10, rel=0.07)
    assert np.nanstd(result.mean - scene()) < 1.4 * np.std(denoise(noisy) - scene())


@pytest.mark.parametrize("value", [0, 100, -9999])
def test_a_mask_stays_and_does_not_bias_the_noise(value):
    rows, columns = np.indices(scene().shape)
    mask = rows + 3 * columns < 200
    result = restore(np.where(mask, value, with_noise(scene())))
    assert (result.mean[mask] == value).all() and not result.std[mask].any()
    assert result.noise.sigma == pytest.approx(10, rel=0.05)
    rim = ~mask & (rows + 3 * columns < 210)
    assert np.sqrt(np.mean((result.mean - scene())[rim] ** 2)) < 6


@pytest.mark.parametrize("photons", [0.05, 0.3, 2])
@pytest.mark.parametrize("multiplier", [False, True])
def test_scattered_zeros_are_data_and_dim_backgrounds_keep_their_brightness(photons, multiplier):
    rng = np.random.default_rng(0)
    clean = np.full((256, 256), float(photons))
    clean[:, 192:] += np.linspace(3, 30, 256)[:, None]
    counts = rng.poisson(clean)
    noisy = rng.gamma(3 * counts, 1 / 3) if multiplier else counts
    background = denoise(noisy)[:, :170]
    assert background.mean() == pytest.approx(noisy[:, :170].mean(), rel=0.02)
    assert background.std() < 0.5 * noisy[:, :170].std()


def test_clipping_does_not_brighten_the_shadows():
    clean = np.where(np.arange(160) < 60, 8.0, scene())
    noisy = np.clip(with_noise(clean, 25), 0, 255).round()
    assert noisy[:, :55].mean() > 14
    result = restore(noisy)
    assert result.noise.sigma == pytest.approx(25, rel=0.05)
    assert result.mean[:, :55].mean() == pytest.approx(8, abs=1)


def test_tiles_give_the_whole_pictures_result():
    noisy = with_noise(scene(420, 333))
    tiled = hdphmt.Denoiser("haar", settings=QUICK["settings"] | {"tile": 128}).restore(noisy)
    whole = restore(noisy)
    np.testing.assert_allclose(tiled.mean, whole.mean, atol=1e-8)
    np.testing.assert_allclose(tiled.std, whole.std, atol=1e-6)


def test_tiles_that_run_together_give_the_same_as_in_turn():
    noisy, tiles = with_noise(scene(420, 333)), {"tile": 128}
    one, two = (hdphmt.Denoiser("fast", settings=tiles, n_jobs=n).restore(noisy) for n in (1, 2))
    np.testing.assert_array_equal(one.mean, two.mean)
    np.testing.assert_array_equal(one.std, two.std)


def test_a_stack_with_blank_planes_is_measured_on_the_others():
    stack = np.zeros((40, 64, 64))
    stack[17] = with_noise(scene(64, 64))
    assert restore(stack).noise.sigma == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize(
    ("noisy", "options", "cause"),
    [
        (scene(), {"sigma": -1}, "sigma"),
        (scene(), {"sigma": np.nan}, "sigma"),
        (scene(), {"sigma": "25"}, "sigma"),
        (scene(), {"sigma": 2, "noise": WhiteNoise(sigma=3)}, "not both"),
        (scene(), {"sigma": 2, "noise": "poisson-gaussian"}, "not both"),
        (scene(), {"noise": "poison-gaussian"}, "poisson-gaussian"),
        (scene(), {"noise": PoissonGaussianNoise(gain=(1, 2))}, "2 values"),
        (scene(), {"data_range": 0}, "data_range"),
        (scene(), {"channel_axis": -1}, "channel_axis"),
        (np.zeros((0, 5)), {}, "empty"),
        (np.zeros(()), {}, "two axes"),
        (np.zeros((5, 5, 3)), {}, "channel_axis"),
        (np.zeros((2, 5, 5, 3)), {}, "channel_axis"),
        (np.zeros((5, 5, 300)), {"channel_axis": -1}, "limit"),
        (np.zeros((5, 5), str), {}, "numbers"),
        ([[1, 2], [3]], {}, "rectangular"),
        ("photo.png", {}, "array"),
    ],
)
def test_bad_input_is_refused_with_its_cause(noisy, options, cause):
    with pytest.raises(hdphmt.Error, match=cause) as refusal:
        denoise(noisy, **options)
    assert isinstance(refusal.value, ValueError)


def test_a_soft_picture_gains_from_half_size_and_keeps_its_sharp_spot():
    rng = np.random.default_rng(0)
    clean = 20 * np.exp(3 * ndimage.gaussian_filter(rng.normal(size=(128, 127)), 2))
    clean[60, 60] = 300
    noisy = rng.poisson(clean)
    both = hdphmt.denoise(noisy, noise=PoissonGaussianNoise(gain=1), preset="fast")
    alone = hdphmt.denoise(
        noisy, noise=PoissonGaussianNoise(gain=1), preset="fast", settings={"passes": []}
    )
    assert np.std(both - clean) < 0.98 * np.std(alone - clean)
    assert both[60, 60] == pytest.approx(alone[60, 60], rel=0.01)


def test_a_last_axis_of_one_is_a_grey_channel():
    noisy = with_noise(scene())
    np.testing.assert_array_equal(denoise(noisy[..., None]), denoise(noisy)[..., None], strict=True)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: hdphmt.Denoiser("prior.npz"), "hdphmt.load"),
        (lambda: hdphmt.Denoiser(settings="tile=512"), "must be a dict"),
        (lambda: hdphmt.Denoiser(settings={"noise": {"name": "auto", "gain": 2}}), "noise 'auto'"),
        (lambda: hdphmt.Denoiser().fit("clean/"), "takes a folder"),
    ],
)
def test_a_likely_slip_is_given_its_remedy(call, cause):
    with pytest.raises(hdphmt.Error, match=cause):
        call()


@pytest.mark.parametrize("shape", [(1,), (38,), (39,), (200,), (70, 45), (3, 90, 2)])
def test_windows_give_each_plane_a_weight_of_one(shape):
    stack = NamedArray.checked(np.zeros((*shape, 8, 8)), None, None).stack(None)
    totals = np.zeros(stack.count)
    for window in windows(stack, stack.related_axes):
        assert window.numbers.size <= 38**2
        totals[window.numbers] += window.weights
    np.testing.assert_allclose(totals, 1)


def test_the_half_size_pass_runs_only_if_the_preset_names_it():
    noisy = np.random.default_rng(0).poisson(np.outer(np.hanning(64), np.hanning(64)) * 20 + 1)
    results = [
        hdphmt.denoise(noisy, noise=PoissonGaussianNoise(gain=1), preset="fast", settings=settings)
        for settings in ({}, {"passes": ["half-size"]}, {"passes": []})
    ]
    np.testing.assert_array_equal(results[0], results[1])
    assert not np.allclose(results[0], results[2])
