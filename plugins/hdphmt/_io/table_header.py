"""Which of a table's rows are titles, which are names and units, and which are data.

The data start at the first two rows that hold numbers where the rest of the table does. Nothing
below that can be a header.
"""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from hdphmt._io.tables import NUMBER, SAMPLED_LINES, TEXT, is_missing, matches, numerals, plain
from hdphmt_core import Array, InputError

logger = logging.getLogger("hdphmt")


def split_header(path: Path, cells: pd.DataFrame) -> tuple[list[str], pd.DataFrame, pd.DataFrame]:
    """The names, the header's rows and the data's. In `cells`, NA is past a row's end."""
    reach = cells.notna().sum(axis=1).to_numpy()
    cells = cells.fillna("")
    is_filled = np.column_stack([np.asarray(cells[c].str.strip() != "", bool) for c in cells])
    kept = np.flatnonzero(is_filled.any(axis=1))
    if not len(kept):
        raise InputError(f"{path} is empty.")
    first, start = _header_rows(path, cells.iloc[kept[:SAMPLED_LINES]])
    if start == len(kept):
        raise InputError(f"{path} has no rows below its header.")
    widths = is_filled.shape[1] - is_filled[:, ::-1].argmax(axis=1)
    rows, top = kept[start:], kept[first]
    width = min(reach[top], widths[kept[first:]].max())
    for row in rows[(widths[rows] > width) | (reach[rows] < min(widths[top], width))][:1]:
        raise InputError(
            f"{path}, row {row + 1}: {reach[row]} cells, but row {top + 1} has {reach[top]}. "
            "Delete the row if it is not data, and quote any cell that holds the separator."
        )
    header = cells.iloc[kept[first:start], :width]
    if first:
        logger.info("Passed over the titles above row %d.", top + 1)
    if start == first:
        logger.info("Row %d is data, so the columns are named 'column 1' and so on.", top + 1)
        header = pd.DataFrame([[f"column {at + 1}" for at in range(width)]], dtype=TEXT)
    elif start > first + 1:
        logger.info("Rows %d to %d are the header.", top + 1, kept[start - 1] + 1)
    for gap in rows[:-1][np.diff(rows) > 1][:1]:
        logger.info("Passed over blank rows, from row %d. Write NA for a missing value.", gap + 2)
    is_whole = rows[-1] - rows[0] == len(rows) - 1  # a slice copies nothing
    return (
        _names(header),
        header,
        cells.iloc[slice(rows[0], rows[-1] + 1) if is_whole else rows, :width],
    )


def _header_rows(path: Path, sample: pd.DataFrame) -> tuple[int, int]:
    """The positions of the header's first row and of the data's: equal, if there is no header."""
    texts = numerals(sample.stack())
    numbers, missing, fractions = (
        flags.reshape(sample.shape)
        for flags in (matches(texts, NUMBER), is_missing(texts), matches(texts, r".*[.,e].*"))
    )
    words, lower = ~numbers & ~missing, slice(len(sample) // 2, None)
    numeric = numbers[lower].sum(axis=0) > words[lower].sum(axis=0)
    if not numeric.any():
        first = int(words.sum(axis=1).argmax())
        return first, first + 1
    n_numbers, n_words = (flags[:, numeric].sum(axis=1) for flags in (numbers, words))
    is_data = (n_numbers > n_words) | (n_words == 0) & (words[:, ~numeric].sum(axis=1) == 0)
    start = int(np.argmax(is_data & np.append(is_data[1:], True) & (n_numbers > 0)))
    # Names may be whole numbers, such as wavelengths.
    has_names = n_words[start] > 0 or _has_names(sample, start, words[start])
    if has_names and not (numbers & fractions)[start].any() and not n_words[:start].any():
        return start, start + 1
    if not n_words[:start].any():
        return _first_of_run(~missing[:, numeric].all(axis=1) | is_data, start)
    # Of the rows since the last blank one, the first with the most names.
    above = np.flatnonzero(n_words[:start] > 0)
    blanks = np.flatnonzero(np.diff(sample.index[: above[-1] + 1]) > 1)
    above = above[above > blanks.max(initial=-1)] if above[0] != above[-1] else above
    is_single = (~missing[lower]).any(axis=0).sum() == 1
    first = int(above[-1] if is_single else above[words[above].sum(axis=1).argmax()])
    if (numbers & fractions)[first].any():
        raise InputError(
            f"{path}, row {sample.index[first]}: expected the columns' names, but found "
            f"{sample.iloc[first, (numbers & fractions)[first].argmax()]!r}. Give every column a "
            "name, in one row above the data."
        )
    is_dashes = missing.all(axis=1) & (not is_single)  # units of "-"
    is_further = (n_words > 0) & (n_numbers == 0) | is_dashes
    return first, first + 1 + int(np.argmin(np.append(is_further[first + 1 :], False)))


def _first_of_run(is_data: Array, start: int) -> tuple[int, int]:
    while start and is_data[start - 1]:
        start -= 1
    return start, start


def _has_names(sample: pd.DataFrame, row: int, is_word: Array) -> bool:
    """Whether a row is pandas' 0, 1, 2, or has a word that is unlike those below it."""
    cells = [plain(cell) for cell in sample.iloc[row] if plain(cell)]
    if cells == [str(number) for number in range(len(cells))]:
        return bool(sample.iloc[row + 1 :].stack().str.contains(r"[.,]").any())
    words = (sample.iloc[row:, at] for at in np.flatnonzero(is_word))
    return any(own.iloc[0].isalpha() and (own == own.iloc[0]).sum() == 1 for own in words)


def _names(header: pd.DataFrame) -> list[str]:
    """The first row's. If those repeat, as in DeepLabCut's files, the other rows' are joined."""
    rows = [[plain(cell) for cell in row] for row in header.to_numpy().tolist()]
    if len(set(rows[0])) < len(rows[0]) and rows[1:]:
        rows = [row for row in rows if len(set(row[1:])) > 1] or rows
    else:
        rows = rows[:1]
    names = ("_".join(filter(None, parts)) for parts in zip(*rows, strict=True))
    return [name or f"column {at + 1}" for at, name in enumerate(names)]
