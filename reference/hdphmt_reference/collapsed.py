"""The collapsed Gibbs sweep (journal Algorithm 1 and A.1), and the predictives that it takes."""

import math
from collections.abc import Callable

import numpy as np

from hdphmt_reference import Array
from hdphmt_reference.belief_propagation import normalised


def reassign_nodes(
    order: Array,
    uniforms: Array,
    values: Array,
    links: Array,
    states: Array,
    counts: Array,
    n_roots: int,
    weights: Array,
    alpha: float,
    gamma: float,
    rows: Array,
    prior_row: Array,
    update: Callable[[Array, Array, float], None],
    log_predictive: Callable[[Array, Array, Array], None],
) -> int:
    """Redraw each node of `order` in place, and stop early if no slot is free for a new state.

    `links` starts with each node's parent and label, and ends with whether it has an observation.
    `counts` has a row for each root label, then for each child label and parent's state. The last
    of `weights` is that of all unused states.
    """
    parent, label, n_slots = links[:, 0], links[:, 1], counts.shape[1]

    def cells(node: int, state: int) -> list[tuple[int, int]]:
        """The counts that a node in `state` adds to: one from its parent, one to each child."""
        above = (
            label[node]
            if parent[node] < 0
            else n_roots + label[node] * n_slots + states[parent[node]]
        )
        children = np.flatnonzero(parent == node)
        below = [(n_roots + label[child] * n_slots + state, states[child]) for child in children]
        return [(above, state), *below]

    def log_prior(node: int, state: int, beta: Array) -> float:
        """Eq. 21, as a product of eq. 17 over transitions that join the counts one by one."""
        seen, total = counts.copy(), 0.0
        for row, column in cells(node, state):
            total += math.log(
                (seen[row, column] + alpha * beta[column]) / (seen[row].sum() + alpha)
            )
            seen[row, column] += 1
        return total

    for position, node in enumerate(order):
        if counts.sum(axis=0).all():
            return position
        old = states[node]  # step (a)
        for cell in cells(node, old):
            counts[cell] -= 1
        if np.count_nonzero(states == old) == 1:
            rows[old], weights[old], weights[-1] = prior_row, 0, weights[-1] + weights[old]
        elif links[node, -1]:
            update(rows[old], values[node], -1.0)

        free = np.setdiff1d(np.arange(n_slots), np.delete(states, node))[0]
        beta = np.where(np.arange(n_slots) == free, weights[-1], weights[:-1])
        scores = np.zeros(n_slots)
        if links[node, -1]:
            log_predictive(rows, values[node], scores)  # step (b)
        scores += [log_prior(node, k, beta) if beta[k] else -np.inf for k in range(n_slots)]
        new = int(np.searchsorted(np.cumsum(normalised(scores)), uniforms[position, 0], "right"))
        if new == free:  # the new state's share of the unused weight is Beta(1, gamma)
            remainder = (1 - uniforms[position, 1]) ** (1 / gamma)
            weights[new], weights[-1] = (1 - remainder) * weights[-1], remainder * weights[-1]

        states[node] = new  # step (d)
        for cell in cells(node, new):
            counts[cell] += 1
        if links[node, -1]:
            update(rows[new], values[node], 1.0)
    return len(order)


def student_update(row: Array, value: Array, sign: float) -> None:
    """`row` is the degrees of freedom, log |S|, the log density at zero, and the inverse of S."""
    dimension, degrees = len(value), row[0] + sign
    scatter = np.linalg.inv(row[3:].reshape(dimension, dimension)) + sign * np.outer(value, value)
    log_determinant = np.linalg.slogdet(scatter)[1]
    gammas = math.lgamma((degrees + 1) / 2) - math.lgamma((degrees + 1 - dimension) / 2)
    peak = gammas - (dimension * math.log(math.pi) + log_determinant) / 2
    row[:] = [degrees, log_determinant, peak, *np.linalg.inv(scatter).ravel()]


def student_log_predictive(rows: Array, value: Array, out: Array) -> None:
    """A Student-t with nu - D + 1 degrees of freedom and the scale S / (nu - D + 1)."""
    distance = rows[:, 3:] @ np.outer(value, value).ravel()
    out[:] = rows[:, 2] - (rows[:, 0] + 1) / 2 * np.log1p(distance)


def word_update(row: Array, value: Array, sign: float) -> None:
    """`row` is each word's count with its prior, then their total."""
    row[[int(value[0]), -1]] += sign


def word_log_predictive(rows: Array, value: Array, out: Array) -> None:
    out[:] = np.log(rows[:, int(value[0])] / rows[:, :-1].sum(axis=1))
