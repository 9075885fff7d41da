"""One HDP-HMT of pictures (journal 3.1 and 4.2): its likelihood, its states and its samples."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConfigError,
    Dataset,
    Inference,
    InputError,
    InvertibleTransform,
    Rng,
    Scene,
    TreeModel,
    distribute,
    fitted,
    progress,
    require,
    simulate_states,
    split_levels,
)
from hdphmt_plugins.categorize.trees import PictureTask, grey, last_means, spread_out
from hdphmt_plugins.categorize.typical import Typical
from hdphmt_plugins.categorize.windows import CELL, cells_in, describe_windows
from hdphmt_plugins.features.descriptors import DescriptorPyramid
from hdphmt_plugins.features.invertible import mirrored_out
from hdphmt_plugins.features.pictures import CONTRAST, PICTURES_PER_TASK

# Typical windows are learned from about this many pixels, of at most this many pictures.
WINDOW_PIXELS = 1_000_000
WINDOW_PICTURES = 32
# Of the windows' covariance. A state that a level never used has the floor for its deviation.
SHRINKAGE, FLOOR = 0.002, 0.001
# The map is smoothed by a Gaussian of this deviation, in pixels.
SMOOTHING = 8.0


@attrs.frozen(kw_only=True, eq=False)
class ModelImages(PictureTask):
    """One tree, with what is typical of the training pictures' windows.

    `brightness` and `contrast` are those pictures' mean and deviation in their own units, and
    `low_pass_share` the share of their variance that an invertible transform leaves out.
    """

    name: ClassVar[str] = "image-model"

    windows: tuple[Typical, ...] = fitted((), stored_as="windows")
    brightness: float = fitted(0.0, stored_as="brightness")
    contrast: float = fitted(CONTRAST, stored_as="contrast")
    low_pass_share: float = fitted(0.0, stored_as="low_pass_share")

    @classmethod
    def migrate(cls, stored: dict[str, Any], version: int) -> dict[str, Any]:
        stored = dict(stored)
        if "tree" in stored:
            stored["trees"] = (stored.pop("tree"),)
        return stored

    @classmethod
    def of(cls, task: PictureTask, tree: TreeModel) -> Self:
        """Around one of another task's trees. It has no `score_map`."""
        return cls(
            features=tree.features,
            topology=tree.topology,
            emission=tree.emission,
            sampler=tree.sampler,
            standardise=task.standardise,
            ndim=task.ndim,
            trees=(tree,),
        )

    @property
    def tree(self) -> TreeModel:
        return self.trees[0]

    def prepared(self, pictures: Sequence[Array]) -> Self:
        if isinstance(self.features, DescriptorPyramid) and self.features.mirror:
            raise ConfigError("features.mirror doubles every level, so no map would fit a picture.")
        return super().prepared(pictures)

    def fit(self, pictures: Sequence[Array], rng: Rng) -> Self:
        return self.fit_unlabelled(pictures, rng).fit_windows(pictures, rng)

    def fit_trees(self, scenes: Sequence[Scene], rng: Rng) -> Self:
        task = super().fit_trees(scenes, rng)
        self.report(task.trees)
        return task

    def fit_windows(self, pictures: Sequence[Array], rng: Rng) -> Self:
        chosen, features = spread_out(len(pictures), WINDOW_PICTURES), self.tree.features
        area = WINDOW_PIXELS // len(chosen)

        def measure(job: tuple[int, Rng]) -> tuple[list[Array], tuple[float, float, float]]:
            picture, stream = pictures[job[0]], job[1]
            seen, low_pass_share = self.view(features, picture), 0.0
            if isinstance(features, InvertibleTransform):  # others may need the whole picture
                seen = _random_crop(seen, area, stream)
                low_pass_share = self.low_pass(seen).var() / (seen.var() or 1)
            described = _joined(each for _, each in describe_windows(self.tree, seen))
            some = [rows[spread_out(len(rows), area // CELL**self.ndim)] for rows in described]
            return some, (grey(picture).mean(), grey(picture).std(), low_pass_share)

        found = distribute(measure, zip(chosen, rng.spawn(len(chosen)), strict=True), chunk=1)
        pieces, figures = zip(*progress(found, "Windows", len(chosen)), strict=True)
        brightness, contrast, share = np.mean(figures, axis=0)
        if not contrast:
            raise InputError("there is no picture to learn from that is not constant.")
        windows = (Typical.fit(x, np.zeros(len(x), int), SHRINKAGE, FLOOR) for x in _joined(pieces))
        return attrs.evolve(
            self,
            windows=tuple(windows),
            brightness=float(brightness),
            contrast=float(contrast),
            low_pass_share=float(share),
        )

    def levels(self, picture: Array) -> Sequence[Array]:
        return self.extract(picture)[0]

    def score(self, pyramids: Sequence[Sequence[Array]]) -> float:
        """The log-likelihood of all the pyramids' nodes, over their number."""
        inference = Inference(self.tree.emission, last_means(self.tree))

        def measure(index: int) -> tuple[float, int]:
            levels = pyramids[index]
            data = Dataset([self.tree.topology.observe(levels)])
            return sum(data.map(inference.log_likelihood)), sum(x[..., 0].size for x in levels)

        found = distribute(measure, range(len(pyramids)), PICTURES_PER_TASK)
        total, n_nodes = np.sum(list(progress(found, "Scoring", len(pyramids))), axis=0)
        return float(total / n_nodes)

    def score_map(self, picture: Array) -> Array:
        """(*sides): minus the mean distance of the nearby windows from the training pictures'."""
        from scipy.ndimage import gaussian_filter, zoom

        seen = self.view(self.tree.features, picture)
        sides = seen.shape[: self.ndim]
        cells = np.empty(cells_in(sides), np.float32)
        for place, described in describe_windows(self.tree, seen):
            pairs = zip(self.windows, described, strict=True)
            cells[place] = -np.mean([typical.distance(each) for typical, each in pairs], axis=0)
        cells = gaussian_filter(cells, SMOOTHING / CELL)
        pixels: Array = zoom(cells, CELL, order=1, mode="nearest", grid_mode=True)
        return pixels[tuple(map(slice, sides))].reshape(picture.shape[:-1])

    def states(self, levels: Sequence[Array]) -> Array:
        """The most probable joint states, (N,)."""
        data = Dataset([self.tree.topology.observe(levels)])
        return data.per_node(Inference(self.tree.emission, last_means(self.tree)).most_likely)

    def simulate(self, like: Sequence[Array], rng: Rng, states: Array | None = None) -> list[Array]:
        """Levels of the shapes of `like`, drawn given `states` or else from the prior's states."""
        draw = last_means(self.tree)
        if states is None:
            states = simulate_states(self.tree.topology.observe(like).forest, draw.transitions, rng)
        return split_levels(self.tree.emission.simulate(draw.parameters, states, rng), like)

    def low_pass(self, seen: Array) -> Array:
        """What the levels leave out of a transform's input."""
        features = self._invertible()
        return seen - self.invert(features.forward(mirrored_out(seen, features)), seen.shape)

    def invert(self, levels: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return self._invertible().inverse(levels)[tuple(map(slice, shape))]

    def sample(self, shape: tuple[int, ...], rng: Rng) -> Array:
        """A picture in the training pictures' units."""
        from scipy import fft

        features = self._invertible()
        whole, seen = features.padded_shape(shape), CONTRAST if self.standardise else self.contrast
        # The tree does not model the low-pass, which is drawn with equal power in every octave.
        axes = np.ix_(*map(fft.fftfreq, whole[:-1]), fft.rfftfreq(whole[-1]))
        squares = np.asarray(sum(axis**2 for axis in axes))
        squares.flat[0] = np.inf
        field = fft.irfftn(
            fft.rfftn(rng.standard_normal(whole)) / squares ** (self.ndim / 4), whole
        )
        low_pass = self.low_pass(field) * (max(whole) > features.period)  # or else it is constant
        low_pass *= seen * self.low_pass_share**0.5 / (low_pass.std() or 1)
        picture = features.inverse(self.simulate(features.forward(field), rng)) + low_pass
        return np.asarray(
            self.brightness + self.contrast / seen * picture[tuple(map(slice, shape))]
        )

    def _invertible(self) -> InvertibleTransform:
        return require(self.tree.features, InvertibleTransform, "sampling a picture")


def _joined(pieces: Iterable[Sequence[Array]]) -> list[Array]:
    """For each description, the rows (n, F) of all the pieces."""
    return [
        np.concatenate([piece.reshape(-1, piece.shape[-1]) for piece in description])
        for description in zip(*pieces, strict=True)
    ]


def _random_crop(picture: Array, area: int, rng: Rng) -> Array:
    """Of about `area` values, with sides as equal as the picture allows."""
    sides = []
    for axis, side in enumerate(picture.shape):
        equal = int(area ** (1 / (picture.ndim - axis)))
        sides.append(min(side, max(equal, area // math.prod(picture.shape[axis + 1 :]))))
        area //= sides[-1]
    corner = rng.integers(np.subtract(picture.shape, sides) + 1)
    return picture[tuple(map(slice, corner, corner + sides))]
