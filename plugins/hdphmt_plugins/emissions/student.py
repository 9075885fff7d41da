"""The zero-mean Gaussian's predictive, a Student-t (journal Algorithm 1), as kernels.

A state's row holds its degrees of freedom, the log determinant of its scatter matrix, the log
density at zero, and the inverse of the scatter matrix.
"""

import math

import numpy as np
from scipy.special import gammaln

from hdphmt_core import Array, compiled

HEAD = 3


def student_rows(degrees: Array, scatter: Array) -> Array:
    dimension, log_determinant = scatter.shape[-1], np.linalg.slogdet(scatter)[1]
    gammas = gammaln((degrees + 1) / 2) - gammaln((degrees + 1 - dimension) / 2)
    peak = gammas - (dimension * np.log(np.pi) + log_determinant) / 2
    inverse = np.linalg.inv(scatter).reshape(len(scatter), -1)
    return np.column_stack([degrees, log_determinant, peak, inverse])


@compiled
def student_update(row: Array, value: Array, sign: float) -> None:
    """A rank-one update of the inverse, by Sherman and Morrison's formula."""
    dimension = len(value)
    solved = np.zeros(dimension)
    growth = 1.0
    for first in range(dimension):
        for second in range(dimension):
            solved[first] += row[HEAD + first * dimension + second] * value[second]
        growth += sign * solved[first] * value[first]
    for first in range(dimension):
        for second in range(dimension):
            row[HEAD + first * dimension + second] -= sign * solved[first] * solved[second] / growth
    row[0] += sign
    row[1] += math.log(growth)
    gammas = math.lgamma((row[0] + 1) / 2) - math.lgamma((row[0] + 1 - dimension) / 2)
    row[2] = gammas - (dimension * math.log(math.pi) + row[1]) / 2


@compiled
def student_log_predictive(rows: Array, value: Array, out: Array) -> None:
    dimension = len(value)
    for state in range(len(rows)):
        distance = 0.0
        for first in range(dimension):
            for second in range(dimension):
                weight = rows[state, HEAD + first * dimension + second]
                distance += value[first] * weight * value[second]
        out[state] = rows[state, 2] - (rows[state, 0] + 1) / 2 * math.log1p(distance)
