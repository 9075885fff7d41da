"""Plots of measured results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from hdphmt.plots.canvas import literal, panels

MARKERS = "os^vDx+"


def curves(
    lines: Mapping[str, Sequence[tuple[Any, float]]],
    x_label: str,
    y_label: str,
    log_x: bool = False,
) -> Figure:
    """Named lines, each a list of (x, y) points. An x may be a number or a name."""
    figure, ((axes,),) = panels(1, 1, 8.0, 4.2)
    handles = []
    for number, points in enumerate(lines.values()):
        named = any(isinstance(x, str) for x, _ in points)
        x, y = zip(
            *([(literal(x), y) for x, y in points] if named else sorted(points)), strict=True
        )
        handles += axes.plot(x, y, marker=MARKERS[number % len(MARKERS)], markersize=4)
    if log_x and not any(isinstance(x, str) for points in lines.values() for x, _ in points):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xticks(sorted({x for points in lines.values() for x, _ in points}))
        axes.minorticks_off()
    axes.set(xlabel=literal(x_label), ylabel=literal(y_label))
    axes.grid(alpha=0.3)
    if any(lines):
        figure.legend(
            handles, list(map(literal, lines)), fontsize="small", loc="outside right upper"
        )
    return figure


def confusion_matrix(counts: ArrayLike, names: Sequence[object]) -> Figure:
    """`counts[true, predicted]` as percentages of each row (journal Figs. 21 and 22)."""
    table = np.asarray(counts, float)
    shares = 100 * table / np.maximum(table.sum(axis=1, keepdims=True), 1)
    side = 2.2 + 0.3 * len(names)
    figure, ((axes,),) = panels(1, 1, side, side)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    for (row, column), share in np.ndenumerate(shares):
        if share >= 0.5:
            colour = "white" if share > 50 else "black"
            axes.text(column, row, f"{share:.0f}", ha="center", va="center", color=colour, size=8)
    axes.set_xticks(range(len(names)), map(literal, names), rotation=45, ha="right")
    axes.set_yticks(range(len(names)), map(literal, names))
    axes.set(
        xlabel="predicted", ylabel="true", title=f"Mean accuracy {shares.diagonal().mean():.1f}%"
    )
    return figure
