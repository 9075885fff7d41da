"""`HDPHMT`: hidden states for sequences and trees."""

import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import attrs
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin

from hdphmt._diagnostics import ShowsChains
from hdphmt._families import Families, chosen_families, joined
from hdphmt._forests import (
    as_forest,
    as_observed,
    as_values,
    column_names,
    encoded,
    links_needed,
    words_in,
)
from hdphmt._presets import Preset, as_settings, load_task
from hdphmt._seeds import RandomState, generator, stored_seed
from hdphmt._state_tables import dwell_table, transition_table, visits
from hdphmt._unfitted import NotFittedError
from hdphmt_core import Array, Draw, Emission, Fit, InputError, Observed, Sampler, save_model
from hdphmt_core.runtime.context import runtime
from hdphmt_plugins.emissions.gaussian import Gaussian
from hdphmt_plugins.emissions.heavy_tailed import HeavyTailed
from hdphmt_plugins.segment.learning import occupied
from hdphmt_plugins.segment.state_summary import StateSummary
from hdphmt_plugins.segment.task import Segment

_SAMPLER_SETTINGS = ("max_states", "n_chains", "sweeps", "burn_in", "alpha", "gamma", "stickiness")
_FEW_COLUMNS = 10

logger = logging.getLogger("hdphmt")


class HDPHMT(ShowsChains, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A hidden Markov model on chains or trees that learns how many states it needs.

    An argument left at None is the preset's.

    Parameters
    ----------
    emission : str or Emission, optional
        The family of all columns together. By default "gaussian". With "autoregressive", a row is
        linear in its parent's.
    sampler : str or Sampler, optional
        By default "blocked".
    max_states : int, optional
        The truncation. By default 32, which is raised if it binds.
    random_state : int, Generator or None
        One seed gives one result, on any number of threads.
    families : "auto", list or dict, optional
        An emission for each column, or for some by name: "gaussian", "gamma", "von-mises",
        "poisson", "bernoulli", "categorical", "zero-inflated-gamma" or a plugin's. "auto" chooses.
    n_states : int, optional
        Fixes the number of states.
    n_chains, sweeps, burn_in : int, optional
        The length of the run. Unless `sweeps` is given, chains that disagree run longer.
    alpha, gamma : float, optional
        The means of the priors of the Dirichlet processes' concentrations.
    stickiness : float, optional
        Self-transitions that the prior adds to each state. By default it is learned.
    initial_states : int, optional
        Start from so many random states, in place of a search.
    preset : str or path
        A shipped preset's name, or a TOML file.
    settings : dict, optional
        Any of the preset's keys, such as ``{"correlation": "independent"}``. They overrule the
        arguments.
    n_jobs : int, optional
        Threads. By default, all cores.
    backend : str, optional
        "numba", or the slow NumPy "reference".

    References
    ----------
    Kivinen, Sudderth and Jordan, "Learning Multiscale Representations of Natural Scenes Using
    Dirichlet Processes", 2007. Fox, Sudderth, Jordan and Willsky, "A Sticky HDP-HMM with
    Application to Speaker Diarization", 2011.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> series = np.repeat([0, 5, 0, 9], 50) + np.random.default_rng(0).normal(size=200)
    >>> hdphmt.HDPHMT(sweeps=20).fit(series).n_states_
    3
    """

    def __init__(
        self,
        emission: str | Emission | None = None,
        sampler: str | Sampler | None = None,
        max_states: int | None = None,
        random_state: RandomState = 0,
        *,
        families: Families = None,
        n_states: int | None = None,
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
        self.families, self.n_states = families, n_states

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
        parents: ArrayLike | None = None,
        directions: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        known: ArrayLike | None = None,
    ) -> Self:
        """Learn the states.

        Parameters
        ----------
        X : array_like or DataFrame of shape (N, D)
            NaN is missing. A data frame gives its columns' names, and with `families` it may hold
            words.
        y : array_like, optional
            A label for each row, as a pipeline passes. It is ignored.
        lengths : array_like, optional
            Of sequences that lie end to end. By default the rows are one sequence.
        parents : array_like of shape (N,), optional
            For trees, in any order: the row of each row's parent, or -1 for a root.
        directions : array_like of shape (N,), optional
            Kinds of child, numbered from 0, that have transitions of their own.
        censored : array_like of bool, of shape (N,) or (N, D), optional
            True where a value is only a lower bound.
        known : array_like of shape (N,), optional
            A row's state, or -1.

        Returns
        -------
        HDPHMT
            This model.
        """
        task = self._unfitted_task()
        words = {} if self.families is None else words_in(X)
        values, columns = as_values(encoded(X, words)), column_names(X)
        _check_labels(y, len(values))
        rows = as_observed(values, lengths, parents, directions, censored, known)
        forest = rows.forest
        if isinstance(task.emission, Gaussian) and self.families is None:
            task.emission.check_width(values.shape[1])
        if values.shape[1] > max(len(values), _FEW_COLUMNS):
            warnings.warn(f"X has the shape {values.shape}: is a step a row?", stacklevel=2)
        names = [str(name) for name in getattr(X, "columns", _numbered(values.shape[1]))]
        families = chosen_families(
            self.families, names, values, forest.parent, words, task.emission
        )
        if self.families is not None:
            pairs = zip(names, families, strict=True)
            logger.info("Families: %s.", ", ".join(f"{name}={one.name}" for name, one in pairs))
        is_censored = np.zeros(len(names), bool) if rows.censored is None else rows.censored.any(0)
        task = attrs.evolve(task, emission=joined(families, np.asarray(is_censored)))
        with self._runtime():
            task = task.fit(rows, generator(self.random_state))
            self._results = task, task.summarise(rows)
        self._columns, self._words, self._needs = columns, words, links_needed(forest)
        self._families = tuple(family.name for family in families)
        return self

    def predict(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        parents: ArrayLike | None = None,
        directions: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        known: ArrayLike | None = None,
    ) -> Array:
        """Give the most probable joint states.

        Parameters
        ----------
        X, lengths, parents, directions, censored, known : array_like
            As in `fit`.

        Returns
        -------
        ndarray of shape (N,)
            From 0 to ``n_states_ - 1``.
        """
        rows = self._rows(X, lengths, parents, directions, censored, known)
        with self._runtime():
            return self._task.most_likely(rows)

    def predict_proba(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        parents: ArrayLike | None = None,
        directions: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        known: ArrayLike | None = None,
    ) -> Array:
        """Give each row's posterior over the states.

        Parameters
        ----------
        X, lengths, parents, directions, censored, known : array_like
            As in `fit`.

        Returns
        -------
        ndarray of shape (N, n_states_)
            Each row sums to 1.
        """
        rows = self._rows(X, lengths, parents, directions, censored, known)
        with self._runtime():
            return self._task.marginals(rows)

    transform = predict_proba

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None, **structure: Any) -> Array:
        """Fit, and give the rows' posteriors as features for a pipeline's next step.

        Parameters
        ----------
        X, y : array_like
            As in `fit`.
        **structure
            The keywords of `fit`.

        Returns
        -------
        ndarray of shape (N, n_states_)
            As from `predict_proba`.
        """
        return self.fit(X, y, **structure).predict_proba(X, **structure)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the columns of `transform`.

        Parameters
        ----------
        input_features : array_like, optional
            Ignored.

        Returns
        -------
        ndarray of str
            "hdphmt0", "hdphmt1" and so on.
        """
        return np.array([f"hdphmt{state}" for state in range(self.n_states_)], object)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
        parents: ArrayLike | None = None,
        directions: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        known: ArrayLike | None = None,
    ) -> float:
        """Give the log of the likelihood of all of `X`, averaged over `draws_`.

        Parameters
        ----------
        X, y, lengths, parents, directions, censored, known : array_like
            As in `fit`.

        Returns
        -------
        float
            In nats. It is never tempered.
        """
        rows = self._rows(X, lengths, parents, directions, censored, known)
        _check_labels(y, len(rows))
        with self._runtime():
            return self._task.score(rows)

    def to_arviz(self, X: ArrayLike, **structure: Any) -> dict[str, dict[str, Array]]:
        """Give the kept draws in the form that ``arviz.from_dict`` takes.

        Parameters
        ----------
        X : array_like
            The rows that were fitted.
        **structure
            The keywords of `fit`.

        Returns
        -------
        dict
            Its "posterior" has quantities that do not depend on the states' numbers, as (chains,
            draws). Its "log_likelihood" has each tree's or sequence's, as (chains, draws, trees).
        """
        unknown = dict.fromkeys(("lengths", "parents", "directions", "censored", "known"))
        if structure.keys() - unknown.keys():
            raise InputError(f"to_arviz takes only the keywords {', '.join(unknown)}.")
        rows, fit = self._rows(X, *(unknown | structure).values()), self._fit
        with self._runtime():
            by_tree = self._task.tree_log_likelihoods(rows)
        posterior: dict[str, list[float]] = {
            "n_states": [len(occupied(draw)) for draw in fit.draws],
            "alpha": [draw.alpha for draw in fit.draws],
            "gamma": [draw.gamma for draw in fit.draws],
            "stickiness": [draw.stickiness for draw in fit.draws],
        }
        shape = len(fit.trace["n_states"]), -1
        return {
            "posterior": {name: np.reshape(each, shape) for name, each in posterior.items()},
            "log_likelihood": {"tree": by_tree.reshape(*shape, by_tree.shape[1])},
        }

    def intervals(
        self,
        X: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        parents: ArrayLike | None = None,
        directions: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        known: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """List the visits to the states of `predict`. In a tree, a visit ends at a division.

        Parameters
        ----------
        X, lengths, parents, directions, censored, known : array_like
            As in `fit`.

        Returns
        -------
        DataFrame
            Each visit's `sequence`, `state`, `first` and `last` row and `length`, and whether it
            is `whole`: not cut by its sequence's start or end.
        """
        rows = self._rows(X, lengths, parents, directions, censored, known)
        with self._runtime():
            return visits(rows.forest, self._task.most_likely(rows))

    def transitions(self, level: float = 0.9) -> pd.DataFrame:
        """Give the transition probabilities with credible intervals.

        Parameters
        ----------
        level : float
            The posterior probability of each interval.

        Returns
        -------
        DataFrame
            The posterior mean `estimate`, `low` and `high`, indexed by `from` and `to`.
        """
        return transition_table(self._task.transition_draws(np.random.default_rng(0)), level)

    def dwell_times(self, level: float = 0.9) -> pd.DataFrame:
        """Give the expected length of a visit to each state, in rows, with credible intervals.

        Parameters
        ----------
        level : float
            The posterior probability of each interval.

        Returns
        -------
        DataFrame
            The posterior median `estimate`, `low` and `high`, indexed by `state`.
        """
        return dwell_table(self._task.transition_draws(np.random.default_rng(0)), level)

    def sample(
        self,
        lengths: ArrayLike | None = None,
        *,
        parents: ArrayLike | None = None,
        directions: ArrayLike | None = None,
        random_state: RandomState = 0,
    ) -> tuple[Array, Array]:
        """Simulate from `draw_`.

        Parameters
        ----------
        lengths, parents, directions : array_like
            As in `fit`.
        random_state : int, Generator or None
            The seed.

        Returns
        -------
        values : ndarray of shape (N, D)
            A word is its position among its column's sorted words.
        states : ndarray of shape (N,)
            Those that the values were drawn from.
        """
        forest = as_forest(None, lengths, parents, directions)
        with self._runtime():
            return self._task.simulate(forest, generator(random_state))

    def summary(self, columns: Sequence[str] | None = None) -> str:
        """Describe the states in the fitted data.

        Parameters
        ----------
        columns : sequence of str, optional
            Names for the columns.

        Returns
        -------
        str
            A table of each state's size, persistence, and usual values.
        """
        unnamed = [f"x{column}" for column in range(self.n_features_in_)]
        names = self._columns or unnamed
        if columns is not None and len(columns) != len(names):
            raise InputError(f"the model has {len(names)} columns, not {len(columns)}.")
        words = {names.index(name): own for name, own in self._words.items() if name in names}
        return self._fitted[1].table(names if columns is None else columns, words)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file, which `hdphmt.load` opens.

        Parameters
        ----------
        path : str or path
            Usually ending in ".npz".
        """
        content = {
            "task": self._task,
            "summary": self._fitted[1],
            "columns": self._columns,
            "words": tuple(self._words.items()),
            "families": self._families,
            "needs": self._needs,
            "random_state": stored_seed(self.random_state),
        }
        save_model(path, "segmenter", content)

    @property
    def draw_(self) -> Draw:
        """The estimate, with the states that `predict` gives the fitted data, largest first."""
        return self._task.estimate

    @property
    def n_states_(self) -> int:
        """The number of states that the fitted data have."""
        return len(self.draw_.state_weights)

    @property
    def families_(self) -> tuple[str, ...]:
        """The name of each column's family."""
        return self._fitted and self._families

    @property
    def n_features_in_(self) -> int:
        """The number of columns."""
        return int(self._fitted[1].mean.shape[1])

    @property
    def feature_names_in_(self) -> Array:
        """The columns of the data frame that was fitted."""
        if not (self.__sklearn_is_fitted__() and self._columns):
            raise AttributeError("only a model fitted to named columns has feature_names_in_.")
        return np.array(self._columns, object)

    @property
    def _fit(self) -> Fit:
        return self._task.chains

    @classmethod
    def _from_stored(cls, content: dict[str, Any]) -> Self:
        task, seed = content["task"], content["random_state"]
        model = cls(task.emission, task.sampler, None, seed, initial_states=task.initial_states)
        model._results, model.n_states = (task, content["summary"]), task.n_states
        model._columns, model._words = content.get("columns"), dict(content.get("words", ()))
        model._families = content.get("families", (task.emission.name,) * model.n_features_in_)
        has_directions = len(task.estimate.transitions.child) > 1
        model._needs = content.get("needs", ("directions",) * has_directions)
        # A clone is to choose as this model did.
        if isinstance(task.emission, HeavyTailed):
            model.emission = task.emission.gaussian
        elif model._words or set(model._families) != {task.emission.name}:
            model.emission, model.families = None, list(model._families)
        return model

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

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

    def _rows(self, X: ArrayLike, *given: ArrayLike | None) -> Observed:
        """`given` are the lengths, parents, directions, censored and known."""
        values = as_values(encoded(X, self._fitted and self._words))
        if values.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {values.shape[1]} features, but HDPHMT is expecting {self.n_features_in_} "
                "features as input. Reshape your data to (rows, columns)."
            )
        if self._columns and (names := column_names(X)) and names != self._columns:
            raise InputError(
                f"X has the columns {list(names)}, but the model was fitted to "
                f"{list(self._columns)}. Give those, in that order."
            )
        for name, links in zip(("parents", "directions"), given[1:], strict=False):
            if name in self._needs and links is None:
                raise InputError(
                    f"the model was fitted with `{name}`, so give those of these rows too."
                )
        return as_observed(values, *given)

    def _unfitted_task(self) -> Segment:
        changes = self._given("emission", "sampler", "initial_states", "n_states")
        for_sampler = self._given(*_SAMPLER_SETTINGS)
        if isinstance(self.sampler, Sampler):  # an instance need not be registered under its name
            changes["sampler"] = attrs.evolve(self.sampler, **for_sampler)
        else:
            changes |= {f"sampler.{key}": value for key, value in for_sampler.items()}
        task: Segment = load_task("segment", self.preset, changes | as_settings(self.settings))
        return task

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def _check_labels(y: Any, n_rows: int) -> None:
    """scikit-learn passes labels in the place where hmmlearn's users pass lengths."""
    if y is not None and np.asarray(y).shape[:1] != (n_rows,):
        raise InputError(
            f"y must have a label for each of the {n_rows} rows, and is ignored. If these are the "
            "sequences' lengths, write `lengths=`."
        )


def _numbered(n_columns: int) -> list[str]:
    return [f"column {at + 1}" for at in range(n_columns)]
