"""The peer: spatial pyramid matching with an SVM (Lazebnik, Schmid and Ponce 2006)."""

import numba
import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

# Cells along a side, and the weight of matches at that resolution.
PYRAMID = ((1, 0.25), (2, 0.25), (4, 0.5))


def histogram(levels: list[np.ndarray], n_words: int) -> np.ndarray:
    """Counts of the words of all levels in each cell of the pyramid, summing to 1."""
    blocks = []
    for side, weight in PYRAMID:
        counts = np.zeros(side * side * n_words)
        for level in levels:
            row, column = np.indices(level.shape[:2]) * side // len(level)
            bins = (row * side + column) * n_words + level[..., 0]
            counts += np.bincount(bins.ravel(), minlength=len(counts))
        blocks.append(weight * counts / counts.sum())
    return np.concatenate(blocks).astype(np.float32)


@numba.njit(fastmath=True)
def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    kernel = np.empty((len(first), len(second)))
    for row in range(len(first)):
        for column in range(len(second)):
            total = np.float32(0)
            for entry in range(first.shape[1]):
                total += min(first[row, entry], second[column, entry])
            kernel[row, column] = total
    return kernel


def scores(train: np.ndarray, categories: np.ndarray, test: np.ndarray) -> np.ndarray:
    """One-against-rest margins (tests, C), with C chosen by cross-validation on `train`."""
    machine = OneVsRestClassifier(SVC(kernel="precomputed"))
    search = GridSearchCV(machine, {"estimator__C": [1, 3, 10]}, cv=3)
    search.fit(intersections(train, train), categories)
    return search.decision_function(intersections(test, train))
