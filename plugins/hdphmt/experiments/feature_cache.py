"""Fitted transforms and pictures' features, kept on disk for other cells and later runs."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from hdphmt._scenes import Pictures, read_picture
from hdphmt.experiments.provenance import digest, source_of, stamp
from hdphmt_core import Array, FeatureTransform, Scene, describe, load_model, save_model
from hdphmt_core.runtime.model_file import fingerprint
from hdphmt_plugins.features.pictures import view, views

# Features that come faster than this, in bytes a second, are as quick to compute as to store.
STORING_RATE = 20e6


def fit_cached(
    features: FeatureTransform, paths: Sequence[Path], seed: int, cache: Path
) -> FeatureTransform:
    key = digest(describe(features), source_of(features), list(map(stamp, paths)), seed)
    file = cache / f"transform-{key}.npz"
    if file.exists():
        return attrs.evolve(features, **load_model(file)[1])
    fitted = features.fit(views(features, Pictures(paths)), np.random.default_rng(seed))
    if learned := fitted.fitted_values():
        save_model(file, "cache", learned)
    return fitted


class CachedScenes(Sequence[Scene]):
    """Each picture's pyramids, computed or read when they are asked for."""

    def __init__(self, transforms: Sequence[FeatureTransform], paths: Sequence[Path], cache: Path):
        self.paths, self.cache = paths, cache
        self.transforms = [(part, fingerprint((part, source_of(part)))) for part in transforms]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        path = self.paths[index]
        place = digest(stamp(path))
        return tuple(
            _remembered(self.cache / f"levels-{key}-{place}.npz", part, path)
            for part, key in self.transforms
        )


def _remembered(file: Path, features: FeatureTransform, path: Path) -> list[Array]:
    if file.exists():
        return list(load_model(file)[1])
    started = time.thread_time()
    levels = features.forward(view(features, read_picture(path)))
    if sum(level.nbytes for level in levels) < STORING_RATE * (time.thread_time() - started):
        save_model(file, "cache", levels)
    return levels
