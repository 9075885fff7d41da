"""The Gaussian with a mean, and the proposal of a split."""

import math

import numpy as np

from hdphmt_reference import Array
from hdphmt_reference.belief_propagation import normalised


def observed_log_density(values: Array, observed: Array, mean: Array, covariance: Array) -> Array:
    """A Gaussian's marginal keeps the rows and columns of the entries that are observed."""
    densities = np.zeros((len(values), len(mean)))
    for node, seen in enumerate(observed):
        deviations, among = (values[node] - mean)[:, seen], covariance[:, seen][:, :, seen]
        distances = np.einsum("ki,kij,kj->k", deviations, np.linalg.inv(among), deviations)
        densities[node] = -(distances + np.linalg.slogdet(2 * np.pi * among)[1]) / 2
    return densities


def draw_gaps(
    deviations: Array, missing: Array, states: Array, precision: Array, normals: Array
) -> Array:
    """Given the rest of a row, its gaps are Gaussian with their own block of the precision."""
    drawn: list[float] = []
    for deviation, gaps, own in zip(deviations, missing, precision[states], strict=True):
        among, noise = own[gaps][:, gaps], normals[len(drawn) :][: gaps.sum()]
        mean = -np.linalg.solve(among, own[gaps][:, ~gaps] @ deviation[~gaps])
        drawn.extend(mean + np.linalg.solve(np.linalg.cholesky(among).T, noise))
    return np.array(drawn)


def _unpacked(row: Array, dimension: int) -> tuple[float, Array, float, Array]:
    """The mean's strength and centre, the degrees of freedom and the scatter matrix."""
    inverse = row[-(dimension**2) :].reshape(dimension, dimension)
    return row[0], row[1 : 1 + dimension], row[1 + dimension], np.linalg.inv(inverse)


def _log_peak(degrees: float, scatter: Array) -> float:
    gammas = math.lgamma((degrees + 1) / 2) - math.lgamma((degrees + 1 - len(scatter)) / 2)
    return float(gammas - np.linalg.slogdet(np.pi * scatter)[1] / 2)


def shifted_student_update(row: Array, value: Array, sign: float) -> None:
    """The normal-inverse-Wishart posterior, with one value more or fewer."""
    strength, mean, degrees, scatter = _unpacked(row, len(value))
    scatter = scatter + sign * strength / (strength + sign) * np.outer(value - mean, value - mean)
    mean = (strength * mean + sign * value) / (strength + sign)
    head = degrees + sign, np.linalg.slogdet(scatter)[1], _log_peak(degrees + sign, scatter)
    row[:] = np.concatenate([[strength + sign], mean, head, np.linalg.inv(scatter).ravel()])


def shifted_student_log_predictive(rows: Array, value: Array, out: Array) -> None:
    """A Student-t, widened by the uncertainty of the mean."""
    for state, row in enumerate(rows):
        strength, mean, degrees, scatter = _unpacked(row, len(value))
        widened = scatter * (strength + 1) / strength
        distance = (value - mean) @ np.linalg.solve(widened, value - mean)
        out[state] = _log_peak(degrees, widened) - (degrees + 1) / 2 * np.log1p(distance)


def deal_nodes(
    nodes: Array,
    log_odds: Array,
    uniforms: Array,
    pair: Array,
    states: Array,
    seen: Array,
    beliefs: Array,
    parent: Array,
    label: Array,
    children: Array,
    child_starts: Array,
    n_root_labels: int,
) -> Array:
    """Draw the nodes' states from `pair` by belief propagation, under the transitions `seen`.

    A child in the pair that is not among the nodes is as likely to be in either state.
    """

    def row(node: int, parents_state: Array) -> Array:
        return np.asarray(n_root_labels + label[node] * seen.shape[1] + parents_state)

    def row_above(node: int) -> Array:
        return np.asarray(label[node]) if parent[node] < 0 else row(node, states[parent[node]])

    transitions, subtree = seen / seen.sum(axis=1, keepdims=True), dict[int, Array]()
    for node, odds in zip(nodes[::-1], log_odds[::-1], strict=True):
        subtree[node] = np.array([0, odds])
        for child in np.flatnonzero(parent == node).tolist():
            rows, below = transitions[row(child, pair)], normalised(subtree.get(child, np.zeros(2)))
            subtree[node] += np.log(
                rows[:, pair] @ below if states[child] in pair else rows[:, states[child]]
            )
    log_chances = np.zeros(len(nodes))
    for position, node in enumerate(nodes):
        logs = subtree[node] + np.log(transitions[row_above(node), pair])
        logs -= np.logaddexp(*logs)
        side = int(uniforms[position] > 0 and uniforms[position] >= np.exp(logs[0]))
        states[node], log_chances[position] = pair[side], logs[side]
    outside = np.flatnonzero(np.isin(parent, nodes) & ~np.isin(states, pair))
    for node in [*nodes, *outside]:
        seen[row_above(node), states[node]] += 1
    return log_chances
