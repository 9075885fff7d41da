"""Counts of transitions, and the Chinese restaurant process (journal A.2)."""

import numpy as np

from hdphmt_reference import Array
from hdphmt_reference.belief_propagation import normalised


def add_transitions(
    parent: Array, label: Array, states: Array, n_roots: int, counts: Array
) -> None:
    """Roots have a row for each label, and children one for each label and parent's state."""
    rows = np.where(parent < 0, label, n_roots + label * counts.shape[1] + states[parent])
    np.add.at(counts, (rows, states), 1)


def count_tables(customers: Array, concentrations: Array, rng: np.random.Generator) -> Array:
    """Customer i, from 0, opens a table with probability a / (a + i), which simulates eq. 22."""
    tables = np.zeros(len(customers), np.int64)
    for restaurant in np.flatnonzero(customers):
        seated, concentration = np.arange(customers[restaurant]), concentrations[restaurant]
        opens = rng.random(len(seated)) * (concentration + seated) < concentration
        tables[restaurant] = 1 + opens[1:].sum()
    return tables


def _uniforms(counters: Array) -> tuple[Array, Array]:
    """The two halves of SplitMix64's output, each scaled into (0, 1)."""
    bits = (counters ^ (counters >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    bits ^= bits >> 31
    return ((bits >> 32) + 0.5) / 2**32, ((bits & 0xFFFFFFFF) + 0.5) / 2**32


def dirichlet_rows(shapes: Array, seed: np.uint64) -> Array:
    """Gamma draws by Marsaglia and Tsang's rejection method, in logs, normalised and floored."""
    golden, floored = 0x9E3779B97F4A7C15, np.maximum(shapes, 1e-16)
    logs, mode = np.full(shapes.shape, np.inf), floored + 2 / 3
    tries = np.arange(shapes.size, dtype=np.uint64).reshape(shapes.shape)
    while np.isinf(logs).any():
        radius, angle = _uniforms(seed + 2 * tries * golden)
        test, power = _uniforms(seed + (2 * tries + 1) * golden)
        normal = np.sqrt(-2 * np.log(radius)) * np.sin(np.pi * (angle - 0.5))
        cube = np.maximum(1 + normal / np.sqrt(9 * mode), 1e-50) ** 3
        is_kept = np.log(test) < normal**2 / 2 + mode * (1 - cube + np.log(cube))
        logs = np.where(
            np.isinf(logs) & is_kept, np.log(mode * cube) + np.log(power) / floored, logs
        )
        tries += shapes.size
    return np.maximum(normalised(logs), 1e-12)
