"""The files of a result folder: tables, provenance, figures and the page that shows them."""

import json
import logging
import platform
from collections.abc import Iterator, Sequence
from html import escape
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import hdphmt.plots as plots
from hdphmt.experiments import tables
from hdphmt.experiments.cell import label_of, text_of
from hdphmt.experiments.plan import Curve, Experiment
from hdphmt.experiments.tables import Group, Result, write_text
from hdphmt.experiments.trial import WHOLE
from hdphmt.experiments.workers import FIGURE_FORMATS
from hdphmt.plots.canvas import save_figure
from hdphmt_core.registry import registry

LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "PyWavelets", "pyrtools")
STYLE = (
    "body{font:15px system-ui,sans-serif;margin:2em auto;max-width:75em;padding:0 1em}"
    "table{border-collapse:collapse}td,th{padding:.2em .7em;text-align:right}"
    "th{border-bottom:1px solid}tr:nth-child(even){background:#f2f2f2}"
    "figure{display:inline-block;margin:1em}img{max-width:100%}pre{white-space:pre-wrap}"
)

logger = logging.getLogger("hdphmt")


def write_results(
    folder: Path, experiment: Experiment, results: Sequence[Result], failures: dict[str, str]
) -> list[dict[str, Any]]:
    rows, groups = tables.metric_rows(results), tables.over_seeds(results)
    overall = tables.summary(groups, experiment.published, per_item=False)
    versions = {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
    versions |= {
        e.distribution: e.version or "" for e in registry().entries.values() if e.distribution
    }
    resolved = [
        {"key": cell.key, "coordinates": cell.coordinates, "config": cell.resolved()}
        for cell in experiment.cells
    ]
    write_text(folder / "metrics.csv", tables.as_csv(rows))
    write_text(folder / "summary.md", tables.as_markdown(overall) if overall else "")
    for name, content in {"metrics": rows, "config": resolved, "versions": versions}.items():
        write_text(folder / f"{name}.json", _strict_json(content))

    shown = []
    for number, (caption, figure) in enumerate(_figures(experiment, groups)):
        for suffix in FIGURE_FORMATS:
            save_figure(figure, folder / f"figures/summary-{number}.{suffix}")
        shown.append((caption, f"figures/summary-{number}"))
    for result in results:
        shown += [
            (f"{title} ({result.cell.label})", stem) for title, stem in result.figures.items()
        ]
    failed = [
        f"{cell.label}: {failures[cell.key]}" for cell in experiment.cells if cell.key in failures
    ]
    sections = {
        "Failed cells": "".join(f"<pre>{escape(text)}</pre>" for text in failed),
        "Summary: mean ± deviation over seeds": _table(overall),
        "Figures": "\n".join(_figure(*pair) for pair in shown),
        "By picture or category": _table(
            tables.summary(groups, experiment.published, per_item=True)
        ),
        "Versions": _table([versions]),
    }
    title = escape(experiment.title)
    body = "\n".join(f"<h2>{name}</h2>\n{content}" for name, content in sections.items() if content)
    head = f'<!doctype html><meta charset="utf-8"><title>{title}</title><style>{STYLE}</style>'
    write_text(folder / "report.html", f"{head}\n<h1>{title}</h1>\n{body}\n")
    return rows


def _strict_json(content: Any) -> str:
    """With null for NaN and infinity, which JSON lacks."""
    plain = json.loads(json.dumps(content, default=str), parse_constant=lambda _: None)
    return json.dumps(plain, indent=1)


def _figures(experiment: Experiment, groups: Sequence[Group]) -> Iterator[tuple[str, Figure]]:
    for curve in experiment.curves:
        if lines := _lines(curve, groups, experiment.published):
            yield f"{curve.y} against {curve.x}", plots.curves(lines, curve.x, curve.y, curve.log_x)
        else:
            logger.warning("No curve of %s: no cell measured it.", curve.y)
    for group in groups:
        if group.results[0].confusion:
            counts = np.sum([np.array(result.confusion) for result in group.results], axis=0)
            caption = f"Confusion matrix, in % of each row. {label_of(group.coordinates)}"
            yield caption, plots.confusion_matrix(counts, group.items[1:])


def _lines(
    curve: Curve, groups: Sequence[Group], published: Sequence[dict[str, Any]]
) -> dict[str, list[tuple[Any, float]]]:
    """A line for each combination of the other keys that vary."""
    varying = {
        key
        for key in (groups[0].coordinates if groups else ())
        if len({text_of(group.coordinates[key]) for group in groups}) > 1
    }
    lines: dict[str, list[tuple[Any, float]]] = {}
    for group in groups:
        others = {
            key: value for key, value in group.coordinates.items() if key in varying - {curve.x}
        }
        for item in group.items[1:] if curve.per_item else [WHOLE]:
            if values := group.values(item, curve.y):
                words = [v if isinstance(v, str) else label_of({k: v}) for k, v in others.items()]
                name, x = ", ".join(filter(None, [item, *words])), group.coordinates[curve.x]
                x = x if isinstance(x, int | float) else text_of(x)
                lines.setdefault(name, []).append((x, float(np.mean(values))))
                if (figure := tables.published_figure(published, group, item, curve.y)) is not None:
                    lines.setdefault(f"{name} (published)", []).append((x, figure))
    return lines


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
