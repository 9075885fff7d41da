"""A table file's cells as text, through pandas."""

import csv
import io
import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from charset_normalizer import from_bytes
from pandas.io.common import get_handle

from hdphmt._io.table_header import split_header
from hdphmt._io.tables import CHUNK_ROWS, NUMBER, SAMPLED_LINES, TEXT, Table, plain
from hdphmt_core import InputError

MAX_BYTES = 2**29
MAX_COLUMNS = 20_000
SAMPLED_CHARACTERS = 2**20
SEPARATORS = ("\t", ";", ",", "|")
SPACES = r"\s+"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that decodes the file is taken
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)

logger = logging.getLogger("hdphmt")


def read_table(path: Path) -> Table:
    """Delimited text, compressed or not; the first sheet of a workbook; or Parquet."""
    separator, has_signature = ",", False
    try:
        if path.stat().st_size > MAX_BYTES:
            raise _too_large(path)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            cells, has_signature = _sheet(path), True
        elif path.suffix.lower() in (".parquet", ".pq"):
            cells = _parquet(path)
        else:
            text, has_signature = _text(path)
            separator = _separator(text[:SAMPLED_CHARACTERS].decode(errors="ignore"))
            cells = pd.concat(_delimited(path, text, separator))
    except InputError:
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        remedy = " Check its quotes." if "expected after" in cause or "end of data" in cause else ""
        raise InputError(f"cannot read {path}: {cause}.{remedy}") from error
    cells.index += 1
    names, header, body = split_header(path, cells)
    if separator == SPACES:
        separator = "," if path.suffix.lower() == ".csv" else "\t"
    table = Table(path, names, header, body, separator, has_signature)
    for column, cell in body.iloc[-1].items():
        if _TOTAL.fullmatch(plain(cell)) and (body[column] == cell).sum() == 1:
            raise table.refusal(-1, f"{cell!r} looks like a summary, not data. Delete the row.")
    return table


def _too_large(path: Path) -> InputError:
    return InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a table.")


def _sheet(path: Path) -> pd.DataFrame:
    with pd.ExcelFile(path) as book:
        if book.sheet_names[1:]:
            logger.info("Reading the first sheet, %r.", book.sheet_names[0])
        return pd.read_excel(book, header=None, dtype=TEXT, na_filter=False)


def _parquet(path: Path) -> pd.DataFrame:
    frame = pd.read_parquet(path)
    frame = frame.reset_index(drop=not any(frame.index.names))
    cells = frame.astype(TEXT).fillna("").set_axis(range(frame.shape[1]), axis=1)
    return pd.concat([pd.DataFrame([frame.columns], dtype=TEXT), cells], ignore_index=True)


def _text(path: Path) -> tuple[bytes, bool]:
    """In UTF-8, and whether a spreadsheet would need a byte-order mark to read that."""
    with get_handle(path, "rb", compression="infer", is_text=False) as opened:
        content = opened.handle.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise _too_large(path)
    # A threshold of 1 accepts any text that decodes, since a table looks nothing like prose.
    readings = from_bytes(content, threshold=1, cp_isolation=ENCODINGS)
    found = min(readings, key=lambda one: ENCODINGS.index(one.encoding), default=None)
    if found is None or "\0" in str(found):
        raise InputError(f'{path} is not text. Save it as "CSV UTF-8", xlsx or Parquet.')
    text = str(found).encode()
    return text, text != content


def _delimited(path: Path, text: bytes, separator: str) -> Iterator[pd.DataFrame]:
    """A cell that its row does not reach is NA."""
    sample = _sample(text[:SAMPLED_CHARACTERS].decode(errors="ignore"), separator)
    if not sample:
        raise InputError(f"{path} is empty.")
    if (width := max(map(len, sample))) > MAX_COLUMNS:
        raise InputError(f"{path} has over {MAX_COLUMNS} columns. Is a step a row?")
    options: dict[str, Any] = {"skip_blank_lines": False, "skipinitialspace": True}
    # One spare column catches the usual stray separator, and pandas refuses a row with more.
    options |= {"names": range(width + 1), "dtype": object, "na_filter": False}
    # The python engine alone tells a short row from one of empty cells.
    chunks = pd.read_csv(
        io.BytesIO(text), sep=separator, engine="python", chunksize=CHUNK_ROWS, **options
    )
    return (chunk.astype(TEXT) for chunk in chunks)


def _sample(text: str, separator: str) -> list[list[str]]:
    """The first rows that are not blank."""
    lines = io.StringIO(text, newline="")
    if separator == SPACES:
        rows: Iterator[list[str]] = map(str.split, lines)
    else:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return list(islice((row for row in rows if "".join(row).strip()), SAMPLED_LINES))


def _separator(text: str) -> str:
    """The first that splits most of the rows. `csv.Sniffer` fails on titles and decimal commas."""
    for separator in (*SEPARATORS, SPACES):
        rows = _sample(text, separator)
        split = [row for row in rows if len(row) > 1]
        is_alone = separator == "," and split and len(rows[0]) == 1
        if is_alone and all(re.fullmatch(NUMBER, ",".join(row).strip()) for row in split):
            return ";"  # one column, with decimal commas
        if not split or 2 * len(split) < len(rows):
            continue
        if separator != SPACES or any(re.fullmatch(NUMBER, c.lower()) for c in split[-1]):
            return separator
    return ","
