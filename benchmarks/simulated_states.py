"""Chains and trees with known states: 2-D unit Gaussians on a square grid."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.signal import lfilter

from hdphmt_core import Array, Forest, Rng, Transitions, simulate_states

N_NODES = 5000
SPACING = 4.0
STAY = 0.8
RAREST_SHARE = 0.03
CHAIN_LENGTHS = (2000, 1500, 1000, 400, 100)
N_TREES = 20


def chains(rng: Rng) -> Array:
    parents = np.arange(N_NODES) - 1
    parents[np.cumsum(CHAIN_LENGTHS) - CHAIN_LENGTHS] = -1
    return parents


def trees(rng: Rng) -> Array:
    """Lineages in which a random living cell divides, until there are enough nodes."""
    parents, living = [-1] * N_TREES, list(range(N_TREES))
    while len(parents) < N_NODES:
        mother = living.pop(rng.integers(len(living)))
        living += [len(parents), len(parents) + 1]
        parents += [mother, mother]
    return np.array(parents)


def transitions(n_states: int) -> Transitions:
    """A move goes to the other states in proportion to their pull. State 0's is the weakest."""
    if n_states == 1:
        return Transitions(np.ones((1, 1)), np.ones((1, 1, 1)))

    def pulls(weakest: float) -> Array:
        return np.r_[weakest, np.ones(n_states - 1)]

    def stationary(weakest: float) -> Array:
        flow: Array = pulls(weakest) * (pulls(weakest).sum() - pulls(weakest))
        return flow / flow.sum()

    weakest = brentq(lambda pull: stationary(pull)[0] - RAREST_SHARE, 1e-6, 1)
    moves = pulls(weakest) * (1 - np.eye(n_states))
    child = STAY * np.eye(n_states) + (1 - STAY) * moves / moves.sum(axis=1, keepdims=True)
    return Transitions(stationary(weakest)[None], child[None])


def simulate(parents: Array, n_states: int, rng: Rng) -> tuple[Array, Array]:
    """Values (N, 2) and true states (N,)."""
    states = simulate_states(Forest(parents, 0 * parents), transitions(n_states), rng)
    cells = np.divmod(rng.permutation(n_states), math.ceil(math.sqrt(n_states)))
    return SPACING * np.column_stack(cells)[states] + rng.standard_normal((len(states), 2)), states


def regimes(rng: Rng, n_states: int = 8, dimension: int = 8) -> tuple[Array, Array]:
    """One sequence of long regimes that the model does not describe: each oscillates about its
    mean, in a plane and with a period of its own, under noise that is correlated in time."""
    states = np.repeat(rng.permutation(4 * n_states) % n_states, rng.integers(30, 90, 4 * n_states))
    means = 0.7 * rng.standard_normal((n_states, dimension))
    planes = 0.7 * rng.standard_normal((n_states, 2, dimension))
    phase = np.cumsum(2 * np.pi / rng.uniform(8, 25, n_states)[states])
    waves = np.einsum("nc,ncd->nd", np.c_[np.cos(phase), np.sin(phase)], planes[states])
    noise = lfilter([0.25], [1, -0.8], rng.standard_normal(waves.shape), axis=0)
    return means[states] + waves + noise, states
