"""Fitting a scene to the data, under priors that are simple enough for a gradient method.

The scene is a floor plus the square of a `root`. So it never falls under the floor, and a gradient
step changes each pixel in proportion to its light, as one of Richardson-Lucy does.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import count, islice
from typing import Self

import attrs
import numpy as np

from hdphmt_core import Array, Operator, progress
from hdphmt_plugins.restore.blur import curvature, smoothed
from hdphmt_plugins.restore.filling import filled

# No operator is known exactly, so the noise is taken as at least this, in grey levels of 255.
MIN_SIGMA = 0.25
# Correlated noise counts as this much white, or frequencies that it lacks would be trusted fully.
_WHITE_SHARE = 0.2
# A scene is taken for light unless the data's mean is not above zero by this many of its
# deviations, or a few pixels together are under zero by about as many.
_NEGATIVE_DEVIATIONS = 6.0
_FAR_FLOOR = 4.0  # spans of the data, by which a floor that must not matter lies under them
_BRIGHT = 30.0  # deviations of the noise, from which a pixel shows an operator's error in full
_SPARSE = 5.0  # times its mean; a picture with nothing so bright counts as a photograph
_DAMPING = 0.04  # keeps the steps finite where no data reach
_MEMORY = 3  # steps that L-BFGS remembers
_Z_WEIGHT = 0.4  # in the curvature; planes usually lie further apart than pixels


@attrs.frozen(kw_only=True)
class Tuning:
    """Tuned on training photographs and on simulated balls, filaments and points."""

    # The floor of a blurred scene lies under the darkest data by this many times their distance
    # from the median. That is just under an even background, and is zero for most photographs.
    floor_spreads: float = 2.0
    # The root's curvature has a variance of `roughness`, times the scene's own to a power, times
    # the local light; plus shares of the objects' typical light, of a photon and of the curvature.
    roughness: float = 2.2
    roughness_power: float = 0.8
    photon_power: float = 0.22  # of the typical light in photons: more light shows more curvature
    typical_share: float = 0.016
    photon_share: float = 0.25
    curvature_share: float = 0.85
    # That variance is measured anew after each phase, until one changes the scene by `settled`.
    free_steps: int = 10
    phase_steps: int = 12
    max_phases: int = 30
    settled: float = 0.01
    stalled: float = 0.9  # a misfit of which a phase leaves this share is the operator's error
    min_error: float = 0.15  # of the noise's variance; the penalty alone can leave as much
    picture_steps: int = 4  # in place of all that, where the prior for photographs will do
    # A fit near a guess ends when a step gains this many nats for each pixel that has light.
    last_gain: float = 0.001


TUNING = Tuning()

Objective = Callable[[Array], tuple[float, Array]]


@attrs.frozen(eq=False, kw_only=True, slots=False)
class DataFit:
    """One channel of a picture or a volume, in float32.

    `data` are less what the `floor` gives, and the operator is used as if divided by `gain`. It
    makes `passed` of white noise, which shows what it loses. `weights` are the noise's
    precisions, and 0 where there is no data; `variance` is typical of them. `whitening` inverts the
    noise's spectrum, if it is correlated. The data are lower bounds where they are `saturated`.
    """

    operator: Operator
    gain: float
    passed: Array
    floor: float
    data: Array
    weights: Array
    variance: float
    whitening: Array | None
    saturated: Array | None
    coverage: Array  # how much of each of the scene's pixels the data see

    @classmethod
    def of(
        cls, operator: Operator, data: Array, weights: Array, variance: float, correlation: Array
    ) -> Self:
        """`data` are finite, and `correlation` is the noise's within a plane, with odd sides."""
        known = (weights > 0).astype(np.float32)
        flat = np.ones_like(operator.adjoint(known), np.float32)
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), flat.shape)
        lit, passed = operator.forward(flat), operator.forward(signs)
        rough = float(np.mean(passed**2))
        gain = float(np.sqrt(max(np.mean(lit**2), rough))) or 1.0
        coverage = (operator.adjoint(known * lit) / gain**2).astype(np.float32)
        noise = float(variance * max(np.abs(correlation).sum(), 1)) ** 0.5
        if _is_average(coverage):
            floor = _floor(data, noise, rough < 0.9 * gain**2 and np.ptp(lit) < 1e-3 * gain)
        else:  # the data do not bound the scene, as when they are its gradient
            floor = -_FAR_FLOOR * (float(np.abs(data).max()) + noise)
        return cls(
            operator=operator,
            gain=gain,
            passed=passed / gain,
            floor=floor,
            data=(data - floor / gain * lit.astype(float)).astype(np.float32),
            weights=weights.astype(np.float32),
            variance=variance,
            whitening=_whitening(correlation, data.shape[-2:]),
            saturated=None if operator.missing is not None else _saturated(data),
            coverage=coverage,
        )

    def smooth(self) -> tuple[Self, Array]:
        """The best scene under a penalty on its root's curvature, much as Good's roughness.

        If the misfit stays above the noise, the operator is in error. Then it starts again, with
        that error as part of the noise; the fit that comes with the scene has it so.
        """
        fit, error, frame = self, np.inf, self.operator.frame(self.coverage.shape)
        if len(frame) == 2 and self._light.max() < _SPARSE * self._light.mean():
            return self, self._first_scene(TUNING.picture_steps)
        scene = self._first_scene(TUNING.free_steps)
        for _ in progress(iter(islice(count(), TUNING.max_phases)), "phases of the first fit"):
            before, stiffness = scene, fit._stiffness(scene)
            scene = fit._fitted(scene, TUNING.phase_steps, stiffness)
            if fit is self:
                error, earlier = self._excess_variance(scene), error
                if error > max(TUNING.stalled * earlier, TUNING.min_error * self._photon):
                    factors = 1 + error * self.weights * self._light
                    variance = self.variance * float(np.exp(np.log(factors).mean()))
                    fit = attrs.evolve(self, weights=self.weights / factors, variance=variance)
                    scene = fit._first_scene(TUNING.free_steps)
                    continue
            change = (scene - before)[frame]
            if _dot(change, change) <= TUNING.settled**2 * _dot(scene[frame], scene[frame]):
                break
        return fit, scene

    def near(self, guess: Array, precision: Array, max_steps: int) -> Array:
        """The scene that fits the data and stays near a `guess`."""
        return self._fitted(guess, max_steps, prior=(guess, precision))

    def _first_scene(self, steps: int) -> Array:
        """The data spread back over the scene and continued to where none reaches, then fitted."""
        scene, seen = np.full_like(self.coverage, -self.floor), self.coverage
        if _is_average(seen):
            unseen, sums = seen < 1e-3 * seen.max(), self._adjoint(self.data * (self.weights > 0))
            scene = filled(sums / np.where(unseen, 1, seen), unseen, tuple(range(seen.ndim)))
        return self._fitted(scene, steps)

    def _excess_variance(self, scene: Array) -> float:
        """By which the misfit exceeds the noise, for each unit of light, where there is light."""
        shares = 1 - 1 / (1 + self.weights * self._light**2 / _BRIGHT**2)
        excess = _dot(shares, self.weights * self._misfit(scene) ** 2 - 1)
        return max(excess, 0) / (_dot(shares, self.weights * self._light) or 1)

    def _stiffness(self, scene: Array) -> Array:
        """The inverse of the variance that the root's curvature is expected to have."""
        tuning, frame = TUNING, self.operator.frame(scene.shape)
        light, bends = smoothed(scene), smoothed(root_curvature(np.sqrt(scene)) ** 2)
        total = float(light[frame].sum()) or 1.0
        typical = _dot(light[frame], light[frame]) / total
        roughness = tuning.roughness * (float(bends[frame].sum()) / total) ** tuning.roughness_power
        roughness /= (1 + typical / self._photon / 300) ** tuning.photon_power
        variances = roughness * (light + tuning.typical_share * typical)
        variances += tuning.curvature_share * bends + tuning.photon_share * self._photon
        return np.asarray(1 / variances)

    def _fitted(
        self,
        start: Array,
        steps: int,
        stiffness: Array | None = None,
        prior: tuple[Array, Array] | None = None,
    ) -> Array:
        """After some `steps` from `start`. `prior` is each pixel's mean and precision."""

        def objective(root: Array) -> tuple[float, Array]:
            scene = root * root
            misfit = self._misfit(scene)
            pull = self._weighted(misfit)
            twice, gradient = _dot(pull, misfit), self._adjoint(pull)
            if prior is not None:
                scene -= prior[0]
                pull = prior[1] * scene
                twice += _dot(pull, scene)
                gradient += pull
            gradient *= 2 * root
            if stiffness is not None:
                pull = root_curvature(stiffness * root_curvature(root))
                twice += _dot(pull, root)
                gradient += pull
            return twice / 2, gradient

        start = np.maximum(start, self.variance**0.5 / 20)  # a root of zero would stay there
        second = self._second_derivatives + (0 if stiffness is None else 10 * stiffness)
        if prior is None:
            second += _DAMPING / self._photon
        else:
            second += prior[1] * (4 * start + 2 * np.abs(start - prior[0])) + 1e-12
        root = np.sqrt(start)
        for reached, gain in islice(_lbfgs(objective, root, 1 / second), steps):
            root = reached
            if prior is not None and gain < TUNING.last_gain * self._lit_pixels:
                break
        return np.asarray(root * root)

    def _misfit(self, scene: Array) -> Array:
        misfit = np.divide(self.operator.forward(scene), self.gain, dtype=np.float32)
        misfit -= self.data
        if self.saturated is not None:
            np.minimum(misfit, 0, out=misfit, where=self.saturated)
        return np.asarray(misfit)

    def _adjoint(self, data: Array) -> Array:
        return np.asarray(np.divide(self.operator.adjoint(data), self.gain, dtype=np.float32))

    @cached_property
    def _light(self) -> Array:
        return np.asarray(np.maximum(smoothed(self.data), self.variance**0.5 / 4))

    @cached_property
    def _lit_pixels(self) -> float:
        """Over how many pixels the light is spread."""
        return float(self._light.sum()) ** 2 / _dot(self._light, self._light)

    @cached_property
    def _photon(self) -> float:
        """The size of a photon, if the noise were all from photons."""
        return 1 / max(float(np.mean(self.weights * self._light)), 1e-6)

    @cached_property
    def _second_derivatives(self) -> Array:
        """About the data term's, in each root."""
        if _is_average(self.coverage):
            return 4 * np.abs(self._adjoint(self.weights * self._light))
        return np.full_like(self.coverage, -4 * self.floor / self.variance)

    def _weighted(self, misfit: Array) -> Array:
        """The inverse of the noise's covariance, times `misfit`."""
        if self.whitening is None:
            return self.weights * misfit
        from scipy import fft

        roots = np.sqrt(self.weights)
        spectrum = fft.rfft2(roots * misfit) * self.whitening
        return np.asarray(roots * fft.irfft2(spectrum, misfit.shape[-2:]))


def root_curvature(root: Array) -> Array:
    return curvature(root, (_Z_WEIGHT, 1.0, 1.0)[-root.ndim :])


def _lbfgs(objective: Objective, point: Array, scale: Array) -> Iterator[tuple[Array, float]]:
    """Each step's point and gain (Nocedal 1980). `scale` guesses the inverse Hessian's diagonal.

    SciPy's takes no such guess, and needs four times the memory.
    """
    from scipy.linalg.blas import saxpy

    def plus(total: Array, weight: float, term: Array) -> Array:  # in place, in one pass
        return np.asarray(saxpy(term.ravel(), total.ravel(), a=weight).reshape(total.shape))

    value, gradient = objective(point)
    history: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
    while True:
        step, shares = -gradient, []
        for moved, turned, product in reversed(history):
            shares.append(_dot(moved, step) / product)
            step = plus(step, -shares[-1], turned)
        step *= scale
        if history:
            _, turned, product = history[-1]
            step *= product / _dot(turned, scale * turned)
        for (moved, turned, product), share in zip(history, reversed(shares), strict=True):
            step = plus(step, share - _dot(turned, step) / product, moved)
        for _ in range(6):
            lower, new_gradient = objective(new_point := point + step)
            if lower < value:
                break
            step *= 0.3
        else:
            return
        turned = new_gradient - gradient
        if (product := _dot(step, turned)) > 0:
            history.append((step, turned, product))
        yield new_point, value - lower
        point, value, gradient = new_point, lower, new_gradient


def _is_average(coverage: Array) -> bool:
    return bool(coverage.max() > 1e-3 and coverage.min() > -1e-3 * coverage.max())


def _floor(data: Array, noise: float, is_blurred: bool) -> float:
    """A level that the scene does not fall under. For light it is not negative."""
    lowest, median, highest = np.quantile(smoothed(smoothed(data)), [0, 0.5, 1]).tolist()
    margin = _NEGATIVE_DEVIATIONS * noise
    is_light = data.min() >= 0 or (lowest > -margin / 3 and data.mean() > margin / data.size**0.5)
    if is_light and is_blurred:
        return float(max(lowest - TUNING.floor_spreads * (median - lowest), 0))
    floor = float(data.min() - _FAR_FLOOR * (highest - lowest) - margin)
    return max(floor, 0.0) if is_light else floor


def _saturated(data: Array) -> Array | None:
    """The pixels at the highest value, if more share it than noise would leave there."""
    top = data == data.max()
    count, below = np.count_nonzero(top), data[~top]
    is_clipped = below.size and count > 2 + 3 * np.count_nonzero(below == below.max())
    return top if is_clipped else None


def _whitening(correlation: Array, sides: tuple[int, ...]) -> Array | None:
    if np.count_nonzero(correlation) <= 1:
        return None
    from scipy import fft

    lags = np.zeros(sides, np.float32)
    places = ((np.arange(n) - n // 2) % m for n, m in zip(correlation.shape, sides, strict=True))
    np.add.at(lags, np.ix_(*places), correlation)
    return np.asarray(1 / (np.maximum(fft.rfft2(lags).real, 0) + _WHITE_SHARE))


def _dot(first: Array, second: Array) -> float:
    return float(np.vdot(first, second))
