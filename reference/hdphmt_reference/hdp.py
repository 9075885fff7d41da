"""Counts of transitions, and the Chinese restaurant process (journal A.2)."""

import numpy as np

from hdphmt_reference import Array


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
