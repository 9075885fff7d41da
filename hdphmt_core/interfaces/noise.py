"""Noise models: what corrupted a picture."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core.arrays import Array
from hdphmt_core.interfaces.part import Part, fitted


@attrs.frozen(kw_only=True, eq=False)
class NoiseSample:
    """Parts of a picture or a stack, and where they lie in it.

    Parameters
    ----------
    crops : ndarray of shape (n, C, h, w)
        In float64, with NaN where there is no data.
    origins : ndarray of shape (n, 3)
        Each crop's plane, top row and left column. Rows and columns are multiples of 16.
    shape : tuple of int
        The number of planes, and their height and width.
    read_plane : callable
        Gives a sample of any one plane, from its number.
    repeats : ndarray of shape (n, C, h, w), optional
        The same places in other frames that show the same scene. NaN where there is none.
    is_still : bool
        Whether nothing but noise changes between frames.
    """

    crops: Array
    origins: Array
    shape: tuple[int, int, int]
    read_plane: Callable[[int], "NoiseSample"]
    repeats: Array | None = None
    is_still: bool = False

    @classmethod
    def of_planes(cls, planes: Array) -> "NoiseSample":
        """The sample that holds the whole of `planes` (n, C, H, W)."""
        origins = np.arange(len(planes))[:, None] * np.array([1, 0, 0])
        return cls(
            crops=planes,
            origins=origins,
            shape=(len(planes), planes.shape[2], planes.shape[3]),
            read_plane=lambda number: cls.of_planes(planes[number : number + 1]),
        )


@attrs.frozen(kw_only=True, eq=False)
class NoiseModel(Part):
    """Noise that is Gaussian and stationary once `stabilise` has been applied.

    Parameters
    ----------
    sigma : float or None
        Its root mean square over the picture, in the picture's units. `estimate` sets it.
    """

    kind: ClassVar[str] = "noise"
    sigma: float | None = fitted()

    @abstractmethod
    def estimate(self, crops: Array) -> "NoiseModel":
        """A model with all that this one leaves open measured; a complete one returns itself.

        `crops` (n, C, h, w) are float64 parts of one picture or stack, NaN where there is no data.
        """

    def estimate_from_sample(self, sample: NoiseSample) -> "NoiseModel":
        """As `estimate`, for a model that needs to know where the crops lie."""
        return self.estimate(sample.crops)

    def for_tile(self, plane: int, rows: slice, columns: slice) -> "NoiseModel":
        """The model of one tile of one plane, if the noise varies with position or plane.

        The denoiser calls `autocovariance`, `stabilise` and `undo` on what this returns.
        """
        return self

    @abstractmethod
    def autocovariance(self, channels: int) -> Array:
        """Of the stabilised noise, (C, C, h, w), with odd sides and zero lag at the centre."""

    def stabilise(self, pixels: Array) -> Array:
        """Map (C, H, W) so that the noise no longer depends on the values.

        The result may have another shape, as when a mosaic becomes its four planes.
        """
        return pixels

    def undo(self, mean: Array, variance: Array, noisy: Array) -> tuple[Array, Array]:
        """The clean picture's mean and variance, from those of the denoised stabilised one.

        `noisy` is what was given to `stabilise`, and both results have its shape.
        """
        return mean, variance

    def summary(self) -> str:
        """One line for the user."""
        return f"{self.name} noise, sigma {self.sigma:.3g}"
