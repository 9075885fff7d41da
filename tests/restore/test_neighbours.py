"""Stacks: what neighbouring planes must give, and what they must not do."""

import numpy as np
import pytest
import pywt
from scipy import ndimage

import hdphmt
from quick_denoiser import with_noise

FAST = hdphmt.Denoiser("fast")
FIELD = pywt.data.camera()[110:174, 220:284].astype(float)


def error(found, clean):
    return np.sqrt(np.mean((found - clean) ** 2))


def both(noisy, sigma=20, **options):
    """With the neighbours, and plane by plane."""
    return [FAST.restore(noisy, sigma, neighbours=n, **options) for n in (True, False)]


@pytest.mark.parametrize("drift", [0, 3])
def test_exposures_of_one_field_come_near_their_denoised_average(drift):
    canvas = pywt.data.camera()[100:184, 210:294].astype(float)
    steps = np.linspace(0, drift, 8)
    clean = np.stack([ndimage.shift(canvas, (step, -step / 2))[10:-10, 10:-10] for step in steps])
    averaged = FAST.restore(with_noise(FIELD, 30 / 8**0.5), 30 / 8**0.5).mean
    found = FAST.restore(with_noise(clean, 30), 30)
    assert error(found.mean, clean) < (1.2 if drift else 1.08) * error(averaged, FIELD)
    assert 0.85 < np.mean(np.abs(found.mean - clean) < 1.645 * found.std) < 0.97


def test_unrelated_planes_are_denoised_as_they_are_alone():
    pictures = pywt.data.camera(), pywt.data.ascent(), pywt.data.aero()
    clean = np.stack([picture[200:264, 200:264] for picture in pictures])
    together, alone = both(with_noise(clean, 20))
    assert error(together.mean, alone.mean) < 0.1 * error(alone.mean, clean)


def test_nothing_crosses_a_cut():
    clean = np.repeat([FIELD, pywt.data.aero()[200:264, 200:264]], 4, axis=0)
    noisy = with_noise(clean, 20)
    halves = np.concatenate([FAST.restore(half, 20).mean for half in (noisy[:4], noisy[4:])])
    found = FAST.restore(noisy, 20).mean
    assert error(found[3:5], clean[3:5]) < 1.03 * error(halves[3:5], clean[3:5])
    step = clean[4] - clean[3]
    assert np.abs(np.mean((found - halves)[3:5] * step, axis=(1, 2))).max() < 0.005 * np.mean(
        step**2
    )


def test_a_fixed_pattern_is_not_taken_for_the_picture():
    clean = np.repeat(FIELD[None], 8, axis=0)
    noise = with_noise(0 * clean, 14) + with_noise(0 * FIELD, 14, seed=1)
    together, alone = both(clean + noise)
    assert error(together.mean, clean) < 0.95 * error(alone.mean, clean)
    assert np.mean(np.abs(together.mean - clean) < 1.645 * together.std) > 0.83


@pytest.mark.parametrize("shape", [(3, 3, 48, 48), (5, 48, 48, 3), (6, 12, 60), (40, 32, 32)])
def test_neighbours_help_in_four_dimensions_in_colour_and_in_small_planes(shape):
    colour = shape[-1] == 3
    height, width = shape[-3:-1] if colour else shape[-2:]
    plane = FIELD[:height, :width]
    clean = np.broadcast_to(plane[..., None] * [1, 0.8, 0.5] if colour else plane, shape)
    noisy, axis = with_noise(clean, 20), -1 if colour else None
    together, alone = (
        hdphmt.denoise(noisy, 20, channel_axis=axis, preset="fast", neighbours=n)
        for n in (True, False)
    )
    assert error(together, clean) < 0.75 * error(alone, clean)


def test_missing_pixels_and_planes_stay_missing_and_harm_no_others():
    clean = np.repeat(FIELD[None], 7, axis=0)
    noisy = with_noise(clean, 20)
    whole = FAST.restore(noisy, 20).mean
    noisy[2, 20:44, 20:44] = noisy[5] = np.nan
    found, known = FAST.restore(noisy, 20).mean, np.isfinite(noisy)
    np.testing.assert_array_equal(np.isfinite(found), known)
    assert error(found[known], clean[known]) < 1.2 * error(whole, clean)
    behind = np.s_[[1, 3], 20:44, 20:44]
    assert error(found[behind], clean[behind]) < 1.25 * error(whole[behind], clean[behind])


def test_axes_that_are_named_unrelated_are_not_used():
    noisy = with_noise(np.repeat(FIELD[None, :32, :32], 3, axis=0), 20)
    alone = FAST.restore(noisy, 20, neighbours=False).mean
    np.testing.assert_array_equal(FAST.restore(noisy, 20, axes="QYX").mean, alone)
    assert error(FAST.restore(noisy, 20, axes="TYX").mean, alone) > 1


def test_a_flash_keeps_its_light_in_its_own_frame():
    cell = np.hypot(*np.mgrid[-32:32, -32:32]) <= 4
    clean = np.repeat((FIELD / 4 + 40 * cell)[None], 12, axis=0)
    clean[5, cell] += 80
    trace = FAST.restore(with_noise(clean, 20), 20).mean[:, cell].mean(axis=1)
    before, at, after = (trace - np.median(trace))[4:7] / 80
    assert at > 0.9
    assert max(before, after) < 0.05


def test_a_moving_spot_keeps_its_peak():
    frames, rows, columns = np.mgrid[:16, :64, :64]
    squares = (rows - 32) ** 2 + (columns - 16 - 2 * frames) ** 2
    clean = FIELD / 4 + 80 * np.exp(-squares / (2 * 1.5**2))
    together, alone = (
        np.mean((one.mean - clean)[squares == 0]) for one in both(with_noise(clean, 20))
    )
    assert abs(together) <= abs(alone) + 0.05 * 80
