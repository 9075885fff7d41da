"""Learning trees from many pictures, as the categorizer and the image model both do.

A picture here is (*sides, C), with one channel or three. A signal has one side, a volume three.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import mode
from typing import Any, Literal, Self, TypeVar

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConfigError,
    ConjugateEmission,
    Dataset,
    Draw,
    Emission,
    FeatureTransform,
    Franchise,
    InputError,
    Problem,
    Rng,
    Sampler,
    Scene,
    Task,
    Topology,
    TreeModel,
    WordTransform,
    distribute,
    fitted,
    progress,
    run_chains,
    sample_trees,
    storable,
    warn_if_unsettled,
    within,
    word_start,
)
from hdphmt_plugins.features.pictures import LUMA_WEIGHTS, PICTURES_PER_TASK, standardised

Item = TypeVar("Item")

KINDS = {1: "signal", 2: "picture", 3: "volume"}
# Trees are drawn from at most this many pictures, since each must be transformed.
MAX_PICTURES = 300
# Colour, and the number of axes, are looked for in this many of the training pictures.
PICTURES_SEARCHED = 100
# Stands for the log-likelihood of a node that no state can give.
IMPOSSIBLE = -1e6


@attrs.frozen(eq=False)
class OnDemand(Sequence[Item]):
    """`function` of each item, computed when asked: all pictures' features can take gigabytes."""

    function: Callable[[Any], Item]
    items: Sequence[Any]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self.function(self.items[index])


def for_each(function: Callable[[Any], Item], scenes: Sequence[Any], doing: str) -> Iterable[Item]:
    """Map over threads or workers, each of which computes its own scenes, and report progress."""
    results = distribute(lambda at: function(scenes[at]), range(len(scenes)), PICTURES_PER_TASK)
    return progress(results, doing, len(scenes))


def spread_out(length: int, count: int) -> list[int]:
    """At most `count` evenly spaced indices into a sequence."""
    return [int(index) for index in np.linspace(0, length - 1, min(length, count)).round()]


def grey(picture: Array) -> Array:
    """(*sides), from (*sides, C)."""
    return picture[..., 0] if picture.shape[-1] == 1 else picture @ LUMA_WEIGHTS


def common_ndim(shapes: Iterable[tuple[int, ...]]) -> int:
    """The usual number of sides. Pictures of one row are signals, if there are no others."""
    return mode([len(shape) - 1 for shape in shapes if shape[:-2] not in ((), (1,))] or [1])


def posterior_means(draw: Draw, emission: Emission) -> Draw:
    """Where the emission has them. Pictures are scored with these, since a draw only adds noise."""
    if not isinstance(emission, ConjugateEmission) or draw.counts is None:
        return draw
    franchise = Franchise(draw.state_weights, draw.alpha, draw.gamma)
    return attrs.evolve(
        draw,
        transitions=franchise.mean_transitions(draw.counts),
        parameters=emission.mean_parameters(draw.counts.statistics),
    )


def last_means(tree: TreeModel) -> Draw:
    """The `posterior_means` of a fitted tree's last draw."""
    assert tree.fit is not None
    return posterior_means(tree.fit.draws[-1], tree.emission)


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


@attrs.frozen(kw_only=True, eq=False)
class PictureTask(Task):
    """Learns each of its trees from about `max_nodes` nodes, in random whole trees.

    With `standardise`, each picture is first scaled to one contrast. A truncation that binds is
    doubled up to `most_states`, and then reported; without that, the states are a vocabulary of a
    chosen size. Chains that disagree are run for up to `most_sweeps`. They `start` from one
    state, from as many as there may be, or as their sampler chooses.

    The steps are `prepared`, `fit_features` and `fit_trees`. An experiment caches between them.
    """

    features: FeatureTransform
    topology: Topology
    emission: Emission
    sampler: Sampler
    max_nodes: int = attrs.field(default=400_000, validator=within(1))
    standardise: bool = True
    most_states: int | None = attrs.field(default=None, validator=within(1))
    most_sweeps: int = attrs.field(default=0, validator=within(0))
    start: Literal["auto", "one", "many"] = "auto"
    ndim: int = fitted(2, stored_as="axes")
    trees: tuple[TreeModel, ...] = fitted((), stored_as="trees")

    def __attrs_post_init__(self) -> None:
        for tree in self.unfitted_trees(colour=True):
            tree.sampler.check(tree.emission, noisy=False)

    def ignored_settings(self, use: str) -> dict[str, str]:
        own = {"sampler.clean_rounds": "only a denoiser samples on noisy pictures."}
        return super().ignored_settings(use) | own

    def given(self, settings: Mapping[str, Any]) -> Self:
        """A user's own truncation, and length of run, are not raised."""
        fixed = {"most_states": "sampler.max_states", "most_sweeps": "sampler.sweeps"}
        bounds = {own: 1 for own, key in fixed.items() if key in settings and own not in settings}
        return attrs.evolve(super().given(settings), **bounds)  # type: ignore[arg-type]

    def unfitted_trees(self, colour: bool) -> list[TreeModel]:
        """For pictures that have `colour`, or lack it."""
        return [
            TreeModel(
                features=self.features,
                topology=self.topology,
                emission=self.emission,
                sampler=self.sampler,
            )
        ]

    def prepared(self, pictures: Sequence[Array]) -> Self:
        """With the trees that suit the pictures. Refuses parts that cannot take them."""
        shapes = [pictures[at].shape for at in spread_out(len(pictures), PICTURES_SEARCHED)]
        ndim = common_ndim(shapes)
        trees = self.unfitted_trees(colour=any(shape[-1] == 3 for shape in shapes))
        for part in (part for tree in trees for part in (tree.features, tree.topology)):
            if ndim not in (taken := part.ndims()):
                kinds = " and ".join(f"{KINDS.get(count, 'other array')}s" for count in taken)
                raise ConfigError(
                    f"the {part.kind} {part.name!r} as set takes {kinds}, not {KINDS[ndim]}s. The "
                    "presets 'wavelet-hmt' (categorize) and 'default' (image-model) take all "
                    "three. A quadtree's root_grid needs an entry for each axis."
                )
        return attrs.evolve(self, ndim=ndim, trees=tuple(trees))

    def check(self) -> None:
        """Refuse an emission that cannot take its `prepared` tree's features, by a trial."""
        rng = np.random.default_rng(0)
        for tree in self.trees:
            features, values = tree.features, _vocabulary(tree.features)
            if values is None:
                noise = self.view(features, rng.random((*features.trial_shape(self.ndim), 3)))
                values = tree.topology.observe(features.fit([noise], rng).forward(noise)).values
            try:
                tree.emission.bind(values)
            except InputError as error:
                raise ConfigError(
                    f"the features {features.name!r} do not suit the emission: {error}"
                ) from error

    def fit_unlabelled(self, pictures: Sequence[Array], rng: Rng) -> Self:
        task = self.prepared(pictures)
        features = [task.fit_features(tree.features, pictures, rng) for tree in task.trees]
        task = task.with_features(features)
        return task.fit_trees(task.scenes(pictures), rng)

    def fit_features(
        self, features: FeatureTransform, pictures: Sequence[Array], rng: Rng
    ) -> FeatureTransform:
        return features.fit(OnDemand(lambda picture: self.view(features, picture), pictures), rng)

    def with_features(self, features: Sequence[FeatureTransform]) -> Self:
        """With each tree's transform ready fitted."""
        pairs = zip(self.trees, features, strict=True)
        return attrs.evolve(self, trees=tuple(attrs.evolve(t, features=f) for t, f in pairs))

    def fit_trees(self, scenes: Sequence[Scene], rng: Rng) -> Self:
        chosen = rng.permutation(len(scenes))[:MAX_PICTURES].tolist()
        samples = sample_trees(self.trees, scenes, chosen, self.max_nodes, rng)
        pairs = zip(self.trees, samples, strict=True)
        return attrs.evolve(self, trees=tuple(self._learn(t, Dataset([s]), rng) for t, s in pairs))

    def report(self, trees: Iterable[TreeModel]) -> None:
        """Warn if the chains of the tree that has the most states have not settled."""
        fits = [(tree.sampler, tree.fit) for tree in trees if tree.fit]
        fullest = max(fits, key=lambda pair: pair[1].trace["n_states"][:, -1].max())
        warn_if_unsettled(*fullest, truncation=self.most_states is not None)

    def view(self, features: FeatureTransform, picture: Array) -> Array:
        """What the transform is given of a picture."""
        if self.ndim == 1 and picture.shape[:-2] == (1,):
            picture = picture[0]
        if (ndim := picture.ndim - 1) != self.ndim:
            raise InputError(
                f"this model is of {KINDS[self.ndim]}s, and cannot take a {KINDS[ndim]}."
            )
        seen = picture.repeat(3 // picture.shape[-1], -1) if features.sees_colour else grey(picture)
        return standardised(seen) if self.standardise else seen

    def extract(self, picture: Array) -> Scene:
        return tuple(
            tree.features.forward(self.view(tree.features, picture)) for tree in self.trees
        )

    def scenes(self, pictures: Sequence[Array]) -> Sequence[Scene]:
        return OnDemand(self.extract, pictures)

    def _learn(self, tree: TreeModel, data: Dataset, rng: Rng) -> TreeModel:
        # A sample may lack a word that later pictures have.
        vocabulary = _vocabulary(tree.features)
        emission = tree.emission.bind(data.some_values(rng) if vocabulary is None else vocabulary)
        problem = Problem(data, emission)
        bounds = {"most_states": self.most_states or 0, "most_sweeps": self.most_sweeps}
        start = word_start(tree, problem, rng)
        if self.start != "auto":
            start = start or tree.sampler.first_draw(problem, rng)
            if self.start == "one":
                start = start.take(np.r_[0, np.full(tree.sampler.max_states - 1, -1)])
        fit = run_chains(tree.sampler, problem, rng, start, **bounds)
        return attrs.evolve(tree, emission=emission, fit=fit)


def _vocabulary(features: FeatureTransform) -> Array | None:
    """Every word, (V, 1), if the features give words."""
    if isinstance(features, WordTransform) and features.n_words:
        return np.arange(features.n_words)[:, None]
    return None
