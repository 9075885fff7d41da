"""Pyramids of patch descriptors, reduced to words by a codebook or to a few white coordinates."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConfigError,
    InputError,
    Rng,
    WordTransform,
    distribute,
    fitted,
    within,
)
from hdphmt_plugins.features.pictures import PICTURES_PER_TASK, standard_picture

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
        reduced: Array = descriptors.reshape(-1, descriptors.shape[2]) @ weights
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
    variances, axes = np.linalg.eigh(np.cov(sample.T, bias=True))
    floor = VARIANCE_FLOOR * max(variances[-1], VARIANCE_FLOOR)
    weights = (axes / np.sqrt(np.maximum(variances, floor)))[:, ::-1][:, :dimensions]
    return np.ascontiguousarray(weights), -sample.mean(axis=0) @ weights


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


def pool_cells(maps: Array, grid: int, cell: float, across: int) -> tuple[Array, Array]:
    """Average `maps` (C, side, side) over cells `cell` px wide, for patches of `across` cells.

    Returns the cells (M, C) and their `members` (grid, grid, across ** 2). Patches share cells, so
    what is done to each cell is cheaper done before `gather_patches`.
    """
    weights, members = _cell_layout(maps.shape[1], grid, cell, across)
    pooled = weights @ maps @ weights.T
    return np.ascontiguousarray(pooled.reshape(len(maps), -1).T), members


def gather_patches(cells: Array, members: Array) -> Array:
    """Each patch's cells side by side, (grid, grid, across ** 2 * C)."""
    patches: Array = cells.take(members, axis=0).reshape(*members.shape[:2], -1)
    return patches
