"""The built-in heads, and the calibration that turns their scores into probabilities."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Dataset,
    DifferentiableEmission,
    Fit,
    Head,
    Inference,
    InputError,
    Observed,
    Problem,
    Rng,
    Scene,
    TreeModel,
    distribute,
    fitted,
    positive,
    progress,
    run_chains,
    sample_trees,
    within,
    word_start,
)
from hdphmt_plugins.categorize.trees import OnDemand, for_each, last_means, posterior_means

# The sharpness is sought within this many powers of e of the one that gives scores a spread of 1.
SEARCH_RANGE = 6.0

# At most this share of a category is held out.
HELD_OUT_SHARE = 0.2
# Nodes are far from independent, so a lead of many nats is worth less than it seems, and the more
# so the longer it is. Log-odds are a multiple of the lead raised to one of these.
POWERS = (0.5, 0.7, 1.0)

# A category's nodes, by part of its pictures and then by tree, and its random stream.
_Job = tuple[list[list[Observed]], Rng]

# The ridge takes 12 N^2 bytes, beside the vectors: 5 GB at this many pictures.
MAX_PICTURES = 20_000
# A gradient is divided by the root of its state's share, which is taken to be at least this.
RAREST_SHARE = 1e-4
# The length of the block of transitions. The whole picture has 1, and so have its stripes together.
TRANSITIONS_LENGTH = 0.5


def confusion_counts(guesses: Array, categories: Array, n_categories: int) -> Array:
    """`counts[true, guessed]`, (C, C)."""
    pairs = categories * n_categories + guesses
    return np.bincount(pairs, minlength=n_categories**2).reshape(n_categories, n_categories)


def fit_sharpness(scores: Array, categories: Array) -> tuple[float, float]:
    """The factor on held-out `scores` (N, C) whose softmax best predicts `categories` (N,), and
    the loss that it leaves.

    Categories count equally. As in Platt scaling, the targets allow for one more picture that is a
    miss, so that a few pictures, all right, do not lead to certainty.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    n_pictures, n_categories = scores.shape
    spread = float(scores.std(axis=1).mean()) or 1.0
    miss = 1 / (n_pictures + 2)
    is_true = categories[:, None] == np.arange(n_categories)
    targets = np.where(is_true, 1 - miss, miss / (n_categories - 1))
    targets /= np.bincount(categories)[categories, None]

    def loss(log_factor: float) -> float:
        return -float((targets * log_softmax(scores * np.exp(log_factor) / spread, axis=1)).sum())

    best = minimize_scalar(loss, bounds=(-SEARCH_RANGE, SEARCH_RANGE))
    return float(np.exp(best.x)) / spread, float(best.fun)


@attrs.frozen(kw_only=True, eq=False)
class _CalibratedHead(Head):
    """Keeps the confusion counts of the held-out pictures that calibrated it."""

    confusion: Array | None = fitted(stored_as="confusion")

    def held_out_confusion(self) -> Array | None:
        return self.confusion


@attrs.frozen(kw_only=True, eq=False)
class LikelihoodHead(_CalibratedHead):
    """The papers' classifier: a model for each category, and the likeliest wins (journal 4.3).

    It runs `sweeps` more of each tree's sampler on at most `max_nodes` nodes of each category.
    A category's chain continues from the model of all categories or, if `independent`, starts
    afresh as in the papers. Several trees are taken as independent given the category.
    `smooth` scores with posterior means in place of draws. About `held_out` pictures calibrate
    the probabilities, and join only one last sweep; with 0, the likelihoods are taken as they are.
    """

    name: ClassVar[str] = "likelihood"

    sweeps: int = attrs.field(default=4, validator=within(1))
    max_nodes: int = attrs.field(default=1_200_000, validator=within(1))
    independent: bool = False
    smooth: bool = True
    held_out: int = attrs.field(default=120, validator=within(0))
    # By category, then by tree.
    models: tuple[tuple[Fit, ...], ...] = fitted((), stored_as="models")
    sharpness: float = fitted(stored_as="sharpness")
    power: float = fitted(stored_as="power")

    def ignored_settings(self, use: str) -> dict[str, str]:
        reason = "each category's chain starts afresh, on head.max_nodes nodes."
        return dict.fromkeys(["/max_nodes", "/start"], reason) if self.independent else {}

    def fit(
        self, trees: Sequence[TreeModel], scenes: Sequence[Scene], categories: Array, rng: Rng
    ) -> Self:
        n_categories = int(categories.max()) + 1
        members = [np.flatnonzero(categories == number) for number in range(n_categories)]
        groups = [self._hold_out(rng.permutation(own).tolist(), n_categories) for own in members]

        def job(parts: list[list[int]], stream: Rng) -> _Job:
            each = self.max_nodes / sum(map(len, parts))
            samples = [
                sample_trees(trees, scenes, part, each * len(part), stream) for part in parts
            ]
            return samples, stream

        jobs = map(job, groups, rng.spawn(n_categories))
        learned = distribute(partial(self._learn_category, trees), jobs)
        early, final = zip(*progress(learned, "Categories", n_categories), strict=True)
        if not self.held_out:
            return attrs.evolve(self, models=final, sharpness=1.0, power=1.0)
        held_out = [index for parts in groups for index in parts[-1]]
        unseen = OnDemand(scenes.__getitem__, held_out)
        gaps = np.array(list(for_each(_gaps(trees, early), unseen, "Calibrating")))
        fits = {power: fit_sharpness(-(gaps**power), categories[held_out]) for power in POWERS}
        power = min(fits, key=lambda power: fits[power][1])
        confusion = confusion_counts(gaps.argmin(axis=1), categories[held_out], n_categories)
        confusion[[len(parts) == 1 for parts in groups]] = 0  # a lone picture was learned from
        return attrs.evolve(
            self, models=tuple(final), sharpness=fits[power][0], power=power, confusion=confusion
        )

    def scorer(self, trees: Sequence[TreeModel]) -> Callable[[Scene], Array]:
        measure = _gaps(trees, self.models)
        return lambda scene: -self.sharpness * measure(scene) ** self.power

    def trees_for(self, category: int, trees: Sequence[TreeModel]) -> Sequence[TreeModel]:
        pairs = zip(trees, self.models[category], strict=True)
        return [attrs.evolve(tree, fit=fit) for tree, fit in pairs]

    def _hold_out(self, members: list[int], n_categories: int) -> list[list[int]]:
        """The pictures to learn from first, then any held out. A lone picture serves as both."""
        if len(members) == 1 or not self.held_out:
            return [members]
        fair_share = -(-self.held_out // n_categories)
        count = max(1, min(fair_share, int(HELD_OUT_SHARE * len(members))))
        return [members[count:], members[:count]]

    def _learn_category(
        self, trees: Sequence[TreeModel], job: _Job
    ) -> tuple[tuple[Fit, ...], tuple[Fit, ...]]:
        samples, rng = job
        fits = [self._learn(tree, parts, rng) for tree, *parts in zip(trees, *samples, strict=True)]
        early, final = zip(*fits, strict=True)
        return early, final

    def _learn(self, tree: TreeModel, parts: Sequence[Observed], rng: Rng) -> tuple[Fit, Fit]:
        """The draws kept on the first part of the data, and each after one more sweep on all."""
        assert tree.fit is not None
        problem = Problem(Dataset(parts[:1]), tree.emission)
        start = word_start(tree, problem, rng) if self.independent else tree.fit.draws[-1]
        sampler = attrs.evolve(tree.sampler, sweeps=self.sweeps, burn_in=None)
        before = run_chains(sampler, problem, rng, start)
        if len(parts) == 1:
            return (self._for_scoring(before, tree),) * 2
        once = attrs.evolve(sampler, sweeps=1, n_chains=1, draws=1)
        whole = Problem(Dataset(parts), tree.emission)
        draws = [run_chains(once, whole, rng, draw).draws[-1] for draw in before.draws]
        after = attrs.evolve(before, draws=tuple(draws))
        return self._for_scoring(before, tree), self._for_scoring(after, tree)

    def _for_scoring(self, fit: Fit, tree: TreeModel) -> Fit:
        draws = (
            posterior_means(draw, tree.emission) if self.smooth else draw for draw in fit.draws
        )
        return attrs.evolve(fit, draws=tuple(attrs.evolve(draw, counts=None) for draw in draws))


def _gaps(trees: Sequence[TreeModel], models: Sequence[Sequence[Fit]]) -> Callable[[Scene], Array]:
    """A function from a scene to how far each category's log-likelihood is below the best, (C,)."""
    prepared = [
        [[Inference(tree.emission, draw) for draw in model[number].draws] for model in models]
        for number, tree in enumerate(trees)
    ]

    def measure(scene: Scene) -> Array:
        total = np.zeros(len(models))
        for tree, pyramid, by_category in zip(trees, scene, prepared, strict=True):
            data = Dataset([tree.topology.observe(pyramid)])
            for category, draws in enumerate(by_category):
                each = [sum(map(draw.log_likelihood, data.batches)) for draw in draws]
                total[category] += np.logaddexp.reduce(each) - np.log(len(each))
        gaps: Array = total.max() - total
        return gaps

    return measure


@attrs.frozen(kw_only=True, eq=False)
class FisherHead(_CalibratedHead):
    """A linear classifier on the Fisher vectors of trees that all categories share.

    A Fisher vector is the gradient of a picture's likelihood (Jaakkola and Haussler 1998), pooled
    over the whole picture and over `stripes` along its first axis, and normalised as by Perronnin,
    Sanchez and Mensink (2010). `transitions` adds their gradient. An emission that has no
    `gradient` contributes its states' counts alone.

    `penalty` is the ridge, in units of the vectors' total variance. Only weights are kept.
    """

    name: ClassVar[str] = "fisher"

    stripes: int = attrs.field(default=4, validator=within(1, 16))
    transitions: bool = False
    penalty: float = attrs.field(default=0.5, validator=positive)
    weights: Array = fitted(stored_as="weights")
    offset: Array = fitted(stored_as="offset")

    def ignored_settings(self, use: str) -> dict[str, str]:
        return {"/sampler.draws": "the head 'fisher' takes only the last draw."}

    def fit(
        self, trees: Sequence[TreeModel], scenes: Sequence[Scene], categories: Array, rng: Rng
    ) -> Self:
        if len(scenes) > MAX_PICTURES:
            raise InputError(
                f"the head 'fisher' learns from at most {MAX_PICTURES:,} pictures, not "
                f"{len(scenes):,}. Use fewer, or give TreeFeatures to an online classifier."
            )
        weights, offset, left_out = fit_ridge(self.vectors(trees, scenes), categories, self.penalty)
        sharpness, _ = fit_sharpness(left_out, categories)
        confusion = confusion_counts(left_out.argmax(axis=1), categories, len(offset))
        return attrs.evolve(
            self, weights=weights * sharpness, offset=offset * sharpness, confusion=confusion
        )

    def scorer(self, trees: Sequence[TreeModel]) -> Callable[[Scene], Array]:
        describe = self._describer(trees)
        return lambda scene: (self.weights @ describe(scene)).astype(float) + self.offset

    def vectors(self, trees: Sequence[TreeModel], scenes: Sequence[Scene]) -> Array:
        """Each scene's Fisher vector, (N, F) in float32."""
        vectors = np.empty((0, 0), np.float32)
        for index, row in enumerate(for_each(self._describer(trees), scenes, "Describing")):
            if index == 0:
                vectors = np.empty((len(scenes), len(row)), np.float32)
            vectors[index] = row
        return vectors

    def _describer(self, trees: Sequence[TreeModel]) -> Callable[[Scene], Array]:
        by_tree = [FisherVector(tree, self.stripes, self.transitions) for tree in trees]
        return lambda scene: np.concatenate(
            [vector(pyramid) for vector, pyramid in zip(by_tree, scene, strict=True)]
        )


class FisherVector:
    """One tree's last draw, prepared to describe any number of pictures."""

    def __init__(self, tree: TreeModel, stripes: int, transitions: bool) -> None:
        self.tree, self.stripes, self.transitions = tree, stripes, transitions
        self.draw = last_means(tree)
        self.inference = Inference(tree.emission, self.draw)
        counts = self.draw.counts
        usage = self.draw.state_weights if counts is None else counts.occupancy
        self.shares = np.maximum(usage / usage.sum(), RAREST_SHARE)

    def __call__(self, pyramid: Sequence[Array]) -> Array:
        """Gradients for each stripe, then the whole picture, then the transitions, in float32."""
        emission = self.tree.emission
        stripe_of, weight_of = _layout(pyramid, self.stripes)
        occupancy = np.zeros((self.stripes, len(self.shares)))
        slopes: list[Array | float] = [0.0] * self.stripes
        pairs = np.zeros(self.draw.transitions.child.shape)
        for batch in Dataset([self.tree.topology.observe(pyramid)]).batches:
            marginals = self.inference.marginals(batch, counts=self.transitions)
            # Nodes with no observation come last, and are in no stripe.
            nodes = np.minimum(batch.schedule.nodes, len(stripe_of) - 1)
            values = batch.observed.values
            if marginals.child_counts is not None:
                pairs += marginals.child_counts
            for stripe in range(self.stripes):
                rows = np.flatnonzero(stripe_of[nodes] == stripe)
                weights = marginals.probabilities.take(rows, axis=0)
                weights *= weight_of[nodes[rows], None]
                occupancy[stripe] += weights.sum(axis=0)
                if isinstance(emission, DifferentiableEmission):
                    statistics = emission.statistics(values.take(nodes[rows], axis=0), weights)
                    slopes[stripe] += emission.gradient(self.draw.parameters, statistics)

        surplus = occupancy - occupancy.sum(axis=1, keepdims=True) * self.shares
        gradients = np.dstack([surplus, np.array(slopes)] if np.ndim(slopes[0]) else [surplus])
        gradients /= np.sqrt(self.shares)[:, None]
        blocks = [_normalised(gradient, self.stripes**-0.5) for gradient in gradients]
        blocks.append(_normalised(gradients.sum(axis=0), 1.0))
        if self.transitions and pairs.size:
            blocks.append(_normalised(self._transition_gradient(pairs), TRANSITIONS_LENGTH))
        return np.concatenate(blocks)

    def _transition_gradient(self, pairs: Array) -> Array:
        """How much more often each parent's state led to each child's than the model expects."""
        expected = pairs.sum(axis=2, keepdims=True) * self.draw.transitions.child
        usual = self.shares[:, None] * self.draw.transitions.child.mean(axis=0)
        gradient: Array = (pairs - expected).sum(axis=0) / np.sqrt(usual + RAREST_SHARE)
        return gradient


def _layout(pyramid: Sequence[Array], stripes: int) -> tuple[Array, Array]:
    """Each node's stripe, and a weight that keeps the many fine nodes from drowning the coarse."""
    shapes = [(len(level), math.prod(level.shape[1:-1])) for level in pyramid]
    stripe = [np.repeat((2 * np.arange(h) + 1) * stripes // (2 * h), w) for h, w in shapes]
    weight = [np.full(h * w, (h * w) ** -0.5, np.float32) for h, w in shapes]
    return np.concatenate([*stripe, [-1]]), np.concatenate(weight)


def _normalised(gradient: Array, length: float) -> Array:
    """The signed square root, which discounts bursts of one pattern, scaled to `length`."""
    flat = gradient.ravel().astype(np.float32)
    size = np.abs(flat)
    scaled: Array = np.copysign(np.sqrt(size), flat) * (length / float(size.sum() or 1) ** 0.5)
    return scaled


def fit_ridge(vectors: Array, categories: Array, penalty: float) -> tuple[Array, Array, Array]:
    """Regress each category's indicator on `vectors` (N, F), which are centred in place.

    Categories count equally, whatever their sizes. Returns the weights (C, F), the offsets (C,),
    and each picture's scores (N, C) under the fit that leaves it out. scikit-learn's would copy the
    vectors, which are most of the memory that training takes.
    """
    from scipy.linalg import inv

    sizes = np.bincount(categories)
    centre = vectors.mean(axis=0)
    vectors -= centre
    system = (vectors @ vectors.T).astype(float)
    ridge = penalty * (float(np.trace(system)) / len(system) or 1.0)
    system[np.diag_indices_from(system)] += ridge * sizes[categories] / sizes.mean()
    inverse = inv(system, overwrite_a=True, check_finite=False)
    targets = (categories[:, None] == np.arange(len(sizes))).astype(float)
    # The offsets are not penalised, which confines the coefficients to sums of zero.
    constant = inverse.sum(axis=1)
    offset = constant @ targets / constant.sum()
    coefficients = inverse @ (targets - offset)
    leverage = np.diag(inverse) - constant**2 / constant.sum()
    weights = coefficients.T.astype(vectors.dtype) @ vectors
    return weights, offset - weights @ centre, targets - coefficients / leverage[:, None]
