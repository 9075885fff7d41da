"""The solver that undoes a linear operator with any preset's prior.

It is plug-and-play half-quadratic splitting: fits to the data and the preset's denoiser in turn,
at a noise level that falls from round to round (Zoran and Weiss 2011; Zhang et al. 2021). Momentum
and a leaky dual variable, as in ADMM, let a few rounds do. It starts from a smooth scene that fits
the data, since a few rounds cannot gather the light of a point that a microscope has spread.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Estimate,
    Inner,
    NoisyBlock,
    Operator,
    Pass,
    Rng,
    TreeModel,
    parallel_map,
    progress,
)
from hdphmt_plugins.restore.blur import blur, smoothed
from hdphmt_plugins.restore.components import channel_variances
from hdphmt_plugins.restore.data_fit import MIN_SIGMA, DataFit, root_curvature
from hdphmt_plugins.restore.filling import interpolated


@attrs.frozen(kw_only=True)
class Schedule:
    """Levels are deviations in grey levels of 255. Tuned on training pictures and simulations."""

    rounds: int = 7
    full_rounds: int = 1  # the last ones; the others run drafts of the stages
    max_steps: int = 25  # of a round's fit to the data
    first_level: float = 50.0
    last_level: float = 4.0  # with no noise; the noise's variance adds to its square
    # The prior's weight against the data's, in the first round and in the last.
    first_weight: float = 0.3
    last_weight: float = 0.45
    momentum: float = 0.5
    dual_share: float = 0.3
    contrast: float = 1.4  # the prior does better on a picture that is stretched by this
    closing_deviation: float = 2.5  # of the prior in a last fit
    leeway: float = 2.5  # the prior gains so many of the noise's variances where it is bright


SCHEDULES = {
    "pictures": Schedule(
        first_level=80.0,
        momentum=0.6,
        last_level=7.0,
        last_weight=0.35,
        dual_share=0.12,
        contrast=2.1,
        closing_deviation=3.0,
    ),
    "volumes": Schedule(
        full_rounds=0,
        max_steps=8,
        first_level=110.0,
        first_weight=0.2,
        momentum=0.72,
        dual_share=0.4,
    ),
    "holes": Schedule(rounds=9, dual_share=0.5),
}
# Of the `error_terms`, as `benchmarks/fitting/deblurring.py` prints them.
ERROR_WEIGHTS = {
    "pictures": (0, 0.39, -0.47, 0.54, -1.22, -0.65, 0.58, 0.09, 0.12, 0.15, 0.19, 1.03, -1.13,
                 -0.98),
    "volumes": (-4.98, 0.36, -0.48, -1.63, -0.1, -0.8, 0.69, 0.45, 0.59, -0.32, -0.15, 1.08, -0.39,
                -1.23),
    "holes": (0, -0.34, 0, 0.26, -0.06, -0.21, 0.53, 0.12, 0.07, 0.28, 0, 0.07, 0, 0, -0.23, 0.34,
              1.66),
}  # fmt: skip
_AROUND_WIDTH, _POINT_WIDTH = 4.0, 1.5  # pixels
_DETAIL = 15.0  # a usual deviation of a scene's fine detail
# A hole's spline counts as data. Within a plane its errors are alike over so many pixels that its
# variance is multiplied by this. The levels fall in proportion where it errs by under this much.
_SPLINE_DOUBT, _SPLINE_ERROR = 700.0, 8.0
# With less noise than this a volume's first fit is good, and the rounds start more gently.
_DIM_NOISE = 8.0
# The prior sees this far into the frame's surroundings, across planes and within them.
_CONTEXT = (3, 8, 8)
_PATCH_SIDE = 8
# The stages keep their filters for a few sizes of noise, so they are given only powers of this.
_LADDER = 1.46
# A volume at least this deep is denoised in slices along each of its axes in turn.
_MIN_SLICED_DEPTH = 12
# Its slices are joined into sheets of about this height, since a narrow picture costs more a pixel.
_SHEET_HEIGHT = 400


@attrs.frozen(kw_only=True, eq=False)
class Splitting(Pass):
    """Undoes a block's operator, with the stages as the prior. Any other block passes through."""

    name: ClassVar[str] = "splitting"

    def run(self, model: TreeModel, block: NoisyBlock, inner: Inner, rng: Rng) -> Estimate:
        operator = block.operator
        if operator is None:
            return inner(block)
        fits, gaps = _data_fits(block, operator)
        starts = list(parallel_map(DataFit.smooth, fits))
        kind = "pictures" if operator.ndim == 2 else "volumes"
        kind = kind if operator.missing is None else "holes"
        plan = SCHEDULES[kind]
        if kind == "holes":
            error = np.sqrt(gaps[0].sum() / max(np.count_nonzero(gaps[1]), 1))
            share = float(np.clip(error / _SPLINE_ERROR, 0.05, 1))
            first, last = share * plan.first_level, share * plan.last_level
            plan = attrs.evolve(plan, first_level=first, last_level=last)
        elif kind == "volumes":
            noise = np.sqrt(np.mean([fit.variance for fit, _ in starts]))
            share = float(np.clip(noise / _DIM_NOISE, 0.45, 1))
            first, momentum = share * plan.first_level, share**0.5 * plan.momentum
            plan = attrs.evolve(plan, first_level=first, momentum=momentum)
        shape = fits[0].coverage.shape
        if 1 in block.pixels.shape[3:]:  # a signal's stages learn anew in every round
            plan = attrs.evolve(plan, rounds=3)
        frame = operator.frame(shape)
        near = tuple(
            slice(max(side.indices(length)[0] - far, 0), side.indices(length)[1] + far)
            for side, length, far in zip(frame, shape, _CONTEXT[-len(shape) :], strict=True)
        )
        layout = _as_pictures(block.pixels, operator.ndim).shape[: -operator.ndim]
        scenes, early, late = _iterate(starts, Prior(inner, layout, near), plan)

        def finished(n: int) -> tuple[Array, Array]:
            fit, rounds = starts[n][0], (early.mean[n], early.variance[n], late.variance[n])
            terms = error_terms(*starts[n], scenes[n], *rounds, gaps[:, n])
            logs = sum(w * term for w, term in zip(ERROR_WEIGHTS[kind], terms, strict=True))
            return (scenes[n][frame] + np.float64(fit.floor)) / fit.gain, np.exp(logs) / fit.gain**2

        found = zip(*parallel_map(finished, range(len(starts))), strict=True)
        mean, variance = (np.reshape(each, layout + each[0].shape) for each in found)
        return Estimate(_as_pictures(mean, operator.ndim), _as_pictures(variance, operator.ndim))


def _data_fits(block: NoisyBlock, operator: Operator) -> tuple[list[DataFit], Array]:
    """One for each channel of each plane or volume; and its spline's variances and distances."""
    pixels, lags = block.pixels.copy(), np.einsum("ccyx->cyx", block.autocovariance)
    noise = channel_variances(block.autocovariance)[:, None, None]
    given = np.ones_like(pixels) if block.weights is None else block.weights
    holes, gaps = given == 0, np.zeros((2, *pixels.shape), np.float32)
    weights = ~holes / np.maximum(noise / np.where(holes, 1, given), MIN_SIGMA**2)
    variance = 1.0 if holes.all() else float(np.exp(-np.log(weights[~holes]).mean()))
    for channel in range(0 if operator.missing is None else pixels.shape[2]):
        own = np.s_[:, :, channel]
        pixels[own], errors, distances, across = interpolated(pixels[own], holes[own])
        gaps[:, *own] = errors, distances
        weights[own] += holes[own] / (variance + errors / (1 / _SPLINE_DOUBT + across))
    pixels, weights, gaps = (_as_pictures(one, operator.ndim) for one in (pixels, weights, gaps))
    correlations = lags / np.where(noise > 0, noise, 1)

    def of(at: tuple[int, ...]) -> DataFit:
        own = operator.for_channel(at[-1])
        return DataFit.of(own, pixels[at], weights[at], variance, correlations[at[-1]])

    fits = list(parallel_map(of, np.ndindex(pixels.shape[: -operator.ndim])))
    return fits, gaps.reshape(2, len(fits), *gaps.shape[-operator.ndim :])


def _iterate(
    starts: Sequence[tuple[DataFit, Array]], prior: "Prior", plan: Schedule
) -> tuple[Array, Estimate, Estimate]:
    """The scenes, and what the denoiser gave in an early round and in the last."""
    fits = [fit for fit, _ in starts]
    noise = float(np.mean([fit.variance for fit in fits]))
    last = (noise + plan.last_level**2) ** 0.5
    scenes = before = noisy = np.stack([scene for _, scene in starts])
    lights = (smoothed(scene) / scene.mean() for scene in scenes)
    leeway = np.stack([plan.leeway * noise * (light - 1).clip(0, 2) for light in lights])

    def fitted(guesses: Array, variances: Array) -> Array:
        each = zip(fits, guesses, 1 / variances, strict=True)
        return np.stack(list(parallel_map(lambda one: DataFit.near(*one, plan.max_steps), each)))

    levels = np.geomspace(max(plan.first_level, 2 * last), last, plan.rounds).tolist()
    weights = np.geomspace(plan.first_weight, plan.last_weight, plan.rounds).tolist()
    dual = np.zeros_like(scenes)
    for number in progress(range(plan.rounds), "rounds"):
        level, left = levels[number], plan.rounds - 1 - number
        if number:
            guesses = scenes + plan.momentum * (scenes - before) if number > 1 else scenes
            noisy = fitted(guesses - dual, level**2 / weights[number] + leeway) + dual
        contrast = _LADDER ** round(math.log(level * plan.contrast, _LADDER)) / level
        found = prior.denoise(noisy, level, contrast, turn=left, draft=left >= plan.full_rounds)
        before, scenes, dual = scenes, found.mean, plan.dual_share * (noisy - found.mean)
        if number == plan.rounds // 3:
            early = found
    return fitted(scenes, np.full_like(leeway, plan.closing_deviation**2)), early, found


def _around(values: Array, width: float) -> Array:
    return smoothed(blur(values, width), [0] * (values.ndim - 2) * round(width / 2))


def error_terms(
    fit: DataFit,
    start: Array,
    scene: Array,
    early: Array,
    early_variance: Array,
    variance: Array,
    gaps: Array,
) -> list[Array | float]:
    """What the log of the errors' variance in the frame is linear in.

    The denoiser's variances say where the scene is busy, and its changes where it is uncertain.
    """
    from scipy import fft

    frame = fit.operator.frame(scene.shape)
    seen = fit.coverage / (fit.coverage.max() or 1)
    maps = [
        variance + 0.05,
        early_variance + 0.05,
        smoothed((scene - early) ** 2) + fit.variance / 10,
        _around((scene - start) ** 2, _POINT_WIDTH) + fit.variance / 100,
        smoothed(scene * root_curvature(np.sqrt(scene)) ** 2) + fit.variance / 1000,
        smoothed(scene) + fit.variance**0.5 / 10,
        _around(scene, _AROUND_WIDTH) + fit.variance**0.5 / 10,
        seen.clip(0.05),
    ]
    # The share of a scene's frequencies that the noise drowns, and how uneven its light is.
    lost = np.mean(1 / (1 + fft.dctn(fit.passed, norm="ortho") ** 2 * _DETAIL**2 / fit.variance))
    uneven = np.mean(scene[frame] ** 2) / np.mean(scene[frame]) ** 2
    overall = np.log([fit.variance, np.mean(fit.passed**2) + 1e-9, lost + 1e-3, uneven])
    terms: list[Array | float] = [1.0, *overall, overall[0] ** 2 / 10]
    terms += [np.log(one[frame]) for one in maps]
    if fit.operator.missing is None:
        return terms
    errors, distances = gaps if gaps[0].shape == scene[frame].shape else np.zeros((2, 1))
    return [*terms, distances > 0, np.log(errors + fit.variance), np.log1p(distances)]


def _as_pictures(planes: Array, ndim: int) -> Array:
    """(T, Z, C, H, W) with the axes that an operator acts on last, after C; and back again."""
    return planes if ndim == 2 else planes.swapaxes(-4, -3)


@attrs.frozen(eq=False)
class Prior:
    """For scenes (n, ...) that are a block's pictures in this `layout`. It sees the part `near`."""

    inner: Inner
    layout: tuple[int, ...]
    near: tuple[slice, ...]

    def denoise(
        self, scenes: Array, level: float, contrast: float, *, turn: int, draft: bool
    ) -> Estimate:
        """Remove white noise of deviation `level`, with all values times `contrast` meanwhile.

        Each `turn` lays the patches' grid elsewhere, so that its errors do not build up.
        """
        part = scenes[:, *self.near]
        ndim = part.ndim - 1
        planes = _as_pictures(part.reshape(self.layout + part.shape[1:]), ndim)
        is_sliced = ndim == 3 and planes.shape[1] >= _MIN_SLICED_DEPTH
        across = (1, 3, 4)[turn % 3] if is_sliced else 1
        planes = planes.swapaxes(1, across)
        is_turned = across == 4  # so that Z, which is short, runs down the slices
        planes = planes.swapaxes(3, 4) if is_turned else planes
        count, height = planes.shape[1], planes.shape[3]
        joined = -(-count // -(-count * height // max(_SHEET_HEIGHT, height))) if ndim == 3 else 1

        top, left = 3 * turn % _PATCH_SIDE, (5 * turn + turn // 2) % _PATCH_SIDE
        top, left = (0, 0) if 1 in planes.shape[3:] else (top, left)  # a signal stays one
        padded = np.pad(_sheets(planes, joined), [(0, 0)] * 3 + [(top, 0), (left, 0)], "symmetric")
        noise = (contrast * level) ** 2 * np.eye(planes.shape[2])[..., None, None]
        block = NoisyBlock(np.multiply(padded, contrast, dtype=float), noise)
        if draft or ndim == 3:
            found = block.map_planes(partial(self.inner, draft=draft))
        else:
            found = self.inner(block)

        def placed(values: Array, whole: Array) -> Array:
            values = _slices(values[..., top:, left:], joined)[:, :count]
            values = values.swapaxes(3, 4) if is_turned else values
            whole[:, *self.near] = _as_pictures(values.swapaxes(1, across), ndim).reshape(
                part.shape
            )
            return whole

        return Estimate(
            placed(found.mean / contrast, scenes.copy()),
            placed(found.variance / contrast**2, np.full_like(scenes, level**2)),
        )


def _sheets(planes: Array, joined: int) -> Array:
    """Slices (T, Z, C, H, W) one under another, every other one upside down so that they meet."""
    if joined == 1:
        return planes
    planes = np.pad(planes, [(0, 0), (0, -planes.shape[1] % joined), *[(0, 0)] * 3], "edge")
    times, _, channels, height, width = planes.shape
    groups = planes.reshape(times, -1, joined, channels, height, width)
    groups[:, :, 1::2] = groups[:, :, 1::2, :, ::-1]
    return groups.swapaxes(2, 3).reshape(times, -1, channels, joined * height, width)


def _slices(sheets: Array, joined: int) -> Array:
    if joined == 1:
        return sheets
    times, count, channels, _, width = sheets.shape
    groups = sheets.reshape(times, count, channels, joined, -1, width).swapaxes(2, 3).copy()
    groups[:, :, 1::2] = groups[:, :, 1::2, :, ::-1]
    return groups.reshape(times, count * joined, channels, -1, width)
