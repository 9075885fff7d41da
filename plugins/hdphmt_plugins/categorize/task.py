"""Scene categorization: trees learned from all the pictures, and a head that tells them apart."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Self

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
    Task,
    Topology,
    TreeModel,
    build,
    distribute,
    fitted,
    progress,
    storable,
    within,
)
from hdphmt_plugins.categorize.picture_trees import IGNORED_WHEN_CLEAN, check_tree, learn_trees
from hdphmt_plugins.categorize.unknown import Known, Profiles, profiler
from hdphmt_plugins.features.pictures import (
    PICTURES_PER_TASK,
    Mapped,
    grey,
    spread_out,
    view,
    views,
)

# Colour is looked for in this many of the training pictures.
PICTURES_SEARCHED = 100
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
class Categorize(Task):
    """`fit` is `fit_features`, `extract` for each picture, `fit_trees` and `fit_head`. They stand
    apart so that scenes can be cached. The shared trees learn from about `max_nodes` nodes each."""

    name: ClassVar[str] = "categorize"

    features: FeatureTransform
    topology: Topology
    emission: Emission
    sampler: Sampler
    extra_trees: tuple[ExtraTree, ...] = ()
    max_nodes: int = attrs.field(default=650_000, validator=within(1))
    head: Head = attrs.Factory(lambda: build(Head, "likelihood"))
    trees: tuple[TreeModel, ...] = fitted(())
    # Models from before these two saw pictures in their own units, and call none unknown.
    one_contrast: bool = fitted(False)
    known: Known | None = fitted()

    def __attrs_post_init__(self) -> None:
        for tree in self._unfitted_trees():
            tree.sampler.check(tree.emission, noisy=False)

    def ignored_settings(self, use: str) -> dict[str, str]:
        return super().ignored_settings(use) | IGNORED_WHEN_CLEAN

    def check(self) -> None:
        """Refuse an emission that cannot take its tree's features."""
        for tree in self._unfitted_trees():
            check_tree(tree)

    def fit(self, images: Sequence[Array], categories: Array, rng: Rng) -> Self:
        """Learn from `images`, (H, W) or (H, W, 3), whose `categories` use all of 0 to C - 1."""
        task = self.fit_unlabelled(images, rng)
        return task.fit_head(task.scenes(images), categories, rng)

    def fit_unlabelled(self, images: Sequence[Array], rng: Rng) -> Self:
        task = self.fit_features(images, rng)
        return task.fit_trees(task.scenes(images), rng)

    def transforms_for(self, images: Sequence[Array]) -> list[FeatureTransform]:
        """The trees' unfitted features. Grey pictures need no extra tree that sees colour."""
        searched = (images[index] for index in spread_out(len(images), PICTURES_SEARCHED))
        wanted = any(tree.features.sees_colour for tree in self.extra_trees)
        colour = wanted and any(image.ndim == 3 for image in searched)
        return [tree.features for tree in self._unfitted_trees(colour)]

    def fit_features(self, images: Sequence[Array], rng: Rng) -> Self:
        transforms = self.transforms_for(images)
        return self.with_features([each.fit(views(each, images), rng) for each in transforms])

    def with_features(self, features: Sequence[FeatureTransform]) -> Self:
        """Take each tree's transform ready fitted, such as another task's."""
        trees = self._unfitted_trees(colour=any(each.sees_colour for each in features[1:]))
        given = (attrs.evolve(t, features=f) for t, f in zip(trees, features, strict=True))
        return attrs.evolve(self, trees=tuple(given), one_contrast=True)

    def extract(self, image: Array) -> Scene:
        return tuple(
            tree.features.forward(view(tree.features, image) if self.one_contrast else grey(image))
            for tree in self.trees
        )

    def scenes(self, images: Sequence[Array]) -> Sequence[Scene]:
        """The images' scenes, extracted on demand."""
        return Mapped(self.extract, images)

    def fit_trees(self, scenes: Sequence[Scene], rng: Rng) -> Self:
        return attrs.evolve(self, trees=learn_trees(self.trees, scenes, self.max_nodes, rng))

    def fit_head(self, scenes: Sequence[Scene], categories: Array, rng: Rng) -> Self:
        profiles = Profiles(self.trees, scenes, categories)
        head = self.head.fit(self.trees, profiles.scenes, categories, rng)
        return attrs.evolve(self, head=head, known=profiles.known())

    def judge(self) -> Callable[[Scene], Verdict]:
        score, profile = self.head.scorer(self.trees), profiler(self.trees)

        def verdict(scene: Scene) -> Verdict:
            scores = score(scene)
            probabilities = np.exp(scores - np.logaddexp.reduce(scores))
            if self.known is None or not self.known.excludes(profile(scene)):
                return Verdict(probabilities, False)
            return Verdict(UNKNOWN_SHARE * probabilities + (1 - UNKNOWN_SHARE) / len(scores), True)

        return verdict

    def scorer(self) -> Callable[[Scene], Array]:
        """A function from a scene to the probability of each category, (C,)."""
        judge = self.judge()
        return lambda scene: judge(scene).probabilities

    def verdicts(self, scenes: Sequence[Scene]) -> list[Verdict]:
        judged = Mapped(self.judge(), scenes)
        found = distribute(judged.__getitem__, range(len(scenes)), PICTURES_PER_TASK)
        return list(progress(found, "Categorizing", len(scenes)))

    def probabilities(self, scenes: Sequence[Scene]) -> Array:
        """(N, C)."""
        return np.array([verdict.probabilities for verdict in self.verdicts(scenes)])

    def _unfitted_trees(self, colour: bool = True) -> list[TreeModel]:
        extra = [tree for tree in self.extra_trees if colour or not tree.features.sees_colour]
        return [
            TreeModel(
                features=tree.features,
                topology=tree.topology or self.topology,
                emission=tree.emission or self.emission,
                sampler=tree.sampler or self.sampler,
            )
            for tree in (ExtraTree(features=self.features), *extra)
        ]
