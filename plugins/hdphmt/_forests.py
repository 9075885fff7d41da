"""From a user's arrays to observations on a forest."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from hdphmt_core import Array, Forest, InputError, Observed

# Each direction has a transition matrix of its own.
MAX_DIRECTIONS = 256


class _NotNumbersError(InputError, TypeError):
    """scikit-learn's users expect a TypeError."""


def as_values(X: Any) -> Array:
    """(N, D) floats with NaN for what is missing or masked. A flat list is one column."""
    if issparse(X):
        raise InputError("X is sparse, which is not supported. Give `X.toarray()`.")
    try:
        if np.asarray(X).dtype.kind == "c":
            raise ValueError("Complex data not supported")
        numbers = X.astype(float) if hasattr(X, "iloc") else X  # pandas' NA becomes NaN
        values: Array = np.ma.filled(np.ma.asarray(numbers, float), np.nan)
    except (TypeError, ValueError) as error:
        remedy = "Join several sequences end to end, and give their `lengths`."
        if hasattr(X, "select_dtypes"):
            remedy = f"Leave out {list(words_in(X))}, or give families='auto'."
        raise (_NotNumbersError if isinstance(error, TypeError) else InputError)(
            f"X must be one array of numbers, (rows, columns): {error}. {remedy}"
        ) from error
    if values.shape[1:] == (0,):
        raise InputError(
            f"X has 0 feature(s) (shape={values.shape}) while a minimum of 1 is required."
        )
    if values.ndim not in (1, 2) or values.size == 0:
        raise InputError(f"X must have the shape (rows, columns), not {values.shape}.")
    values = np.asarray(values).reshape(len(values), -1)
    for row, column in np.argwhere(np.isinf(values))[:1]:
        raise InputError(f"X is infinite at row {row}, column {column}. Mark a gap with NaN.")
    return values


def column_names(X: Any) -> tuple[str, ...] | None:
    """Those of a data frame, if they are text."""
    names = tuple(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def words_in(X: Any) -> dict[str, tuple[str, ...]]:
    """The sorted words of each of a data frame's columns that does not hold numbers."""
    if not hasattr(X, "select_dtypes"):
        return {}
    text = X.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz", "timedelta"])
    return {str(name): tuple(sorted(set(map(str, text[name].dropna().unique())))) for name in text}


def encoded(X: Any, words: Mapping[str, Sequence[str]]) -> Any:
    """A data frame with each word's position among its column's `words` in its place."""
    if not (words and hasattr(X, "iloc")):
        return X
    X = X.copy(deep=False)
    for name in (name for name in X.columns if str(name) in words):
        places = {word: at for at, word in enumerate(words[str(name)])}
        codes = X[name].astype("string").map(places).astype(float)
        for word in X[name][codes.isna()].dropna()[:1]:
            warnings.warn(
                f"the model has never seen {word!r} in {name!r}, and takes it as missing.",
                stacklevel=4,
            )
        X[name] = codes
    return X


def as_observed(
    values: Array,
    lengths: ArrayLike | None,
    parents: ArrayLike | None,
    directions: ArrayLike | None,
    censored: ArrayLike | None,
    known: ArrayLike | None,
) -> Observed:
    forest = as_forest(len(values), lengths, parents, directions)
    return Observed(
        forest, values, censored=_as_censored(censored, values), known=_as_known(known, len(values))
    )


def links_needed(forest: Forest) -> tuple[str, ...]:
    """The arguments without which other rows would be taken for a different kind of forest."""
    later = np.flatnonzero(forest.parent >= 0)
    are_sequences = (len(later) or len(forest) == 1) and (forest.parent[later] == later - 1).all()
    return ("parents",) * (not are_sequences) + ("directions",) * (forest.n_child_labels > 1)


def _as_censored(censored: ArrayLike | None, values: Array) -> Array | None:
    """(N, D) flags, or None if no value is censored. A missing value is no bound."""
    if censored is None:
        return None
    flags = np.asarray(censored)
    if flags.shape not in (values.shape[:1], values.shape) or not np.isin(flags, (0, 1)).all():
        raise InputError(
            f"censored must be True or False for each of the {len(values)} rows, or for each cell "
            f"of {values.shape}. It has the shape {flags.shape} and the type {flags.dtype}."
        )
    flags = flags.astype(bool).reshape(len(values), -1) & ~np.isnan(values)
    return flags if flags.any() else None


def _as_known(known: ArrayLike | None, n_rows: int) -> Array | None:
    """(N,) states, or None if no row has one."""
    if known is None:
        return None
    states = _whole_numbers(known, "known")
    if len(states) != n_rows or states.min() < -1:
        raise InputError(f"known must have a state from 0, or -1, for each of the {n_rows} rows.")
    return states if states.max() >= 0 else None


def as_forest(
    n_rows: int | None,
    lengths: ArrayLike | None,
    parents: ArrayLike | None,
    directions: ArrayLike | None,
    name: str = "directions",
) -> Forest:
    """Chains of `lengths`, the forest of `parents`, or else one chain of `n_rows`.

    `name` is what the caller calls the `directions`.
    """
    if lengths is not None and parents is not None:
        raise InputError("give `lengths` for sequences or `parents` for trees, not both.")
    if parents is not None:
        parent = _whole_numbers(parents, "parents")
        if n_rows not in (None, len(parent)):
            raise InputError(f"X has {n_rows} rows, but there are {len(parent)} parents.")
    elif lengths is None and n_rows is None:
        raise InputError("give `lengths` for sequences or `parents` for trees.")
    else:
        sizes = _whole_numbers(n_rows if lengths is None else lengths, "lengths")
        if sizes.min() < 1:
            raise InputError(f"lengths must be at least 1, not {sizes.min()}.")
        if n_rows not in (None, sizes.sum()):
            raise InputError(f"X has {n_rows} rows, but the lengths add up to {sizes.sum()}.")
        parent = np.arange(sizes.sum()) - 1
        parent[np.cumsum(sizes) - sizes] = -1
    if directions is None:
        return Forest(parent, np.zeros_like(parent))
    label = _whole_numbers(directions, name)
    if len(label) != len(parent):
        raise InputError(f"there are {len(parent)} rows, but {len(label)} {name}.")
    label[parent < 0] = 0
    for row in np.flatnonzero((label < 0) | (label >= MAX_DIRECTIONS))[:1]:
        raise InputError(
            f"{name} must be from 0 to {MAX_DIRECTIONS - 1}, but row {row} has {label[row]}."
        )
    return Forest(parent, label)


def _whole_numbers(given: Any, name: str) -> Array:
    try:
        numbers = np.array(given, float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a list of whole numbers: {error}.") from error
    if numbers.ndim != 1 or numbers.size == 0:
        raise InputError(f"{name} must be a flat list of whole numbers, not {numbers.shape}.")
    for row in np.flatnonzero((numbers != np.floor(numbers)) | (np.abs(numbers) > 2**53))[:1]:
        remedy = {"parents": " Mark a root with -1.", "known": " Mark the others with -1."}.get(
            name, ""
        )
        raise InputError(
            f"{name} must be whole numbers, but entry {row} is {numbers[row]}.{remedy}"
        )
    return numbers.astype(np.int64)
