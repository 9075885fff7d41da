"""Which of a table's columns are measurements, and why the others are not."""

import logging
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from hdphmt._io.tables import MISSING, NUMBER, Table, is_missing, matches, numerals
from hdphmt_core import Array, InputError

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


def named_columns(table: Table, columns: list[int], words: set[int]) -> dict[int, Any]:
    """Each as numbers, or as a `Categorical` if it is among `words` or holds no number."""
    return {
        at: _words(table, at) if at in words or _text_share(table, at) == 1 else table.numbers(at)
        for at in columns
    }


def measurements(
    table: Table, structure: set[int], parents: Array, wanted: set[int], words: set[int]
) -> dict[int, Any]:
    """The columns to model. Words are taken if they are `wanted`, or if nothing else is left."""
    chosen, numeric, reasons = dict[int, Any](), dict[int, Any](), dict[int, str]()
    # In the order of their names, so that moving a column cannot change the result.
    for at, _ in sorted(enumerate(table.names), key=lambda pair: pair[1].casefold()):
        if at in wanted:
            chosen |= named_columns(table, [at], words)
        elif at in structure:
            continue
        elif reason := _why_not_numbers(table, at):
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


def clocks(table: Table, structure: set[int]) -> Iterator[tuple[int, Array]]:
    """The columns of numbers that are named as times are."""
    for at, name in enumerate(table.names):
        if at not in structure and _CLOCK.fullmatch(name):
            texts = numerals(table.body[at])
            texts = texts.where(matches(texts, NUMBER)).str.replace(",", ".")
            yield at, texts.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)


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
    is_even = len(levels) > MIN_STEPS and np.allclose(
        np.diff(levels), levels[1] - levels[0], 1e-3, 0
    )
    return (
        "a counter, out of order"
        if is_even and (np.diff(counts) <= 0).all() and 2 * np.median(counts) > counts[0]
        else None
    )
