"""The linear step: the scene that best fits the data and stays near a guess.

It minimises (y - A x)' N^-1 (y - A x) + |x - guess|^2 / prior variance, for x above a floor, by
preconditioned conjugate gradients on the dual, whose unknowns are as many as the data.
"""

from functools import cached_property

import attrs
import numpy as np

from hdphmt_core import Array, Operator

# A line search ends after this many steps, or when this share of the slope is left.
_MAX_NEWTON_STEPS = 6
_SLOPE_LEFT = 0.05


@attrs.frozen(eq=False, kw_only=True, slots=False)
class LinearProblem:
    """One channel of a picture or a volume, in float32.

    The noise has `variances`, shaped as `data`, and the same 2-D `correlation` everywhere. Where
    `known` is False there is no data. The operator is used as if divided by `gain`.
    """

    operator: Operator
    gain: float
    data: Array
    known: Array
    variances: Array
    correlation: Array
    floor: float | None = None

    def forward(self, scene: Array) -> Array:
        return self._scaled(self.operator.forward(scene))

    def adjoint(self, data: Array) -> Array:
        return self._scaled(self.operator.adjoint(data))

    @cached_property
    def typical_variance(self) -> float:
        variances = self.variances[self.known] if self.known.any() else self.variances
        return float(np.exp(np.log(variances).mean(dtype=float)))

    def solve(
        self,
        guess: Array,
        prior_variance: float,
        tolerance: float,
        max_steps: int,
        freedom: Array | None = None,
    ) -> Array:
        """Stops once a step changes the scene by under `tolerance`, in root mean square.

        `freedom` multiplies each pixel's prior variance.
        """
        unbounded, scene = guess.copy(), self._bounded(guess)
        misfit = self.data.copy()  # less the noise that the dual variables stand for
        residual = (misfit - self.forward(scene)) * self.known
        direction, last_residual, last_size = np.zeros_like(misfit), residual, np.inf
        for _ in range(max_steps):
            descent = self._preconditioned(residual, prior_variance)
            size = _dot(descent, residual)
            if not size > 0:
                break
            # Polak and Ribiere's rule, which restarts by itself when the floor bends the problem.
            direction *= max(size - _dot(descent, last_residual), 0) / last_size
            direction += descent
            pull, noise = self.adjoint(direction), self._noise(direction) / prior_variance
            change = pull if freedom is None else pull * freedom
            step = self._step(
                unbounded, scene, pull, change, _dot(direction, residual), _dot(direction, noise)
            )
            unbounded += step * change
            misfit -= step * noise
            before, scene = scene, self._bounded(unbounded)
            before -= scene
            if _dot(before, before) < tolerance**2 * self.data.size:
                break
            last_residual, last_size = residual, size
            residual = (misfit - self.forward(scene)) * self.known
        return scene

    def _step(
        self,
        unbounded: Array,
        scene: Array,
        pull: Array,
        change: Array,
        slope: float,
        curvature: float,
    ) -> float:
        """The best step along a direction, by Newton's method on a piecewise linear slope."""
        step = slope / (_dot(pull, change) + curvature)
        if self.floor is None:
            return step
        # That step is never too long, since pixels at the floor do not resist.
        low, high = step, np.inf
        for _ in range(_MAX_NEWTON_STEPS):
            moved = self._bounded(unbounded + step * change)
            left = slope - step * curvature - _dot(pull, moved - scene)
            if abs(left) < _SLOPE_LEFT * abs(slope):
                break
            low, high = (step, high) if left > 0 else (low, step)
            step += left / (_dot(pull * (moved > self.floor), change) + curvature)
            if not low < step < high:
                step = float(np.sqrt(low * high)) if 0 < low < high < np.inf else low
        return step

    def _bounded(self, scene: Array) -> Array:
        return scene.copy() if self.floor is None else np.maximum(scene, self.floor)

    def _preconditioned(self, residual: Array, prior_variance: float) -> Array:
        solved = self.operator.solve(
            residual, self.gain**2 * self.typical_variance / prior_variance
        )
        if solved is None:
            return residual / (1 + self.variances / prior_variance)
        return np.asarray(solved * self.known * self.gain**2, np.float32)

    def _noise(self, values: Array) -> Array:
        """The noise's covariance, times `values`."""
        if self.correlation.size == 1:
            return self.variances * values
        from scipy import signal

        deviations = np.sqrt(self.variances)
        kernel = self.correlation.reshape((1,) * (values.ndim - 2) + self.correlation.shape)
        return np.asarray(deviations * signal.fftconvolve(deviations * values, kernel, "same"))

    def _scaled(self, values: Array) -> Array:
        return np.asarray(values if self.gain == 1 else values / self.gain, np.float32)


def _dot(first: Array, second: Array) -> float:
    return float(np.vdot(first, second))
