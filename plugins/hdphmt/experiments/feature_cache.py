"""Fitted transforms and pictures' features, kept on disk for other cells and later runs."""

import hashlib
import inspect
import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from hdphmt._scenes import Pictures, read_picture
from hdphmt_core import Array, FeatureTransform, Scene, describe, load_model, save_model
from hdphmt_core.model_file import fingerprint
from hdphmt_core.parts import Part

# Features that come faster than this, in bytes a second, are as quick to compute as to store.
STORING_RATE = 20e6


def digest(*items: Any) -> str:
    return hashlib.sha256(json.dumps(items, sort_keys=True, default=str).encode()).hexdigest()[:20]


def stamp(path: Path) -> tuple[str, int, int]:
    """What changes when a file does."""
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns


def source_of(part: Part) -> str:
    """An outside part's code, so that editing it outdates what it computed."""
    if not type(part).__module__.startswith("hdphmt_plugins."):
        with suppress(OSError, TypeError):  # typed at a prompt
            return Path(inspect.getfile(type(part))).read_bytes().hex()
    return ""


def fit_cached(
    features: FeatureTransform, paths: Sequence[Path], seed: int, cache: Path
) -> FeatureTransform:
    key = digest(describe(features), source_of(features), list(map(stamp, paths)), seed)
    file = cache / f"transform-{key}.npz"
    if file.exists():
        return attrs.evolve(features, **load_model(file)[1])
    fitted = features.fit(Pictures(paths), np.random.default_rng(seed))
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
        place = digest(path.parent.name, stamp(path))
        return tuple(
            _remembered(self.cache / f"levels-{key}-{place}.npz", part.forward, path)
            for part, key in self.transforms
        )


def _remembered(file: Path, forward: Callable[[Array], list[Array]], path: Path) -> list[Array]:
    if file.exists():
        return list(load_model(file)[1])
    started = time.thread_time()
    levels = forward(read_picture(path))
    if sum(level.nbytes for level in levels) < STORING_RATE * (time.thread_time() - started):
        save_model(file, "cache", levels)
    return levels
