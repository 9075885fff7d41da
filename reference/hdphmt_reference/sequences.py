"""The Gaussian with a mean, and the proposal of a split."""

import math

import numpy as np

from hdphmt_reference import Array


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
    totals: Array,
    parent: Array,
    label: Array,
    children: Array,
    child_starts: Array,
    n_root_labels: int,
) -> Array:
    """Draw each node's state from `pair`, given the transitions `seen` so far."""

    def row(child: int, parents_state: int) -> int:
        return int(n_root_labels + label[child] * seen.shape[1] + parents_state)

    log_chances = np.zeros(len(nodes))
    for position, node in enumerate(nodes):
        above = label[node] if parent[node] < 0 else row(node, states[parent[node]])
        below = children[child_starts[node] : child_starts[node + 1]]
        logs = np.log(seen[above, pair]) + np.array([0, log_odds[position]])
        for child in below:
            possible = pair if states[child] in pair else [states[child]]
            rows = [row(child, state) for state in pair]
            logs += np.log(seen[rows][:, possible].sum(axis=1) / totals[rows])
        logs -= np.logaddexp(*logs)
        side = int(uniforms[position] > 0 and uniforms[position] >= np.exp(logs[0]))
        states[node], log_chances[position] = pair[side], logs[side]
        known = [(row(c, states[node]), states[c]) for c in below if states[c] not in pair]
        for cell in [(above, states[node]), *known]:
            seen[cell] += 1
            totals[cell[0]] += 1
    return log_chances
