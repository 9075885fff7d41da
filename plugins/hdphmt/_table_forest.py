"""From a table's rows to the nodes of a forest."""

import logging
import re
import unicodedata
from collections.abc import Sequence

import attrs
import numpy as np

from hdphmt._tables import Table, is_missing, is_number
from hdphmt_core import Array, InputError

# Unless it is some row's id, such a parent marks a root, as tracking programs write it.
ROOT_MARKS = ("0", "-1")
# A column that rises this many times and never falls is a clock or a counter, not a measurement.
FEWEST_RISES = 12
# Up to this share of text in a column of numbers is a slip to be reported; more makes it labels.
MOST_SLIPS = 0.2
# A number with brackets, a unit sign or grouped thousands, but not a date: refused, not skipped.
_DRESSED = re.compile(r"(?!\d{1,4}\.\d\d?\.\d)[(+-]?[$€£]?\d[\d.,'\s]*[%)€-]?")
# An identifier, or what an earlier run of `hdphmt segment` added.
_ID = re.compile(r"(.*[ _])?id", re.IGNORECASE)
_RESULT = re.compile(r"state(_\d+)?,probability(_\d+)?")

logger = logging.getLogger("hdphmt")


@attrs.frozen(eq=False)
class Nodes:
    """`values` (N, D) of the named `columns`, and `parents` (N,). Node n is the row `rows[n]`."""

    values: Array
    parents: Array
    columns: list[str]
    rows: Array


def read_nodes(
    table: Table,
    columns: Sequence[str] | None = None,
    sequence: str | None = None,
    id: str | None = None,
    parent: str | None = None,
) -> Nodes:
    """One chain, a chain for each label of `sequence`, or the trees that `id` and `parent` give.

    Without `columns`, all that hold measurements are taken.
    """
    if (id is None) != (parent is None) or (sequence is not None and id is not None):
        raise InputError("give --sequence for sequences, or both --id and --parent for trees.")
    structure = [table.column(name) for name in (sequence, id, parent) if name is not None]
    rows = np.arange(len(table.rows))
    if id is not None:
        parents = _lineages(table, *structure)
        rows = np.argsort(table.cells(structure[0]))  # so that the order of the rows cannot matter
    else:
        parents = _chains(table, *structure) if structure else rows - 1
    if columns is None:
        chosen = _measurements(table, structure, parents)
    else:
        chosen = {at: table.numbers(at) for at in map(table.column, columns)}
    for at, values in chosen.items():
        if np.isnan(values).all():
            raise InputError(f"{table.path}: the column {table.names[at]!r} has no values.")
    return Nodes(
        np.column_stack(list(chosen.values()))[rows],
        np.where(parents < 0, -1, np.argsort(rows)[parents])[rows],
        [table.names[at] for at in chosen],
        rows,
    )


def _keys(table: Table, column: int) -> list[str]:
    """Labels or ids. A column of whole numbers with gaps is often saved with 12.0 for 12."""
    return [re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell) for cell in table.cells(column)]


def _chains(table: Table, column: int) -> Array:
    """Each row follows the last one with its label."""
    latest: dict[str, int] = {}
    spellings: dict[str, str] = {}
    parents = np.empty(len(table.rows), np.int64)
    for row, label in enumerate(_keys(table, column)):
        if not label:
            raise table.refusal(row, f"the column {table.names[column]!r} names no sequence.")
        # One letter may well stand for one thing in upper case and for another in lower.
        folded = unicodedata.normalize("NFKC", label)
        folded = folded.casefold().rstrip(".") if len(folded) > 1 else folded
        if (known := spellings.setdefault(folded, label)) != label:
            raise table.refusal(
                row, f"is the sequence {label!r} the same as {known!r}? Spell them alike, or apart."
            )
        parents[row], latest[label] = latest.get(label, -1), row
    return parents


def _lineages(table: Table, id_column: int, parent_column: int) -> Array:
    ids, row_of = _keys(table, id_column), dict[str, int]()
    for row, key in enumerate(ids):
        if not key:
            raise table.refusal(row, f"the column {table.names[id_column]!r} has no id.")
        if row_of.setdefault(key, row) != row:
            first = table.lines[row_of[key]]
            raise table.refusal(row, f"the id {key!r} is repeated: row {first} has it too.")
    parents = []
    for row, key in enumerate(_keys(table, parent_column)):
        if key not in row_of and not is_missing(key) and key not in ROOT_MARKS:
            raise table.refusal(
                row, f"unknown parent {key!r}: no row has that id. Leave a root's parent empty."
            )
        parents.append(row_of.get(key, -1))
    reached_from = [-1] * len(parents)
    for start in range(len(parents)):
        row = start
        while row >= 0 and reached_from[row] < 0:
            reached_from[row], row = start, parents[row]
        if row >= 0 and reached_from[row] == start:
            raise table.refusal(
                row,
                f"{ids[row]!r} is its own ancestor: the parents form a cycle. "
                "Leave a root's parent empty.",
            )
    return np.array(parents)


def _measurements(table: Table, structure: list[int], parents: Array) -> dict[int, Array]:
    """The columns that are mostly numbers, less those that label, count or never change."""
    numeric = {}
    # In the order of their names, so that moving a column cannot change the result.
    for at, name in sorted(enumerate(table.names), key=lambda pair: pair[1].casefold()):
        given = [cell for cell in table.cells(at) if not is_missing(cell)]
        n_numbers = sum(is_number(cell) or bool(_DRESSED.fullmatch(cell)) for cell in given)
        is_numeric = len(given) - n_numbers < min(n_numbers, 2 + MOST_SLIPS * len(given))
        if name and at not in structure and is_numeric:
            numeric[at] = table.numbers(at)
    if not numeric:
        raise InputError(
            f"{table.path} has no column of numbers among {', '.join(table.names)}. Columns are "
            "separated by commas, semicolons or tabs."
        )
    labels = _labels(table.names)
    measured = {at: v for at, v in numeric.items() if at not in labels and _is_measured(v, parents)}
    chosen = measured or numeric
    note = f"Using the columns {', '.join(table.names[at] for at in chosen)}"
    if left_out := [table.names[at] for at in numeric if at not in chosen]:
        note += f", but not {', '.join(left_out)} (ids, earlier results, constant or only rising)"
    logger.info("%s. Choose others with --columns.", note)
    return chosen


def _labels(names: list[str]) -> set[int]:
    results = [at for at in range(len(names)) if _RESULT.fullmatch(",".join(names[at : at + 2]))]
    ids = [at for at, name in enumerate(names) if _ID.fullmatch(name)]
    return {*ids, *results, *(at + 1 for at in results)}


def _is_measured(values: Array, parents: Array) -> bool:
    down_the_table, down_the_trees = np.diff(values), (values - values[parents])[parents >= 0]
    rises = [len(s) >= FEWEST_RISES and (s > 0).all() for s in (down_the_table, down_the_trees)]
    return bool(np.nanmax(values) > np.nanmin(values) and not any(rises))
