"""A table of text cells: their numbers, and writing it back with more columns."""

import csv
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs
import numpy as np

from hdphmt._spreadsheet import inert
from hdphmt_core import Array, InputError, unknown
from hdphmt_core.files import atomic_write

# The layout and the decimal mark are found from this many lines.
SAMPLED_LINES = 200
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", ".", "?"})
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
# With such a mark a number may be a thousand times larger than it seems.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def plain(cell: str) -> str:
    """A cell without the differences that its reader cannot see."""
    return unicodedata.normalize("NFC", cell).strip()


def is_missing(cell: str) -> bool:
    return plain(cell).lower() in MISSING


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(_numeral(cell)) is not None


def _numeral(cell: str) -> str:
    return plain(cell).lower().replace("\N{MINUS SIGN}", "-")


@attrs.frozen(eq=False)
class Table:
    """The `rows` under the `header`, as wide as it, and the `lines` on which they start."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    separator: str
    has_signature: bool

    def column(self, name: str) -> int:
        """The position of a column, whatever the case and spacing of its name."""
        for form in (plain, lambda text: re.sub(r"[\s_]+", " ", plain(text).casefold())):
            found = [at for at, title in enumerate(self.header) if form(title) == form(name)]
            if len(found) > 1:
                raise InputError(
                    f"{self.path} has {len(found)} columns named {name!r}. Rename one."
                )
            if found:
                return found[0]
        raise InputError(f"{self.path}: {unknown('column', name, filter(None, self.names))}")

    @property
    def names(self) -> list[str]:
        return [plain(title) for title in self.header]

    def cells(self, column: int) -> list[str]:
        return [plain(row[column]) for row in self.rows]

    def refusal(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}, row {self.lines[row]}: {cause}")

    def numbers(self, column: int) -> Array:
        """A column's values, (N,), with NaN where they are missing."""
        name, values = self.names[column], np.full(len(self.rows), np.nan)
        marks: dict[str, int] = {}
        texts = [_numeral(row[column]) for row in self.rows]
        for row, text in enumerate(texts):
            if text in MISSING:
                continue
            value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.inf
            if math.isinf(value):
                raise self.refusal(
                    row,
                    f"{self.rows[row][column]!r} in the column {name!r} is not a finite number. "
                    "Correct it, write NA if it is missing, or leave out the row or the column.",
                )
            values[row] = value
            for mark in set(text) & set(".,"):
                marks.setdefault(mark, row)
        if len(marks) == 2:
            first, second = sorted(marks.values())
            raise self.refusal(
                second,
                f"the column {name!r} has both {texts[first]} and {texts[second]}. Use one decimal "
                "mark, and no thousands separator.",
            )
        for mark, row in marks.items():
            # If every number has the mark, either reading gives the same states.
            mixed = any(mark not in text and text not in MISSING for text in texts)
            doubtful = mixed and all(_GROUPED.fullmatch(text) for text in texts if mark in text)
            # Only plain CSV is taken at its word: elsewhere either mark is common for both.
            plain_csv = "." if self.separator == "," else None
            if doubtful and mark != (self.decimal_mark() or plain_csv):
                raise self.refusal(
                    row,
                    f"the {mark!r} in {texts[row]} (column {name!r}) may mark decimals or "
                    "thousands. Save the column with no thousands separator, or with 4 decimals.",
                )
        return values

    @property
    def usual_mark(self) -> str:
        return "," if self.separator == ";" else "."

    def decimal_mark(self) -> str | None:
        """The mark of the first number that can only be a fraction."""
        numerals = (_numeral(cell) for row in self.rows[:SAMPLED_LINES] for cell in row)
        sure = (text for text in numerals if is_number(text) and not _GROUPED.fullmatch(text))
        return next((mark for text in sure for mark in ".," if mark in text), None)

    def write(self, path: Path, added: Mapping[str, Sequence[str]]) -> None:
        """Write the header and the rows in their own dialect, with the `added` columns last."""
        titles, taken = [], {name.casefold() for name in self.names}
        for title in added:
            free = (f"{title}_{number}" for number in range(2, len(taken) + 3))
            titles.append(next(t for t in (title, *free) if t not in taken))
        encoding = "utf-8-sig" if self.has_signature else "utf-8"
        with (
            atomic_write(path) as partial,
            partial.open("w", encoding=encoding, newline="") as file,
        ):
            writer = csv.writer(file, delimiter=self.separator)
            writer.writerow([*map(_kept_as_text, self.header), *titles])
            for row, *more in zip(self.rows, *added.values(), strict=True):
                writer.writerow([*map(_kept_as_text, row), *more])


def _kept_as_text(cell: str) -> str:
    safe = inert(cell)
    return cell if safe == cell or is_number(cell) or is_missing(cell) else safe
