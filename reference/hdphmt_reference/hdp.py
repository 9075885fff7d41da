"""The Chinese restaurant process (journal A.2)."""

import numpy as np

from hdphmt_reference import Array


def count_tables(customers: Array, concentrations: Array, rng: np.random.Generator) -> Array:
    """Customer i, from 0, opens a table with probability a / (a + i), which simulates eq. 22."""
    tables = np.zeros(len(customers), np.int64)
    for restaurant in np.flatnonzero(customers):
        seated, concentration = np.arange(customers[restaurant]), concentrations[restaurant]
        opens = rng.random(len(seated)) * (concentration + seated) < concentration
        tables[restaurant] = 1 + opens[1:].sum()
    return tables
