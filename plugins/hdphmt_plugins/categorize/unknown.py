"""Telling a picture that is unlike every category, from the trees' own likelihoods.

A picture's profile holds, for each tree and level, its nodes' mean log-likelihood and the entropy
of their likeliest states. The limit on its distance from the categories' profiles is set by
leaving each training picture out in turn.
"""

from collections.abc import Callable, Sequence

import attrs
import numpy as np

from hdphmt_core import Array, Scene, TreeModel, distribute, storable
from hdphmt_plugins.categorize.draws import smoothed
from hdphmt_plugins.categorize.typical import Typical
from hdphmt_plugins.features.pictures import PICTURES_PER_TASK, Mapped, spread_out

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


@storable("known-pictures")
@attrs.frozen(eq=False)
class Known:
    """A picture is unknown if its profile is further than `limit` from `typical`."""

    typical: Typical
    limit: float

    def excludes(self, profile: Array) -> bool:
        return bool(self.typical.distance(profile[None])[0] > self.limit)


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
    assert tree.fit is not None
    evidence = tree.emission.evidence(smoothed(tree.fit.draws[-1], tree.emission).parameters)

    def measure(level: Array) -> tuple[float, float]:
        values = level.reshape(-1, level.shape[2])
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
        return Mapped(self._read, range(len(self._source)))

    def known(self) -> Known | None:
        """None if the pictures are too few."""
        # A head need not read every scene, and what a cluster's workers noted stayed with them.
        lacking = [index for index, profile in self._found.items() if profile is None]
        measured = Mapped(self._profile, self._source)
        found = distribute(measured.__getitem__, lacking, PICTURES_PER_TASK)
        self._found.update(zip(lacking, found, strict=True))
        return _fit(np.array(list(self._found.values())), self._categories)

    def _read(self, index: int) -> Scene:
        scene = self._source[index]
        if index in self._found and self._found[index] is None:
            self._found[index] = self._profile(scene)
        return scene


def _fit(profiles: Array, categories: Array) -> Known | None:
    def typical(kept: Array | slice) -> Typical:
        return Typical.fit(profiles[kept], categories[kept], PRIOR_PICTURES / len(profiles), FLOOR)

    paired = np.flatnonzero(np.bincount(categories)[categories] > 1)
    if len(paired) < MIN_LEFT_OUT:
        return None
    left_out = [
        typical(np.arange(len(profiles)) != index).distance(profiles[[index]])[0]
        for index in paired[spread_out(len(paired), PROFILED_PICTURES)]
    ]
    margin = MARGIN + MARGIN_PICTURES / len(paired)
    # A typical distance is 1, even where the training pictures are all but identical.
    return Known(typical(slice(None)), margin * max(float(np.quantile(left_out, QUANTILE)), 1.0))
