"""A table file's cells as text: reading it, its numbers, and writing it back with more columns.

The data start at the first two rows that hold numbers where the rest of the table does. Nothing
below that can be a header.
"""

import csv
import io
import logging
import re
import unicodedata
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd
from charset_normalizer import from_bytes
from pandas.io.common import get_handle
from pyarrow import parquet

from hdphmt_core import Array, InputError, unknown
from hdphmt_plugins.formats.shared import FORMULA_STARTS, inert

# The layout and the decimal mark are found from this many lines.
SAMPLED_LINES = 200
CHUNK_ROWS = 50_000
TEXT = "string[pyarrow]"
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", ".", "?")
NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:e[+-]?[0-9]+)?"
# With such a mark a number may be a thousand times larger than it seems.
_GROUPED = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
MAX_BYTES = 2**29
MAX_COLUMNS = 20_000
SAMPLED_CHARACTERS = 2**20
SEPARATORS = ("\t", ";", ",", "|")
SPACES = " "  # runs of spaces and tabs
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that decodes the file is taken
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)

logger = logging.getLogger("hdphmt")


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


def read_table(path: Path) -> Table:
    """Delimited text, compressed or not; the first sheet of a workbook; or Parquet."""
    separator, has_signature, categories = ",", False, frozenset[int]()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise _too_large(path)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            cells, has_signature = _sheet(path), True
        elif path.suffix.lower() in (".parquet", ".pq"):
            cells, categories = _parquet(path)
        else:
            text, has_signature = _text(path)
            separator = _separator(text[:SAMPLED_CHARACTERS].decode(errors="ignore"))
            text = _single_spaces(text) if separator == SPACES else text
            cells = pd.concat(_delimited(path, text, separator))
    except InputError:
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        remedy = " Check its quotes." if "expected after" in cause or "end of data" in cause else ""
        raise InputError(f"cannot read {path}: {cause}.{remedy}") from error
    cells.index += 1
    names, header, body = _split_header(path, cells)
    # Tabs keep an empty cell, but those who read with any white space would split a cell of words.
    if separator == SPACES and not any(cells[one].str.contains(" ").any() for one in cells):
        separator = "," if path.suffix.lower() == ".csv" else "\t"
    table = Table(path, names, header, body, separator, has_signature, categories)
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


def _parquet(path: Path) -> tuple[pd.DataFrame, frozenset[int]]:
    """The cells, and the columns that are categorical."""
    frame = pd.read_parquet(path)
    frame = frame.reset_index(drop=not any(frame.index.names))
    cells = frame.astype(TEXT).fillna("").set_axis(range(frame.shape[1]), axis=1)
    cells = pd.concat([pd.DataFrame([frame.columns], dtype=TEXT), cells], ignore_index=True)
    # pandas restores the categories of words, and only records that numbers were categories.
    recorded = (parquet.read_schema(path).pandas_metadata or {}).get("columns", ())
    names = [one["name"] for one in recorded if one["pandas_type"] == "categorical"]
    is_label = (frame.dtypes == "category") | frame.columns.isin(names)
    return cells, frozenset(np.flatnonzero(is_label).tolist())


def _single_spaces(text: bytes) -> bytes:
    """With one space between cells, and none at the ends of lines. Quoted cells stay whole."""
    text = re.sub(rb"(?m)^[ \t]+|(?<![ \t])[ \t]+(?=\r|$)", b"", text)
    return re.sub(rb'("[^"\n]*")|\t', lambda found: found[1] or b" ", text)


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
    text = _single_spaces(text.encode()).decode() if separator == SPACES else text
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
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


def _split_header(path: Path, cells: pd.DataFrame) -> tuple[list[str], pd.DataFrame, pd.DataFrame]:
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
    body = cells.iloc[slice(rows[0], rows[-1] + 1) if is_whole else rows, :width]
    return _names(header), header, body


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
        is_data |= ~missing[:, numeric].all(axis=1)
        while start and is_data[start - 1]:
            start -= 1
        return start, start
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
