"""Kernels of the Gaussian with a mean: its density, posterior, gaps and predictive.

A state's predictive row holds the number of values that its mean is worth, that mean, and then the
row that `student` keeps for the deviations from it.
"""

import math

import numpy as np

from hdphmt_core import Array, compiled, multiply
from hdphmt_plugins.emissions.student import HEAD, student_update

_ROWS = 48  # whose whitened values stay in cache
_update_deviations = student_update.kernel  # type: ignore[attr-defined]


@compiled
def lift(values: Array, centre: Array, unit: Array) -> Array:
    """(1, x) in standard units, (n, D + 1). NumPy is slow along rows of a few columns."""
    if values.shape[1] != len(unit):
        raise ValueError("the values have another number of columns than the emission.")
    lifted = np.empty((len(values), len(unit) + 1))
    for row in range(len(values)):
        lifted[row, 0] = 1
        for column in range(len(unit)):
            lifted[row, column + 1] = (values[row, column] - centre[column]) / unit[column]
    return lifted


@compiled
def squared_lengths(lifted: Array, whiteners: Array) -> Array:
    """Of each of the lower triangles `whiteners` (K, D, D + 1) times each row, (n, K)."""
    lengths, white = np.empty((len(lifted), len(whiteners))), np.empty((_ROWS, whiteners.shape[1]))
    for state in range(len(whiteners)):
        whitener = np.ascontiguousarray(whiteners[state].T)
        for start in range(0, len(lifted), _ROWS):
            rows = lifted[start : start + _ROWS]
            multiply(rows, whitener, white[: len(rows)], True)
            for row in range(len(rows)):
                total = 0.0
                for column in range(white.shape[1]):
                    total += white[row, column] ** 2
                lengths[start + row, state] = total
    return lengths


@compiled
def centred_scatter(statistics: Array, mean: Array, prior: Array) -> Array:
    """The posterior's scatter (K, D, D), from the packed sums of (1, x) (1, x)'."""
    size = len(prior)
    scatter = np.empty((len(mean), size, size))
    for state in range(len(mean)):
        at, totals = np.uint64(size + 1), statistics[state, 1:]
        for row in range(size):
            for column in range(np.uint64(row), np.uint64(size)):
                own = statistics[state, at] - mean[state, row] * totals[column]
                scatter[state, row, column] = scatter[state, column, row] = own + prior[row, column]
                at += np.uint64(1)
    return scatter


@compiled
def observed_log_density(values: Array, observed: Array, mean: Array, covariance: Array) -> Array:
    """log N(the `observed` (n, D) entries of each value; mean[k], covariance[k]), (n, K)."""
    n_values, dimension = values.shape
    densities = np.empty((n_values, len(mean)))
    root, whitened = np.empty((dimension, dimension)), np.empty(dimension)
    for node in range(n_values):
        seen = np.flatnonzero(observed[node])
        for state in range(len(mean)):
            total = len(seen) * math.log(2 * math.pi)
            for row in range(len(seen)):  # Cholesky's factor and its solve, a row at a time
                deviation = values[node, seen[row]] - mean[state, seen[row]]
                for column in range(row + 1):
                    entry = covariance[state, seen[row], seen[column]]
                    for earlier in range(column):
                        entry -= root[row, earlier] * root[column, earlier]
                    if column < row:
                        root[row, column] = entry / root[column, column]
                        deviation -= root[row, column] * whitened[column]
                    else:
                        root[row, row] = math.sqrt(entry)
                        total += math.log(entry)
                whitened[row] = deviation / root[row, row]
                total += whitened[row] ** 2
            densities[node, state] = -total / 2
    return densities


@compiled
def draw_gaps(
    deviations: Array, missing: Array, states: Array, precision: Array, normals: Array
) -> Array:
    """The `missing` (n, D) among the `deviations` from the states' means, where they are 0, row
    after row. Each is drawn given the rest of its row, with one of the `normals`."""
    dimension = deviations.shape[1]
    drawn, gaps = np.empty(len(normals)), np.empty(dimension, np.int64)
    root, done = np.empty((dimension, dimension)), 0
    for node, state in enumerate(states):
        n_gaps = 0
        for column in range(dimension):
            gaps[n_gaps] = column
            n_gaps += missing[node, column]
        for row in range(n_gaps):  # Cholesky's factor of the gaps' precision, and its solve
            pull = 0.0
            for column in range(dimension):
                pull -= precision[state, gaps[row], column] * deviations[node, column]
            for column in range(row + 1):
                entry = precision[state, gaps[row], gaps[column]]
                for earlier in range(column):
                    entry -= root[row, earlier] * root[column, earlier]
                if column < row:
                    root[row, column] = entry / root[column, column]
                    pull -= root[row, column] * drawn[done + column]
                else:
                    root[row, row] = math.sqrt(entry)
            drawn[done + row] = pull / root[row, row]
        for row in range(n_gaps - 1, -1, -1):
            total = drawn[done + row] + normals[done + row]
            for later in range(row + 1, n_gaps):
                total -= root[later, row] * drawn[done + later]
            drawn[done + row] = total / root[row, row]
        done += n_gaps
    return drawn


@compiled
def shifted_student_update(row: Array, value: Array, sign: float) -> None:
    dimension, strength = len(value), row[0]
    deviation = value - row[1 : 1 + dimension]
    row[0] += sign
    for column in range(dimension):
        row[1 + column] += sign * deviation[column] / row[0]
    _update_deviations(row[1 + dimension :], deviation * math.sqrt(strength / row[0]), sign)


@compiled
def shifted_student_log_predictive(rows: Array, value: Array, out: Array) -> None:
    dimension = len(value)
    degrees, peak, inverse = 1 + dimension, 3 + dimension, 1 + dimension + HEAD
    for state in range(len(rows)):
        distance, shrink = 0.0, rows[state, 0] / (rows[state, 0] + 1)
        for first in range(dimension):
            solved = 0.0
            for second in range(dimension):
                weight = rows[state, inverse + first * dimension + second]
                solved += weight * (value[second] - rows[state, 1 + second])
            distance += solved * (value[first] - rows[state, 1 + first])
        tail = (rows[state, degrees] + 1) * math.log1p(shrink * distance)
        out[state] = rows[state, peak] + (dimension * math.log(shrink) - tail) / 2
