"""The files of a result folder: tables in the words of a paper, figures, and the page of both."""

import csv
import io
import json
import logging
import platform
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from matplotlib.figure import Figure

from hdphmt import plots
from hdphmt.experiments.plan import Cell, Curve, Experiment, comparisons, label_of, text_of
from hdphmt.experiments.trial import WHOLE, without_folders
from hdphmt.plots.canvas import save_figure
from hdphmt_core import Array
from hdphmt_core.runtime.files import atomic_write
from hdphmt_core.runtime.registry import registry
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

FIGURE_FORMATS = ("png", "pdf")
LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "PyWavelets", "pyrtools")
DIFFERENCES = "Paired differences: mean ± standard error"
STYLE = (
    "body{font:15px system-ui,sans-serif;margin:2em auto;max-width:75em;padding:0 1em}"
    "table{border-collapse:collapse}td,th{padding:.2em .7em;text-align:right}"
    "th{border-bottom:1px solid}tr:nth-child(even){background:#f2f2f2}"
    "figure{display:inline-block;margin:1em}img{max-width:100%}pre{white-space:pre-wrap}"
)

logger = logging.getLogger("hdphmt")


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


def _as_lines(rows: Sequence[dict[str, Any]]) -> list[list[Any]]:
    """The headings, and then each row's entries, empty where it has none."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    return [columns, *([row.get(column, "") for column in columns] for row in rows)]


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    def entry(value: Any) -> Any:
        return value if isinstance(value, int | float) else inert(text_of(value))

    text = io.StringIO()
    csv.writer(text).writerows(map(entry, line) for line in _as_lines(rows))
    return text.getvalue()


def as_markdown(rows: Sequence[dict[str, str]]) -> str:
    def entry(text: str) -> str:
        return MARKUP.sub(r"\\\g<0>", " ".join(text.split()))

    lines = [list(map(entry, line)) for line in _as_lines(rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def as_latex(rows: Sequence[dict[str, str]]) -> str:
    """A `tabular` for the package booktabs."""

    def line(entries: Iterable[str]) -> str:
        return " & ".join(" ".join(text.split()).translate(LATEX) for text in entries) + r" \\"

    columns, *body = _as_lines(rows)
    numeric = (re.fullmatch(r"[-\d.± ]*", "".join(column)) for column in zip(*body, strict=True))
    lines = [
        rf"\begin{{tabular}}{{{''.join('r' if each else 'l' for each in numeric)}}}",
        r"\toprule",
        line("Published" if key.startswith("published ") else label(key) for key in columns),
        r"\midrule",
        *map(line, body),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def as_html(rows: Sequence[dict[str, str]]) -> str:
    def line(tag: str, entries: Iterable[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in entries)

    columns, *lines = _as_lines(rows)
    body = "\n".join(f"<tr>{line('td', entries)}</tr>" for entries in lines)
    return f"<table><tr>{line('th', columns)}</tr>\n{body}</table>" if rows else ""


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as temporary:
        temporary.write_bytes(text.encode(errors="backslashreplace"))


def versions() -> dict[str, str]:
    """Of Python, the libraries that compute, and the plugins."""
    found = {"python": platform.python_version()}
    found |= {name: one.version for name in LIBRARIES for one in distributions(name=name)}
    entries = registry().entries.values()
    return found | {one.distribution: one.version or "" for one in entries if one.distribution}


def write_results(
    folder: Path, experiment: Experiment, results: Sequence[Result], failures: dict[str, str]
) -> list[dict[str, Any]]:
    rows, groups = metric_rows(results), over_seeds(results)
    overall = summary(groups, experiment.published, per_item=False)
    differences = paired_differences(experiment, groups)
    resolved = [
        {"key": cell.key, "coordinates": cell.coordinates, "config": cell.config}
        for cell in experiment.cells
    ]
    markdown = as_markdown(overall) if overall else ""
    if differences:
        markdown += f"\n{DIFFERENCES}:\n\n{as_markdown(differences)}"
    write_text(folder / "metrics.csv", as_csv(rows))
    write_text(folder / "summary.md", markdown)
    write_text(folder / "summary.tex", as_latex(overall) if overall else "")
    for name, content in {"metrics": rows, "config": resolved}.items():
        write_text(folder / f"{name}.json", _strict_json(content))

    _remove_summary_figures(folder)
    shown: list[tuple[str, str]] = []
    for number, (caption, figure) in enumerate(_summary_figures(experiment, groups), 1):
        shown.append((caption, stem := f"figures/summary-{number}-{slug(caption)}"))
        save_in_all_formats(figure, folder / stem)
    for result in results:
        for title, stem in result.figures.items():
            shown.append((f"{title} ({result.cell.label})", stem))
    failed = [
        f"{cell.label}: {without_folders(failures[cell.key], cell.roots)}"
        for cell in experiment.cells
        if cell.key in failures
    ]
    warnings = [f"{result.cell.label}: {text}" for result in results for text in result.warnings]
    warnings += _ineffective_keys(results)
    for warning in warnings:
        logger.warning("%s", warning)
    sections = {
        "Warnings": "".join(f"<p>{escape(text)}</p>" for text in warnings),
        "Failed cells": "".join(f"<pre>{escape(text)}</pre>" for text in failed),
        "Summary: mean ± deviation over seeds": as_html(overall),
        DIFFERENCES: as_html(differences),
        "Figures": "\n".join(_figure(*pair) for pair in shown),
        "By picture or category": as_html(summary(groups, experiment.published, per_item=True)),
        "Versions": as_html([versions()]),
    }
    title = escape(experiment.title)
    body = "\n".join(f"<h2>{name}</h2>\n{content}" for name, content in sections.items() if content)
    head = f'<!doctype html><meta charset="utf-8"><title>{title}</title><style>{STYLE}</style>'
    write_text(folder / "report.html", f"{head}\n<h1>{title}</h1>\n{body}\n")
    return rows


def _ineffective_keys(results: Sequence[Result]) -> list[str]:
    """A sentence for each key that changed no figure, though no part said that it would not."""
    figures = {
        result.cell.key: [
            {name: value for name, value in row.items() if name != "seconds"}
            for row in result.metrics.values()
        ]
        for result in results
    }
    return [
        f"Every value of {key} gave exactly the same figures. The chosen parts may ignore it."
        for key, sets in comparisons([result.cell for result in results])
        if all(figures[cell.key] == figures[alike[0].key] for alike in sets for cell in alike)
    ]


def _summary_figures(
    experiment: Experiment, groups: Sequence[Group]
) -> Iterator[tuple[str, Figure]]:
    """Each with its caption."""
    for curve in experiment.curves:
        if lines := _lines(curve, groups, experiment.published):
            x_label, y_label = curve.x_label or label(curve.x), curve.y_label or label(curve.y)
            figure = plots.curves(lines, x_label, y_label, curve.log_x)
            yield f"{y_label} against {x_label}", figure
        else:
            logger.warning("No curve of %s: no cell measured it.", curve.y)
    for group in groups:
        if group.results[0].confusion:
            counts = np.sum([np.array(result.confusion) for result in group.results], axis=0)
            caption = ": ".join(filter(None, ["Confusion", describe_point(group.coordinates)]))
            names, rates = group.items[1:], counts / counts.sum(axis=1, keepdims=True)
            if (mutual := np.triu(rates + rates.T, 1)).any():
                first, second = np.unravel_index(mutual.argmax(), mutual.shape)
                caption += f". Most confused: {names[first]} and {names[second]}"
            yield caption, plots.confusion_matrix(counts, names)


def _lines(
    curve: Curve, groups: Sequence[Group], published: Sequence[dict[str, Any]]
) -> dict[str, list[tuple[Any, list[float]]]]:
    """A line for each combination of the other keys that vary, with a value for each seed."""
    keys = groups[0].coordinates.keys() - {curve.x} if groups else set()
    varying = {key for key in keys if len({text_of(one.coordinates[key]) for one in groups}) > 1}
    lines: dict[str, list[tuple[Any, list[float]]]] = {}
    for group in groups:
        others = {key: value for key, value in group.coordinates.items() if key in varying}
        for item in group.items[1:] if curve.per_item else [WHOLE]:
            if values := group.values(item, curve.y):
                name = ", ".join(filter(None, [item, describe_point(others)]))
                x = group.coordinates[curve.x]
                x = x if type(x) in (int, float) else text_of(x)
                lines.setdefault(name, []).append((x, values))
                if (figure := published_figure(published, group, item, curve.y)) is not None:
                    lines.setdefault(f"{name} (published)".strip(), []).append((x, [figure]))
    return lines


def _strict_json(content: Any) -> str:
    """With null for NaN and infinity, which JSON lacks."""
    plain = json.loads(json.dumps(content, default=str), parse_constant=lambda _: None)
    return json.dumps(plain, indent=1)


def _remove_summary_figures(folder: Path) -> None:
    """Those of the last report, which would be taken for this one's if their names differ."""
    page = folder / "report.html"
    text = page.read_text("utf-8", "replace") if page.exists() else ""
    for stem in re.findall(r'<img src="(figures/summary-[\w-]+)\.png"', text):
        for suffix in FIGURE_FORMATS:
            (folder / f"{stem}.{suffix}").unlink(missing_ok=True)


def save_in_all_formats(figure: Figure, stem: Path) -> None:
    for suffix in FIGURE_FORMATS:
        save_figure(figure, stem.with_name(f"{stem.name}.{suffix}"))
        figure.set_layout_engine("none")  # laying it out again would take as long as drawing it


def _figure(caption: str, stem: str) -> str:
    caption, stem = escape(caption), escape(stem)
    below = f'<figcaption>{caption} <a href="{stem}.pdf">PDF</a></figcaption>'
    return f'<figure><img src="{stem}.png" alt="{caption}">{below}</figure>'
