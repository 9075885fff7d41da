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
