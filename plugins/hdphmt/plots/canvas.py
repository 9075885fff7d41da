"""What the plots share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from hdphmt_core import Array, InputError, unknown
from hdphmt_core.runtime.files import atomic_write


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
