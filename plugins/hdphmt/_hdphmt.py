"""`HDPHMT`: hidden states for sequences and trees."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from hdphmt._diagnostics import diagnose
from hdphmt._forests import as_forest, as_values, column_names
from hdphmt._presets import Preset, as_settings, load_task
from hdphmt._seeds import RandomState, generator, stored_seed
from hdphmt._unfitted import NotFittedError
from hdphmt_core import Array, Draw, Emission, InputError, Observed, Sampler, save_model
from hdphmt_core.execution import runtime
from hdphmt_plugins.tasks.segment import Segment
from hdphmt_plugins.tasks.state_summary import StateSummary

_SAMPLER_SETTINGS = ("max_states", "n_chains", "sweeps", "burn_in", "alpha", "gamma", "stickiness")
# Short chains that mix reach about 1.1; those stuck in different modes, 1.5 and more.
_MOST_R_HAT = 1.3
_FEW_COLUMNS = 10


class HDPHMT(BaseEstimator):  # type: ignore[misc]
    """A hidden Markov model on chains or trees that learns how many states it needs.

    An argument left at None is the preset's. By default that is the emission "gaussian" and the
    sampler "blocked" with at most 32 states. `settings` takes any other of the preset's keys, such
    as {"emission.scale": 0.1}, and overrules the arguments.

    `X` is (N, D), with NaN where a value is missing. Its rows are one sequence, or sequences of the
    given `lengths` end to end, or the nodes of trees in any order, with the row of each one's
    parent in `parents` (-1 for a root). `directions` (N,) sorts children into kinds, numbered from
    0, that have transitions of their own.
    """

    def __init__(
        self,
        emission: str | Emission | None = None,
        sampler: str | Sampler | None = None,
        max_states: int | None = None,
        random_state: RandomState = 0,
        *,
        n_chains: int | None = None,
        sweeps: int | None = None,
        burn_in: int | None = None,
        alpha: float | None = None,
        gamma: float | None = None,
        stickiness: float | None = None,
        initial_states: int | None = None,
        preset: Preset = "default",
        settings: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str | None = None,
    ) -> None:
        self.emission, self.sampler, self.max_states = emission, sampler, max_states
        self.n_chains, self.sweeps, self.burn_in = n_chains, sweeps, burn_in
        self.alpha, self.gamma, self.stickiness = alpha, gamma, stickiness
        self.initial_states, self.preset, self.settings = initial_states, preset, settings
        self.random_state, self.n_jobs, self.backend = random_state, n_jobs, backend

    def fit(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        parents: ArrayLike | None = None,
        directions: ArrayLike | None = None,
    ) -> Self:
        task, values = self._unfitted_task(), as_values(X)
        observed = Observed(as_forest(len(values), lengths, parents, directions), values)
        if values.shape[1] > max(len(values), _FEW_COLUMNS):
            warnings.warn(f"X has the shape {values.shape}: is a step a row?", stacklevel=2)
        with self._runtime():
            task = task.fit(observed, generator(self.random_state))
            self._results = task, task.summarise(observed)
        self._columns = column_names(X)
        self._warn_if_chains_disagree()
        return self

    def predict(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        parents: ArrayLike | None = None,
        directions: ArrayLike | None = None,
    ) -> Array:
        """The most probable joint states under `draw_`, (N,)."""
        with self._runtime():
            return self._task.most_likely(self._observed(X, lengths, parents, directions))

    def predict_proba(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        parents: ArrayLike | None = None,
        directions: ArrayLike | None = None,
    ) -> Array:
        """Each row's posterior over the states under `draw_`, (N, n_states_)."""
        with self._runtime():
            return self._task.marginals(self._observed(X, lengths, parents, directions))

    def score(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        parents: ArrayLike | None = None,
        directions: ArrayLike | None = None,
    ) -> float:
        """The log of the likelihood of all of `X`, averaged over `draws_`."""
        with self._runtime():
            return self._task.score(self._observed(X, lengths, parents, directions))

    def sample(
        self,
        lengths: ArrayLike | None = None,
        *,
        parents: ArrayLike | None = None,
        directions: ArrayLike | None = None,
        random_state: RandomState = 0,
    ) -> tuple[Array, Array]:
        """Simulate values (N, D) and their states (N,) from `draw_`."""
        forest = as_forest(None, lengths, parents, directions)
        with self._runtime():
            return self._task.simulate(forest, generator(random_state))

    def summary(self, columns: Sequence[str] | None = None) -> str:
        """A table of the states in the fitted data: size, persistence, means and deviations."""
        unnamed = [f"x{column}" for column in range(self.n_features_in_)]
        names = self._columns or unnamed
        if columns is not None and len(columns) != len(names):
            raise InputError(f"the model has {len(names)} columns, not {len(columns)}.")
        return self._fitted[1].table(names if columns is None else columns)

    def save(self, path: str | os.PathLike[str]) -> None:
        content = {
            "task": self._task,
            "summary": self._fitted[1],
            "columns": self._columns,
            "random_state": stored_seed(self.random_state),
        }
        save_model(path, "segmenter", content)

    @property
    def draw_(self) -> Draw:
        """Of the best chain's kept draws with the fewest states, the likeliest. It holds only the
        states that `predict` gives the fitted data, largest first."""
        return self._task.chosen

    @property
    def n_states_(self) -> int:
        return len(self.draw_.state_weights)

    @property
    def n_features_in_(self) -> int:
        return int(self._fitted[1].mean.shape[1])

    @property
    def feature_names_in_(self) -> Array:
        """The columns of the data frame that was fitted."""
        if not (self.__sklearn_is_fitted__() and self._columns):
            raise AttributeError("only a model fitted to named columns has feature_names_in_.")
        return np.array(self._columns, object)

    @property
    def draws_(self) -> tuple[Draw, ...]:
        """The kept draws, chain after chain. Each has its states largest first, unused ones too."""
        return self._task.learned.draws

    @property
    def trace_(self) -> dict[str, Array]:
        """Each traced quantity, (chains, sweeps)."""
        return self._task.learned.trace

    @property
    def diagnostics_(self) -> dict[str, dict[str, float]]:
        """`r_hat` (of two chains or more) and `ess` of each traced quantity after burn-in."""
        return diagnose(self._task.learned, self._task.sampler.burn_in_sweeps)

    @classmethod
    def _from_stored(cls, content: dict[str, Any]) -> Self:
        task, seed = content["task"], content["random_state"]
        model = cls(task.emission, task.sampler, None, seed, initial_states=task.initial_states)
        model._results = task, content["summary"]
        model._columns = content.get("columns")
        return model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_results")

    @property
    def _fitted(self) -> tuple[Segment, StateSummary]:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError.of(self)
        return self._results

    @property
    def _task(self) -> Segment:
        return self._fitted[0]

    def _runtime(self) -> AbstractContextManager[None]:
        return runtime(backend=self.backend, n_jobs=self.n_jobs)

    def _observed(self, X: ArrayLike, *structure: ArrayLike | None) -> Observed:
        values = as_values(X)
        if values.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {values.shape[1]} columns, but the model was fitted to "
                f"{self.n_features_in_}."
            )
        if self._columns and (given := column_names(X)) and given != self._columns:
            raise InputError(
                f"X has the columns {list(given)}, but the model was fitted to "
                f"{list(self._columns)}. Give those, in that order."
            )
        return Observed(as_forest(len(values), *structure), values)

    def _warn_if_chains_disagree(self) -> None:
        if self._task.sampler.n_chains > 1:
            r_hat = self.diagnostics_["log_likelihood"]["r_hat"]
            if r_hat > _MOST_R_HAT:
                warnings.warn(
                    f"the chains disagree: R-hat of the log-likelihood is {r_hat:.2f}. The states "
                    "are the best chain's; more sweeps may find better ones.",
                    stacklevel=3,
                )

    def _unfitted_task(self) -> Segment:
        changes = self._given("emission", "sampler", "initial_states")
        for_sampler = self._given(*_SAMPLER_SETTINGS)
        if isinstance(self.sampler, Sampler):  # an instance need not be registered under its name
            changes["sampler"] = attrs.evolve(self.sampler, **for_sampler)
        else:
            changes |= {f"sampler.{key}": value for key, value in for_sampler.items()}
        task: Segment = load_task("segment", self.preset, changes | as_settings(self.settings))
        return task

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}
