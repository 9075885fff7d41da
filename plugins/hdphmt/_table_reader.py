"""Reading a table as people save it: its separator, its header and its rows."""

import codecs
import csv
import io
import logging
import re
from collections import Counter
from itertools import islice
from pathlib import Path

from hdphmt._tables import SAMPLED_LINES, Table, is_missing, is_number, plain
from hdphmt_core import InputError

MOST_BYTES = 2**29
SAMPLED_CHARACTERS = 2**20
SEPARATORS = ("\t", ";", ",", "|")
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)

logger = logging.getLogger("hdphmt")
# A row's cells, after the number of the line on which it starts.
_Record = tuple[int, list[str]]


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
