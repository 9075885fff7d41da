"""Turning a head's scores into probabilities that mean what they say."""

import numpy as np

from hdphmt_core import Array

# The factor is sought within this many powers of e of the one that gives scores a spread of 1.
SEARCH_RANGE = 6.0


def confusion_counts(guesses: Array, categories: Array, n_categories: int) -> Array:
    """`counts[true, guessed]`, (C, C)."""
    pairs = categories * n_categories + guesses
    return np.bincount(pairs, minlength=n_categories**2).reshape(n_categories, n_categories)


def fit_sharpness(scores: Array, categories: Array) -> tuple[float, float]:
    """The factor on held-out `scores` (N, C) whose softmax best predicts `categories` (N,), and
    the loss that it leaves.

    Categories count equally. As in Platt scaling, the targets allow for one more picture that is a
    miss, so that a few pictures, all right, do not lead to certainty.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    n_pictures, n_categories = scores.shape
    spread = float(scores.std(axis=1).mean()) or 1.0
    miss = 1 / (n_pictures + 2)
    is_true = categories[:, None] == np.arange(n_categories)
    targets = np.where(is_true, 1 - miss, miss / (n_categories - 1))
    targets /= np.bincount(categories)[categories, None]

    def loss(log_factor: float) -> float:
        return -float((targets * log_softmax(scores * np.exp(log_factor) / spread, axis=1)).sum())

    best = minimize_scalar(loss, bounds=(-SEARCH_RANGE, SEARCH_RANGE))
    return float(np.exp(best.x)) / spread, float(best.fun)
