"""A linear classifier on the Fisher vectors of trees that all categories share."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Head,
    InputError,
    Rng,
    Scene,
    TreeModel,
    distribute,
    fitted,
    positive,
    progress,
    within,
)
from hdphmt_plugins.categorize.heads.calibration import confusion_counts, fit_sharpness
from hdphmt_plugins.categorize.heads.fisher_vector import FisherVector
from hdphmt_plugins.categorize.heads.ridge import fit_ridge
from hdphmt_plugins.features.pictures import PICTURES_PER_TASK

# The ridge takes 12 N^2 bytes, beside the vectors: 5 GB at this many pictures.
MAX_PICTURES = 20_000


@attrs.frozen(kw_only=True, eq=False)
class FisherHead(Head):
    """Pools over `stripes` horizontal bands and the whole picture, and with `transitions` adds the
    gradient of those. An emission that has no `gradient` contributes its states' counts alone.

    `penalty` is the ridge, in units of the vectors' total variance. Only weights are kept.
    """

    name: ClassVar[str] = "fisher"

    stripes: int = attrs.field(default=4, validator=within(1, 16))
    transitions: bool = False
    penalty: float = attrs.field(default=0.5, validator=positive)
    weights: Array = fitted()
    offset: Array = fitted()
    confusion: Array | None = fitted()  # of the training pictures, each left out in turn

    def ignored_settings(self, use: str) -> dict[str, str]:
        return {"/sampler.draws": "the head 'fisher' takes only the last draw."}

    def fit(
        self, trees: Sequence[TreeModel], scenes: Sequence[Scene], categories: Array, rng: Rng
    ) -> Self:
        if len(scenes) > MAX_PICTURES:
            raise InputError(
                f"the head 'fisher' learns from at most {MAX_PICTURES:,} pictures, not "
                f"{len(scenes):,}. Use fewer, or give TreeFeatures to an online classifier."
            )
        return self.fit_vectors(self.vectors(trees, scenes), categories)

    def fit_vectors(self, vectors: Array, categories: Array) -> Self:
        """Learn from the result of `vectors`, which is spent."""
        weights, offset, left_out = fit_ridge(vectors, categories, self.penalty)
        sharpness, _ = fit_sharpness(left_out, categories)
        confusion = confusion_counts(left_out.argmax(axis=1), categories, len(offset))
        return attrs.evolve(
            self, weights=weights * sharpness, offset=offset * sharpness, confusion=confusion
        )

    def scorer(self, trees: Sequence[TreeModel]) -> Callable[[Scene], Array]:
        describe = self._describer(trees)
        return lambda scene: (self.weights @ describe(scene)).astype(float) + self.offset

    def vectors(self, trees: Sequence[TreeModel], scenes: Sequence[Scene]) -> Array:
        """Each scene's Fisher vector, (N, F) in float32."""
        describe = self._describer(trees)
        rows = distribute(lambda at: describe(scenes[at]), range(len(scenes)), PICTURES_PER_TASK)
        vectors = np.empty((0, 0), np.float32)
        for index, row in enumerate(progress(rows, "Describing", len(scenes))):
            if index == 0:
                vectors = np.empty((len(scenes), len(row)), np.float32)
            vectors[index] = row
        return vectors

    def _describer(self, trees: Sequence[TreeModel]) -> Callable[[Scene], Array]:
        by_tree = [FisherVector(tree, self.stripes, self.transitions) for tree in trees]
        return lambda scene: np.concatenate(
            [vector(pyramid) for vector, pyramid in zip(by_tree, scene, strict=True)]
        )
