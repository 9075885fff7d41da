"""One HDP-HMT of pictures (journal 3.1 and 4.2): its likelihood, its states and its samples."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConfigError,
    Dataset,
    Draw,
    Emission,
    FeatureTransform,
    Inference,
    InvertibleTransform,
    Rng,
    Sampler,
    Scene,
    Task,
    Topology,
    TreeModel,
    distribute,
    fitted,
    progress,
    require,
    simulate_states,
    split_levels,
    within,
)
from hdphmt_plugins.categorize.draws import smoothed
from hdphmt_plugins.categorize.picture_trees import IGNORED_WHEN_CLEAN, check_tree, learn_trees
from hdphmt_plugins.categorize.typical import Typical
from hdphmt_plugins.categorize.windows import CELL, describe_windows
from hdphmt_plugins.features.pictures import (
    CONTRAST,
    PICTURES_PER_TASK,
    Mapped,
    grey,
    spread_out,
    view,
    views,
)

# Typical windows are learned from about this many pixels, of at most this many pictures.
WINDOW_PIXELS = 1_000_000
WINDOW_PICTURES = 32
# Of the windows' covariance. A state that a level never used has the floor for its deviation.
SHRINKAGE, FLOOR = 0.002, 0.001
# The map is smoothed by a Gaussian of this deviation, in pixels.
SMOOTHING = 8.0


@attrs.frozen(kw_only=True, eq=False)
class ModelImages(Task):
    """A tree learned from about `max_nodes` nodes. Pictures are (H, W) or (H, W, 3), in any units.

    `brightness` and `contrast` are the training pictures' mean and deviation in their own units,
    and `low_pass_share` the share of their variance that an invertible transform leaves out.
    """

    name: ClassVar[str] = "image-model"

    features: FeatureTransform
    topology: Topology
    emission: Emission
    sampler: Sampler
    max_nodes: int = attrs.field(default=400_000, validator=within(1))
    tree: TreeModel = fitted()
    windows: tuple[Typical, ...] = fitted(())
    brightness: float = fitted(0.0)
    contrast: float = fitted(CONTRAST)
    low_pass_share: float = fitted(0.0)

    def __attrs_post_init__(self) -> None:
        self.sampler.check(self.emission, noisy=False)

    @classmethod
    def of(cls, tree: TreeModel) -> Self:
        """Around a tree that was learned elsewhere. It has no `score_map`."""
        parts = {key: getattr(tree, key) for key in ("features", "topology", "emission", "sampler")}
        return cls(**parts, tree=tree)

    def ignored_settings(self, use: str) -> dict[str, str]:
        return super().ignored_settings(use) | IGNORED_WHEN_CLEAN

    def check(self) -> None:
        check_tree(self._unfitted(self.features))

    @property
    def draw(self) -> Draw:
        """The last draw's posterior means, if the emission has them."""
        assert self.tree.fit is not None
        return smoothed(self.tree.fit.draws[-1], self.tree.emission)

    def fit(self, images: Sequence[Array], rng: Rng) -> Self:
        if getattr(self.features, "mirror", False):
            raise ConfigError("features.mirror doubles every level, so no map would fit a picture.")
        features = self.features.fit(views(self.features, images), rng)
        scenes = Mapped(lambda picture: (features.forward(picture),), views(features, images))
        return self.fit_tree(features, scenes, rng)._fit_windows(images, rng)

    def fit_tree(self, features: FeatureTransform, scenes: Sequence[Scene], rng: Rng) -> Self:
        """The tree alone, from fitted `features` and each picture's one pyramid."""
        (tree,) = learn_trees([self._unfitted(features)], scenes, self.max_nodes, rng)
        return attrs.evolve(self, tree=tree)

    def levels(self, image: Array) -> list[Array]:
        return self.tree.features.forward(view(self.tree.features, image))

    def score(self, pyramids: Sequence[Sequence[Array]]) -> float:
        """The log-likelihood of all the pyramids' nodes, over their number."""
        inference = Inference(self.tree.emission, self.draw)

        def measure(index: int) -> tuple[float, int]:
            data = Dataset([self.tree.topology.observe(pyramids[index])])
            return sum(data.map(inference.log_likelihood)), data.n_nodes

        found = distribute(measure, range(len(pyramids)), PICTURES_PER_TASK)
        total, n_nodes = np.sum(list(progress(found, "Scoring", len(pyramids))), axis=0)
        return float(total / n_nodes)

    def score_map(self, image: Array) -> Array:
        """(H, W): minus the mean distance of the nearby windows from the training pictures'."""
        from scipy.ndimage import gaussian_filter, zoom

        height, width = image.shape[:2]
        cells = np.empty((-(-height // CELL), -(-width // CELL)), np.float32)
        for place, described in describe_windows(self.tree, view(self.tree.features, image)):
            pairs = zip(self.windows, described, strict=True)
            cells[place] = -np.mean([typical.distance(each) for typical, each in pairs], axis=0)
        cells = gaussian_filter(cells, SMOOTHING / CELL)
        pixels: Array = zoom(cells, CELL, order=1, mode="nearest", grid_mode=True)
        return pixels[:height, :width]

    def states(self, levels: Sequence[Array]) -> Array:
        """The most probable joint states, (N,)."""
        data = Dataset([self.tree.topology.observe(levels)])
        return data.per_node(Inference(self.tree.emission, self.draw).most_likely)

    def state_maps(self, image: Array) -> list[Array]:
        levels = self.levels(image)
        return split_levels(self.states(levels), levels)

    def simulate(self, like: Sequence[Array], rng: Rng, states: Array | None = None) -> list[Array]:
        """Levels of the shapes of `like`, drawn given `states` or else from the prior's states."""
        draw = self.draw
        if states is None:
            states = simulate_states(self.tree.topology.observe(like).forest, draw.transitions, rng)
        return split_levels(self.tree.emission.simulate(draw.parameters, states, rng), like)

    def low_pass(self, picture: Array) -> Array:
        """What the levels leave out of a grey picture."""
        return picture - self.invert(self._invertible().forward(picture), picture.shape)

    def invert(self, levels: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return self._invertible().inverse(levels)[: shape[0], : shape[1]]

    def sample(self, shape: tuple[int, int], rng: Rng) -> Array:
        """A picture in the training pictures' units."""
        features = self._invertible()
        period, smallest = features.period, features.smallest_side
        whole = tuple(max(-(-side // period) * period, smallest) for side in shape)
        # The tree does not model the low-pass, which is drawn with the 1/f spectrum of scenes.
        frequency = np.hypot(np.fft.fftfreq(whole[0])[:, None], np.fft.rfftfreq(whole[1]))
        frequency[0, 0] = np.inf
        field = np.fft.irfft2(np.fft.rfft2(rng.standard_normal(whole)) / frequency, whole)
        low_pass = self.low_pass(field) * (max(whole) > period)  # one node's is only a constant
        low_pass *= CONTRAST * self.low_pass_share**0.5 / (low_pass.std() or 1)
        picture = features.inverse(self.simulate(features.forward(field), rng)) + low_pass
        return np.asarray(
            self.brightness + self.contrast / CONTRAST * picture[: shape[0], : shape[1]]
        )

    def _invertible(self) -> InvertibleTransform:
        return require(self.tree.features, InvertibleTransform, "sampling a picture")

    def _unfitted(self, features: FeatureTransform) -> TreeModel:
        return TreeModel(
            features=features, topology=self.topology, emission=self.emission, sampler=self.sampler
        )

    def _fit_windows(self, images: Sequence[Array], rng: Rng) -> Self:
        chosen, features = spread_out(len(images), WINDOW_PICTURES), self.tree.features
        area = WINDOW_PIXELS // len(chosen)

        def measure(job: tuple[int, Rng]) -> tuple[list[Array], tuple[float, float, float]]:
            image, stream = images[job[0]], job[1]
            picture, low_pass_share = view(features, image), 0.0
            if isinstance(features, InvertibleTransform):  # others may need the whole picture
                picture = _random_crop(picture, area, stream)
                low_pass_share = self.low_pass(picture).var() / (picture.var() or 1)
            described = _joined(each for _, each in describe_windows(self.tree, picture))
            some = [rows[spread_out(len(rows), area // CELL**2)] for rows in described]
            return some, (grey(image).mean(), grey(image).std(), low_pass_share)

        found = distribute(measure, zip(chosen, rng.spawn(len(chosen)), strict=True), chunk=1)
        pieces, figures = zip(*progress(found, "Windows", len(chosen)), strict=True)
        brightness, contrast, share = np.mean(figures, axis=0)
        windows = (Typical.fit(x, np.zeros(len(x), int), SHRINKAGE, FLOOR) for x in _joined(pieces))
        return attrs.evolve(
            self,
            windows=tuple(windows),
            brightness=float(brightness),
            contrast=float(contrast),
            low_pass_share=float(share),
        )


def _joined(pieces: Iterable[Sequence[Array]]) -> list[Array]:
    """For each description, the rows (n, F) of all the pieces."""
    return [
        np.concatenate([piece.reshape(-1, piece.shape[-1]) for piece in description])
        for description in zip(*pieces, strict=True)
    ]


def _random_crop(picture: Array, area: int, rng: Rng) -> Array:
    height = min(len(picture), max(int(area**0.5), area // picture.shape[1]))
    width = min(picture.shape[1], area // height)
    top, left = rng.integers([len(picture) - height + 1, picture.shape[1] - width + 1])
    return picture[top : top + height, left : left + width]
