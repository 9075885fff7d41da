"""An experiment's results as tables, with its keys and metrics in the words of a paper."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from hdphmt.experiments.cell import Cell, label_of, text_of
from hdphmt.experiments.plan import Experiment, comparisons
from hdphmt.experiments.trial import WHOLE
from hdphmt_core import Array
from hdphmt_core.runtime.files import atomic_write
from hdphmt_plugins.formats.shared import inert

LABELS = {
    "accuracy": "Accuracy (%)",
    "adjusted_rand_index": "Adjusted Rand index",
    "held_out_log_likelihood": "Held-out log-likelihood (nats per node)",
    "input_psnr": "Input PSNR (dB)",
    "n_states": "States in use",
    "psnr": "PSNR (dB)",
    "seconds": "Time (s)",
    "ssim": "SSIM",
    "data.folder": "Pictures",
    "data.sigma": "Noise standard deviation",
    "data.train_images": "Training pictures",
    "data.train_per_category": "Training pictures per category",
    "sampler.alpha": "Concentration alpha",
    "sampler.gamma": "Concentration gamma",
    "sampler.max_states": "Maximum states",
}
# File systems allow 255 bytes, and a character may take four.
MAX_SLUG = 55
# Every difference between cells would show in these, and mean nothing.
UNCOMPARED = ("seconds", "input_psnr")
DECIMALS = {"ssim": 3, "accuracy": 1, "n_states": 1, "seconds": 1, "held_out_log_likelihood": 3}
# What Markdown would read as a tag, a link, a formula or emphasis. Within a word, _ is none.
MARKUP = re.compile(r"[\\|<>\[\]*`&~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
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
    warnings: list[str]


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


def label(key: str) -> str:
    """A key that is not listed is named by its last step, as "Tail index" or "Emission"."""
    words = key.removesuffix(".name").rpartition(".")[2].replace("_", " ")
    return LABELS.get(key, words[:1].upper() + words[1:])


def describe_point(coordinates: Mapping[str, Any]) -> str:
    """Names speak for themselves, and other values follow their key's label."""
    return ", ".join(
        value if isinstance(value, str) else f"{label(key).lower()} {text_of(value)}"
        for key, value in coordinates.items()
    )


def slug(*texts: str) -> str:
    """Part of a file's name that any file system, and LaTeX, takes."""
    return "-".join(re.findall(r"[^\W_]+", " ".join(texts).lower()))[:MAX_SLUG].strip("-")


def _decimals(metric: str) -> int:
    return DECIMALS.get(metric.rpartition(" ")[2], 2)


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
                values, places = group.values(item, metric), _decimals(metric)
                spread = f" ± {np.std(values, ddof=1):.{places}f}" if len(values) > 1 else ""
                row[metric] = f"{np.mean(values):.{places}f}{spread}"
                if any(metric in entry for entry in published):
                    figure = published_figure(published, group, item, metric)
                    row[f"published {metric}"] = "" if figure is None else f"{figure:.{places}f}"
            rows.append(row)
    return rows


def paired_differences(experiment: Experiment, groups: Sequence[Group]) -> list[dict[str, str]]:
    """Each value of a key against its first, all else equal: the mean and its standard error.

    Cells with one seed share their split and their noise. So the pairs are seeds or, if there is
    only one, the pictures or categories.
    """
    by_cell = {id(group.results[0].cell): group for group in groups}
    rows = []
    for key, sets in comparisons([group.results[0].cell for group in groups]):
        for first, *others in ([by_cell[id(cell)] for cell in alike] for alike in sets):
            base = first.coordinates[key]
            if type(base) in (int, float) and any(curve.x == key for curve in experiment.curves):
                continue  # its curve shows it better
            for group in others:
                if found := _differences(group, first):
                    place = {name: text_of(value) for name, value in group.coordinates.items()}
                    rows.append(place | {"minus": label_of({key: base})} | found)
    return rows


def _differences(group: Group, base: Group) -> dict[str, str]:
    ours, theirs = ({r.cell.seed: r.metrics for r in each.results} for each in (group, base))
    seeds = [seed for seed in ours if seed in theirs]
    unit, pairs = "seeds", [(ours[seed][WHOLE], theirs[seed][WHOLE]) for seed in seeds]
    if len(seeds) == 1:
        one, other = ours[seeds[0]], theirs[seeds[0]]
        unit, pairs = "items", [(one[at], other[at]) for at in one if at in other and at != WHOLE]
    if len(pairs) < 2:
        return {}
    row = {"pairs": f"{len(pairs)} {unit}"}
    for metric in pairs[0][0]:
        if metric not in UNCOMPARED and all(metric in side for pair in pairs for side in pair):
            gaps, places = [one[metric] - other[metric] for one, other in pairs], _decimals(metric)
            error = np.std(gaps, ddof=1) / len(gaps) ** 0.5
            row[metric] = f"{np.mean(gaps):+.{places}f} ± {error:.{places}f}"
    return row


def trace_rows(traces: Mapping[str, Mapping[str, Array]]) -> list[dict[str, Any]]:
    """A row for each item, chain and sweep."""
    return [
        {"item": item, "chain": chain, "sweep": sweep + 1}
        | {name: float(values[chain, sweep]) for name, values in trace.items()}
        for item, trace in traces.items()
        if trace
        for chain, sweep in np.ndindex(next(iter(trace.values())).shape)
    ]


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
    lines = [[MARKUP.sub(r"\\\g<0>", " ".join(text.split())) for text in line] for line in lines]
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
