"""An experiment's results as tables."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from hdphmt._spreadsheet import inert
from hdphmt.experiments.cell import Cell, label_of, text_of
from hdphmt.experiments.labels import label
from hdphmt.experiments.trial import WHOLE
from hdphmt_core.runtime.files import atomic_write

DECIMALS = {"ssim": 3, "accuracy": 1, "n_states": 1, "seconds": 1, "held_out_log_likelihood": 3}
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$"}
    | {"[": "{[}", "*": "{*}"}  # at a line's start, these would join the break before it
)


@attrs.frozen(eq=False)
class Result:
    """A finished cell. `figures` maps titles to files in the result folder, less their suffix."""

    cell: Cell
    metrics: dict[str, dict[str, float]]
    confusion: list[list[int]] | None
    figures: dict[str, str]


@attrs.frozen(eq=False)
class Group:
    """Results that differ only in their seed."""

    coordinates: dict[str, Any]
    results: list[Result]

    @property
    def items(self) -> list[str]:
        return list(self.results[0].metrics)

    def values(self, item: str, metric: str) -> list[float]:
        rows = [result.metrics.get(item, {}) for result in self.results]
        return [row[metric] for row in rows if metric in row]


def over_seeds(results: Iterable[Result]) -> list[Group]:
    groups: dict[str, Group] = {}
    for result in results:
        place = {key: value for key, value in result.cell.coordinates.items() if key != "seed"}
        groups.setdefault(label_of(place), Group(place, [])).results.append(result)
    return list(groups.values())


def metric_rows(results: Iterable[Result]) -> list[dict[str, Any]]:
    """A row for each cell and item. The item is empty in the row of a whole cell."""
    return [
        {**result.cell.coordinates, "seed": result.cell.seed, "item": item, **metrics}
        for result in results
        for item, metrics in result.metrics.items()
    ]


def summary(
    groups: Sequence[Group], published: Sequence[dict[str, Any]], per_item: bool
) -> list[dict[str, str]]:
    """Means and deviations over seeds, each beside its published figure."""
    rows = []
    for group in groups:
        for item in group.items[1:] if per_item else [WHOLE]:
            row = {key: text_of(value) for key, value in group.coordinates.items()}
            row |= {"item": item} if per_item else {}
            for metric in group.results[0].metrics[item]:
                values, places = group.values(item, metric), DECIMALS.get(metric, 2)
                spread = f" ± {np.std(values, ddof=1):.{places}f}" if len(values) > 1 else ""
                row[metric] = f"{np.mean(values):.{places}f}{spread}"
                if any(metric in entry for entry in published):
                    figure = published_figure(published, group, item, metric)
                    row[f"published {metric}"] = "" if figure is None else f"{figure:.{places}f}"
            rows.append(row)
    return rows


def published_figure(
    published: Sequence[dict[str, Any]], group: Group, item: str, metric: str
) -> float | None:
    """For a whole cell, figures by item are averaged if every item has one."""
    for entry in published:
        where = entry.get("where", {})
        if metric in entry and all(group.coordinates.get(key) == where[key] for key in where):
            figures = entry[metric] if isinstance(entry[metric], dict) else {WHOLE: entry[metric]}
            wanted = group.items[1:] if item == WHOLE and WHOLE not in figures else [item]
            if wanted and all(name in figures for name in wanted):
                return float(np.mean([figures[name] for name in wanted]))
    return None


def columns_of(rows: Sequence[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    def cell(value: Any) -> Any:
        return value if isinstance(value, int | float) else inert(text_of(value))

    text, columns = io.StringIO(), columns_of(rows)
    cells = ([row.get(column, "") for column in columns] for row in rows)
    csv.writer(text).writerows(map(cell, line) for line in (columns, *cells))
    return text.getvalue()


def as_markdown(rows: Sequence[dict[str, str]]) -> str:
    columns = columns_of(rows)
    lines = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    lines = [[" ".join(text.replace("|", r"\|").split()) for text in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def as_latex(rows: Sequence[dict[str, str]]) -> str:
    """A `tabular` for the package booktabs."""

    def heading(column: str) -> str:
        return "Published" if column.startswith("published ") else label(column)

    def line(cells: Iterable[str]) -> str:
        return " & ".join(" ".join(cell.split()).translate(LATEX) for cell in cells) + r" \\"

    columns = columns_of(rows)
    numeric = (all(re.fullmatch(r"[-\d.± ]*", row.get(c, "")) for row in rows) for c in columns)
    lines = [
        rf"\begin{{tabular}}{{{''.join('r' if each else 'l' for each in numeric)}}}",
        r"\toprule",
        line(map(heading, columns)),
        r"\midrule",
        *(line(row.get(column, "") for column in columns) for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as temporary:
        temporary.write_bytes(text.encode(errors="backslashreplace"))
