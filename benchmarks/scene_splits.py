"""Random splits of the fifteen-scene set that never test on a picture used for tuning."""

import zlib
from pathlib import Path

import numpy as np

from hdphmt._io.images import list_images

NATURAL = ("coast", "forest", "mountain", "opencountry")
MAN_MADE = ("highway", "insidecity", "street", "tallbuilding")
EIGHT = NATURAL + MAN_MADE
THIRTEEN = (*EIGHT, "bedroom", "kitchen", "livingroom", "office", "suburb")
FIFTEEN = (*THIRTEEN, "industrial", "store")
# The presets were tuned on this many pictures of each category: the first in seed 0's order.
TUNING_PICTURES = 100

Labelled = tuple[list[Path], np.ndarray]


def shuffled(folder: Path, seed: int) -> list[Path]:
    paths = list_images(folder)
    rng = np.random.default_rng([seed, zlib.crc32(folder.name.encode())])
    return [paths[index] for index in rng.permutation(len(paths))]


def split(
    scenes: Path, names: tuple[str, ...], n_train: int, most_tests: int, seed: int
) -> tuple[Labelled, Labelled]:
    """Training and test pictures, each with its category's place in `names`."""
    train, test = [], []
    for name in names:
        order = shuffled(scenes / name, seed)
        tuned_on = set(shuffled(scenes / name, 0)[:TUNING_PICTURES])
        train.append(order[:n_train])
        test.append([path for path in order[n_train:] if path not in tuned_on][:most_tests])
    return _labelled(train), _labelled(test)


def _labelled(groups: list[list[Path]]) -> Labelled:
    categories = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    return [path for group in groups for path in group], categories
