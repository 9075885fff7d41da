"""One HDP-HMT of pictures (journal 3.1 and 4.2): its likelihood, its states and its samples.

For the map of what is atypical, each small window is described twice. One description is the
tree's: at each of the finest levels, the nodes' mean log-likelihood and the square roots of their
states' posterior shares. Roots make a share's variance about the same whatever its size. The other
is the local power spectrum, which holds what the tree leaves out: how neighbouring nodes correlate.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any, ClassVar, Self

import attrs
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hdphmt_core import (
    Array,
    Batch,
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
    parallel_map,
    progress,
    propagator,
    require,
    simulate_states,
    split_levels,
)
from hdphmt_plugins.categorize.trees import (
    IMPOSSIBLE,
    PictureTask,
    Typical,
    for_each,
    grey,
    last_means,
    spread_out,
)
from hdphmt_plugins.features.descriptors import DescriptorPyramid
from hdphmt_plugins.features.invertible import Frame, mirrored_out
from hdphmt_plugins.features.pictures import CONTRAST

# Typical windows are learned from about this many pixels, of at most this many pictures.
WINDOW_PIXELS = 1_000_000
WINDOW_PICTURES = 32
# Of the windows' covariance. A state that a level never used has the floor for its deviation.
SHRINKAGE, FLOOR = 0.002, 0.001
# The map is smoothed by a Gaussian of this deviation, in pixels.
SMOOTHING = 8.0

# A window is a cell of this side, in pixels.
CELL = 4
# Coarser levels have too few nodes in a picture to show what is typical of them.
DESCRIBED_LEVELS = 2
# The spectrum is of squares of this side. The floor is about what rounding to 8 bits leaves.
SPECTRUM_SIDE, POWER_FLOOR = 3, 0.1
# Averaging over these shifts, a row for each axis, removes the decimated transforms' blocks.
SHIFTS = ((-4, -3, -2, -1, 0, 1, 2, 3), (-4, -3, -1, -2, 1, 0, 2, 3), (-4, -2, -3, -1, 3, 1, 2, 0))
# By number of axes, the side of a tile, and how much of its surroundings it is seen with.
TILES = {1: (2**19, 256), 2: (768, 64), 3: (64, 16)}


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
            described = _joined(each for _, each in _describe_windows(self.tree, seen))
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

        def measure(levels: Sequence[Array]) -> tuple[float, int]:
            data = Dataset([self.tree.topology.observe(levels)])
            return sum(data.map(inference.log_likelihood)), sum(x[..., 0].size for x in levels)

        total, n_nodes = np.sum(list(for_each(measure, pyramids, "Scoring")), axis=0)
        return float(total / n_nodes)

    def score_map(self, picture: Array) -> Array:
        """(*sides): minus the mean distance of the nearby windows from the training pictures'."""
        from scipy.ndimage import gaussian_filter, zoom

        seen = self.view(self.tree.features, picture)
        sides = seen.shape[: self.ndim]
        cells = np.empty(_cells_in(sides), np.float32)
        for place, described in _describe_windows(self.tree, seen):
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


def _cells_in(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(-(-side // CELL) for side in shape)


def _describe_windows(
    tree: TreeModel, picture: Array
) -> Iterator[tuple[tuple[slice, ...], list[Array]]]:
    """For each tile of a transform's input, its place among the cells, and both descriptions."""
    per_node = _node_describer(tree)
    if not isinstance(tree.features, InvertibleTransform):  # it may need the whole picture
        plain = grey(picture) if tree.features.sees_colour else picture
        yield (), [_with_roots(per_node(picture, plain.shape)), _log_spectrum(plain)]
        return
    tile, halo = TILES[picture.ndim]
    for corner in product(*(range(0, side, tile) for side in picture.shape)):
        seen = picture[tuple(slice(max(at - halo, 0), at + tile + halo) for at in corner)]
        both = _with_roots(_over_shifts(per_node, tree.features, seen)), _log_spectrum(seen)
        own = _cells_from([min(at, halo) for at in corner], [tile] * len(corner))
        yield _cells_from(corner, [tile] * len(corner)), [each[own] for each in both]


def _cells_from(corner: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    pairs = zip(_cells_in(corner), _cells_in(shape), strict=True)
    return tuple(slice(first, first + count) for first, count in pairs)


def _node_describer(tree: TreeModel) -> Callable[[Array, Sequence[int]], Array]:
    """From a picture and its sides to (*cells, levels, 1 + K): log-likelihoods, then marginals."""
    draw = last_means(tree)
    evidence, messages = tree.emission.evidence(draw.parameters), propagator(draw.transitions)

    def describe(batch: Batch) -> Array:
        table = np.maximum(np.asarray(evidence(batch.values)), IMPOSSIBLE)
        marginals = messages.marginals(batch.schedule, table).probabilities
        expected = np.einsum("nk,nk->n", marginals, table)
        return np.column_stack([expected, marginals]).astype(np.float32, copy=False)

    def per_node(picture: Array, sides: Sequence[int]) -> Array:
        levels = tree.features.forward(picture)
        nodes = Dataset([tree.topology.observe(levels)]).per_node(describe)
        finest = split_levels(nodes, levels)[-DESCRIBED_LEVELS:]
        return np.stack([_resampled(level, _cells_in(sides)) for level in finest], -2)

    return per_node


def _over_shifts(
    per_node: Callable[[Array, Sequence[int]], Array], features: InvertibleTransform, picture: Array
) -> Array:
    def shifted(shift: tuple[int, ...]) -> Array:
        frame = Frame(picture.shape, features, shift)
        padded = frame.pad(picture)
        own = _cells_from([frame.margin] * picture.ndim, picture.shape)
        return per_node(padded, padded.shape)[own]

    shifts = list(zip(*SHIFTS[: picture.ndim], strict=True))
    return np.asarray(np.divide(sum(parallel_map(shifted, shifts)), len(shifts)))


def _resampled(level: Array, cells: Sequence[int]) -> Array:
    """The mean of the nodes in each cell or, where nodes are larger, the one that it lies in."""
    for axis, count in enumerate(cells):
        starts = np.arange(count) * level.shape[axis] // count
        sizes = np.maximum(np.diff(starts, append=level.shape[axis]), 1).astype(np.float32)
        level = np.add.reduceat(level, starts, axis) / sizes.reshape(-1, *[1] * (len(cells) - axis))
    return level


def _with_roots(cells: Array) -> Array:
    cells[..., 1:] = np.sqrt(np.maximum(cells[..., 1:], 0))
    return cells.reshape(*cells.shape[:-2], -1)


def _log_spectrum(picture: Array) -> Array:
    """The log of each cell's mean power in each DCT frequency but the constant."""
    from scipy.fft import dctn

    half, ndim = SPECTRUM_SIDE // 2, picture.ndim
    widths = [(half, half + -side % CELL) for side in picture.shape]
    padded = np.pad(picture.astype(np.float32), widths, "reflect")
    squares = sliding_window_view(padded, (SPECTRUM_SIDE,) * ndim)
    power = np.square(dctn(squares, axes=range(ndim, 2 * ndim), norm="ortho"))
    cells = _resampled(power.reshape(*power.shape[:ndim], -1), _cells_in(picture.shape))
    logs: Array = np.log(cells[..., 1:] + POWER_FLOOR)
    return logs
