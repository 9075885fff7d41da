"""Checks of a denoiser's parts: noise models, stages and passes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import attrs
import numpy as np
from scipy.ndimage import convolve1d

from hdphmt._presets import load_task
from hdphmt.testing.pictures import first_suited, photograph
from hdphmt.testing.tools import (
    expect,
    expect_close,
    expect_repeatable,
    expect_shape,
    reloaded,
    seeded,
)
from hdphmt_core import (
    Array,
    Estimate,
    NoiseModel,
    NoisyBlock,
    NoisyPicture,
    Pass,
    StackPass,
    Stage,
)

SIGMA = 20.0
# A stage is tried on the model of each of these presets.
PRESETS = ("fast", "haar")
# A stage or a pass may raise the squared error of what it is given by this factor,
MAX_HARM = 1.05
# and move the picture's mean by this share of the noise's deviation.
MAX_SHIFT = 0.1


def check_noise(unmeasured: NoiseModel) -> Iterator[str]:
    clean = 100 + 50 * np.sin(np.arange(256) / 40) * np.ones((1, 256, 1))
    noisy = clean + SIGMA * seeded().standard_normal(clean.shape)
    model = expect_repeatable("estimate", lambda: unmeasured.estimate(noisy[None]))
    expect(isinstance(model, NoiseModel), "estimate", "must return a noise model.")
    expect(model.sigma is not None, "estimate", "must set `sigma`.")
    expect_close(model.estimate(2 * noisy[None]), model, "estimate", "changes a complete model")
    is_measured = unmeasured.estimate(2 * noisy[None]).sigma != model.sigma  # or set by settings
    if is_measured:
        expect_close(model.sigma, SIGMA, "estimate", "misjudges the sigma of white noise", 0.25)
        gapped = np.where(np.arange(256) < 30, np.nan, noisy[None])
        sigma = unmeasured.estimate(gapped).sigma
        expect_close(sigma, model.sigma, "estimate", "does not pass over NaN", 0.1)
    expect(isinstance(model.summary(), str), "summary", "must give text.")
    yield "estimates"
    stable = model.stabilise(clean)
    count = len(stable)  # a mosaic has four channels once it is stabilised
    expect(np.size(stable) == clean.size, "stabilise", f"gave the shape {np.shape(stable)}.")
    lags = model.autocovariance(count)
    is_right = lags.shape[:-2] == (count, count) and all(side % 2 for side in lags.shape[-2:])
    expect(is_right, "autocovariance", f"gave the shape {lags.shape}, not (C, C, odd, odd).")
    expect_close(lags[..., ::-1, ::-1], lags, "autocovariance", "is not symmetric about zero lag")
    if is_measured:
        variance = np.var(model.stabilise(noisy) - stable)
        complaint = "at zero lag is not the variance of the stabilised noise"
        at_zero = lags[0, 0].flat[lags[0, 0].size // 2]
        expect_close(at_zero, variance, "autocovariance", complaint, 0.45)
    restored, least = model.undo(stable, np.zeros_like(stable), clean)
    expect_close(restored, clean, "undo", "does not undo `stabilise`", 0.05)
    step = np.square(model.stabilise(clean + 1) - stable)
    spread = np.median(model.undo(stable, 4 * step, clean)[1] - least)
    expect_close(spread, 4, "undo", "does not bring the variance back to the picture's units", 0.3)
    yield "stabilises and undoes"
    stored = reloaded(model, "estimate").autocovariance(count)
    expect_close(stored, lags, "estimate", "keeps something outside the fields")
    yield "saves and loads"


def check_stage(unlearned: Stage) -> Iterator[str]:
    if isinstance(unlearned, Pass):
        yield from _check_pass(unlearned)
        return
    task = first_suited(
        PRESETS, lambda name: load_task("denoise", name, {"stages": [unlearned]}).with_prior()
    )
    (stage,), model = task.stages, task.model
    # A shipped stage takes its prior from the preset, since learning one takes minutes.
    if all(earlier.name != stage.name for earlier in load_task("denoise", "fast").stages):
        stage, model = stage.learn(model, [photograph(128)[:, 64:] - 128], seeded())
    clean = photograph(128)[None, 20:57, 10:60] - 128

    def attempt(stage: Stage, clean: Array, left: float = 0.5) -> Estimate:
        """After an earlier stage that has left this share of the noise."""
        noise = SIGMA * seeded(1).standard_normal(clean.shape)
        picture = NoisyPicture(clean + noise, SIGMA**2 * np.eye(len(clean))[..., None, None])
        previous = Estimate(clean + left * noise, np.full(clean.shape, (left * SIGMA) ** 2))
        return stage.apply(model, picture, previous, seeded())

    found = expect_repeatable("apply", lambda: attempt(stage, clean))
    _expect_estimate(found, clean.shape, "apply")
    colour = np.array([1.0, 0.8, 0.5])[:, None, None] * clean
    _expect_estimate(attempt(stage, colour), colour.shape, "apply")
    yield "shapes and seeds"
    error = np.mean((found.mean - clean) ** 2)
    expect(error < 0.8 * SIGMA**2, "apply", "does not denoise.")
    if not np.array_equal(attempt(stage, clean, left=0.6).mean, found.mean):  # so it refines
        given = np.mean((SIGMA / 2 * seeded(1).standard_normal(clean.shape)) ** 2)
        _expect_no_harm(error, float(given), "apply", "`previous`")
    shift = np.mean(found.mean - clean)
    expect(abs(shift) < MAX_SHIFT * SIGMA, "apply", f"shifts the brightness by {shift:.3g}.")
    yield "denoises"
    expect(isinstance(draft := stage.draft(), Stage), "draft", "must return a stage.")
    if draft is not stage:
        error = np.mean((attempt(draft, clean).mean - clean) ** 2)
        expect(error < 0.8 * SIGMA**2, "draft", "gives a stage that does not denoise.")
        yield "its draft denoises"
    stage, model = reloaded((stage, model), "learn")
    expect_close(attempt(stage, clean), found, "learn", "keeps something outside the fields")
    yield "saves and loads"


def _check_pass(given: Pass) -> Iterator[str]:
    """Around the stages of "fast", on a plane under correlated noise and on a film under white."""
    plain = load_task("denoise", "fast", {"passes": []}).with_prior()
    task = attrs.evolve(plain, passes=(given,))
    frames = [photograph(256)[40:104, 50 + at : 122 + at] for at in range(8)]
    film = np.array(frames if isinstance(given, StackPass) else frames[:1])[:, None, None, :40, :48]
    for clean, taps in (frames[0][None, None, None], [0.2, 0.96, 0.2]), (film, [1.0]):
        noise = convolve1d(SIGMA * seeded().standard_normal(clean.shape), taps, mode="wrap")
        row = SIGMA**2 * np.correlate(taps, taps, "full")
        lags = np.pad([row], [(len(row) // 2,), (0,)])
        block = NoisyBlock(clean + noise, lags[None, None])
        found = expect_repeatable("run", partial(task.restore, block, 255.0, 0))
        _expect_estimate(found, clean.shape, "run")
        alone = np.mean((plain.restore(block, 255.0, 0).mean - clean) ** 2)
        _expect_no_harm(np.mean((found.mean - clean) ** 2), alone, "run", "the stages alone")
    yield "shapes and seeds"
    yield "does no harm"


def _expect_estimate(found: Any, shape: tuple[int, ...], method: str) -> None:
    expect(isinstance(found, Estimate), method, "must return an Estimate.")
    expect_shape(found.mean, shape, method)
    expect_shape(found.variance, shape, method)
    expect(found.variance.min() >= 0, method, "gave a negative variance.")


def _expect_no_harm(error: float, given: float, method: str, source: str) -> None:
    complaint = f"adds error: its mean square is {error:.3g}, against {given:.3g} for {source}."
    expect(error < MAX_HARM * given, method, complaint)
