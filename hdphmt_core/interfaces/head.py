"""Heads: how a categorizer turns its trees' inferences into category scores.

A pyramid is a transform's levels for one picture, and a scene is one pyramid for each tree. A
sequence of scenes may compute each item when it is asked for, so ask once.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Self, TypeAlias

from hdphmt_core.arrays import Array, Parameters, Rng
from hdphmt_core.interfaces.emission import ConjugateEmission
from hdphmt_core.interfaces.features import FeatureTransform
from hdphmt_core.interfaces.part import Part
from hdphmt_core.interfaces.stage import TreeModel

Scene: TypeAlias = Sequence[Sequence[Array]]


class Head(Part):
    """`trees` come fitted to the pictures of all categories together."""

    kind: ClassVar[str] = "head"

    @abstractmethod
    def fit(
        self, trees: Sequence[TreeModel], scenes: Sequence[Scene], categories: Array, rng: Rng
    ) -> Self:
        """Return a copy that has learned the scenes' `categories` (N,): each of 0 to C - 1."""

    @abstractmethod
    def scorer(self, trees: Sequence[TreeModel]) -> Callable[[Scene], Array]:
        """A function from a scene to its log-probabilities (C,), up to a constant, when all
        categories are equally common. Several threads call it at once."""

    def trees_for(self, category: int, trees: Sequence[TreeModel]) -> Sequence[TreeModel]:
        """The trees that model one category. By default, the shared ones."""
        return trees

    def held_out_confusion(self) -> Array | None:
        """`counts[true, guessed]` (C, C) of training pictures that it held out, if it did."""
        return None


class WordTransform(FeatureTransform):
    """A transform that may give words, numbered so that similar words are near each other."""

    @property
    @abstractmethod
    def n_words(self) -> int:
        """The size of the vocabulary, or 0 if the settings ask for vectors instead."""


class DifferentiableEmission(ConjugateEmission):
    """A family that can say how some values would pull its parameters."""

    @abstractmethod
    def gradient(self, parameters: Parameters, statistics: Array) -> Array:
        """The gradient (K, P) of the log-likelihood of values with these `statistics` (K, S), in
        coordinates where one value of a state gives each entry a variance of 1."""
