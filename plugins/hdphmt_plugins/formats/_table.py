"""A table of text cells: their numbers, and writing it back with more columns."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

import attrs
import numpy as np
import pandas as pd

from hdphmt_core import Array, InputError, unknown
from hdphmt_plugins.formats.guards import FORMULA_STARTS, inert

# The layout and the decimal mark are found from this many lines.
SAMPLED_LINES = 200
CHUNK_ROWS = 50_000
TEXT = "string[pyarrow]"
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", ".", "?")
NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:e[+-]?[0-9]+)?"
# With such a mark a number may be a thousand times larger than it seems.
_GROUPED = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"


def plain(cell: str) -> str:
    """A cell without the differences that its reader cannot see."""
    return unicodedata.normalize("NFC", cell).strip()


def numerals(cells: pd.Series) -> pd.Series:
    """The cells as `NUMBER` and `MISSING` spell them."""
    return cells.str.strip().str.lower().str.replace("\N{MINUS SIGN}", "-")


def matches(texts: pd.Series, pattern: str) -> Array:
    return np.asarray(texts.str.fullmatch(f"(?:{pattern})"), bool)


def is_missing(texts: pd.Series) -> Array:
    return np.asarray(texts.isin(MISSING), bool)


@attrs.frozen(eq=False)
class Table:
    """The `body` under the `header` rows, both indexed by the file's row numbers.

    Each column has a name in `names`. With `has_signature`, the output gets a byte-order mark.
    The file itself says that the columns in `categories` hold labels.
    """

    path: Path
    names: list[str]
    header: pd.DataFrame
    body: pd.DataFrame
    separator: str
    has_signature: bool
    categories: frozenset[int] = frozenset()

    def __len__(self) -> int:
        return len(self.body)

    def column(self, name: str) -> int:
        """The position of a column, whatever the case and spacing of its name."""
        for form in (plain, lambda text: re.sub(r"[\s_]+", " ", plain(text).casefold())):
            found = [at for at, title in enumerate(self.names) if form(title) == form(name)]
            if len(found) > 1:
                raise InputError(
                    f"{self.path} has {len(found)} columns named {name!r}. Rename one."
                )
            if found:
                return found[0]
        raise InputError(f"{self.path}: {unknown('column', name, self.names)}")

    def refusal(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}, row {self.body.index[row]}: {cause}")

    def words(self, column: int) -> pd.Categorical:
        """A column's labels or ids. Whole numbers with gaps are often saved with 12.0 for 12."""
        codes, spellings = pd.factorize(self.body[column])
        cleaned = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", plain(word)) for word in spellings]
        return pd.Categorical(cleaned)[codes]

    def numbers(self, column: int) -> Array:
        """A column's values, (N,), with NaN where they are missing."""
        name, texts = self.names[column], numerals(self.body[column])
        is_number, values = matches(texts, NUMBER), np.where(is_missing(texts), np.nan, np.inf)
        values[is_number] = texts[is_number].str.replace(",", ".").astype("float64[pyarrow]")
        for row in np.flatnonzero(np.isinf(values))[:1]:
            raise self.refusal(
                row,
                f"{self.body[column].iloc[row]!r} in the column {name!r} is not a finite number. "
                "Correct it, write NA if it is missing, or leave out the row or the column.",
            )
        marked = {m: is_number & np.asarray(texts.str.contains(m, regex=False)) for m in ".,"}
        marks = {mark: int(rows.argmax()) for mark, rows in marked.items() if rows.any()}
        if len(marks) == 2:
            first, second = sorted(marks.values())
            raise self.refusal(
                second,
                f"the column {name!r} has both {texts.iloc[first]} and {texts.iloc[second]}. Use "
                "one decimal mark, and no thousands separator.",
            )
        for mark, row in marks.items():
            # If every number has the mark, either reading gives the same states.
            is_mixed = (is_number & ~marked[mark]).any()
            # Only plain CSV is taken at its word: elsewhere either mark is common for both.
            plain_csv = "." if self.separator == "," else None
            is_doubtful = is_mixed and matches(texts[marked[mark]], _GROUPED).all()
            if is_doubtful and mark != (self._sure_mark() or plain_csv):
                raise self.refusal(
                    row,
                    f"the {mark!r} in {texts.iloc[row]} (column {name!r}) may mark decimals or "
                    "thousands. Save the column with no thousands separator, or with 4 decimals.",
                )
        return values

    @property
    def decimal_mark(self) -> str:
        return self._sure_mark() or ("," if self.separator == ";" else ".")

    def _sure_mark(self) -> str | None:
        """The mark of the first number that can only be a fraction."""
        texts = numerals(self.body[:SAMPLED_LINES].stack())
        sure = texts[matches(texts, NUMBER) & ~matches(texts, _GROUPED)]
        return next((mark for text in sure for mark in ".," if mark in text), None)

    def write(self, path: Path, added: Mapping[str, Array]) -> None:
        """Write the header and the rows in their own dialect, with the `added` columns last."""
        header, taken = self.header.copy(), {name.casefold() for name in self.names}
        for title in added:
            free = (f"{title}_{number}" for number in range(2, len(taken) + 3))
            header[title] = ""
            header.iloc[0, -1] = next(t for t in (title, *free) if t not in taken)
        self._append(path, header, is_first=True)
        for start in range(0, len(self), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            more = {title: values[rows] for title, values in added.items()}
            self._append(path, self.body.iloc[rows].assign(**more), is_first=False)

    def write_other(self, path: Path, frame: pd.DataFrame) -> None:
        """Write a frame in this table's dialect."""
        self._append(path, pd.DataFrame([frame.columns]), is_first=True)
        self._append(path, frame, is_first=False)

    def _append(self, path: Path, rows: pd.DataFrame, is_first: bool) -> None:
        texts = rows.select_dtypes(exclude="number").astype(TEXT)
        rows = rows.copy()
        for column in texts:
            rows[column] = _kept_as_text(texts[column])
            if self.separator == " ":  # an empty cell would vanish between spaces
                rows[column] = rows[column].replace("", "NA")
        rows.to_csv(
            path,
            sep=self.separator,
            decimal=self.decimal_mark,
            float_format="%.4f",
            header=False,
            index=False,
            mode="a",
            lineterminator="\r\n",
            encoding="utf-8-sig" if is_first and self.has_signature else "utf-8",
        )


def _kept_as_text(cells: pd.Series) -> pd.Series:
    texts = numerals(cells)
    is_risky = np.asarray(texts.str.startswith(FORMULA_STARTS), bool)
    is_risky = is_risky & ~matches(texts, NUMBER) & ~is_missing(texts)
    return cells.mask(is_risky, cells[is_risky].map(inert)) if is_risky.any() else cells
