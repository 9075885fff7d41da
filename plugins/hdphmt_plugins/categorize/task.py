"""Scene categorization: trees learned from all the pictures, and a head that tells them apart."""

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
    distribute,
    fitted,
    progress,
    storable,
    within,
)
from hdphmt_plugins.categorize.trees import OnDemand, PictureTask
from hdphmt_plugins.categorize.typical import Profiles, Typical, profiler
from hdphmt_plugins.features.pictures import PICTURES_PER_TASK

# An unknown picture's probabilities are even but for this share, which keeps their order.
UNKNOWN_SHARE = 0.01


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

    def verdicts(self, scenes: Sequence[Scene]) -> list[Verdict]:
        return _for_each(self.judge(), scenes)

    def scores(self, scenes: Sequence[Scene]) -> Array:
        """The head's log-probabilities (N, C), each row up to a constant."""
        return np.array(_for_each(self.head.scorer(self.trees), scenes))


def _for_each(function: Callable[[Scene], Any], scenes: Sequence[Scene]) -> list[Any]:
    found = distribute(
        OnDemand(function, scenes).__getitem__, range(len(scenes)), PICTURES_PER_TASK
    )
    return list(progress(found, "Categorizing", len(scenes)))
