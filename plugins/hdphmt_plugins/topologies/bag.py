"""The bag of features that makes the HDP-BOW (journal Fig. 5)."""

import math
from functools import lru_cache
from typing import ClassVar

import numpy as np

from hdphmt_core import Forest, Topology


class Bag(Topology):
    """No links: every node is a root, and each level mixes the states in its own proportions."""

    name: ClassVar[str] = "bag"

    def build(self, shapes: tuple[tuple[int, ...], ...]) -> Forest:
        return _build(tuple(shapes))


@lru_cache(maxsize=8)
def _build(shapes: tuple[tuple[int, ...], ...]) -> Forest:
    level = np.repeat(np.arange(len(shapes)), list(map(math.prod, shapes)))
    return Forest(np.full(len(level), -1), level)
