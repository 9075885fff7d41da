"""The paper's denoisers: empirical Bayes (Algorithm 4) or, with a prior, transfer (3)."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Dataset,
    Draw,
    Estimate,
    InvertibleTransform,
    NoisyEmission,
    NoisyPicture,
    Observed,
    Problem,
    Rng,
    Sampler,
    Stage,
    TreeModel,
    parallel_map,
    positive,
    progress,
    require,
    run_chains,
    within,
)
from hdphmt_plugins.features.frame import Frame
from hdphmt_plugins.restore.wavelet_tree.coefficients import clean_posterior, remove_noise
from hdphmt_plugins.restore.wavelet_tree.through_noise import ThroughNoise, sample_through_noise

# R2, the low-discrepancy sequence of Roberts (2018), spreads the coarse phases of the shifts.
_R2 = np.array([0.7548776662, 0.5698402910])


@attrs.frozen(kw_only=True, eq=False)
class PosteriorMean(Stage):
    """Samples the model on the noisy picture, and inverts its coefficients' posterior mean.

    The result is averaged over `shifts` of the picture, of which `fitted_shifts` are sampled on.
    The noise's deviation is taken as `noise_inflation` times its own. A prior's counts are scaled
    down to at most `prior_share` of the picture's nodes. A prior is learned by the sampler
    `training` (by default the model's) from `training_trees` trees of each clean picture.
    An emission that is no `NoisyEmission` is seen through a mixture of Gaussians for each state.
    """

    name: ClassVar[str] = "posterior-mean"

    shifts: int = attrs.field(default=1, validator=within(1))
    fitted_shifts: int = attrs.field(default=1, validator=within(1))
    noise_inflation: float = attrs.field(default=1.0, validator=positive)
    prior_share: float = attrs.field(default=0.1, validator=positive)
    training: Sampler | None = None
    training_trees: int = attrs.field(default=24, validator=within(1))

    def check(self, model: TreeModel) -> None:
        require(model.features, InvertibleTransform, f"the stage {self.name!r}")
        if isinstance(model.emission, NoisyEmission):
            model.sampler.check(model.emission, noisy=True)
        else:
            model.sampler.check(ThroughNoise(clean=model.emission, noise=np.empty(0)), noisy=False)

    def ignored_settings(self, use: str) -> dict[str, str]:
        ignored = super().ignored_settings(use)
        if use != "training":
            reason = "no prior is being learned. Use `hdphmt train denoiser` or Denoiser.fit."
            ignored |= {"training": reason, "training_trees": reason}
        if use == "noisy":
            ignored["prior_share"] = "there is no prior. Use the preset 'transfer'."
        return ignored

    def learn(self, model: TreeModel, clean: Sequence[Array], rng: Rng) -> tuple[Self, TreeModel]:
        features = require(model.features, InvertibleTransform, self.name).fit(clean, rng)

        def some_trees(job: tuple[Array, Rng]) -> Observed:
            image, stream = job
            levels = features.forward(Frame(image.shape, features, margin=0).pad(image))
            return model.topology.observe(levels).random_trees(self.training_trees, stream)

        jobs = zip(clean, rng.spawn(len(clean)), strict=True)
        data = Dataset(progress(parallel_map(some_trees, jobs), "Features", len(clean)))
        emission = model.emission.bind(data.some_values(rng))
        fit = run_chains(self.training or model.sampler, Problem(data, emission), rng)
        return self, attrs.evolve(model, features=features, emission=emission, fit=fit)

    def apply(
        self, model: TreeModel, picture: NoisyPicture, previous: Estimate | None, rng: Rng
    ) -> Estimate:
        planes = [
            self._denoise(model, plane, picture.autocovariance[channel, channel], rng)
            for channel, plane in enumerate(picture.pixels)
        ]
        mean, variance = np.stack(planes, axis=1)
        return Estimate(mean, variance)

    def _denoise(self, model: TreeModel, plane: Array, autocovariance: Array, rng: Rng) -> Array:
        """The mean and the variance, (2, H, W)."""
        if not autocovariance.any():
            return np.array([plane, np.zeros_like(plane)])
        features = require(model.features, InvertibleTransform, self.name)
        noise = features.noise_covariance(autocovariance * self.noise_inflation**2)
        frames = [
            Frame(plane.shape, features, shift) for shift in _shifts(self.shifts, features.period)
        ]

        def analyse(frame: Frame) -> list[Array]:
            return features.forward(frame.pad(plane))

        fitted = list(parallel_map(analyse, frames[: self.fitted_shifts]))
        data = Dataset(map(model.topology.observe, fitted), noise)
        if model.fit is None:
            model = attrs.evolve(model, emission=model.emission.bind(data.some_values(rng)))
        draws = list(self._sample(model, data, rng))
        posteriors = [clean_posterior(model.emission, draw, noise, rng) for draw in draws]
        del data

        def restore(number: int) -> Array:
            levels = fitted[number] if number < len(fitted) else analyse(frames[number])
            return frames[number].crop(remove_noise(model, posteriors, levels, autocovariance))

        total = np.zeros((2, *plane.shape))
        for result in progress(parallel_map(restore, range(self.shifts)), "Averaging", self.shifts):
            total += result
        removed, variance = total / self.shifts
        return np.array([plane - removed, variance])

    def _sample(self, model: TreeModel, data: Dataset, rng: Rng) -> Iterator[Draw]:
        if not isinstance(model.emission, NoisyEmission):
            # Without statistics that add, a prior cannot join the picture's, and stays as it is.
            learn = partial(sample_through_noise, model.sampler, model.emission, data, rng)
            yield from model.fit.draws if model.fit else learn()
            return
        if model.fit is None:
            yield from run_chains(model.sampler, Problem(data, model.emission), rng).draws
            return
        for start in model.fit.draws:
            assert start.counts is not None
            weight = min(1.0, self.prior_share * data.n_nodes / start.counts.occupancy.sum())
            problem = Problem(data, model.emission, start.counts * weight)
            yield from run_chains(model.sampler, problem, rng, start).draws


def _shifts(count: int, period: int) -> Iterator[tuple[int, int]]:
    """Shifts of which any first 4^j cover all phases of the finest j levels."""
    fine = 2 ** int(np.ceil(np.log2(count) / 2))
    for number in range(count):
        digits = [number >> 2 * place & 3 for place in range(fine.bit_length())]
        down = sum((digit & 1) << place for place, digit in enumerate(digits))
        across = sum(((digit ^ digit >> 1) & 1) << place for place, digit in enumerate(digits))
        coarse = (number * _R2 % 1 * period).astype(int) // fine * fine
        yield int(down + coarse[0]) % period, int(across + coarse[1]) % period
