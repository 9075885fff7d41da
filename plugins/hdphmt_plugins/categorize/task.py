"""Scene categorization: trees learned from all the pictures, and a head that tells them apart.

Likelihood alone cannot tell an unknown picture, since a blank one is likelier than any real one. So
its profile is compared with the training pictures' by Mahalanobis distance: for each tree and
level, the nodes' mean log-likelihood and the entropy of their likeliest states. The limit on that
distance is set by leaving each training picture out in turn.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Emission,
    FeatureTransform,
    Head,
    Rng,
    Sampler,
    Scene,
    Topology,
    TreeModel,
    build,
    fitted,
    storable,
    within,
)
from hdphmt_plugins.categorize.trees import (
    IMPOSSIBLE,
    OnDemand,
    PictureTask,
    Typical,
    for_each,
    last_means,
    spread_out,
)

# An unknown picture's probabilities are even but for this share, which keeps their order.
UNKNOWN_SHARE = 0.01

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


@attrs.frozen(eq=False)
class Verdict:
    """Each category's probability (C,), and whether the picture is unlike all of them."""

    probabilities: Array
    is_unknown: bool


@storable("extra-tree")
@attrs.frozen(kw_only=True, eq=False)
class ExtraTree:
    """Another tree over the same pictures. Parts that it leaves out are the first tree's."""

    features: FeatureTransform
    topology: Topology | None = None
    emission: Emission | None = None
    sampler: Sampler | None = None


@attrs.frozen(kw_only=True, eq=False)
class Categorize(PictureTask):
    """Trees that all categories share, and a `head` that gives each category's probability.

    A picture is unknown if its profile is further than `unknown_limit` from the categories'.
    """

    name: ClassVar[str] = "categorize"

    extra_trees: tuple[ExtraTree, ...] = ()
    max_nodes: int = attrs.field(default=650_000, validator=within(1))
    head: Head = attrs.Factory(lambda: build(Head, "likelihood"))
    profiles: Typical | None = fitted(stored_as="category_profiles")
    unknown_limit: float = fitted(0.0, stored_as="unknown_limit")

    @classmethod
    def migrate(cls, stored: dict[str, Any], version: int) -> dict[str, Any]:
        stored = dict(stored)
        if "standardise" not in stored:
            stored["standardise"] = stored.pop("one_contrast", False)
        if known := stored.pop("known", None):
            stored |= {"category_profiles": known["typical"], "unknown_limit": known["limit"]}
        return stored

    def unfitted_trees(self, colour: bool) -> list[TreeModel]:
        """Grey pictures need no extra tree that sees colour."""
        return super().unfitted_trees(colour) + [
            TreeModel(
                features=tree.features,
                topology=tree.topology or self.topology,
                emission=tree.emission or self.emission,
                sampler=tree.sampler or self.sampler,
            )
            for tree in self.extra_trees
            if colour or not tree.features.sees_colour
        ]

    def fit(self, pictures: Sequence[Array], categories: Array, rng: Rng) -> Self:
        """`categories` use all of 0 to C - 1."""
        task = self.fit_unlabelled(pictures, rng)
        return task.fit_head(task.scenes(pictures), categories, rng)

    def fit_head(self, scenes: Sequence[Scene], categories: Array, rng: Rng) -> Self:
        profiles = Profiles(self.trees, scenes, categories)
        head = self.head.fit(self.trees, profiles.scenes, categories, rng)
        self.report(head.trees_for(each, self.trees)[0] for each in np.unique(categories).tolist())
        typical, limit = profiles.fit()
        return attrs.evolve(self, head=head, profiles=typical, unknown_limit=limit)

    def judge(self) -> Callable[[Scene], Verdict]:
        score, profile = self.head.scorer(self.trees), profiler(self.trees)

        def verdict(scene: Scene) -> Verdict:
            scores = score(scene)
            probabilities = np.exp(scores - np.logaddexp.reduce(scores))
            if not self.profiles or self.profiles.distance(profile(scene)) <= self.unknown_limit:
                return Verdict(probabilities, False)
            return Verdict(UNKNOWN_SHARE * probabilities + (1 - UNKNOWN_SHARE) / len(scores), True)

        return verdict

    def scores(self, scenes: Sequence[Scene]) -> Array:
        """The head's log-probabilities (N, C), each row up to a constant."""
        return np.array(list(for_each(self.head.scorer(self.trees), scenes, "Categorizing")))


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
        self.scenes = OnDemand(self._read, range(len(scenes)))

    def fit(self) -> tuple[Typical | None, float]:
        """The categories' profiles, or None if the pictures are too few; and the limit."""
        # A head need not read every scene, and what a cluster's workers noted stayed with them.
        lacking = [index for index, profile in self._found.items() if profile is None]
        found = for_each(self._profile, OnDemand(self._source.__getitem__, lacking), "Profiles")
        self._found.update(zip(lacking, found, strict=True))
        return _fit_profiles(np.array(list(self._found.values())), self._categories)

    def _read(self, index: int) -> Scene:
        scene = self._source[index]
        if index in self._found and self._found[index] is None:
            self._found[index] = self._profile(scene)
        return scene


def _fit_profiles(profiles: Array, categories: Array) -> tuple[Typical | None, float]:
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
