"""Samplers: a start and a step. The chain driver does the rest."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from hdphmt_core.arrays import Array, Parameters, Rng
from hdphmt_core.errors import ConfigError
from hdphmt_core.interfaces.emission import Emission
from hdphmt_core.interfaces.part import Part, positive, within
from hdphmt_core.model.data import Dataset
from hdphmt_core.model.records import Counts, Draw, Transitions

# Transitions take 8 K^2 bytes a label, and a sweep K^2 operations a node.
MAX_STATES = 4096


@attrs.frozen(eq=False)
class Problem:
    """What a sampler learns from.

    Parameters
    ----------
    data : Dataset
        The forests.
    emission : Emission
        The family, bound.
    earlier : Counts, optional
        From other data. They are held fixed.
    """

    data: Dataset
    emission: Emission
    earlier: Counts | None = None


@attrs.frozen(kw_only=True, eq=False)
class Sampler(Part):
    """A Markov chain over the model, as a start and a step.

    Its state is anything that a model file can hold: arrays, numbers, dicts, storable records.

    Parameters
    ----------
    max_states : int
        The truncation.
    sweeps : int
        Of each chain.
    burn_in : int, optional
        Sweeps before any draw is kept. By default, half.
    draws : int
        Kept from each chain, evenly spaced and ending with the last sweep.
    n_chains : int
        Independent chains.
    alpha, gamma : float
        The concentrations.
    """

    kind: ClassVar[str] = "sampler"
    # Whether its steps keep the posterior, which `hdphmt.testing` then checks.
    exact: ClassVar[bool] = True
    # Whether each draw has exactly `max_states` states, which keep their numbers.
    is_truncated: ClassVar[bool] = True
    # Whether it heeds all of `Observed`, as `Inference.assign` does. One that reads only the
    # batches' values is refused data with hidden nodes, censored values or a weight.
    reads_masks: ClassVar[bool] = False

    max_states: int = attrs.field(default=32, validator=within(1, MAX_STATES))
    sweeps: int = attrs.field(default=100, validator=within(1))
    burn_in: int | None = attrs.field(default=None, validator=within(0))
    draws: int = attrs.field(default=1, validator=within(1))
    n_chains: int = attrs.field(default=1, validator=within(1))
    alpha: float = attrs.field(default=10.0, validator=positive)
    gamma: float = attrs.field(default=5.0, validator=positive)

    def __attrs_post_init__(self) -> None:
        if self.burn_in is not None and self.burn_in >= self.sweeps:
            raise ConfigError(f"burn_in ({self.burn_in}) must be less than sweeps ({self.sweeps}).")

    @property
    def burn_in_sweeps(self) -> int:
        return self.sweeps // 2 if self.burn_in is None else self.burn_in

    def ignored_settings(self, use: str) -> dict[str, str]:
        reason = "only the last sweep is kept. Set draws above 1."
        return super().ignored_settings(use) | ({"burn_in": reason} if self.draws == 1 else {})

    def check(self, emission: Emission, noisy: bool) -> None:
        """Raise a `ConfigError` if this sampler cannot work with the emission, or with noise.

        By default noise is refused, so that noisy values are never taken for clean ones.
        """
        if noisy:
            raise ConfigError(
                f"the sampler {self.name!r} cannot learn from noisy data. Use 'blocked'."
            )

    def sample_hyperparameters(self, rng: Rng) -> tuple[float, float, float]:
        """Alpha, gamma and the stickiness from their prior, which the Geweke test holds it to.

        Override it if the steps learn any of them.
        """
        return self.alpha, self.gamma, 0.0

    def without_moves(self) -> Self:
        """A copy that never splits or merges states; itself if it never does."""
        return self

    def first_draw(self, problem: Problem, rng: Rng, parameters: Parameters | None = None) -> Draw:
        """A start with uniform transitions, and `parameters` or else the emission's own start."""
        data, n_states = problem.data, self.max_states
        if parameters is None:
            values = data.some_values(rng, emission=problem.emission)
            parameters = problem.emission.initial_parameters(values, n_states, rng)
        else:
            n_states = len(next(iter(parameters.values())))
        uniform = np.full(n_states, 1 / n_states)
        transitions = Transitions(
            np.tile(uniform, (data.n_root_labels, 1)),
            np.tile(uniform, (data.n_child_labels, n_states, 1)),
        )
        return Draw(
            transitions=transitions,
            parameters=parameters,
            state_weights=uniform,
            alpha=self.alpha,
            gamma=self.gamma,
        )

    @abstractmethod
    def init(self, problem: Problem, rng: Rng, start: Draw | None) -> Any:
        """The first state, from `start` if there is one."""

    @abstractmethod
    def step(self, problem: Problem, state: Any, rng: Rng) -> tuple[Any, dict[str, float]]:
        """One sweep: the next state, and figures to trace (`log_likelihood` and `n_states`)."""

    @abstractmethod
    def draw(self, problem: Problem, state: Any, rng: Rng) -> Draw:
        """The model's parameters at `state`."""

    def assignments(self, problem: Problem, state: Any) -> Array | None:
        """The nodes' states (N,), numbered as in `draw`, if `state` holds them."""
        return None


@attrs.frozen(kw_only=True, eq=False)
class StickySampler(Sampler):
    """A sampler under the sticky prior of `Franchise`, which favours staying in a state.

    Parameters
    ----------
    stickiness : float
        A count that the prior adds to each state's transition to itself.
    resample_stickiness : bool
        Learn it. The setting is then only where a chain starts.
    """

    # A stickiness that is learned is one of these, in steps of a third, all equally likely.
    STICKINESSES: ClassVar[Array] = np.geomspace(0.1, 1e5, 49)

    stickiness: float = attrs.field(default=0.0, validator=within(0))
    resample_stickiness: bool = False

    def sample_hyperparameters(self, rng: Rng) -> tuple[float, float, float]:
        kappa = rng.choice(self.STICKINESSES) if self.resample_stickiness else self.stickiness
        return self.alpha, self.gamma, float(kappa)

    def first_draw(self, problem: Problem, rng: Rng, parameters: Parameters | None = None) -> Draw:
        first = super().first_draw(problem, rng, parameters)
        return attrs.evolve(first, stickiness=self.stickiness)
