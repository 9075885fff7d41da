"""Checks of the parts that work on pictures: features, noise models, stages and heads."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pywt

from hdphmt._presets import load_task
from hdphmt.testing.tools import (
    expect,
    expect_close,
    expect_reference,
    expect_repeatable,
    expect_shape,
    reloaded,
    seeded,
)
from hdphmt_core import (
    Array,
    ConfigError,
    Estimate,
    FeatureTransform,
    Head,
    InvertibleTransform,
    NoiseModel,
    NoisyPicture,
    Stage,
    WordTransform,
)

SIGMA = 20.0
# A stage is tried on the model of each of these presets, and a head on those of the next.
DENOISER_PRESETS = ("fast", "haar")
CATEGORIZER_PRESETS = ("sift-hmt", "default")
SMALL_CATEGORIZER = {
    "features.size": 32,
    "features.grid": 8,
    "features.levels": 2,
    "extra_trees": [],
}


def _photograph(side: int) -> Array:
    step = 512 // side
    picture: Array = pywt.data.camera().reshape(side, step, side, step).mean(axis=(1, 3))
    return picture


def check_features(unfitted: FeatureTransform) -> Iterator[str]:
    picture = _photograph(128)
    features = unfitted.fit([picture, picture.T], seeded())
    expect(isinstance(features, type(unfitted)), "fit", "must return a copy of the transform.")
    if isinstance(features, InvertibleTransform):
        side = -(-max(128, features.smallest_side) // features.period) * features.period
        picture = np.pad(picture, (0, side - 128), "wrap")
    given = picture.copy()
    levels = expect_repeatable("forward", lambda: features.forward(given))
    expect(np.array_equal(given, picture), "forward", "changes the picture that it is given.")
    expect(isinstance(levels, list) and levels, "forward", "must give a list of levels.")
    for level in levels:
        expect(np.ndim(level) == 3, "forward", f"gave a level of {np.shape(level)}, not (h, w, D).")
        expect_shape(level, (*level.shape[:2], levels[0].shape[2]), "forward")
        expect(np.isfinite(level).all(), "forward", "gave infinity.")
    sizes = [level.size for level in levels]
    expect(sizes == sorted(sizes), "forward", "must give the coarsest level first.")
    flat = features.forward(np.ones_like(picture))
    expect(all(np.isfinite(level).all() for level in flat), "forward", "fails on a flat picture.")
    yield "shapes and seeds"
    expect_reference("forward", lambda: features.forward(picture))
    yield "compiled equals NumPy"
    stored = reloaded(features, "fit").forward(picture)
    expect_close(stored, levels, "fit", "keeps something outside the fields")
    yield "saves and loads"
    if isinstance(features, WordTransform) and features.n_words:
        words = all(np.isin(level, np.arange(features.n_words)).all() for level in levels)
        expect(words and levels[0].shape[2] == 1, "forward", "must give one word below `n_words`.")
        yield "words are in the vocabulary"
    if isinstance(features, InvertibleTransform):
        yield from _check_inverse(features, len(picture))


def _check_inverse(features: InvertibleTransform, side: int) -> Iterator[str]:
    # A pattern that repeats within the period, and has no mean, leaves no low-pass residual.
    repeat = np.gcd(features.period, 4)
    tile = seeded().standard_normal((repeat, repeat))
    pattern = np.tile(tile - tile.mean(), (side // repeat, side // repeat))
    restored = features.inverse(features.forward(pattern))
    expect_close(restored, pattern, "inverse", "does not undo `forward`", 2e-3)
    noises = seeded().standard_normal((8, side, side))
    pyramids = [features.forward(noise) for noise in noises]
    lost = np.mean((features.inverse(pyramids[0]) - noises[0]) ** 2)
    expect(lost < 2 / features.period**2, "inverse", "loses more than a low-pass residual.")
    yield "inverts"
    covariances, dimension = features.noise_covariance(np.ones((1, 1))), pyramids[0][0].shape[2]
    expect_shape(covariances, (len(pyramids[0]), dimension, dimension), "noise_covariance")
    for covariance, levels in zip(covariances, zip(*pyramids, strict=True), strict=True):
        nodes = np.reshape(levels, (-1, dimension))
        # Neighbouring nodes may be correlated, so this is wider than their number suggests.
        tolerance = 12 / np.sqrt(len(nodes))
        complaint = "is not that of the levels of white noise"
        expect_close(
            covariance, nodes.T @ nodes / len(nodes), "noise_covariance", complaint, tolerance
        )
    yield "knows its noise"


def check_noise(unmeasured: NoiseModel) -> Iterator[str]:
    clean = 100 + 50 * np.sin(np.arange(256) / 40) * np.ones((1, 256, 1))
    noisy = clean + SIGMA * seeded().standard_normal(clean.shape)
    model = expect_repeatable("estimate", lambda: unmeasured.estimate(noisy[None]))
    expect(isinstance(model, NoiseModel), "estimate", "must return a noise model.")
    expect(model.sigma is not None, "estimate", "must set `sigma`.")
    expect_close(model.estimate(2 * noisy[None]), model, "estimate", "changes a complete model")
    if unmeasured.estimate(2 * noisy[None]).sigma != model.sigma:  # else the settings fix it
        expect_close(model.sigma, SIGMA, "estimate", "misjudges the sigma of white noise", 0.25)
    expect(isinstance(model.summary(), str), "summary", "must give text.")
    yield "estimates"
    lags = model.autocovariance(1)
    odd = lags.ndim == 4 and lags.shape[:2] == (1, 1) and lags.shape[2] % 2 and lags.shape[3] % 2
    expect(odd, "autocovariance", f"gave the shape {lags.shape}, not (C, C, odd, odd).")
    expect_close(lags[..., ::-1, ::-1], lags, "autocovariance", "is not symmetric about zero lag")
    stable = model.stabilise(clean)
    expect_shape(stable, clean.shape, "stabilise")
    restored = model.undo(stable, np.zeros_like(stable), clean)[0]
    expect_close(restored, clean, "undo", "does not undo `stabilise`", 0.05)
    yield "stabilises and undoes"
    stored = reloaded(model, "estimate").autocovariance(1)
    expect_close(stored, lags, "estimate", "keeps something outside the fields")
    yield "saves and loads"


def check_stage(unlearned: Stage) -> Iterator[str]:
    task = _first_suited(
        DENOISER_PRESETS,
        lambda name: load_task("denoise", name, {"stages": [unlearned]}).with_prior(),
    )
    photograph = _photograph(128) - 128
    (stage,), model = task.stages, task.model
    # A shipped stage takes its prior from the preset, since learning one takes minutes.
    if all(earlier.name != stage.name for earlier in load_task("denoise", "fast").stages):
        stage, model = stage.learn(model, [photograph[:, 64:]], seeded())
    clean = photograph[None, 20:57, 10:60]
    picture = NoisyPicture(
        clean + SIGMA * seeded().standard_normal(clean.shape), np.full((1, 1, 1, 1), SIGMA**2)
    )
    previous = Estimate((clean + picture.pixels) / 2, np.full(clean.shape, SIGMA**2 / 4))
    found = expect_repeatable("apply", lambda: stage.apply(model, picture, previous, seeded()))
    expect_shape(found.mean, clean.shape, "apply")
    expect_shape(found.variance, clean.shape, "apply")
    expect(found.variance.min() >= 0, "apply", "gave a negative variance.")
    yield "shapes and seeds"
    expect(np.mean((found.mean - clean) ** 2) < 0.8 * SIGMA**2, "apply", "does not denoise.")
    yield "denoises"
    stage, model = reloaded((stage, model), "learn")
    stored = stage.apply(model, picture, previous, seeded())
    expect_close(stored, found, "learn", "keeps something outside the fields")
    yield "saves and loads"


def check_head(head: Head) -> Iterator[str]:
    settings = {"head": head, "sampler.max_states": 4, "sampler.sweeps": 3, **SMALL_CATEGORIZER}
    categories, rng = np.arange(24) % 2, seeded()
    stripes = np.sin(np.arange(32) + rng.uniform(0, 7, (24, 1, 1))) + rng.random((24, 32, 32))
    pictures = [
        100 * (one.T if turned else one) for one, turned in zip(stripes, categories, strict=True)
    ]

    def trained(preset: str) -> Any:
        return load_task("categorize", preset, settings).fit(
            pictures[:16], categories[:16], seeded()
        )

    task = _first_suited(CATEGORIZER_PRESETS, trained)
    scenes = task.scenes(pictures[16:])
    probabilities = expect_repeatable("scorer", lambda: task.probabilities(scenes))
    expect_shape(probabilities, (8, 2), "scorer")
    yield "shapes and seeds"
    right = probabilities.argmax(axis=1) == categories[16:]
    expect(right.all(), "fit", "does not learn to tell upright stripes from level ones.")
    yield "learns"
    stored = reloaded(task, "fit").probabilities(scenes)
    expect_close(stored, probabilities, "fit", "keeps something outside the fields")
    yield "saves and loads"


def _first_suited(presets: tuple[str, ...], compose: Callable[[str], Any]) -> Any:
    """The task of the first preset whose parts the part under test does not refuse."""
    for preset in presets[:-1]:
        with suppress(ConfigError):
            return compose(preset)
    return compose(presets[-1])
