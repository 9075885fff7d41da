"""What a sampler learns, as plain records that model files can hold."""

from collections.abc import Callable
from typing import Any, TypeVar

import attrs
import numpy as np
from numpy.typing import ArrayLike

from hdphmt_core.arrays import Array, Parameters

Record = TypeVar("Record", bound=type)

# No probability of a transition or a state is below this. It keeps every message positive, and
# float32 products clear of denormals.
PROBABILITY_FLOOR = 1e-12

STORABLE: dict[str, type[Any]] = {}


def storable(name: str) -> Callable[[Record], Record]:
    """Let model files hold an attrs class.

    Parameters
    ----------
    name : str
        It goes into the files, so it is kept for good.

    Returns
    -------
    callable
        A class decorator.
    """

    def enrol(record: Record) -> Record:
        STORABLE[name] = record
        return record

    return enrol


def _floored(probabilities: ArrayLike) -> Array:
    floored: Array = np.maximum(probabilities, PROBABILITY_FLOOR)
    return floored


@storable("transitions")
@attrs.frozen(eq=False)
class Transitions:
    """The paper's pi.

    Parameters
    ----------
    root : array_like of shape (root labels, K)
        The probabilities of a root's states.
    child : array_like of shape (child labels, K, K)
        From a parent's state to a child's.
    """

    root: Array = attrs.field(converter=_floored)
    child: Array = attrs.field(converter=_floored)

    @property
    def n_states(self) -> int:
        return int(self.root.shape[1])


@storable("counts")
@attrs.frozen(eq=False)
class Counts:
    """Sufficient statistics of assigned nodes, which add over data.

    Parameters
    ----------
    root, child : ndarray
        Counts of transitions, shaped as in `Transitions`.
    statistics : ndarray of shape (K, S)
        The emission's. A family that is not conjugate has S = 0.
    """

    root: Array
    child: Array
    statistics: Array

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.root + other.root, self.child + other.child, self.statistics + other.statistics
        )

    def __mul__(self, weight: float) -> "Counts":
        return Counts(self.root * weight, self.child * weight, self.statistics * weight)

    @property
    def rows(self) -> Array:
        """Every restaurant's customers by state, (root labels + child labels * K, K)."""
        return np.concatenate([self.root, self.child.reshape(-1, self.root.shape[1])])

    @property
    def occupancy(self) -> Array:
        """Nodes in each state, (K,)."""
        nodes: Array = self.root.sum(axis=0) + self.child.sum(axis=(0, 1))
        return nodes


@storable("draw")
@attrs.frozen(eq=False, kw_only=True)
class Draw:
    """One set of the model's parameters.

    Parameters
    ----------
    transitions : Transitions
        The paper's pi.
    parameters : dict of ndarray
        Its theta, with the state first.
    state_weights : ndarray of shape (K,)
        Its beta.
    alpha, gamma : float
        The concentrations.
    counts : Counts, optional
        Those that it was drawn from.
    """

    transitions: Transitions
    parameters: Parameters
    state_weights: Array
    alpha: float
    gamma: float
    counts: Counts | None = None


@storable("fit")
@attrs.frozen(eq=False)
class Fit:
    """What a sampler learned.

    Parameters
    ----------
    draws : tuple of Draw
        The kept ones, chain after chain.
    trace : dict of ndarray
        Each traced quantity, as (chains, sweeps).
    """

    draws: tuple[Draw, ...]
    trace: dict[str, Array] = attrs.Factory(dict)
