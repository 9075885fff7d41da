"""A linear classifier on the Fisher vectors of trees that all categories share.

A Fisher vector is the gradient of a picture's likelihood (Jaakkola and Haussler 1998), pooled and
normalised as by Perronnin, Sanchez and Mensink (2010).
"""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Dataset,
    DifferentiableEmission,
    Head,
    Inference,
    InputError,
    Rng,
    Scene,
    TreeModel,
    distribute,
    fitted,
    positive,
    progress,
    within,
)
from hdphmt_plugins.categorize.calibration import confusion_counts, fit_sharpness
from hdphmt_plugins.categorize.trees import last_means
from hdphmt_plugins.features.pictures import PICTURES_PER_TASK

# The ridge takes 12 N^2 bytes, beside the vectors: 5 GB at this many pictures.
MAX_PICTURES = 20_000
# A gradient is divided by the root of its state's share, which is taken to be at least this.
RAREST_SHARE = 1e-4
# The length of the block of transitions. The whole picture has 1, and so have its stripes together.
TRANSITIONS_LENGTH = 0.5


@attrs.frozen(kw_only=True, eq=False)
class FisherHead(Head):
    """Pools over the whole picture and over `stripes` along its first axis. `transitions` adds the
    gradient of those. An emission that has no `gradient` contributes its states' counts alone.

    `penalty` is the ridge, in units of the vectors' total variance. Only weights are kept.
    """

    name: ClassVar[str] = "fisher"

    stripes: int = attrs.field(default=4, validator=within(1, 16))
    transitions: bool = False
    penalty: float = attrs.field(default=0.5, validator=positive)
    weights: Array = fitted(stored_as="weights")
    offset: Array = fitted(stored_as="offset")
    confusion: Array | None = fitted(stored_as="confusion")  # each picture left out in turn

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

    def held_out_confusion(self) -> Array | None:
        return self.confusion

    def vectors(self, trees: Sequence[TreeModel], scenes: Sequence[Scene]) -> Array:
        """Each scene's Fisher vector, (N, F) in float32."""
        describe = self._describer(trees)
        rows = distribute(lambda at: describe(scenes[at]), range(len(scenes)), PICTURES_PER_TASK)
        vectors = np.empty((0, 0), np.float32)
        for index, row in enumerate(progress(rows, "Describing", len(scenes))):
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
            nodes, values = (
                np.minimum(batch.schedule.nodes, len(stripe_of) - 1),
                batch.observed.values,
            )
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
