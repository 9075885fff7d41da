"""Reading a table as people save it, and writing it back with more columns."""

import codecs
import csv
import io
import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import attrs
import numpy as np

from hdphmt._spreadsheet import inert
from hdphmt_core import Array, InputError, atomic_write, unknown

MOST_BYTES = 2**29
# The separator and the header are found from this many lines.
SAMPLED_LINES = 200
SAMPLED_CHARACTERS = 2**20
SEPARATORS = ("\t", ";", ",", "|")
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", ".", "?"})
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
# With such a mark a number may be a thousand times larger than it seems.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)

logger = logging.getLogger("hdphmt")
# A row's cells, after the number of the line on which it starts.
_Record = tuple[int, list[str]]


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
            if doubtful and mark != self.decimal_mark():
                raise self.refusal(
                    row,
                    f"the {mark!r} in {texts[row]} (column {name!r}) may mark decimals or "
                    "thousands. Save the column with no thousands separator, or with 4 decimals.",
                )
        return values

    def decimal_mark(self) -> str:
        """The mark of the first number that can only be a fraction, or else the separator's."""
        numerals = (_numeral(cell) for row in self.rows[:SAMPLED_LINES] for cell in row)
        sure = (text for text in numerals if is_number(text) and not _GROUPED.fullmatch(text))
        usual = "," if self.separator == ";" else "."
        return next((mark for text in sure for mark in ".," if mark in text), usual)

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


def read_table(path: Path) -> Table:
    """A UTF-8 table of delimited text. Title lines above the header are passed over."""
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise InputError(f"{path} is over the limit of {MOST_BYTES >> 20} MiB for a table.")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    separator = _separator(path, text[:SAMPLED_CHARACTERS])
    records = _records(path, text, separator)
    filled = [(line, row) for line, row in records if _width(row)]
    if not filled:
        raise InputError(f"{path} is empty.")
    header, body = _split_header(path, filled)
    for line, row in body:
        if _width(row) > len(header) or len(row) < _width(header):
            raise InputError(
                f"{path}, row {line}: {len(row)} cells, but the header has {len(header)}. "
                f"Delete the row if it is not data, and quote any cell that holds {separator!r}."
            )
    lines = [line for line, _ in body]
    if blank := [line for line, row in records if lines[0] < line < lines[-1] and not _width(row)]:
        logger.info("Passed over blank rows, from row %d. Write NA for a missing value.", blank[0])
    rows = [(row + [""] * len(header))[: len(header)] for _, row in body]
    table = Table(path, header, rows, lines, separator, content.startswith(codecs.BOM_UTF8))
    for column, cell in enumerate(rows[-1]):
        if _TOTAL.fullmatch(plain(cell)) and table.cells(column).count(plain(cell)) == 1:
            raise table.refusal(-1, f"{cell!r} looks like a summary, not data. Delete the row.")
    return table


def _records(path: Path, text: str, separator: str, limit: int | None = None) -> list[_Record]:
    """All the rows, or leniently the first `limit`."""
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=limit is None)
    records, line = [], 1
    try:
        for row in islice(reader, limit):
            records.append((line, row))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {line}: {error}. Check its quotes.") from error
    return records


def _width(row: list[str]) -> int:
    """The number of cells up to the last that is not blank."""
    return next((at for at in range(len(row), 0, -1) if row[at - 1].strip()), 0)


def _separator(path: Path, text: str) -> str:
    """The first that splits most of the rows. Under a single name, commas are decimal."""
    for separator in SEPARATORS:
        rows = [row for _, row in _records(path, text, separator, SAMPLED_LINES) if _width(row)]
        split = [row for row in rows if len(row) > 1]
        one_name = separator == "," and split and len(rows[0]) == 1
        if one_name and all(is_number(",".join(row)) for row in split):
            return ";"
        if split and 2 * len(split) >= len(rows):
            return separator
    return ","


def _split_header(path: Path, records: list[_Record]) -> tuple[list[str], list[_Record]]:
    """The names, and the records below them. A table of bare fractions gets numbered names."""
    at = _header_position([row for _, row in records[:SAMPLED_LINES]])
    line, header = records[at]
    names = [plain(title) for title in header if plain(title)]
    numbers = list(filter(is_number, names))
    has_fraction = not all(number.isdigit() for number in numbers)
    if has_fraction and all(is_number(name) or is_missing(name) for name in names) and at == 0:
        return [f"column {number + 1}" for number in range(len(header))], records
    counted = names == [str(number) for number in range(len(names))]  # as pandas names them
    under_names = at > 0 and sum(map(bool, map(plain, records[at - 1][1]))) > 1
    if has_fraction or (numbers and not counted and (numbers == names or under_names)):
        raise InputError(
            f"{path}, row {line}: expected the columns' names, but found {numbers[0]!r}. "
            "Give every column a name, in one row above the data."
        )
    if at + 1 == len(records):
        raise InputError(f"{path} has no rows below its header.")
    return header, records[at + 1 :]


def _header_position(rows: list[list[str]]) -> int:
    """The first row that fills the data's columns; in a single column, the last above a number."""
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    if width == 1:
        is_data = [is_number(row[0]) or is_missing(row[0]) for row in rows]
        return max(is_data.index(True) - 1, 0) if any(is_data) else 0
    filled = [{at for at, cell in enumerate(row) if cell.strip()} for row in rows]
    full = [cells for cells, row in zip(filled, rows, strict=True) if len(row) == width]
    # pandas and R leave the first column, of row numbers, without a name.
    used = set().union(*full[len(full) // 2 :]) - {0}
    return next((position for position, cells in enumerate(filled) if cells >= used), 0)
