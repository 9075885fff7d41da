"""Kernel ridge regression, and the fitted ones that ship.

`benchmarks/fitting/noise_estimator.py` fits them all to simulated noise, and writes `fitted.npz`.
"""

from functools import cache
from pathlib import Path

import attrs
import numpy as np

from hdphmt_core import Array

FITTED = Path(__file__).with_name("fitted.npz")


@attrs.frozen(eq=False)
class Regression:
    """A linear term, plus Laplace kernels around `anchors` in a projection of the features."""

    limits: Array  # (2, F): features are held to the range that the fit saw
    centre: Array  # (F,)
    linear: Array  # (1 + F, outputs)
    projection: Array  # (F, R)
    anchors: Array  # (M, R)
    weights: Array  # (M, outputs)

    def __call__(self, features: Array) -> Array:
        """(n, F) to (n, outputs)."""
        centred = np.clip(features, *self.limits) - self.centre
        kernels = np.exp(-distances(centred @ self.projection, self.anchors))
        return np.asarray(self.linear[0] + centred @ self.linear[1:] + kernels @ self.weights)


def distances(points: Array, anchors: Array) -> Array:
    squares = (points**2).sum(axis=1)[:, None] + (anchors**2).sum(axis=1) - 2 * points @ anchors.T
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


@cache
def fitted_arrays() -> dict[str, Array]:
    with np.load(FITTED) as archive:
        return {name: archive[name].astype(float) for name in archive.files}


@cache
def regression(name: str) -> Regression:
    fields = attrs.fields(Regression)
    return Regression(*(fitted_arrays()[f"{name}.{field.name}"] for field in fields))


def penalty(law: str) -> float:
    """The log-likelihood that a law must gain over simpler ones: more than chance gives it."""
    return float(fitted_arrays().get(f"penalty.{law}", 0.0))
