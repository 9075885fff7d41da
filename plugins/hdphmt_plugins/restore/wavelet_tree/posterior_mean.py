"""The paper's denoisers: empirical Bayes (Algorithm 4) or, with a prior, transfer (3).

Both end in the estimate of the clean coefficients (journal D.1), brought back to pixels.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Batch,
    ConfigError,
    Dataset,
    Draw,
    Emission,
    Estimate,
    Fit,
    InputError,
    InvertibleTransform,
    NoisyEmission,
    NoisyPicture,
    Observed,
    Problem,
    Rng,
    Sampler,
    Stage,
    Topology,
    TreeModel,
    WienerEmission,
    fitted,
    parallel_map,
    positive,
    product,
    progress,
    propagator,
    require,
    run_chains,
    split_levels,
    within,
)
from hdphmt_plugins.emissions.quadratic import apply_mixed, as_floats
from hdphmt_plugins.emissions.wishart import pack
from hdphmt_plugins.features.invertible import Frame, mirrored_out
from hdphmt_plugins.restore.patch_tree.filters import is_wiener
from hdphmt_plugins.restore.wavelet_tree.through_noise import (
    StateMixtures,
    ThroughNoise,
    sample_through_noise,
)

# By number of axes, the low-discrepancy steps of Roberts (2018). They spread the coarse phases.
COARSE_STEPS = {1: [0.6180340], 2: [0.7548777, 0.5698403], 3: [0.8191725, 0.6710436, 0.5497005]}
# A thinner volume is denoised plane by plane, since its mirrored margin would repeat its noise.
MIN_DEPTH = 8
# An emission is tried on this many nodes: more than one for categories would take.
TRIAL_NODES = 1024
# The evidence is that of draws, and is uncertain by about this many nats.
EVIDENCE_TEMPERATURE = 5.0
# A candidate with less than this share of the best one's weight is not worth its time.
LEAST_WEIGHT = 0.05

# Values simulated from each state of an emission that has no closed form, for each column.
DRAWS_PER_COLUMN = 1000

# From noisy values and their marginals to the noise's posterior mean, and then the mean of its
# squared length: (n, D + 1). Unlike a variance, both simply average over states and draws.
Moments = Callable[[Array, Array], Array]
CleanMoments = Callable[[Array, Array], tuple[Array, Array]]


class Posterior:
    """Of the noise in a batch's values, under one draw. `noise` has a covariance for each level."""

    def __init__(self, emission: Emission, draw: Draw, noise: Array, rng: Rng) -> None:
        parameters, self._messages = draw.parameters, propagator(draw.transitions)
        if isinstance(emission, NoisyEmission):
            evidence = partial(emission.noisy_evidence, parameters)
            clean_moments = partial(emission.clean_moments, parameters)
        else:
            fit = StateMixtures.fit(emission, parameters, DRAWS_PER_COLUMN * len(noise[0]), rng)
            evidence, clean_moments = partial(fit.noisy_evidence), partial(fit.clean_moments)
        self._evidence = list(map(evidence, noise))
        if isinstance(emission, WienerEmission) and is_wiener(emission):
            self._moments = [_wiener(emission.state_covariances(parameters), one) for one in noise]
        else:
            self._moments = [partial(_from_clean, clean_moments(one)) for one in noise]

    def add(self, batch: Batch, levels: dict[int, tuple[Any, Array]], total: Array) -> None:
        """Add both moments to `total` (n, D + 1). `levels` has each level's rows and values."""
        table = np.empty((len(total), self._messages.transitions.n_states), np.float32)
        for level, (rows, values) in levels.items():
            table[rows] = self._evidence[level](values)
        if batch.hidden is not None:
            table[batch.hidden] = 0
        marginals = self._messages.marginals(batch.schedule, table).probabilities
        for level, (rows, values) in levels.items():
            total[rows] += self._moments[level](values, marginals[rows])


def _from_clean(clean_moments: CleanMoments, values: Array, marginals: Array) -> Array:
    clean, variances = clean_moments(values, marginals)
    return np.column_stack([values - clean, (np.square(values - clean) + variances).sum(axis=1)])


def _wiener(covariances: Array, noise: Array) -> Moments:
    """Mixes the states' filters before it applies them, which is several times as fast."""
    gains = np.linalg.solve(covariances + noise, noise[None]).mT
    left = np.trace(noise - gains @ noise, axis1=1, axis2=2)
    squares = np.column_stack([left, pack(gains.mT @ gains * (2 - np.eye(len(noise))))])
    both = np.hstack([gains.reshape(len(gains), -1), squares]).astype(np.float32)
    return lambda values, marginals: apply_mixed(as_floats(values), product(marginals, both))


class NoisyTree:
    """Some draws of a tree over one transform, ready to denoise any frame."""

    def __init__(
        self,
        features: InvertibleTransform,
        topology: Topology,
        posteriors: Sequence[Posterior],
        autocovariance: Array,
    ) -> None:
        self._features, self._topology, self._posteriors = features, topology, posteriors
        impulse = np.zeros((features.smallest_side,) * autocovariance.ndim)
        impulse.flat[0] = 1
        levels = features.forward(impulse)
        alone = (features.inverse([level * (level is only) for level in levels]) for only in levels)
        shares = np.maximum([band.flat[0] for band in alone], 0)
        # A node's error is taken as white within its band, which holds this share of white noise.
        white = np.trace(features.noise_covariance(np.ones((1,) * impulse.ndim)), 0, 1, 2)
        self._weights = (shares / white).tolist()
        self._low_pass_variance = max(1 - shares.sum(), 0) * max(autocovariance.sum(), 0)

    def estimate_noise(self, frame: Array) -> tuple[Array, Array]:
        """The noise's posterior mean (eqs. 55 and 64) and variance, in pixels.

        Inverting the noise, not the signal, leaves the low-pass alone.
        """
        levels = self._features.forward(frame)
        nodes = Dataset([self._topology.observe(levels)]).per_node(self._estimate)
        found = split_levels(nodes, levels)
        variance = np.full((1,) * frame.ndim, self._low_pass_variance, np.float32)
        for level, weight in zip(found, self._weights, strict=True):
            variance = _enlarged(variance, level.shape[:-1]) + weight * level[..., -1]
        noise = self._features.inverse([level[..., :-1] for level in found])
        return noise, _enlarged(variance, frame.shape)

    def _estimate(self, batch: Batch) -> Array:
        """Each node's noise, and then its total variance: (n, D + 1)."""
        values = batch.values
        levels = {level: (rows, values[rows]) for level, rows in batch.groups()}
        total = np.zeros((len(values), values.shape[1] + 1), np.float32)
        for posterior in self._posteriors:
            posterior.add(batch, levels, total)
        total /= len(self._posteriors)
        total[:, -1] -= np.einsum("ni,ni->n", total[:, :-1], total[:, :-1])
        np.maximum(total[:, -1], 0, out=total[:, -1])
        return total


def _enlarged(grid: Array, shape: tuple[int, ...]) -> Array:
    for axis, side in enumerate(shape):
        grid = grid.take(np.arange(side) * grid.shape[axis] // side, axis)
    return grid


@attrs.frozen(kw_only=True, eq=False)
class PosteriorMean(Stage):
    """Samples the model on the noisy picture, and inverts its coefficients' posterior mean.

    The result is averaged over `shifts` of the picture, of which `fitted_shifts` are sampled on,
    and over the transform's candidates by their evidence. That average errs less than each shift's
    posterior says, most of all where the data is plain, so the share of the noise's variance that
    is left is raised to `variance_exponent`. The noise's deviation is taken as `noise_inflation`
    times its own. The sampler sees about `max_nodes` nodes at most, in random whole trees.

    A prior's counts are scaled down to at most `prior_share` of the picture's nodes. A prior is
    learned by the sampler `training` (by default the model's) from `training_trees` trees of each
    clean picture. An emission that is no `NoisyEmission` is seen through mixtures of Gaussians.
    """

    name: ClassVar[str] = "posterior-mean"

    shifts: int = attrs.field(default=1, validator=within(1))
    fitted_shifts: int = attrs.field(default=1, validator=within(1))
    noise_inflation: float = attrs.field(default=1.0, validator=positive)
    variance_exponent: float = attrs.field(default=1.0, validator=positive)
    max_nodes: int = attrs.field(default=1_000_000, validator=within(1))
    prior_share: float = attrs.field(default=0.1, validator=positive)
    training: Sampler | None = None
    training_trees: int = attrs.field(default=24, validator=within(1))
    prior_ndim: int = fitted(2, stored_as="prior_axes")

    def max_dimensions(self, model: TreeModel) -> int:
        return max(2, *self._ndims(model))

    def check(self, model: TreeModel) -> None:
        self._ndims(model)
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
        ndim = self.ndim_for(model, max(image.shape for image in clean))
        clean = [image[0] for image in clean] if ndim == 1 else clean
        features = _invertible(model).fit(clean, rng)

        def some_trees(job: tuple[Array, Rng]) -> Observed:
            image, stream = job
            levels = features.forward(mirrored_out(image, features))
            return model.topology.observe(levels).random_trees(self.training_trees, stream)

        jobs = zip(clean, rng.spawn(len(clean)), strict=True)
        data = Dataset(progress(parallel_map(some_trees, jobs), "Features", len(clean)))
        emission = model.emission.bind(data.some_values(rng))
        fit = run_chains(self.training or model.sampler, Problem(data, emission), rng)
        learned = attrs.evolve(model, features=features, emission=emission, fit=fit)
        return attrs.evolve(self, prior_ndim=ndim), learned

    def apply(
        self, model: TreeModel, picture: NoisyPicture, previous: Estimate | None, rng: Rng
    ) -> Estimate:
        shape = picture.pixels.shape[1:]
        ndim = self.ndim_for(model, shape)
        mean, variance = picture.pixels.copy(), np.zeros_like(picture.pixels)
        for channel, plane in np.ndindex(len(mean), math.prod(shape[:-ndim])):
            lags = picture.autocovariance[channel, channel]
            lags = {1: lags[len(lags) // 2], 2: lags, 3: lags[None]}[ndim]
            place = channel, *np.unravel_index(plane, shape[:-ndim])
            if lags.any():
                mean[place], variance[place] = self._denoise(model, mean[place], lags, rng)
        return Estimate(mean, variance)

    def _ndims(self, model: TreeModel) -> list[int]:
        """The numbers of axes that all the model's parts take. There is at least one."""
        if model.fit is not None:
            return [self.prior_ndim]
        features, refusals = _invertible(model), {}
        ndims = [ndim for ndim in features.ndims() if ndim in model.topology.ndims()]
        for ndim in ndims:
            width = features.noise_covariance(np.ones((1,) * ndim)).shape[-1]
            try:
                model.emission.bind(np.random.default_rng(0).standard_normal((TRIAL_NODES, width)))
            except InputError as error:
                refusals[ndim] = f"the emission {model.emission.name!r}: {error}"
        if len(refusals) == len(ndims):
            cause = [*refusals.values(), f"the axes of the topology {model.topology.name!r}."][0]
            raise ConfigError(f"the features {features.name!r} do not suit {cause}")
        return [ndim for ndim in ndims if ndim not in refusals]

    def ndim_for(self, model: TreeModel, shape: tuple[int, ...]) -> int:
        """How many of the last axes are denoised together."""
        ndims = self._ndims(model)
        is_thin = len(shape) == 3 and shape[0] < MIN_DEPTH
        choices = [1, 2] if shape[-2] == 1 else [2, 3] if is_thin else [3, 2]
        for ndim in choices:
            if ndim in ndims and ndim <= len(shape):
                return ndim
        raise ConfigError(
            f"the features {model.features.name!r}, with this topology and prior, take data of "
            f"{' or '.join(map(str, ndims))} axes, not of the shape {shape}. The preset 'haar' "
            "takes signals, pictures and volumes."
        )

    def _denoise(
        self, model: TreeModel, noisy: Array, autocovariance: Array, rng: Rng
    ) -> tuple[Array, Array]:
        """The mean and the variance, averaged over the candidate transforms and the shifts."""
        features = _invertible(model)
        candidates = [features] if model.fit else features.candidates()
        shifts = list(_shifts(self.shifts, features.period, noisy.ndim))

        def fit(candidate: InvertibleTransform) -> tuple[NoisyTree, float]:
            # All candidates get the same random numbers, and so are judged on the same trees.
            own, stream = attrs.evolve(model, features=candidate), copy.deepcopy(rng)
            frames = [
                Frame(noisy.shape, candidate, shift) for shift in shifts[: self.fitted_shifts]
            ]
            return self._fit(own, (frame.pad(noisy) for frame in frames), autocovariance, stream)

        trees, evidence = zip(*parallel_map(fit, candidates), strict=True)
        weights = np.exp((np.array(evidence) - max(evidence)) / EVIDENCE_TEMPERATURE)
        kept = np.flatnonzero(weights > LEAST_WEIGHT).tolist()
        jobs = [(number, shift) for number in kept for shift in shifts]

        def restore(job: tuple[int, tuple[int, ...]]) -> list[Array]:
            frame = Frame(noisy.shape, candidates[job[0]], job[1])
            return [frame.crop(each) for each in trees[job[0]].estimate_noise(frame.pad(noisy))]

        removed, variance = np.zeros((2, *noisy.shape), np.float32)
        weights = (weights / weights[kept].sum() / len(shifts)).tolist()
        results = progress(parallel_map(restore, jobs), "Averaging", len(jobs))
        for (number, _), (noise, spread) in zip(jobs, results, strict=True):
            removed += weights[number] * noise
            variance += weights[number] * spread
        unit = float(autocovariance.max())
        # The mirrored margins repeat short data, but even its mean is known only so well.
        left = np.maximum((variance / unit) ** self.variance_exponent, 1 / noisy.size)
        return noisy - removed, unit * left

    def _fit(
        self, model: TreeModel, frames: Iterable[Array], autocovariance: Array, rng: Rng
    ) -> tuple[NoisyTree, float]:
        """The model's draws given the frames, and a frame's log-likelihood under them."""
        features = _invertible(model)
        noise = features.noise_covariance(autocovariance * self.noise_inflation**2)
        observed = [model.topology.observe(each) for each in parallel_map(features.forward, frames)]
        if np.allclose(noise, noise[0], atol=0):  # then one group serves all levels, and is faster
            observed = [attrs.evolve(each, group=0 * each.group) for each in observed]
        data = _thinned(observed, noise[: 1 + observed[0].group.max()], self.max_nodes, rng)
        if model.fit is None:
            model = attrs.evolve(model, emission=model.emission.bind(data.some_values(rng)))
        fits = list(self._sample(model, data, rng))
        draws = [draw for fit in fits for draw in fit.draws]
        posteriors = [Posterior(model.emission, draw, noise, rng) for draw in draws]
        trace = fits[0].trace.get("log_likelihood", np.zeros((1, 1)))
        tree = NoisyTree(features, model.topology, posteriors, autocovariance)
        return tree, trace[:, trace.shape[1] // 2 :].mean() / len(observed)

    def _sample(self, model: TreeModel, data: Dataset, rng: Rng) -> Iterator[Fit]:
        if not isinstance(model.emission, NoisyEmission):
            # Without statistics that add, a prior cannot join the picture's, and stays as it is.
            yield model.fit or sample_through_noise(model.sampler, model.emission, data, rng)
            return
        if model.fit is None:
            yield run_chains(model.sampler, Problem(data, model.emission), rng)
        for start in model.fit.draws if model.fit else ():
            assert start.counts is not None
            weight = min(1.0, self.prior_share * data.n_nodes / start.counts.occupancy.sum())
            problem = Problem(data, model.emission, start.counts * weight)
            yield run_chains(model.sampler, problem, rng, start)


def _thinned(observed: Sequence[Observed], noise: Array, limit: int, rng: Rng) -> Dataset:
    """Random whole trees, with about `limit` nodes at most."""
    share = limit / sum(len(each.forest) for each in observed)
    counts = (math.ceil(share * np.count_nonzero(each.forest.parent < 0)) for each in observed)
    return Dataset([o.random_trees(n, rng) for o, n in zip(observed, counts, strict=True)], noise)


def _invertible(model: TreeModel) -> InvertibleTransform:
    return require(model.features, InvertibleTransform, "the stage 'posterior-mean'")


def _shifts(count: int, period: int, ndim: int) -> Iterator[tuple[int, ...]]:
    """Shifts of which any first 2^(j ndim) cover all phases of the finest j levels."""
    n_fine = math.ceil(math.log2(count) / ndim)
    for number in range(count):
        shift = (number * np.array(COARSE_STEPS[ndim]) % 1 * period).astype(int) >> n_fine << n_fine
        for level in range(n_fine):
            bits = number >> level * ndim >> np.arange(ndim) & 1
            bits[1:] ^= bits[0]  # so that the first two differ along every axis
            shift += bits << level
        yield tuple((shift % period).tolist())
