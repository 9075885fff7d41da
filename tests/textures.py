"""Small pictures of three kinds, and settings that learn them in a moment."""

import numpy as np
from scipy.ndimage import gaussian_filter

BLURS = {"level": (0.5, 4), "upright": (4, 0.5), "blotchy": (2, 2)}
QUICK_SAMPLER = {"sampler.max_states": 6, "sampler.sweeps": 4}
SMALL_GRID = {"features.size": 32, "features.grid": 8, "features.levels": 3}
SIFT = {**QUICK_SAMPLER, **SMALL_GRID, "features.words": 16, "head.sweeps": 2}
STEERABLE = {**QUICK_SAMPLER, "features.size": 32, "features.levels": 2, "head.sweeps": 2}
QUICK = {
    "default": {
        **QUICK_SAMPLER,
        **SMALL_GRID,
        **{f"extra_trees.0.{key}": value for key, value in SMALL_GRID.items()},
    },
    "sift-hmt": SIFT,
    "sift-bow": SIFT,
    "steerable-hmt": STEERABLE,
    "steerable-bow": STEERABLE,
}


def texture(kind, rng, shape=(48, 48)):
    blurred = gaussian_filter(rng.standard_normal(shape), BLURS[kind])
    return np.clip(128 + 40 * blurred / blurred.std(), 0, 255).astype(np.uint8)


def textures(each, seed):
    rng = np.random.default_rng(seed)
    labels = [kind for kind in BLURS for _ in range(each)]
    return [texture(kind, rng, rng.integers(40, 60, 2)) for kind in labels], labels
