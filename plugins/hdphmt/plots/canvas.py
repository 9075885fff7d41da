"""What all figures share, and the general ones: pictures, curves and confusion matrices."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from hdphmt_core import Array, InputError, unknown
from hdphmt_core.runtime.files import atomic_write

MARKERS = "os^vDx+"


class _PaperFigure(Figure):
    """Embeds TrueType fonts, since publishers refuse matplotlib's default of Type 3."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*arguments, **options)


def panels(
    rows: int, columns: int, width: float = 3.2, height: float = 2.8
) -> tuple[Figure, Array]:
    """A figure with (rows, columns) axes, each of this size in inches. It needs no screen."""
    figure = _PaperFigure(figsize=(columns * width, rows * height), layout="constrained", dpi=120)
    return figure, figure.subplots(rows, columns, squeeze=False)


def literal(text: object) -> str:
    """Users' text, kept from being read as a formula."""
    return str(text).replace("$", r"\$")


def show_picture(axes: Axes, picture: Array, title: str, span: tuple[float, float]) -> None:
    axes.imshow(picture, cmap="gray", vmin=span[0], vmax=span[1])
    axes.set_title(literal(title), fontsize="medium")
    axes.set_axis_off()


def pictures(titled: Mapping[str, Array]) -> Figure:
    """Grey pictures side by side, all on the first one's scale.

    Parameters
    ----------
    titled : dict
        Arrays (H, W) by title.

    Returns
    -------
    matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> import numpy as np
    >>> figure = pictures({"Before": np.eye(8), "After": np.eye(8) / 2})
    """
    figure, axes = panels(1, len(titled), 3.6, 3.9)
    first = next(iter(titled.values()))
    for panel, (title, picture) in zip(axes.flat, titled.items(), strict=True):
        show_picture(panel, picture, title, (first.min(), first.max()))
    figure.colorbar(axes[0, 0].images[0], ax=axes, label="Intensity", shrink=0.8)
    return figure


def check_figure_format(path: Path) -> None:
    formats = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise InputError(f"{path}: {unknown('picture format', path.suffix[1:], formats)}")


def save_figure(figure: Figure, path: Path) -> None:
    """In the format of the path's extension."""
    check_figure_format(path)
    with atomic_write(path) as temporary:
        figure.savefig(temporary)


def curves(
    lines: Mapping[str, Sequence[tuple[Any, ArrayLike]]],
    x_label: str,
    y_label: str,
    log_x: bool = False,
) -> Figure:
    """Named lines, with error bars where a point was measured more than once.

    Parameters
    ----------
    lines : dict
        By name, a list of (x, y). An x is a number or a name. A y is a number, or several, of which
        the mean and the standard deviation are drawn.
    x_label, y_label : str
        Of the axes.
    log_x : bool
        Whether x is on a log scale.

    Returns
    -------
    matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> figure = curves({"tree": [(10, [34.1, 34.3]), (25, [29.7, 29.9])]}, "Sigma", "PSNR (dB)")
    """
    figure, ((axes,),) = panels(1, 1, 7.0 if any(lines) else 5.0, 3.6)
    has_bars = False
    named = any(isinstance(x, str) for points in lines.values() for x, _ in points)
    for number, points in enumerate(lines.values()):
        ordered = points if named else sorted(points, key=lambda point: point[0])
        repeats = [np.asarray(y) for _, y in ordered]
        bars = np.array([np.std(y, ddof=1) if np.size(y) > 1 else np.nan for y in repeats])
        has_bars |= bool(np.isfinite(bars).any())
        axes.errorbar(
            [literal(x) if named else x for x, _ in ordered],
            [np.mean(y) for y in repeats],
            bars if np.isfinite(bars).any() else None,
            marker=MARKERS[number % len(MARKERS)],
            markersize=5,
            capsize=3,
            linestyle="" if named else "-",  # nothing lies between two names
        )
    if named:
        axes.margins(x=0.25)
    if has_bars:
        axes.set_title("Mean ± standard deviation", loc="right", fontsize="small")
    if log_x and not named:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xticks(sorted({x for points in lines.values() for x, _ in points}))
        axes.minorticks_off()
    axes.set(xlabel=literal(x_label), ylabel=literal(y_label))
    axes.grid(alpha=0.3)
    if any(lines):
        labels = list(map(literal, lines))
        figure.legend(axes.containers, labels, fontsize="small", loc="outside right upper")
    return figure


def confusion_matrix(counts: ArrayLike, names: Sequence[object]) -> Figure:
    """`counts[true, predicted]` as percentages of each row (journal Figs. 21 and 22).

    Parameters
    ----------
    counts : array_like of shape (C, C)
        True categories in rows, predicted ones in columns.
    names : list
        The categories.

    Returns
    -------
    matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> figure = confusion_matrix([[9, 1], [2, 8]], ["coast", "forest"])
    """
    table = np.asarray(counts, float)
    shares = 100 * table / np.maximum(table.sum(axis=1, keepdims=True), 1)
    side = 2.2 + 0.3 * len(names)
    figure, ((axes,),) = panels(1, 1, side + 0.8, side)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="nearest")
    figure.colorbar(image, ax=axes, label="Share of the true category (%)", shrink=0.8)
    for (row, column), share in np.ndenumerate(shares):
        if share >= 0.5:
            colour = "white" if share > 50 else "black"
            axes.text(column, row, f"{share:.0f}", ha="center", va="center", color=colour, size=8)
    axes.set_xticks(range(len(names)), map(literal, names), rotation=45, ha="right")
    axes.set_yticks(range(len(names)), map(literal, names))
    title = f"Mean accuracy {shares.diagonal().mean():.1f}%"
    axes.set(xlabel="Predicted", ylabel="True", title=title)
    return figure
