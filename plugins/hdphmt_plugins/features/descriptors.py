"""Dense descriptors of scenes: SIFT and texture, as words or whitened vectors, and colour."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import ClassVar, Literal, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConfigError,
    FeatureTransform,
    InputError,
    Rng,
    WordTransform,
    distribute,
    fitted,
    parallel_map,
    product,
    within,
)
from hdphmt_plugins.features.pictures import (
    PICTURES_PER_TASK,
    fixed_noise,
    resize,
    standard_picture,
)

# The reduction is learned from this many descriptors, as in the ICCV paper...
SAMPLED_DESCRIPTORS = 50_000
# ...taken from at most this many pictures.
SAMPLED_PICTURES = 200
# Later rounds of k-means move few descriptors.
KMEANS_ROUNDS = 15
# Whitening amplifies no direction by more than a thousand times the strongest.
VARIANCE_FLOOR = 1e-6
# The width in pixels of a descriptor's cells at the finest level. It doubles with each level.
CELL = 4
# The cells across a patch.
SIFT_CELLS, TEXTURE_CELLS = 4, 3

DIRECTIONS = 8
# Lowe's cap on one bin of a unit descriptor, so that a single strong edge does not dominate.
CLIP = 0.2
# Descriptors of about this raw length or less are mostly noise, and fade towards zero.
FAINT_LENGTH = 1.0
# The same for the sum of a descriptor's bins, which the root normalization divides by.
FAINT_SUM = 6.4

# Added before the logarithm: about the energy that rounding to 8 bits leaves in a flat region.
ENERGY_FLOOR = 0.3
# The change of brightness that weighs as much as a factor of e in one energy.
BRIGHTNESS_UNIT = 40.0
# Down-right, down, down-left and right.
STEPS = ((1, 1), (1, 0), (1, -1), (0, 1))
# A flip swaps the two diagonals' maps.
MIRRORED_MAPS = (0, 7, 8, 9, 4, 5, 6, 1, 2, 3, 10, 11, 12)

# Red against green, and yellow against blue. Grey is zero in both.
OPPONENTS = np.array([[1, -1, 0], [1, 1, -2]]) / np.sqrt([[2], [6]])
# A chroma this faint, where the picture's deviation is 55, has a hue that is mostly noise.
FAINT_CHROMA = 2.0
# Keeps a state from closing in on the exact zeros of a grey picture.
DITHER = 0.02


@attrs.frozen(kw_only=True, eq=False)
class DescriptorPyramid(WordTransform):
    """Descriptors on a `grid` x `grid` lattice over the picture at `size` px, then on `levels` - 1
    more, each with half the lattice and patches twice as wide.

    A node is the nearest of `words` k-means centres or, with `words` = 0, the descriptor's first
    `dimensions` principal components, whitened. Either is read from descriptor @ weights + offset.
    With `mirror`, each level has its mirror image's nodes beside its own, and is twice as wide.
    """

    size: int = attrs.field(default=256, validator=within(16, 2048))
    grid: int = attrs.field(default=64, validator=within(1, 512))
    levels: int = attrs.field(default=4, validator=within(1, 8))
    words: int = attrs.field(default=200, validator=within(0, 10_000))
    dimensions: int = attrs.field(default=48, validator=within(1, 100))
    mirror: bool = False
    weights: Array | None = fitted()
    offset: Array | None = fitted()

    def __attrs_post_init__(self) -> None:
        halvings = 2 ** (self.levels - 1)
        if self.grid % halvings or self.size % halvings or self.size < 2 * halvings:
            raise ConfigError(
                f"for {self.levels} levels, grid and size must be multiples of {halvings}, and "
                f"size at least {2 * halvings}; they are {self.grid} and {self.size}."
            )

    def ignored_settings(self, use: str) -> dict[str, str]:
        return {"dimensions": "the nodes are words. Set words = 0."} if self.words else {}

    def ndims(self) -> tuple[int, ...]:
        return (2,)

    @property
    def n_words(self) -> int:
        return self.words

    @abstractmethod
    def descriptors(self, picture: Array) -> Iterator[Array]:
        """Each level's (h, w, D) in float32, finest first, from a `standard_picture`."""

    @abstractmethod
    def mirror_order(self) -> Array:
        """The order (D,) of a descriptor's entries that describes its patch's mirror image."""

    def fit(self, images: Sequence[Array], rng: Rng) -> Self:
        sample = self._sample(images, rng)
        if len(sample) < self.words:
            raise InputError(
                f"{len(sample)} descriptors are too few for {self.words} words. "
                "Give more pictures, or ask for fewer words."
            )
        if self.words:
            weights, offset = _codebook(sample, self.words, rng)
        else:
            weights, offset = _whitening(sample, self.dimensions)
        return attrs.evolve(
            self, weights=weights.astype(np.float32), offset=offset.astype(np.float32)
        )

    def forward(self, image: Array) -> list[Array]:
        if self.weights is None:
            raise InputError(f"the features {self.name!r} must be fitted before they are used.")
        levels = []
        for descriptors in self.descriptors(standard_picture(image, self.size)):
            level = self._reduce(descriptors, self.weights)
            if self.mirror:
                flipped = self._reduce(descriptors, self.weights[self.mirror_order()])
                level = np.hstack([level, flipped[:, ::-1]])
            levels.append(level)
        return levels[::-1]

    def _reduce(self, descriptors: Array, weights: Array) -> Array:
        reduced = product(descriptors.reshape(-1, descriptors.shape[2]), weights)
        reduced += self.offset
        if self.words:
            reduced = reduced.argmax(axis=1).astype(np.int16)
        return reduced.reshape(*descriptors.shape[:2], -1)

    def _sample(self, images: Sequence[Array], rng: Rng) -> Array:
        chosen = rng.permutation(len(images))[:SAMPLED_PICTURES]
        each = SAMPLED_DESCRIPTORS // len(chosen)

        def some(job: tuple[int, Rng]) -> Array:
            index, stream = job
            levels = self.descriptors(standard_picture(images[index], self.size))
            rows = np.concatenate([level.reshape(-1, level.shape[2]) for level in levels])
            return rows[stream.permutation(len(rows))[:each]]

        jobs = zip(chosen.tolist(), rng.spawn(len(chosen)), strict=True)
        return np.concatenate(list(distribute(some, jobs, PICTURES_PER_TASK)))


def _codebook(sample: Array, words: int, rng: Rng) -> tuple[Array, Array]:
    """Scores that are highest for the nearest centre. Similar words get nearby numbers."""
    from scipy.cluster.hierarchy import leaves_list, linkage
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    seed = int(rng.integers(2**31))
    kmeans = KMeans(words, init="random", n_init=1, max_iter=KMEANS_ROUNDS, random_state=seed)
    # On several threads the order of its sums, and so the result, varies.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # plain pictures repeat descriptors
        centres = kmeans.fit(sample).cluster_centers_
    if words > 2:
        centres = centres[leaves_list(linkage(centres, "ward"))]
    return np.ascontiguousarray(centres.T), -0.5 * np.square(centres).sum(axis=1)


def _whitening(sample: Array, dimensions: int) -> tuple[Array, Array]:
    mean = sample.mean(axis=0, dtype=float)

    def scatter(rows: Array) -> Array:
        centred = rows - mean
        return np.asarray(centred.T @ centred)

    variances, axes = np.linalg.eigh(
        sum(parallel_map(scatter, np.array_split(sample, 32))) / len(sample)
    )
    floor = VARIANCE_FLOOR * max(variances[-1], VARIANCE_FLOOR)
    weights = (axes / np.sqrt(np.maximum(variances, floor)))[:, ::-1][:, :dimensions]
    return np.ascontiguousarray(weights), -mean @ weights


@lru_cache(maxsize=64)
def _cell_layout(side: int, grid: int, cell: float, across: int) -> tuple[Array, Array]:
    """Triangular weights (cells, side) of the distinct cells along an axis, and which of their
    squares make up each patch, (grid, grid, across ** 2)."""
    patch_centres = (np.arange(grid) + 0.5) * side / grid
    centres = patch_centres[:, None] + (np.arange(across) - (across - 1) / 2) * cell
    distinct, which = np.unique(centres.round(6), return_inverse=True)
    weights = np.maximum(0, 1 - abs(np.arange(side) + 0.5 - distinct[:, None]) / cell) / cell
    which = which.reshape(grid, across)
    members = which[:, None, :, None] * len(distinct) + which[None, :, None, :]
    return weights.astype(np.float32), members.reshape(grid, grid, -1)


def _pool_cells(maps: Array, grid: int, cell: float, across: int) -> tuple[Array, Array]:
    """Average `maps` (C, side, side) over cells `cell` px wide, for patches of `across` cells.

    Returns the cells (M, C) and their `members` (grid, grid, across ** 2). Patches share cells, so
    what is done to each cell is cheaper done before `_gather_patches`.
    """
    weights, members = _cell_layout(maps.shape[1], grid, cell, across)
    rows = product(maps.reshape(-1, maps.shape[2]), weights.T).reshape(*maps.shape[:2], -1)
    pooled = np.stack([product(weights, plane) for plane in rows], axis=-1)
    return pooled.reshape(-1, len(maps)), members


def _gather_patches(cells: Array, members: Array) -> Array:
    """Each patch's cells side by side, (grid, grid, across ** 2 * C)."""
    patches: Array = cells.take(members, axis=0).reshape(*members.shape[:2], -1)
    return patches


@attrs.frozen(kw_only=True, eq=False)
class DenseSift(DescriptorPyramid):
    """4 x 4 histograms of 8 gradient directions (Lowe 2004; journal 2.2), on patches from 16 px.

    `normalization` is Lowe's "clip", or "root": the square root of the histogram over its sum
    (Arandjelovic and Zisserman 2012), which suits Gaussian emissions better.
    """

    name: ClassVar[str] = "dense-sift"

    normalization: Literal["clip", "root"] = "clip"

    def descriptors(self, picture: Array) -> Iterator[Array]:
        maps = _direction_maps(picture)
        normalise = _clipped if self.normalization == "clip" else _rooted
        for level in range(self.levels):
            yield normalise(*_pool_cells(maps, self.grid >> level, CELL << level, SIFT_CELLS))

    def mirror_order(self) -> Array:
        entries = np.arange(SIFT_CELLS**2 * DIRECTIONS).reshape(SIFT_CELLS, SIFT_CELLS, -1)
        return entries[:, ::-1, DIRECTIONS // 2 - np.arange(DIRECTIONS)].ravel()


def _direction_maps(picture: Array) -> Array:
    """Each pixel's gradient length, shared between its two nearest directions: (8, h, w)."""
    down, across = (slope.ravel() for slope in np.gradient(picture))
    length = np.sqrt(down * down + across * across)
    direction = np.arctan2(down, across) * np.float32(DIRECTIONS / (2 * np.pi))
    below = np.floor(direction)
    upper_share = (direction - below) * length
    maps = np.zeros(DIRECTIONS * picture.size, np.float32)
    # Negative directions index from the end, which is where they belong on the circle.
    slots = below.astype(np.intp) * picture.size + np.arange(picture.size)
    maps[slots] = length - upper_share
    maps[slots + picture.size] = upper_share
    return maps.reshape(DIRECTIONS, *picture.shape)


def _lengths(patches: Array) -> Array:
    lengths: Array = np.sqrt(np.einsum("ijk,ijk->ij", patches, patches))
    return lengths[..., None]


def _clipped(cells: Array, members: Array) -> Array:
    patches = _gather_patches(cells, members)
    raw = _lengths(patches)
    np.minimum(patches, CLIP * raw, out=patches)
    patches *= raw / (raw + FAINT_LENGTH) / np.maximum(_lengths(patches), np.finfo(np.float32).tiny)
    return patches


def _rooted(cells: Array, members: Array) -> Array:
    patches = _gather_patches(np.sqrt(cells), members)
    patches /= np.sqrt(np.square(_lengths(patches)) + FAINT_SUM)
    return patches


@attrs.frozen(kw_only=True, eq=False)
class DenseTexture(DescriptorPyramid):
    """What SIFT discards: 3 x 3 cells, each with its mean brightness and, along four directions,
    the log of its mean slope, valley and ridge. Each level halves the picture."""

    name: ClassVar[str] = "dense-texture"

    def descriptors(self, picture: Array) -> Iterator[Array]:
        for level in range(self.levels):
            if level:
                picture = resize(picture, len(picture) // 2)
            cells, members = _pool_cells(
                _texture_maps(picture), self.grid >> level, CELL, TEXTURE_CELLS
            )
            cells[:, 0] /= BRIGHTNESS_UNIT
            cells[:, 1:] = np.log(cells[:, 1:] + ENERGY_FLOOR)
            yield _gather_patches(cells, members)

    def mirror_order(self) -> Array:
        entries = np.arange(TEXTURE_CELLS**2 * len(MIRRORED_MAPS))
        return entries.reshape(TEXTURE_CELLS, TEXTURE_CELLS, -1)[:, ::-1, MIRRORED_MAPS].ravel()


def _texture_maps(picture: Array) -> Array:
    """The picture, then slope, valley and ridge for each of STEPS: (13, side, side)."""
    side, padded = len(picture), np.pad(picture, 1, "reflect")
    maps = np.empty((1 + 3 * len(STEPS), side, side), np.float32)
    maps[0] = picture
    by_step = maps[1:].reshape(len(STEPS), 3, side, side)
    for (down, right), (slope, valley, ridge) in zip(STEPS, by_step, strict=True):
        ahead = padded[1 + down :, 1 + right :][:side, :side] - picture
        behind = padded[1 - down :, 1 - right :][:side, :side] - picture
        bend = ahead + behind
        np.add(np.abs(ahead, out=ahead), np.abs(behind, out=behind), out=slope)
        slope /= 2
        np.maximum(bend, 0, out=valley)
        np.subtract(valley, bend, out=ridge)
    return maps


@attrs.frozen(kw_only=True, eq=False)
class DenseColour(FeatureTransform):
    """Cells on a `grid` x `grid` lattice, and on `levels` - 1 more, each with half the lattice.

    A node is its cell's hue, as a point of the unit circle that fades to the centre near grey, and
    the logarithm of its chroma.
    """

    name: ClassVar[str] = "dense-colour"
    sees_colour: ClassVar[bool] = True

    grid: int = attrs.field(default=16, validator=within(1, 512))
    levels: int = attrs.field(default=3, validator=within(1, 8))

    def __attrs_post_init__(self) -> None:
        if self.grid % 2 ** (self.levels - 1):
            raise ConfigError(
                f"for {self.levels} levels, grid must be a multiple of {2 ** (self.levels - 1)}, "
                f"not {self.grid}."
            )

    def ndims(self) -> tuple[int, ...]:
        return (2,)

    def forward(self, image: Array) -> list[Array]:
        planes = np.tensordot(OPPONENTS, image, (1, 2)).astype(np.float32)
        levels = []
        for level in range(self.levels):
            planes = np.array([resize(plane, self.grid >> level) for plane in planes])
            chroma = np.hypot(*planes) + FAINT_CHROMA
            nodes = np.dstack([*(planes / chroma), np.log(chroma)])
            levels.append(nodes + DITHER * fixed_noise(nodes.shape))
        return levels[::-1]
