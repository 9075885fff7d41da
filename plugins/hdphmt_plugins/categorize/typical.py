"""Telling a picture that is unlike the training pictures.

Likelihood alone cannot tell, since a blank picture is likelier than any real one. So statistics are
compared with the training pictures' by their Mahalanobis distance. A categorizer's statistics are a
profile: for each tree and level, the nodes' mean log-likelihood and the entropy of their likeliest
states. The limit on that distance is set by leaving each training picture out in turn.
"""

from collections.abc import Callable, Sequence
from typing import Self

import attrs
import numpy as np

from hdphmt_core import Array, Scene, TreeModel, distribute, storable
from hdphmt_plugins.categorize.trees import OnDemand, last_means, spread_out
from hdphmt_plugins.features.pictures import PICTURES_PER_TASK

# A profile is of this many nodes, from each of this many of the finest levels.
PROFILE_NODES = 512
PROFILE_LEVELS = 4
# Profiles are taken of about this many training pictures, but of this many in each category.
PROFILED_PICTURES = 400
MIN_PER_CATEGORY = 10
# With fewer pictures that have another in their category, their spread is unknown.
MIN_LEFT_OUT = 4
# The covariance is shrunk towards its diagonal by the weight of this many pictures,
PRIOR_PICTURES = 2.0
# and differences of this many nats mean nothing.
FLOOR = 0.03
# The limit is this quantile of the left-out distances, times a margin that is wider with few.
QUANTILE = 0.99
MARGIN, MARGIN_PICTURES = 1.2, 8.0
# Stands for the log-likelihood of a node that no state can give.
IMPOSSIBLE = -1e6


@storable("typical")
@attrs.frozen(eq=False)
class Typical:
    """Gaussians with one covariance: a `whitener` (F, F), and the groups' `centres` (G, F)."""

    centres: Array
    whitener: Array

    @classmethod
    def fit(cls, rows: Array, groups: Array, shrinkage: float, floor: float) -> Self:
        """Each variance grows by the share `shrinkage`, and by the square of `floor`."""
        centres = np.array([rows[groups == group].mean(axis=0) for group in np.unique(groups)])
        residuals = rows - centres[np.unique(groups, return_inverse=True)[1]]
        covariance = residuals.T.astype(float) @ residuals / max(len(rows) - len(centres), 1)
        covariance += np.diag(shrinkage * np.diag(covariance) + floor**2)
        return cls(centres, np.linalg.inv(np.linalg.cholesky(covariance)).T)

    def distance(self, rows: Array) -> Array:
        """Mahalanobis distances of `rows` (..., F) to the nearest centre; a typical one is 1."""
        each = [np.square((rows - centre) @ self.whitener).mean(-1) for centre in self.centres]
        distances: Array = np.sqrt(np.min(each, axis=0))
        return distances


def profiler(trees: Sequence[TreeModel]) -> Callable[[Scene], Array]:
    """A function from a scene to its profile, (2 * PROFILE_LEVELS * trees,)."""
    by_tree = list(map(_level_profiler, trees))

    def profile(scene: Scene) -> Array:
        return np.ravel(
            [
                measure(pyramid[max(len(pyramid) - 1 - depth, 0)])
                for measure, pyramid in zip(by_tree, scene, strict=True)
                for depth in range(PROFILE_LEVELS)
            ]
        )

    return profile


def _level_profiler(tree: TreeModel) -> Callable[[Array], tuple[float, float]]:
    evidence = tree.emission.evidence(last_means(tree).parameters)

    def measure(level: Array) -> tuple[float, float]:
        values = level.reshape(-1, level.shape[-1])
        rows = np.linspace(0, len(values) - 1, min(len(values), PROFILE_NODES)).astype(int)
        table = np.asarray(evidence(values[rows]))
        states = table.argmax(axis=1)
        shares = np.unique(states, return_counts=True)[1] / len(states)
        likelihoods = np.maximum(table[np.arange(len(table)), states], IMPOSSIBLE)
        return float(likelihoods.mean(dtype=float)), -float(shares @ np.log(shares))

    return measure


class Profiles:
    """Profiles training pictures as a head reads `scenes`, so that none is transformed twice."""

    def __init__(self, trees: Sequence[TreeModel], scenes: Sequence[Scene], categories: Array):
        members = [np.flatnonzero(categories == number) for number in np.unique(categories)]
        each = max(MIN_PER_CATEGORY, PROFILED_PICTURES // len(members))
        chosen = np.concatenate([group[spread_out(len(group), each)] for group in members])
        self._categories, self._source, self._profile = categories[chosen], scenes, profiler(trees)
        self._found: dict[int, Array | None] = dict.fromkeys(chosen.tolist())

    @property
    def scenes(self) -> Sequence[Scene]:
        return OnDemand(self._read, range(len(self._source)))

    def fit(self) -> tuple[Typical | None, float]:
        """The categories' profiles, or None if the pictures are too few; and the limit."""
        # A head need not read every scene, and what a cluster's workers noted stayed with them.
        lacking = [index for index, profile in self._found.items() if profile is None]
        measured = OnDemand(self._profile, self._source)
        found = distribute(measured.__getitem__, lacking, PICTURES_PER_TASK)
        self._found.update(zip(lacking, found, strict=True))
        return _fit(np.array(list(self._found.values())), self._categories)

    def _read(self, index: int) -> Scene:
        scene = self._source[index]
        if index in self._found and self._found[index] is None:
            self._found[index] = self._profile(scene)
        return scene


def _fit(profiles: Array, categories: Array) -> tuple[Typical | None, float]:
    def typical(kept: Array | slice) -> Typical:
        return Typical.fit(profiles[kept], categories[kept], PRIOR_PICTURES / len(profiles), FLOOR)

    paired = np.flatnonzero(np.bincount(categories)[categories] > 1)
    if len(paired) < MIN_LEFT_OUT:
        return None, 0.0
    left_out = [
        typical(np.arange(len(profiles)) != index).distance(profiles[[index]])[0]
        for index in paired[spread_out(len(paired), PROFILED_PICTURES)]
    ]
    margin = MARGIN + MARGIN_PICTURES / len(paired)
    # A typical distance is 1, even where the training pictures are all but identical.
    return typical(slice(None)), margin * max(float(np.quantile(left_out, QUANTILE)), 1.0)
