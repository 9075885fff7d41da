"""The brightness of spots and of their background, which microscopists measure."""

import numpy as np
import pytest

import hdphmt

STAGES = ["patch-tree", "similar-patches", "spot-brightness"]


@pytest.mark.parametrize("width", [2, 5])
def test_the_stage_keeps_the_brightness_of_sparse_spots(width):
    rows, columns = np.indices((48, 48))
    distance = np.tile(np.hypot(rows - 23.3, columns - 24.4), (3, 3))
    noisy = np.random.default_rng(0).poisson(100 + 150 * 0.5 ** ((2 * distance / width) ** 2))
    clean = hdphmt.denoise(noisy, settings={"stages": STAGES})
    for region in (distance <= width / 2, distance > 10):
        assert clean[region].mean() == pytest.approx(noisy[region].mean(), rel=0.015)
    assert clean[distance > 10].std() < 2


def test_faint_spots_keep_their_light_or_have_wide_error_bars():
    rows, columns = np.indices((20, 20))
    spots = np.tile(np.exp(-((rows - 10) ** 2 + (columns - 10) ** 2) / (2 * 1.4**2)), (9, 9))
    noisy = np.random.default_rng(0).poisson(30 + 11 * spots)
    found, plain = (
        hdphmt.Denoiser("fast", settings=settings).restore(noisy)
        for settings in ({}, {"passes": ["half-size"]})
    )
    peaks = spots == 1
    assert (found.mean[peaks] - 30).mean() > max(0.65 * 11, 1.3 * (plain.mean[peaks] - 30).mean())
    assert np.mean(np.abs(found.mean - 41)[peaks] < 1.645 * found.std[peaks]) > 0.6
