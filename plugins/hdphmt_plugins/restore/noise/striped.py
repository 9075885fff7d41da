"""Row and column stripes, as from a sensor's amplifiers or a scanner's lines."""

from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, NoiseModel, NoiseSample, within
from hdphmt_plugins.restore.noise.estimation.stripes import row_offsets, stripe_sigma
from hdphmt_plugins.restore.noise.wrapped import WrappedNoise


@attrs.frozen(kw_only=True, eq=False)
class StripedNoise(WrappedNoise):
    """Another model's noise, plus a Gaussian offset for each row and for each column.

    The offsets' posterior means are subtracted before denoising.

    Parameters
    ----------
    base : NoiseModel or str
        The noise without the stripes. By default it is chosen.
    row_sigma, column_sigma : float, optional
        The offsets' standard deviations. By default they are estimated.

    Other Parameters
    ----------------
    sigma : optional
        Set by estimation.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> rng = np.random.default_rng(0)
    >>> noisy = rng.normal(100, 10, (128, 128)) + rng.normal(0, 5, (128, 1))
    >>> bool(hdphmt.denoise(noisy, noise="striped", preset="fast").std() < 1)
    True
    """

    name: ClassVar[str] = "striped"
    row_sigma: float | None = attrs.field(default=None, validator=within(0))
    column_sigma: float | None = attrs.field(default=None, validator=within(0))

    def estimate_from_sample(self, sample: NoiseSample) -> NoiseModel:
        planes = sample.crops.reshape(-1, *sample.crops.shape[2:])
        rows, columns = (
            stripe_sigma(turned) if given is None else given
            for given, turned in ((self.row_sigma, planes), (self.column_sigma, planes.mT))
        )
        model = attrs.evolve(self, row_sigma=rows, column_sigma=columns)
        base = self.base.estimate_from_sample(sample if self.sigma else model._cleared(sample))
        sigma = float(np.linalg.norm([base.sigma or 0.0, rows, columns]))
        return attrs.evolve(model, base=base, sigma=sigma)

    def stabilise(self, pixels: Array) -> Array:
        return self.base.stabilise(self._without_stripes(pixels)[0])

    def undo(self, mean: Array, variance: Array, noisy: Array) -> tuple[Array, Array]:
        cleared, left = self._without_stripes(noisy)
        mean, variance = self.base.undo(mean, variance, cleared)
        return mean, variance + left

    def summary(self) -> str:
        sizes = {"row": self.row_sigma, "column": self.column_sigma}
        stripes = (f"{side} stripes of sigma {size:.3g}" for side, size in sizes.items() if size)
        return ", ".join([self.base.summary(), *stripes])

    def _cleared(self, sample: NoiseSample) -> NoiseSample:
        return attrs.evolve(
            sample,
            crops=np.stack([self._without_stripes(crop)[0] for crop in sample.crops]),
            read_plane=lambda number: self._cleared(sample.read_plane(number)),
        )

    def _without_stripes(self, pixels: Array) -> tuple[Array, Array]:
        """Of (C, H, W); and the variance (C, 1, 1) of what is left of them."""
        cleared, left = pixels.astype(np.float64), np.zeros((len(pixels), 1, 1))
        for plane, variance in zip(cleared, left, strict=True):
            for turned, sigma in ((plane, self.row_sigma), (plane.T, self.column_sigma)):
                offsets, unknown = row_offsets(turned, sigma or 0.0)
                turned -= offsets[:, None]
                variance += unknown
        return cleared, left
