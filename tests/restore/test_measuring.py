"""Calibrating a detector, maps of the noise, and measuring regions."""

import pickle

import numpy as np
import pytest
import pywt.data
from scipy import ndimage

import hdphmt
from hdphmt import noise as models
from hdphmt_plugins.restore.noise.calibration import calibration_text

FAST = hdphmt.Denoiser("fast")
SCENE = 20 + 2.0 * pywt.data.camera()[100:228, 180:308]
ROWS, COLUMNS = np.indices((160, 160))
CELLS = (np.hypot(ROWS % 10 - 5, COLUMNS % 10 - 5) < 3.5) * (ROWS // 10 * 16 + COLUMNS // 10 + 1)
rng = np.random.default_rng


def exposed(scene, seed=0):
    return rng(seed).normal(3 * rng(seed + 1).poisson(scene) + 100, 4)


def correlated(shape, seed=0):
    noise = ndimage.gaussian_filter(rng(seed).normal(size=shape), 0.7, axes=(-2, -1))
    return noise / noise.std()


def test_repeats_give_the_gain_whatever_else_is_pooled():
    texture = exposed(300 + 100 * correlated((3, 150, 140)).clip(-2))
    frames = exposed(np.repeat([SCENE], 8, axis=0)), exposed(np.zeros((4, 64, 64)))
    found = hdphmt.calibrate([*texture, *frames])
    assert (found.name, found.gain) == ("poisson-gaussian", pytest.approx(3, rel=0.05))
    assert (found.offset, found.read_sigma) == pytest.approx((100, 4), abs=2)


KINDS = {
    "poisson-gaussian": lambda: exposed(SCENE),
    "correlated": lambda: SCENE + 20 * correlated(SCENE.shape),
    "varying": lambda: rng(0).normal(SCENE, np.linspace(5, 30, 128)),
    "striped": lambda: rng(0).normal(SCENE, 10) + rng(1).normal(0, 6, 128),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_calibration_gives_the_result_of_the_one_in_memory(kind, tmp_path):
    noisy, file = KINDS[kind](), tmp_path / "camera.toml"
    model = hdphmt.calibrate([noisy], noise=kind)
    file.write_text(calibration_text(model))
    saved, held = (FAST.restore(noisy, noise=one).mean for one in (file, model))
    np.testing.assert_allclose(saved, held, atol=1e-6)
    assert np.std(saved - noisy) > 4


def test_a_calibration_is_refused_or_doubted_where_it_does_not_fit(tmp_path):
    model, file = hdphmt.calibrate([exposed(SCENE)]), tmp_path / "camera.toml"
    with pytest.warns(UserWarning, match="weaker than the noise"):
        FAST.restore(rng(0).normal(3 * SCENE, 5), noise=model)
    file.write_text(calibration_text(model).replace("variances", "variance"))
    with pytest.raises(hdphmt.Error, match=r"camera\.toml: it is not as"):
        FAST.restore(SCENE, noise=file)


def test_a_map_of_sigma_leaves_no_false_sources_on_a_sloping_sky():
    deviations, sky = np.ones((128, 128)), 500 + np.arange(128.0) / 4 * np.ones((128, 1))
    deviations[:, 50:62] = deviations[:16] = 3
    assert np.abs(FAST.restore(rng(0).normal(sky, deviations), deviations).mean - sky).max() < 3
    with pytest.raises(hdphmt.Error, match="not both"):
        FAST.restore(sky, deviations, "poisson-gaussian")


DAMAGES = {
    "white": lambda clean: rng(1).normal(clean, 15),
    "correlated": lambda clean: clean + 15 * correlated(clean.shape),
    "poisson-gaussian": lambda clean: 8.0 * rng(1).poisson(clean / 8),
    "rician": lambda clean: np.hypot(rng(1).normal(clean, 15), rng(2).normal(0 * clean, 15)),
}


@pytest.mark.parametrize("kind", DAMAGES)
def test_regions_have_unbiased_means_and_true_error_bars(kind):
    levels = np.r_[30, rng(0).uniform(25, 55, CELLS.max())]
    table = FAST.restore(DAMAGES[kind](levels[CELLS]), noise=kind).measure(CELLS)
    assert list(table.columns) == ["label", "mean", "std"]
    assert table["mean"].mean() == pytest.approx(levels[1:].mean(), rel=0.02)
    assert np.polyfit(levels[1:], table["mean"], 1)[0] == pytest.approx(1, abs=0.1)
    assert 0.84 < np.mean(np.abs(table["mean"] - levels[1:]) < 1.645 * table["std"]) < 0.96


def test_regions_are_measured_by_frame_and_channel_and_through_depth():
    labels = np.zeros((2, 16, 16), int)
    labels[0, :4], labels[1, :8] = 7, 7
    noisy = rng(0).normal(
        np.arange(3.0)[:, None, None, None, None] * [10, 20], 1, (3, 2, 16, 16, 2)
    )
    noisy[0, 0, 0, 0, 0] = np.nan
    found = FAST.restore(noisy, noise=models.WhiteNoise(sigma=1), axes="TZYXC")
    table = pickle.loads(pickle.dumps(found)).measure(labels)
    assert list(table.columns) == ["label", "mean", "std", "T", "C"]
    expected = np.nanmean(noisy[:, labels == 7], axis=1).ravel()
    np.testing.assert_allclose(table["mean"], expected)
    np.testing.assert_allclose(table["std"], np.array([191] + 5 * [192]) ** -0.5)
    with pytest.raises(hdphmt.Error, match="whole numbers"):
        found.measure(labels / 2)
