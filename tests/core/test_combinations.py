"""Which built-in parts must work together. Any others work too, or are refused by name at once."""

from itertools import product

import numpy as np
import pytest
import pywt.data

import hdphmt
from hdphmt._presets import load_task
from hdphmt._scenes import Pictures
from hdphmt_core import ConfigError
from hdphmt_core.runtime.registry import registry

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

CLEAN = pywt.data.camera()[100:164, 200:264].astype(float)
NOISY = CLEAN + 25 * np.random.default_rng(0).standard_normal(CLEAN.shape)
SMALL = {"max_states": 16, "sweeps": 2, "burn_in": 1, "draws": 1}


VECTORS = {"zero-mean-gaussian", "zero-mean-student", "gaussian", "diagonal-gaussian"}
INVERTIBLE = {"wavelet", "steerable-pyramid"}
WORDS = {"dense-sift", "dense-texture"}
# By denoising preset, the parts that it must take. Both take either topology.
DENOISING = {
    "haar": {"emission": VECTORS, "features": INVERTIBLE, "sampler": {"blocked"}},
    "fast": {
        "emission": {"zero-mean-gaussian"},
        "features": {"patch-pyramid", *INVERTIBLE},
        "sampler": {"blocked", "online-em"},
    },
}


def must_denoise(preset, parts):
    return all(name in DENOISING[preset].get(kind, [name]) for kind, name in parts.items())


def must_learn(parts):
    """Words go with `multinomial`, vectors with VECTORS; under any topology, sampler and head."""
    if "emission" not in parts:
        return True
    return parts["emission"] in ({"multinomial"} if parts["features"] in WORDS else VECTORS)


def built_in(kind):
    entries = registry().entries.items()
    return [
        name for (own, name), entry in entries if own == kind and entry.distribution == "hdphmt"
    ]


def swaps(*kinds):
    choices = product(*map(built_in, kinds))
    return [pytest.param(dict(zip(kinds, c, strict=True)), id="+".join(c)) for c in choices]


def settings_or_refusal(task, preset, parts, must_work, **others):
    """The settings, or None if they may be refused and are, in words that name one of the parts."""
    settings = parts | {f"sampler.{key}": value for key, value in SMALL.items()} | others
    try:
        if task == "denoise":
            hdphmt.Denoiser(preset, settings=settings)
        else:
            load_task(task, preset, settings).prepared(Pictures([CLEAN])).check()
    except ConfigError as error:
        assert not must_work, error
        assert any(repr(name) in str(error) for name in parts.values()), error
        return None
    return settings


@pytest.mark.parametrize("preset", ["fast", "haar"])
@pytest.mark.parametrize(
    "parts", swaps("emission") + swaps("features") + swaps("topology", "sampler")
)
def test_a_denoiser_trains_and_denoises(preset, parts):
    # Other features change `fast` to another preset, unless its stages are set too.
    must, others = (
        must_denoise(preset, parts),
        {} if "features" in parts else {"stages.0.shifts": 2},
    )
    if settings := settings_or_refusal("denoise", preset, parts, must, **others):
        denoiser = hdphmt.Denoiser(preset, settings=settings).fit([CLEAN, CLEAN.T])
        assert np.std(denoiser.restore(NOISY, 25).mean - CLEAN) < 22


@pytest.mark.parametrize(
    "settings",
    [
        {"topology.transitions": "tied"},
        {"topology.transitions": "direction"},
        {"topology.root_grid": [2, 3]},
        {"topology": "bag"},
        {"sampler": {"name": "blocked", "split_merge": 2, "stickiness": 5}},
    ],
    ids=str,
)
def test_a_patch_tree_is_tuned_under_other_settings(settings):
    small = {"sampler.max_states": 16, "sampler.sweeps": 2, "stages.0.tuning_steps": 2}
    try:
        denoiser = hdphmt.Denoiser("fast", settings=settings | small)
    except ConfigError as error:
        assert any(
            key in str(settings) and key in str(error) for key in ("root_grid", "split_merge")
        )
    else:
        assert np.std(denoiser.fit([CLEAN, CLEAN.T]).restore(NOISY, 25).mean - CLEAN) < 22


@pytest.mark.parametrize(
    "parts", swaps("emission", "features") + swaps("topology", "sampler", "head")
)
def test_a_categorizer_fits_and_predicts(parts):
    must = must_learn(parts)
    if settings := settings_or_refusal("categorize", "steerable-hmt", parts, must, max_nodes=2000):
        pictures = [np.stack([p, p.T, p[::-1]], axis=-1) for p in (CLEAN, NOISY)] * 2
        model = hdphmt.Categorizer("steerable-hmt", settings=settings).fit(pictures, [0, 1, 0, 1])
        assert np.isfinite(model.predict_proba(pictures[:1])).all()


@pytest.mark.parametrize("parts", swaps("emission", "features") + swaps("topology", "sampler"))
def test_an_image_model_fits_and_scores(parts):
    must = must_learn(parts)
    if settings := settings_or_refusal("image-model", "default", parts, must, max_nodes=2000):
        # A family of categories takes any few values, but then scores no others.
        scored = CLEAN if parts.get("emission") == "categorical" else NOISY
        assert np.isfinite(hdphmt.ImageModel(settings=settings).fit([CLEAN]).score([scored]))
