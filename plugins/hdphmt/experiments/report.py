"""The files of a result folder: tables, provenance, figures and the page that shows them."""

import json
import logging
import platform
import re
from collections.abc import Iterator, Sequence
from html import escape
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import hdphmt.plots as plots
from hdphmt.experiments import tables
from hdphmt.experiments.cell import text_of
from hdphmt.experiments.plan import Curve, Experiment, comparisons
from hdphmt.experiments.provenance import without_folders
from hdphmt.experiments.tables import Group, Result, describe_point, label, slug, write_text
from hdphmt.experiments.trial import WHOLE
from hdphmt.plots.canvas import save_figure
from hdphmt_core.runtime.registry import registry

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


def versions() -> dict[str, str]:
    """Of Python, the libraries that compute, and the plugins."""
    found = {"python": platform.python_version()}
    found |= {name: one.version for name in LIBRARIES for one in distributions(name=name)}
    entries = registry().entries.values()
    return found | {one.distribution: one.version or "" for one in entries if one.distribution}


def write_results(
    folder: Path, experiment: Experiment, results: Sequence[Result], failures: dict[str, str]
) -> list[dict[str, Any]]:
    rows, groups = tables.metric_rows(results), tables.over_seeds(results)
    overall = tables.summary(groups, experiment.published, per_item=False)
    differences = tables.paired_differences(experiment, groups)
    resolved = [
        {"key": cell.key, "coordinates": cell.coordinates, "config": cell.config}
        for cell in experiment.cells
    ]
    markdown = tables.as_markdown(overall) if overall else ""
    if differences:
        markdown += f"\n{DIFFERENCES}:\n\n{tables.as_markdown(differences)}"
    write_text(folder / "metrics.csv", tables.as_csv(rows))
    write_text(folder / "summary.md", markdown)
    write_text(folder / "summary.tex", tables.as_latex(overall) if overall else "")
    for name, content in {"metrics": rows, "config": resolved}.items():
        write_text(folder / f"{name}.json", _strict_json(content))

    _remove_summary_figures(folder)
    shown: list[tuple[str, str]] = []
    for number, (caption, figure) in enumerate(_summary_figures(experiment, groups), 1):
        shown.append((caption, stem := f"figures/summary-{number}-{slug(caption)}"))
        for suffix in FIGURE_FORMATS:
            save_figure(figure, folder / f"{stem}.{suffix}")
    for result in results:
        shown += [
            (f"{title} ({result.cell.label})", stem) for title, stem in result.figures.items()
        ]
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
        "Summary: mean ± deviation over seeds": _table(overall),
        DIFFERENCES: _table(differences),
        "Figures": "\n".join(_figure(*pair) for pair in shown),
        "By picture or category": _table(
            tables.summary(groups, experiment.published, per_item=True)
        ),
        "Versions": _table([versions()]),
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
            shares = np.triu((rates := counts / counts.sum(axis=1, keepdims=True)) + rates.T, 1)
            if shares.any():
                pair = (
                    group.items[1 + at] for at in np.unravel_index(shares.argmax(), shares.shape)
                )
                caption += f". Most confused: {' and '.join(pair)}"
            yield caption, plots.confusion_matrix(counts, group.items[1:])


def _lines(
    curve: Curve, groups: Sequence[Group], published: Sequence[dict[str, Any]]
) -> dict[str, list[tuple[Any, list[float]]]]:
    """A line for each combination of the other keys that vary, with a value for each seed."""
    varying = {
        key
        for key in (groups[0].coordinates if groups else ())
        if len({text_of(group.coordinates[key]) for group in groups}) > 1
    }
    lines: dict[str, list[tuple[Any, list[float]]]] = {}
    for group in groups:
        others = {
            key: value for key, value in group.coordinates.items() if key in varying - {curve.x}
        }
        for item in group.items[1:] if curve.per_item else [WHOLE]:
            if values := group.values(item, curve.y):
                name = ", ".join(filter(None, [item, describe_point(others)]))
                x = group.coordinates[curve.x]
                x = x if type(x) in (int, float) else text_of(x)
                lines.setdefault(name, []).append((x, values))
                if (figure := tables.published_figure(published, group, item, curve.y)) is not None:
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


def _table(rows: Sequence[dict[str, str]]) -> str:
    columns = tables.columns_of(rows)
    head = "".join(f"<th>{escape(column)}</th>" for column in columns)
    cells = (
        "".join(f"<td>{escape(row.get(column, ''))}</td>" for column in columns) for row in rows
    )
    body = "\n".join(f"<tr>{line}</tr>" for line in cells)
    return f"<table><tr>{head}</tr>\n{body}</table>" if rows else ""


def _figure(caption: str, stem: str) -> str:
    caption, stem = escape(caption), escape(stem)
    below = f'<figcaption>{caption} <a href="{stem}.pdf">PDF</a></figcaption>'
    return f'<figure><img src="{stem}.png" alt="{caption}">{below}</figure>'
