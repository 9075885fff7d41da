"""From a table's rows to the nodes of a forest, and which of its columns are measurements."""

import logging
import re
import unicodedata
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

from hdphmt_core import Array, InputError
from hdphmt_plugins.formats._table import MISSING, NUMBER, Table, is_missing, matches, numerals

# Unless it is some row's id, such a parent marks a root, as tracking programs write it.
ROOT_MARKS = ("0", "-1")
# So many rises without a fall, or equal steps, do not come from a measurement.
MIN_STEPS = 12
MIN_REGULAR_SHARE = 0.9
# Up to this share of text in a column of numbers is a slip to be reported; more makes it labels.
MAX_SLIPS = 0.2
# A number with brackets, a unit sign or grouped thousands, but not a date: refused, not skipped.
_DRESSED = r"[(+-]?[$€£]?[0-9][0-9.,'\s\x{a0}\x{202f}]*[%)€-]?"
_DATE = r"[0-9]{1,4}\.[0-9][0-9]?\.[0-9].*"
_ID = re.compile(r"(.*[ _.])?id|.*[a-z](?-i:I)d", re.IGNORECASE)
_CLOCK = re.compile(r"(position[ _])?t|(time|frame)(stamp|step|point)?(\W.*)?", re.IGNORECASE)
_RESULT = re.compile(r"state(_\d+)?,probability(_\d+)?")  # what an earlier run added
_WORDS = "words, which --family NAME=categorical would model"

logger = logging.getLogger("hdphmt")


@attrs.frozen(eq=False)
class Nodes:
    """The modelled columns as a `frame`, and `parents` (N,). Node n is the row `rows[n]`."""

    frame: pd.DataFrame
    parents: Array
    rows: Array

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    @property
    def values(self) -> Array:
        """(N, D), with words as their codes."""
        words = self.frame.select_dtypes("category")
        codes = {name: words[name].cat.codes.replace(-1, np.nan) for name in words}
        return np.asarray(self.frame.assign(**codes), float)


def read_nodes(
    table: Table,
    columns: Sequence[str] | None = None,
    sequence: str | None = None,
    id: str | None = None,
    parent: str | None = None,
    *,
    order: str | None = None,
    others: Collection[str] = (),
    wanted: Collection[str] = (),
    words: Collection[str] = (),
) -> Nodes:
    """One chain, a chain for each label of `sequence`, or the trees that `id` and `parent` give.

    Without `columns`, those that hold measurements are taken, and those `wanted`, but not the
    `others`. Columns named in `words` are read as labels even if they hold numbers.
    """
    if (id is None) != (parent is None) or (sequence is not None and id is not None):
        raise InputError("give --sequence for sequences, or both --id and --parent for trees.")
    if id is not None and order is not None:
        raise InputError("--order is for sequences. A tree's order is given by its parents.")
    structure = {table.column(n) for n in (sequence, id, parent, order, *others) if n is not None}
    if id is not None and parent is not None:
        ids = table.words(table.column(id))
        parents = _lineages(table, ids, table.column(id), table.column(parent))
        rows = np.argsort(ids.codes)  # so that the order of the rows cannot matter
    else:
        rows, parents = _chains(table, sequence, order)
    as_words = set(map(table.column, words)) | table.categories
    if columns is None:
        chosen = _measurements(table, structure, parents, set(map(table.column, wanted)), as_words)
    else:
        chosen = _named_columns(table, list(map(table.column, columns)), as_words)
    if id is None and order is None:
        _check_order(table, parents, structure)
    names = [table.names[at] for at in chosen]
    for name, values in zip(names, chosen.values(), strict=True):
        if table.names.count(name) > 1:
            table.column(name)  # which words the refusal
        if pd.isna(values).all():
            raise InputError(f"{table.path}: the column {name!r} has no values.")
    frame = pd.DataFrame({table.names[at]: chosen.pop(at)[rows] for at in list(chosen)})
    return Nodes(frame, np.where(parents < 0, -1, np.argsort(rows)[parents])[rows], rows)


def _chains(table: Table, sequence: str | None, order: str | None) -> tuple[Array, Array]:
    """The rows in time, and each row's predecessor in its sequence."""
    labels, rows = np.zeros(len(table), np.int8), np.arange(len(table))
    if sequence is not None:
        labels = _sequences(table, table.column(sequence))
    along = np.argsort(labels, kind="stable")
    if order is not None:
        times = _times(table, table.column(order))
        rows = along = np.lexsort([times, labels])
        for at in np.flatnonzero((np.diff(times[rows]) == 0) & (np.diff(labels[rows]) == 0))[:1]:
            raise table.refusal(
                rows[at + 1],
                f"its {order} is that of row {table.body.index[rows[at]]}. If the table holds "
                "several sequences, name their column with --sequence.",
            )
    parents = np.full(len(table), -1)
    parents[along[1:]] = np.where(np.diff(labels[along]) == 0, along[:-1], -1)
    return rows, parents


def _times(table: Table, column: int) -> Array:
    """Numbers, or dates and times of day as ISO 8601 writes them."""
    texts = table.body[column].str.strip()
    if _text_share(table, column) > MAX_SLIPS:
        texts = texts.str.replace(r"^(\d:)", r"0\1", regex=True)
        texts = texts.str.replace(r"^(\d\d:)", r"2000-01-01 \1", regex=True)
        dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        times = np.asarray((dates - dates.min()).dt.total_seconds(), float)
    else:
        times = table.numbers(column)
    for row in np.flatnonzero(np.isnan(times))[:1]:
        raise table.refusal(
            row,
            f"{table.body[column].iloc[row]!r} cannot be put in order. --order takes numbers, or "
            "ISO 8601 dates and times, such as 2024-07-31 or 2024-07-31 18:22:28.",
        )
    return times


def _check_order(table: Table, parents: Array, structure: set[int]) -> None:
    """Warn if a column that is named as a time falls."""
    named = (at for at, name in enumerate(table.names) if _CLOCK.fullmatch(name))
    for column in (at for at in named if at not in structure):
        texts = numerals(table.body[column])
        texts = texts.where(matches(texts, NUMBER)).str.replace(",", ".")
        values = texts.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
        falls = np.flatnonzero((parents >= 0) & (values < values[parents]))
        if len(falls):
            name = table.names[column]
            warnings.warn(
                f"{name} falls at row {table.body.index[falls[0]]}, and the rows are taken in the "
                f'table\'s order. If it is their time, give --order "{name}"; if a new sequence '
                "starts there, give --sequence.",
                stacklevel=3,
            )
            return


def _sequences(table: Table, column: int) -> Array:
    labels, spellings = table.words(column), dict[str, str]()
    for label in labels.unique():
        # One letter may well stand for one thing in upper case and for another in lower.
        folded = unicodedata.normalize("NFKC", label)
        folded = folded.casefold().rstrip(".") if len(folded) > 1 else folded
        if not label or (known := spellings.setdefault(folded, label)) != label:
            raise table.refusal(
                int(np.argmax(labels == label)),
                f"is the sequence {label!r} the same as {known!r}? Spell them alike, or apart."
                if label
                else f"the column {table.names[column]!r} names no sequence.",
            )
    return np.asarray(labels.codes, np.int64)


def _lineages(table: Table, ids: pd.Categorical, id_column: int, parent_column: int) -> Array:
    for row in np.flatnonzero(ids == "")[:1]:
        raise table.refusal(row, f"the column {table.names[id_column]!r} has no id.")
    index = pd.Index(np.asarray(ids))
    for row in np.flatnonzero(index.duplicated())[:1]:
        first = table.body.index[np.argmax(ids == ids[row])]
        raise table.refusal(row, f"the id {ids[row]!r} is repeated: row {first} has it too.")
    keys = pd.Series(np.asarray(table.words(parent_column)))
    parents = index.get_indexer(keys)
    for row in np.flatnonzero((parents < 0) & ~keys.str.lower().isin(MISSING + ROOT_MARKS))[:1]:
        raise table.refusal(
            row, f"unknown parent {keys[row]!r}: no row has that id. Leave a root's parent empty."
        )
    far = np.append(parents, -1)
    for _ in range(len(parents).bit_length()):
        far = far[far]
    if far.max() >= 0:  # only a cycle has ancestors without end
        row = int(far[far >= 0].min())
        raise table.refusal(
            row,
            f"{ids[row]!r} is its own ancestor: the parents form a cycle. "
            "Leave a root's parent empty.",
        )
    return np.asarray(parents)


def _named_columns(table: Table, columns: list[int], words: set[int]) -> dict[int, Any]:
    """Each as numbers, or as a `Categorical` if it is among `words` or holds no number."""
    return {
        at: _words(table, at) if at in words or _text_share(table, at) == 1 else table.numbers(at)
        for at in columns
    }


def _measurements(
    table: Table, structure: set[int], parents: Array, wanted: set[int], words: set[int]
) -> dict[int, Any]:
    """The columns to model. Words are taken if they are `wanted`, or if nothing else is left."""
    chosen, numeric, reasons = dict[int, Any](), dict[int, Any](), dict[int, str]()
    # In the order of their names, so that moving a column cannot change the result.
    for at, _ in sorted(enumerate(table.names), key=lambda pair: pair[1].casefold()):
        if at in wanted:
            chosen |= _named_columns(table, [at], words)
        elif at in structure:
            continue
        elif reason := _WORDS if at in table.categories else _why_not_numbers(table, at):
            reasons[at] = reason
        else:
            numeric[at] = table.numbers(at)
            if reason := _why_named(table, at) or _why_not_measured(numeric[at], parents):
                reasons[at] = reason
            else:
                chosen[at] = numeric[at]
    if not chosen:
        chosen = {at: _words(table, at) for at, why in reasons.items() if why == _WORDS} or numeric
    if not chosen:
        raise InputError(f"{table.path} has nothing to model: {_listed(table, reasons)}.")
    logger.info("Using the columns %s.", ", ".join(table.names[at] for at in chosen))
    if left_out := {at: reason for at, reason in reasons.items() if at not in chosen}:
        logger.info("Left out: %s. Choose others with --columns.", _listed(table, left_out))
    return chosen


def _listed(table: Table, reasons: dict[int, str]) -> str:
    return "; ".join(f"{table.names[at]} ({reasons[at]})" for at in sorted(reasons))


def _words(table: Table, column: int) -> pd.Categorical:
    words = table.words(column)
    return words.remove_categories([one for one in words.categories if one.lower() in MISSING])


def _text_cells(table: Table, column: int) -> tuple[pd.Series, int]:
    """The cells that are neither numbers nor missing, and how many are not missing."""
    texts = numerals(table.body[column])
    is_given = ~is_missing(texts)
    is_number = matches(texts, f"{NUMBER}|{_DRESSED}") & ~matches(texts, _DATE)
    return table.body[column][is_given & ~is_number], int(is_given.sum())


def _text_share(table: Table, column: int) -> float:
    text, n_given = _text_cells(table, column)
    return len(text) / max(n_given, 1)


def _why_not_numbers(table: Table, column: int) -> str | None:
    text, n_given = _text_cells(table, column)
    if not n_given:
        return "empty"
    if len(text) < min(n_given - len(text), 2 + MAX_SLIPS * n_given):
        return None
    if len(text) < n_given:
        return f"{len(text)} of its cells are not numbers, such as {text.iloc[0]!r}"
    if text.nunique() == 1:
        return "constant"
    return _WORDS if 2 * text.nunique() <= n_given else "text that seldom repeats"


def _why_named(table: Table, column: int) -> str | None:
    pairs = (",".join(table.names[at : at + 2]) for at in (column - 1, column))
    if any(map(_RESULT.fullmatch, pairs)):
        return "an earlier run's result"
    if column == 0 and not "".join(table.header[0]).strip():  # as pandas and R write them
        return "row names"
    return "an identifier" if _ID.fullmatch(table.names[column]) else None


def _why_not_measured(values: Array, parents: Array) -> str | None:
    given = values[~np.isnan(values)]
    if not len(given) or np.ptp(given) == 0:
        return "constant"
    along = (values - values[parents])[parents >= 0]
    if np.count_nonzero(along == 0) >= MIN_STEPS and not np.nan_to_num(along).any():
        return "a label, the same throughout each sequence or tree"
    for steps in np.diff(given), along[~np.isnan(along)]:
        moves = steps[steps != 0]
        if len(steps) >= MIN_STEPS and len(moves) and (moves > 0).all():
            is_clock = len(moves) >= MIN_STEPS or 2 * len(moves) > len(steps)
            return "a clock or a counter" if is_clock else "a label that only rises: a --sequence?"
        usual = np.median(steps) if len(steps) >= MIN_STEPS else 0
        if usual and np.isclose(steps, usual, 1e-3, 0).mean() > MIN_REGULAR_SHARE:
            return "a counter"
    # In any order, a counter's values are evenly spaced, and all about equally common.
    levels, counts = np.unique(given, return_counts=True)
    gaps = np.diff(levels)
    is_even = len(levels) > MIN_STEPS and np.allclose(gaps, gaps[0], 1e-3, 0)
    is_level = (np.diff(counts) <= 0).all() and 2 * np.median(counts) > counts[0]
    return "a counter, out of order" if is_even and is_level else None
