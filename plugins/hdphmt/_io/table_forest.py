"""From a table's rows to the nodes of a forest."""

import unicodedata
import warnings
from collections.abc import Collection, Sequence

import attrs
import numpy as np
import pandas as pd

from hdphmt._io.table_columns import clocks, measurements, named_columns
from hdphmt._io.tables import MISSING, Table
from hdphmt_core import Array, InputError

# Unless it is some row's id, such a parent marks a root, as tracking programs write it.
ROOT_MARKS = ("0", "-1")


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
    as_words = set(map(table.column, words))
    if columns is None:
        chosen = measurements(table, structure, parents, set(map(table.column, wanted)), as_words)
    else:
        chosen = named_columns(table, list(map(table.column, columns)), as_words)
    if id is None and order is None:
        _check_order(table, parents, structure)
    names = [table.names[at] for at in chosen]
    for name, values in zip(names, chosen.values(), strict=True):
        table.column(name)  # refuses a name that two columns share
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
    if texts.str.contains(r"\d:\d|\d-\d\d-\d").any():
        texts = texts.str.replace(r"^(\d\d:)", r"2000-01-01 \1", regex=True)
        dates = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        times = np.asarray((dates - dates.min()).dt.total_seconds(), float)
    else:
        times = table.numbers(column)
    for row in np.flatnonzero(np.isnan(times))[:1]:
        raise table.refusal(
            row,
            f"{table.body[column].iloc[row]!r} cannot be put in order. --order takes numbers, or "
            "times such as 2024-07-31 18:22:28.",
        )
    return times


def _check_order(table: Table, parents: Array, structure: set[int]) -> None:
    for column, values in clocks(table, structure):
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
