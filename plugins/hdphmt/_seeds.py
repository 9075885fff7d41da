"""From a user's `random_state` to a generator."""

from typing import TypeAlias

import numpy as np

from hdphmt_core import InputError, Rng

RandomState: TypeAlias = int | Rng | np.random.RandomState | None


def generator(random_state: RandomState) -> Rng:
    try:
        if isinstance(random_state, np.random.RandomState):
            random_state = random_state.randint(2**31)
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"random_state must be a whole number from 0, or a generator; not {random_state!r}."
        ) from error


def stored_seed(random_state: RandomState) -> int | None:
    """What a model file keeps of it. A generator has moved on, so nothing."""
    return int(random_state) if isinstance(random_state, int | np.integer) else None
