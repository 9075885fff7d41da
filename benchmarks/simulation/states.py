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


def regimes(rng: Rng, dimension: int, n_states: int = 10) -> tuple[Array, Array, list[int]]:
    """Values, states and lengths of five recordings of regimes that the model does not describe.

    Each regime oscillates about its mean, with a period, a size and an overtone of its own. They
    vary between recordings, some are commoner than others, and the noise is correlated in time.
    """
    means = 0.4 * rng.standard_normal((n_states, dimension))
    shapes = rng.standard_normal((n_states, 4, dimension)) * np.c_[[1, 1, 0.4, 0.4]]
    shapes *= 0.7 * rng.lognormal(0, 0.6, (n_states, 1, dimension))
    periods, shares = rng.uniform(8, 25, n_states), rng.dirichlet(np.full(n_states, 3))
    values, states = [], []
    for _ in range(5):
        path = np.repeat(rng.choice(n_states, 7, p=shares), rng.integers(30, 90, 7))
        phase = np.cumsum(2 * np.pi / periods[path])
        waves = np.c_[np.cos(phase), np.sin(phase), np.cos(2 * phase), np.sin(2 * phase)]
        own = shapes * rng.lognormal(0, 0.2, shapes.shape)
        noise = lfilter([0.2], [1, -0.7], rng.standard_normal((len(path), dimension)), axis=0)
        values.append(means[path] + np.einsum("nc,ncd->nd", waves, own[path]) + noise)
        states.append(path)
    mixing = np.eye(dimension) + 0.3 * rng.standard_normal((dimension, dimension))
    return np.concatenate(values) @ mixing, np.concatenate(states), [len(path) for path in states]
