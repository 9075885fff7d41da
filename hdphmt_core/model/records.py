"""What a sampler learns, as plain records that model files can hold."""

from collections.abc import Callable
from typing import Any, TypeVar

import attrs
import numpy as np

from hdphmt_core.arrays import Array, Parameters

Record = TypeVar("Record", bound=type)

# No probability that is learned is below this, so that no new data are impossible. It also keeps
# float32 products clear of denormals. Probabilities that a user gives are taken as they are.
PROBABILITY_FLOOR = 1e-12
MIN_DIAGNOSED_SWEEPS = 8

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

    root: Array = attrs.field(converter=np.asarray)
    child: Array = attrs.field(converter=np.asarray)

    @property
    def n_states(self) -> int:
        return int(self.root.shape[1])

    @classmethod
    def proportional_to(cls, root: Array, child: Array) -> "Transitions":
        """With each row scaled to sum to 1, and floored."""
        scaled = (rows / rows.sum(axis=-1, keepdims=True) for rows in (root, child))
        return cls(*(np.maximum(rows, PROBABILITY_FLOOR) for rows in scaled))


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

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(
            self.root - other.root, self.child - other.child, self.statistics - other.statistics
        )

    def __mul__(self, weight: float) -> "Counts":
        return Counts(self.root * weight, self.child * weight, self.statistics * weight)

    @property
    def rows(self) -> Array:
        """Every restaurant's customers by state, (root labels + child labels * K, K)."""
        return np.concatenate([self.root, self.child.reshape(-1, self.root.shape[1])])

    @property
    def switches(self) -> float:
        """The nodes whose state is not their parent's."""
        return float(self.child.sum() - np.trace(self.child, axis1=1, axis2=2).sum())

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
    stickiness : float
        The prior's count on each state's transition to itself.
    counts : Counts, optional
        Those that it was drawn from.
    """

    transitions: Transitions
    parameters: Parameters
    state_weights: Array
    alpha: float
    gamma: float
    stickiness: float = 0.0
    counts: Counts | None = None

    def take(self, states: Array) -> "Draw":
        """With only these `states`, in this order. -1 adds one that nothing leads to."""
        real, counts, old = states >= 0, self.counts, self.transitions
        root, child = old.root[:, states] * real, old.child[:, states][..., states] * real
        weights = np.maximum(self.state_weights[states] * real, PROBABILITY_FLOOR)
        if counts is not None:
            counts = Counts(
                counts.root[:, states] * real,
                counts.child[:, states][..., states] * np.outer(real, real),
                counts.statistics[states] * real[:, None],
            )
        return attrs.evolve(
            self,
            transitions=Transitions.proportional_to(root, child),
            parameters={name: array[states] for name, array in self.parameters.items()},
            state_weights=weights / weights.sum(),
            counts=counts,
        )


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
    burn_in : int, optional
        The sweeps before any draw was kept. By default, half.
    """

    draws: tuple[Draw, ...]
    trace: dict[str, Array] = attrs.Factory(dict)
    burn_in: int | None = None

    def settled(self, name: str) -> Array:
        """The trace of `name` after the burn-in."""
        trace = self.trace[name]
        return trace[:, trace.shape[1] // 2 if self.burn_in is None else self.burn_in :]

    def diagnostics(self) -> dict[str, dict[str, float]]:
        """The split `r_hat` and the effective sample size `ess` of each traced quantity.

        Both are NaN for a constant or too short a trace, and `r_hat` for a single chain.
        """
        from arviz_stats.base import array_stats

        found = {}
        for name in self.trace:
            kept = self.settled(name)
            varies = kept.shape[1] >= MIN_DIAGNOSED_SWEEPS and np.ptp(kept) > 0
            with np.errstate(divide="ignore", invalid="ignore"):  # chains stuck at different values
                found[name] = {
                    "r_hat": float(array_stats.rhat(kept)) if varies and kept[1:].size else np.nan,
                    "ess": float(array_stats.ess(kept)) if varies else np.nan,
                }
        return found
