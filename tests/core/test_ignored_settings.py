"""A setting acts, or the user is told that it does not and what would make it."""

import numpy as np
import pytest

import hdphmt
from hdphmt._presets import SHIPPED, load_task

pytestmark = pytest.mark.filterwarnings("error:.*no effect here")

NOISY = np.random.default_rng(0).normal(100, 10, (32, 32))


@pytest.mark.parametrize(
    "settings",
    [
        {"sampler.alpha": 0.1},
        {"sampler": {"sweeps": 9}},
        {"sampler": "blocked"},
        {"stages.0.tuning_steps": 5},
    ],
)
def test_a_setting_for_training_is_pointed_out_once_when_denoising(settings):
    denoiser = hdphmt.Denoiser("fast", settings=settings)
    with pytest.warns(UserWarning, match=f"{next(iter(settings))}.* no effect.*train denoiser"):
        denoiser.restore(NOISY, 10)
    denoiser.restore(NOISY, 10)


def test_settings_that_act_draw_no_warning():
    hdphmt.denoise(NOISY, 10, preset="fast", settings={"stages.0.shifts": 1, "tile": 200})
    settings = {"sampler.max_states": 16, "sampler.sweeps": 1}
    hdphmt.Denoiser("fast", settings=settings).fit([NOISY]).restore(NOISY, 10)


def test_only_a_presets_own_changes_are_pointed_out(tmp_path):
    text = (SHIPPED / "denoise/default.toml").read_text()
    text = text.replace('"photographs.npz"', repr(str(SHIPPED / "denoise/photographs.npz")))
    (tmp_path / "copy.toml").write_text(text)
    load_task("denoise", tmp_path / "copy.toml").with_prior()
    (tmp_path / "own.toml").write_text('preset = "copy.toml"\nsampler.gamma = 7')
    with pytest.warns(UserWarning, match="^sampler.gamma has no effect"):
        load_task("denoise", tmp_path / "own.toml").with_prior()


def test_a_preset_may_hold_the_settings_that_its_prior_was_trained_with(tmp_path):
    text = 'preset = "fast"\nprior = "own.npz"\nsampler = { max_states = 16, sweeps = 1 }'
    (tmp_path / "own.toml").write_text(text)
    hdphmt.Denoiser(tmp_path / "own.toml").fit([NOISY]).save(tmp_path / "own.npz")
    hdphmt.denoise(NOISY, 10, preset=tmp_path / "own.toml")


def test_other_tasks_tell_when_they_load():
    with pytest.warns(UserWarning, match="sampler.burn_in has no effect.*draws"):
        load_task("categorize", "default", {"sampler.burn_in": 3})
    load_task("categorize", "sift-hmt", {"sampler.burn_in": 3, "sampler.draws": 2})


def test_what_is_ignored_depends_on_the_use():
    task, keys = load_task("denoise", "default"), ["sampler.alpha", "sampler.draws", "tile"]
    assert list(task.ignored(keys)) == ["sampler.alpha", "sampler.draws"]
    assert list(task.ignored(keys, training=True)) == ["sampler.draws"]
    assert not load_task("denoise", "haar").ignored(keys)
