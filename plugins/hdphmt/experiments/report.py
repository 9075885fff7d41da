"""The files of a result folder: tables, provenance, figures and the page that shows them."""

import json
import logging
import platform
import re
from collections.abc import Sequence
from html import escape
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from hdphmt.experiments import tables
from hdphmt.experiments.ablation import idle_keys
from hdphmt.experiments.labels import slug
from hdphmt.experiments.plan import Experiment
from hdphmt.experiments.summary_figures import summary_figures
from hdphmt.experiments.tables import Result, write_text
from hdphmt.experiments.workers import FIGURE_FORMATS
from hdphmt.plots.canvas import save_figure
from hdphmt_core.runtime.registry import registry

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
    versions = {"python": platform.python_version()}
    versions |= {name: found.version for name in LIBRARIES for found in distributions(name=name)}
    versions |= {
        e.distribution: e.version or "" for e in registry().entries.values() if e.distribution
    }
    resolved = [
        {"key": cell.key, "coordinates": cell.coordinates, "config": cell.resolved()}
        for cell in experiment.cells
    ]
    write_text(folder / "metrics.csv", tables.as_csv(rows))
    write_text(folder / "summary.md", tables.as_markdown(overall) if overall else "")
    write_text(folder / "summary.tex", tables.as_latex(overall) if overall else "")
    for name, content in {"metrics": rows, "config": resolved, "versions": versions}.items():
        write_text(folder / f"{name}.json", _strict_json(content))

    _remove_summary_figures(folder)
    shown: list[tuple[str, str]] = []
    for number, (caption, figure) in enumerate(summary_figures(experiment, groups), 1):
        shown.append((caption, stem := f"figures/summary-{number}-{slug(caption)}"))
        for suffix in FIGURE_FORMATS:
            save_figure(figure, folder / f"{stem}.{suffix}")
    for result in results:
        shown += [
            (f"{title} ({result.cell.label})", stem) for title, stem in result.figures.items()
        ]
    failed = [
        f"{cell.label}: {failures[cell.key]}" for cell in experiment.cells if cell.key in failures
    ]
    for warning in (warnings := idle_keys(results)):
        logger.warning("%s", warning)
    sections = {
        "Warnings": "".join(f"<p>{escape(text)}</p>" for text in warnings),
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
