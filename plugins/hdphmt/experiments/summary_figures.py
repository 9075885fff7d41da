"""The figures that span an experiment's cells: curves and confusion matrices."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import hdphmt.plots as plots
from hdphmt.experiments.cell import text_of
from hdphmt.experiments.labels import describe_point, label
from hdphmt.experiments.plan import Curve, Experiment
from hdphmt.experiments.tables import Group, published_figure
from hdphmt.experiments.trial import WHOLE

logger = logging.getLogger("hdphmt")


def summary_figures(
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
                if (figure := published_figure(published, group, item, curve.y)) is not None:
                    lines.setdefault(f"{name} (published)".strip(), []).append((x, [figure]))
    return lines
