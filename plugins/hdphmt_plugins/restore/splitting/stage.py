"""Plug-and-play half-quadratic splitting: linear steps and the preset's denoiser in turn.

The denoiser's noise level falls from round to round, as in Zoran and Weiss (2011) and Zhang et
al. (2021). Momentum and a leaky dual variable, as in ADMM, let a few rounds do.
"""

from collections.abc import Sequence
from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, Estimate, Inner, NoisyBlock, Pass, Rng, TreeModel, parallel_map
from hdphmt_plugins.restore.splitting.linear import LinearProblem
from hdphmt_plugins.restore.splitting.prior import Prior
from hdphmt_plugins.restore.splitting.problems import as_pictures, first_guess, linear_problems
from hdphmt_plugins.restore.splitting.variance import error_variance


@attrs.frozen(kw_only=True)
class Schedule:
    """Levels are deviations in grey levels of 255. Tuned on crops of the training photographs."""

    rounds: int = 10
    full_rounds: int = 1  # the last ones; the others run drafts of the stages
    first_level: float = 50.0
    last_level: float = 4.0  # with no noise; the noise's variance adds to its square
    # The prior's weight against the data's, in the first round and in the last.
    first_weight: float = 0.3
    last_weight: float = 0.45
    momentum: float = 0.5
    dual_share: float = 0.3
    contrast: float = 1.4  # the prior does better on a picture that is stretched by this
    closing_deviation: float = 2.5  # of the prior in a last linear step
    tolerance: float = 0.01  # of a linear step, as a share of the level
    max_steps: int = 40


SCHEDULE = Schedule()
# The prior sees this far into the frame's surroundings. Only the linear steps see further.
_CONTEXT = 8
_LIGHT_WIDTH = 25  # pixels, over which the result has the data's brightness
# A prior for photographs flattens bright points. So a pixel over this many times the brightness
# within this width has its prior deviation widened by this share of the excess, up to a limit.
_POINT_RATIO, _POINT_WIDTH, _POINT_SHARE, _MAX_FREEDOM = 2.0, 4.0, 0.5, 16.0


@attrs.frozen(kw_only=True, eq=False)
class Splitting(Pass):
    """Undoes a block's operator, with the stages as the prior. Any other block passes through."""

    name: ClassVar[str] = "splitting"

    def run(self, model: TreeModel, block: NoisyBlock, inner: Inner, rng: Rng) -> Estimate:
        operator = block.operator
        if operator is None:
            return inner(block)
        problems = linear_problems(block, operator)
        scenes = np.stack(list(parallel_map(first_guess, problems)))
        frame = operator.frame(scenes.shape[1:])
        near = tuple(
            slice(max(start - _CONTEXT, 0), stop + _CONTEXT)
            for start, stop, _ in map(slice.indices, frame, scenes.shape[1:])
        )
        layout = as_pictures(block.pixels, operator.ndim).shape[: -operator.ndim]
        prior = Prior(inner, layout, near)
        scenes, variances = _iterate(problems, scenes, prior, SCHEDULE)

        def framed(values: Array) -> Array:
            inside = values[:, *frame]
            return as_pictures(inside.reshape(layout + inside.shape[1:]), operator.ndim)

        gain = problems[0].gain
        return Estimate(framed(scenes) / gain, framed(variances) / gain**2)


def _iterate(
    problems: Sequence[LinearProblem], scenes: Array, prior: Prior, plan: Schedule
) -> tuple[Array, Array]:
    def fitted(guesses: Array, prior_variance: float, level: float) -> Array:
        def solve(pair: tuple[LinearProblem, Array]) -> Array:
            problem, guess = pair
            freedom, tolerance = _freedom(guess, prior_variance), plan.tolerance * level
            return problem.solve(guess, prior_variance, tolerance, plan.max_steps, freedom)

        return np.stack(list(parallel_map(solve, zip(problems, guesses, strict=True))))

    noise = np.mean([problem.typical_variance for problem in problems])
    last = float(np.sqrt(noise + plan.last_level**2))
    levels = np.geomspace(max(plan.first_level, 2 * last), last, plan.rounds).tolist()
    weights = np.geomspace(plan.first_weight, plan.last_weight, plan.rounds).tolist()
    before, dual = scenes, np.zeros_like(scenes)
    for number, (level, weight) in enumerate(zip(levels, weights, strict=True)):
        guesses = scenes + plan.momentum * (scenes - before) if number > 1 else scenes
        noisy = fitted(guesses - dual, level**2 / weight, level) + dual
        left = plan.rounds - 1 - number
        found = prior.denoise(
            noisy, level, plan.contrast, turn=left, draft=left >= plan.full_rounds
        )
        before, scenes, dual = scenes, found.mean, plan.dual_share * (noisy - found.mean)
        if number == plan.rounds // 3:
            early = found
    scenes = fitted(scenes, plan.closing_deviation**2, last)
    scenes = np.stack(
        list(parallel_map(lambda pair: _with_its_light(*pair), zip(problems, scenes, strict=True)))
    )
    each = zip(problems, scenes, early.mean, early.variance, found.variance, strict=True)
    return scenes, np.stack(list(parallel_map(lambda one: error_variance(*one, last), each)))


def _with_its_light(problem: LinearProblem, scene: Array) -> Array:
    """A smoothed step of Richardson-Lucy, which undoes the prior's dimming of bright things."""
    from scipy import ndimage

    if problem.floor is None:
        return scene
    sums = (problem.adjoint(one) for one in (problem.data, problem.known * problem.forward(scene)))
    seen, given = (
        ndimage.uniform_filter(ndimage.uniform_filter(one, _LIGHT_WIDTH), _LIGHT_WIDTH)
        for one in sums
    )
    return np.asarray(
        scene * (1 + (seen - given) / (np.abs(given) + problem.typical_variance**0.5)).clip(0.5, 2)
    )


def _freedom(scene: Array, prior_variance: float) -> Array:
    from scipy import ndimage

    around = ndimage.gaussian_filter(scene, _POINT_WIDTH, truncate=2.5)
    dark = around.min()
    excess = np.maximum(scene - dark - _POINT_RATIO * (around - dark), 0)
    return np.asarray(np.minimum(1 + (_POINT_SHARE * excess) ** 2 / prior_variance, _MAX_FREEDOM))
