"""A picture as the gradient of its likelihood under a tree (Jaakkola and Haussler 1998), pooled
and normalised as by Perronnin, Sanchez and Mensink (2010)."""

from collections.abc import Sequence

import numpy as np

from hdphmt_core import Array, Dataset, DifferentiableEmission, Inference, TreeModel
from hdphmt_plugins.categorize.draws import smoothed

# A gradient is divided by the root of its state's share, which is taken to be at least this.
RAREST_SHARE = 1e-4
# The length of the block of transitions. The whole picture has 1, and so have its stripes together.
TRANSITIONS_LENGTH = 0.5


class FisherVector:
    """One tree's last draw, prepared to describe any number of pictures."""

    def __init__(self, tree: TreeModel, stripes: int, transitions: bool) -> None:
        assert tree.fit is not None
        self.tree, self.stripes, self.transitions = tree, stripes, transitions
        self.draw = smoothed(tree.fit.draws[-1], tree.emission)
        self.inference = Inference(tree.emission, self.draw)
        counts = self.draw.counts
        usage = self.draw.state_weights if counts is None else counts.occupancy
        self.shares = np.maximum(usage / usage.sum(), RAREST_SHARE)

    def __call__(self, pyramid: Sequence[Array]) -> Array:
        """Gradients for each stripe, then the whole picture, then the transitions, in float32."""
        emission = self.tree.emission
        stripe_of, weight_of = _layout(pyramid, self.stripes)
        occupancy = np.zeros((self.stripes, len(self.shares)))
        pulls: list[Array | float] = [0.0] * self.stripes
        pairs = np.zeros(self.draw.transitions.child.shape)
        for batch in Dataset([self.tree.topology.observe(pyramid)]).batches:
            marginals = self.inference.marginals(batch, counts=self.transitions)
            nodes, values = batch.schedule.nodes, batch.observed.values
            if marginals.child_counts is not None:
                pairs += marginals.child_counts
            for stripe in range(self.stripes):
                rows = np.flatnonzero(stripe_of[nodes] == stripe)
                weights = marginals.probabilities.take(rows, axis=0)
                weights *= weight_of[nodes[rows], None]
                occupancy[stripe] += weights.sum(axis=0)
                if isinstance(emission, DifferentiableEmission):
                    statistics = emission.statistics(values.take(nodes[rows], axis=0), weights)
                    pulls[stripe] += emission.gradient(self.draw.parameters, statistics)

        surplus = occupancy - occupancy.sum(axis=1, keepdims=True) * self.shares
        gradients = np.dstack([surplus, np.array(pulls)] if np.ndim(pulls[0]) else [surplus])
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
    """Each node's stripe, and its weight: the spacing of its level, so that the few coarse nodes
    are not drowned by the many fine ones."""
    shapes = [level.shape[:2] for level in pyramid]
    stripe = [np.repeat((2 * np.arange(h) + 1) * stripes // (2 * h), w) for h, w in shapes]
    weight = [np.full(h * w, (h * w) ** -0.5, np.float32) for h, w in shapes]
    return np.concatenate(stripe), np.concatenate(weight)


def _normalised(gradient: Array, length: float) -> Array:
    """The signed square root, which discounts bursts of one pattern, scaled to `length`."""
    flat = gradient.ravel().astype(np.float32)
    size = np.abs(flat)
    scaled: Array = np.copysign(np.sqrt(size), flat) * (length / float(size.sum() or 1) ** 0.5)
    return scaled
