"""Checks of the parts that work on pictures: features, topologies and heads."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pywt

from hdphmt._presets import load_task
from hdphmt._scenes import Pictures
from hdphmt.testing.tools import (
    Fault,
    expect,
    expect_close,
    expect_reference,
    expect_repeatable,
    expect_shape,
    is_equal,
    reloaded,
    seeded,
)
from hdphmt_core import (
    Array,
    ConfigError,
    FeatureTransform,
    Forest,
    Head,
    InvertibleTransform,
    Topology,
    WordTransform,
)
from hdphmt_plugins.features.invertible import mirrored_out

# A head is tried on the model of each of these presets.
CATEGORIZER_PRESETS = ("sift-hmt", "default")
SMALL_CATEGORIZER = {
    "features.size": 32,
    "features.grid": 8,
    "features.levels": 2,
    "extra_trees": [],
}


def photograph(side: int) -> Array:
    step = 512 // side
    picture: Array = pywt.data.camera().reshape(side, step, side, step).mean(axis=(1, 3))
    return picture


def example(ndim: int) -> Array:
    """A signal, a picture or a volume, from 0 to 255."""
    picture = photograph(128)
    if ndim == 3:  # a slow pan
        return np.array([picture[32:64, at : at + 32] for at in range(32, 64)])
    return picture if ndim == 2 else picture[::4].ravel()


def training_pictures(features: FeatureTransform, ndim: int | None = None) -> list[Array]:
    """By default, pictures if it takes them."""
    picture = example(ndim or usual_ndim(features))
    if features.sees_colour:
        picture = np.stack([picture, np.flip(picture), picture[::-1]], axis=-1)
    return [picture, picture[::-1].copy()]


def usual_ndim(part: FeatureTransform | Topology) -> int:
    return 2 if 2 in (ndims := part.ndims()) else ndims[0]


def check_features(unfitted: FeatureTransform) -> Iterator[str]:
    ndims = unfitted.ndims()
    expect(ndims and set(ndims) <= {1, 2, 3}, "ndims", "must give some of 1, 2 and 3.")
    in_order = sorted(ndims, key=lambda ndim: ndim != 2)
    yield from dict.fromkeys(name for ndim in in_order for name in _check_features(unfitted, ndim))


def _check_features(unfitted: FeatureTransform, ndim: int) -> Iterator[str]:
    picture, _ = seen = training_pictures(unfitted, ndim)
    features = unfitted.fit(seen, seeded())
    expect(isinstance(features, type(unfitted)), "fit", "must return a copy of the transform.")
    if isinstance(features, InvertibleTransform):
        picture = mirrored_out(picture, features)
    levels = expect_repeatable("forward", lambda: features.forward(picture))
    again = unfitted.fit(seen, seeded()).forward(picture)
    expect_close(again, levels, "fit", "changes between calls; take randomness only from `rng`")
    expect(isinstance(levels, list) and levels, "forward", "must give a list of levels.")
    wanted = ["(n, D)", "(h, w, D)", "(d, h, w, D)"][ndim - 1]
    for level in levels:
        complaint = f"gave a level of {np.shape(level)}, not {wanted}."
        expect(np.ndim(level) == ndim + 1, "forward", complaint)
        expect_shape(level, (*level.shape[:-1], levels[0].shape[-1]), "forward")
        expect(np.isfinite(level).all(), "forward", "gave infinity.")
    sizes = [level.size for level in levels]
    expect(sizes == sorted(sizes), "forward", "must give the coarsest level first.")
    flat = features.forward(np.ones_like(picture))
    expect(all(np.isfinite(level).all() for level in flat), "forward", "fails on a flat picture.")
    expect(not is_equal(flat, levels), "forward", "gives the same levels for any picture.")
    yield "shapes and seeds"
    expect_reference("forward", lambda: features.forward(picture))
    yield "compiled equals NumPy"
    stored = reloaded(features, "fit").forward(picture)
    expect_close(stored, levels, "fit", "keeps something outside the fields")
    yield "saves and loads"
    if isinstance(features, WordTransform) and features.n_words:
        words = all(np.isin(level, np.arange(features.n_words)).all() for level in levels)
        expect(words and levels[0].shape[-1] == 1, "forward", "must give one word below `n_words`.")
        yield "words are in the vocabulary"
    if isinstance(features, InvertibleTransform):
        yield from _check_inverse(features, features.trial_shape(ndim))


def _check_inverse(features: InvertibleTransform, shape: tuple[int, ...]) -> Iterator[str]:
    # A pattern that repeats within the period, and has no mean, leaves no low-pass residual.
    repeat, ndim, side = np.gcd(features.period, 4), len(shape), shape[-1]
    tile = seeded().standard_normal((repeat,) * ndim)
    pattern = np.tile(tile - tile.mean(), np.array([*shape[:-1], 2 * side]) // repeat)
    restored = features.inverse(features.forward(pattern))
    expect_close(restored, pattern, "inverse", "does not undo `forward`", 2e-3)
    noises = seeded().standard_normal((8, *shape))
    pyramids = [features.forward(noise) for noise in noises]
    lost = np.mean((np.array(list(map(features.inverse, pyramids))) - noises) ** 2)
    left_out = max(features.period**-ndim, 1 - sum(map(np.size, pyramids[0])) / noises[0].size)
    # A residual of few values may hold several times its expected share.
    allowed = min(2 * left_out, left_out + 0.05) + 10 / noises.size
    expect(lost < allowed, "inverse", "loses more than a low-pass residual.")
    doubled = features.forward(noises[0] - 2 * noises[1])
    wanted = [one - 2 * other for one, other in zip(*pyramids[:2], strict=True)]
    expect_close(doubled, wanted, "forward", "is not linear", 2e-3)
    moved = features.forward(np.roll(noises[0], features.period, -1))[0]
    step = moved.shape[-2] * features.period // side
    complaint = "is no shift that moves the coarsest level by whole nodes along the same axis"
    inner = np.s_[..., 2 * step + 1 : -step - 1, :]  # the edges need not wrap around
    if step and moved[inner].size:
        gap = np.abs(moved - np.roll(pyramids[0][0], step, -2))[inner]
        expect(np.median(gap) < 0.2 * moved.std(), "period", f"{complaint}; see `forward` too.")
    yield "inverts"
    _check_covariance(features, pyramids, np.ones((1,) * ndim), "white noise")
    streaks = (noises + np.roll(noises, 1, -1)) / np.sqrt(2)
    lags = np.zeros((3,) * ndim)
    lags[(1,) * (ndim - 1)] = 0.5, 1, 0.5
    _check_covariance(features, list(map(features.forward, streaks)), lags, "level streaks")
    yield "knows its noise"


def _check_covariance(
    features: InvertibleTransform, pyramids: list[list[Array]], lags: Array, noise: str
) -> None:
    covariances, dimension = features.noise_covariance(lags), pyramids[0][0].shape[-1]
    expect_shape(covariances, (len(pyramids[0]), dimension, dimension), "noise_covariance")
    for covariance, levels in zip(covariances, zip(*pyramids, strict=True), strict=True):
        nodes = np.reshape(levels, (-1, dimension))
        # Neighbouring nodes may be correlated, so this is wider than their number suggests.
        tolerance = 12 / np.sqrt(len(nodes))
        complaint = f"is not that of the levels of {noise}"
        measured = nodes.T @ nodes / len(nodes)
        expect_close(covariance, measured, "noise_covariance", complaint, tolerance)


def check_topology(topology: Topology) -> Iterator[str]:
    for ndim in topology.ndims():
        for coarsest, depth in ((2, 2, 2), 3), ((1, 3, 2), 2), ((3, 1, 1), 2), ((4, 4, 4), 1):
            shapes = tuple(tuple(side << at for side in coarsest[:ndim]) for at in range(depth))
            _check_forest(topology, shapes)
    yield "builds forests"


def _check_forest(topology: Topology, shapes: tuple[tuple[int, ...], ...]) -> None:
    forest = expect_repeatable("build", lambda: topology.build(shapes))
    expect(isinstance(forest, Forest), "build", "must return a Forest.")
    sizes = list(map(math.prod, shapes))
    count = sum(sizes)
    # Further nodes have no observation, and are of use only as parents.
    is_whole = len(forest) >= count and np.isin(range(count, len(forest)), forest.parent).all()
    expect(is_whole, "build", f"gave {len(forest)} nodes, not {count}.")
    try:
        forest.ancestry()
    except ValueError as error:
        raise Fault(f"`build` does not give a forest: {error}") from None
    levels = [seeded().random((*shape, 2)) for shape in shapes]
    observed = topology.observe(levels)
    in_order = np.concatenate([level.reshape(-1, 2) for level in levels])
    expect_close(observed.values[:count], in_order, "observe", "must go level by level, row by row")
    by_level, groups = np.repeat(range(len(shapes)), sizes), observed.group[:count]
    expect_close(groups, by_level, "observe", "must give each node's level as its group")
    expect_close(observed.forest, forest, "observe", "uses another forest than `build`'s")


def check_head(head: Head) -> Iterator[str]:
    settings = {"head": head, "sampler.max_states": 6, "sampler.sweeps": 3, **SMALL_CATEGORIZER}
    categories, rng = np.arange(36) % 3, seeded()
    down, across = np.indices((32, 32))
    waves = np.array([across, down, (down + across) / np.sqrt(2)])[categories]
    pictures = Pictures(np.sin(waves + rng.uniform(0, 7, (36, 1, 1))) + rng.random(waves.shape))
    seen, unseen = list(pictures)[:24], list(pictures)[24:]

    def trained(preset: str) -> Any:
        return load_task("categorize", preset, settings).fit(seen, categories[:24], seeded())

    task = first_suited(CATEGORIZER_PRESETS, trained)
    scenes = task.scenes(unseen)
    scores = expect_repeatable("scorer", lambda: task.scores(scenes))
    expect_shape(scores, (12, 3), "scorer")
    again = first_suited(CATEGORIZER_PRESETS, trained).scores(scenes)
    expect_close(again, scores, "fit", "changes between calls; take randomness only from `rng`")
    yield "shapes and seeds"
    right = scores.argmax(axis=1) == categories[24:]
    complaint = "and `scorer` do not tell upright, level and slanting stripes apart."
    expect(right.all(), "fit", complaint)
    yield "learns"
    stored = reloaded(task, "fit").scores(scenes)
    expect_close(stored, scores, "fit", "keeps something outside the fields")
    yield "saves and loads"


def first_suited(presets: tuple[str, ...], compose: Callable[[str], Any]) -> Any:
    """The task of the first preset whose parts the part under test does not refuse."""
    for preset in presets[:-1]:
        with suppress(ConfigError):
            return compose(preset)
    return compose(presets[-1])
