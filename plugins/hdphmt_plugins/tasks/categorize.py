"""Scene categorization: trees learned from all the pictures, and a head that tells them apart."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConfigError,
    Dataset,
    Emission,
    FeatureTransform,
    Head,
    InputError,
    Problem,
    Rng,
    Sampler,
    Scene,
    Task,
    Topology,
    TreeModel,
    WordTransform,
    build,
    fitted,
    parallel_map,
    progress,
    run_chains,
    sample_trees,
    storable,
    within,
    word_start,
)

# The shared trees are drawn from at most this many pictures, since each must be transformed.
SHARED_PICTURES = 300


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

    def __attrs_post_init__(self) -> None:
        for tree in self._unfitted_trees():
            tree.sampler.check(tree.emission, noisy=False)

    def check(self) -> None:
        """Refuse an emission that cannot take its tree's features, by a trial on one picture."""
        rng = np.random.default_rng(0)
        picture = rng.random((256, 256))
        for tree in self._unfitted_trees():
            values = _vocabulary(tree.features)
            if values is None:
                values = tree.topology.observe(
                    tree.features.fit([picture], rng).forward(picture)
                ).values
            try:
                tree.emission.bind(values)
            except InputError as error:
                raise ConfigError(
                    f"the features {tree.features.name!r} do not suit the emission: {error}"
                ) from error

    def fit(self, images: Sequence[Array], categories: Array, rng: Rng) -> Self:
        """Learn from 2-D `images`, whose `categories` (N,) use all of 0 to C - 1."""
        task = self.fit_unlabelled(images, rng)
        return task.fit_head(task.scenes(images), categories, rng)

    def fit_unlabelled(self, images: Sequence[Array], rng: Rng) -> Self:
        task = self.fit_features(images, rng)
        return task.fit_trees(task.scenes(images), rng)

    def fit_features(self, images: Sequence[Array], rng: Rng) -> Self:
        trees = self._unfitted_trees()
        return self.with_features([tree.features.fit(images, rng) for tree in trees])

    def with_features(self, features: Sequence[FeatureTransform]) -> Self:
        """Take each tree's transform ready fitted, such as another task's."""
        pairs = zip(self._unfitted_trees(), features, strict=True)
        return attrs.evolve(self, trees=tuple(attrs.evolve(t, features=f) for t, f in pairs))

    def extract(self, image: Array) -> Scene:
        return tuple(tree.features.forward(image) for tree in self.trees)

    def scenes(self, images: Sequence[Array]) -> Sequence[Scene]:
        """The images' scenes, extracted on demand: all of them at once can take gigabytes."""
        return _Scenes(self.extract, images)

    def fit_trees(self, scenes: Sequence[Scene], rng: Rng) -> Self:
        chosen = rng.permutation(len(scenes))[:SHARED_PICTURES].tolist()
        samples = sample_trees(self.trees, scenes, chosen, self.max_nodes, rng)
        pairs = zip(self.trees, samples, strict=True)
        return attrs.evolve(
            self, trees=tuple(_learn(tree, Dataset([sample]), rng) for tree, sample in pairs)
        )

    def fit_head(self, scenes: Sequence[Scene], categories: Array, rng: Rng) -> Self:
        return attrs.evolve(self, head=self.head.fit(self.trees, scenes, categories, rng))

    def scorer(self) -> Callable[[Scene], Array]:
        """A function from a scene to the probability of each category, (C,)."""
        score = self.head.scorer(self.trees)

        def probabilities(scene: Scene) -> Array:
            scores = score(scene)
            normalised: Array = np.exp(scores - np.logaddexp.reduce(scores))
            return normalised

        return probabilities

    def probabilities(self, scenes: Sequence[Scene]) -> Array:
        """(N, C)."""
        score = self.scorer()
        rows = parallel_map(lambda index: score(scenes[index]), range(len(scenes)))
        return np.array(list(progress(rows, "Categorizing", len(scenes))))

    def _unfitted_trees(self) -> list[TreeModel]:
        return [
            TreeModel(
                features=tree.features,
                topology=tree.topology or self.topology,
                emission=tree.emission or self.emission,
                sampler=tree.sampler or self.sampler,
            )
            for tree in (ExtraTree(features=self.features), *self.extra_trees)
        ]


def _vocabulary(features: FeatureTransform) -> Array | None:
    """Every word, (V, 1), if the features give words."""
    if isinstance(features, WordTransform) and features.n_words:
        return np.arange(features.n_words)[:, None]
    return None


def _learn(tree: TreeModel, data: Dataset, rng: Rng) -> TreeModel:
    # A sample may lack a word that later pictures have.
    vocabulary = _vocabulary(tree.features)
    emission = tree.emission.bind(data.some_values(rng) if vocabulary is None else vocabulary)
    problem = Problem(data, emission)
    fit = run_chains(tree.sampler, problem, rng, word_start(tree, problem, rng))
    return attrs.evolve(tree, emission=emission, fit=fit)


@attrs.frozen(eq=False)
class _Scenes(Sequence[Scene]):
    extract: Callable[[Array], Scene]
    images: Sequence[Array]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: Any) -> Any:
        return self.extract(self.images[index])
