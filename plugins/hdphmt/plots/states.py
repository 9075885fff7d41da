"""A fitted model's states at a glance, and sequences and trees coloured by them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from hdphmt._forests import as_forest, as_values, column_names
from hdphmt.plots.canvas import literal, panels
from hdphmt_core import Array, Draw, Fit, Forest, InputError

if TYPE_CHECKING:
    from hdphmt._estimators.hdphmt import HDPHMT

MAX_TILES = 64
FAINTEST_TRANSITION = 1e-4

# More than these could not be read, so the first columns and the largest trees are drawn.
MAX_COLUMNS = 8
MAX_TREES = 60
MAX_LEGEND_ROWS = 20


def model_summary(model: "Fit | HDPHMT") -> Figure:
    """The last draw's states, most common first, their transitions, and the training trace.

    Parameters
    ----------
    model : HDPHMT or Fit
        A fitted model.

    Returns
    -------
    matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> import hdphmt
    >>> figure = model_summary(hdphmt.HDPHMT(sweeps=8).fit([0, 0.1, 0.2, 9, 9.1, 9.3] * 5))
    """
    if not isinstance(model, Fit) and not hasattr(type(model), "draws_"):
        raise InputError("give an HDPHMT or a Fit. `hdphmt inspect FILE -o` draws other models.")
    fit = model if isinstance(model, Fit) else Fit(model.draws_, model.trace_)
    draw = fit.draws[-1]
    amounts = draw.counts.occupancy if draw.counts else draw.state_weights
    shares = amounts / amounts.sum()
    order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    traced = [name for name in ("log_likelihood", "n_states") if name in fit.trace]
    n_panels = 2 + len(draw.parameters) + len(traced)
    figure, grid = panels(-(-n_panels // 3), 3, 4.0, 3.4)
    axes = iter(grid.flat)

    panel = next(axes)
    panel.bar(range(len(order)), shares[order], width=1)
    panel.set(title="Share of nodes", xlabel="state, most common first")
    for name, values in draw.parameters.items():
        _show_parameter(next(axes), name, values[order])
    _show_transitions(next(axes), draw, order)
    for name in traced:
        panel, trace = next(axes), fit.trace[name]
        panel.plot(np.arange(1, trace.shape[1] + 1), trace.T)
        panel.set(title=name.replace("_", " "), xlabel="sweep")
    for unused in axes:
        unused.set_axis_off()
    return figure


def _show_parameter(axes: Axes, name: str, values: Array) -> None:
    if values.ndim == 3 and min(values.shape[1:]) > 1:
        tiles = values[:MAX_TILES] / np.abs(values[:MAX_TILES]).max(axis=(1, 2), keepdims=True)
        side = int(np.ceil(np.sqrt(len(tiles))))
        spaced = np.pad(tiles, [(0, side**2 - len(tiles)), (0, 1), (0, 1)], constant_values=np.nan)
        mosaic = np.hstack(list(np.hstack(list(spaced.reshape(side, side, *spaced.shape[1:])))))
        axes.imshow(mosaic, cmap="coolwarm", vmin=-1, vmax=1, interpolation="nearest")
        axes.set_title(f"{literal(name)} of {len(tiles)} states, each rescaled")
        axes.set_axis_off()
    else:
        shown = axes.imshow(values.reshape(len(values), -1), aspect="auto", interpolation="nearest")
        axes.figure.colorbar(shown, ax=axes)
        axes.set(title=literal(name), ylabel="state")


def _show_transitions(axes: Axes, draw: Draw, order: Array) -> None:
    if len(draw.transitions.child):
        matrix = draw.transitions.child.mean(axis=0)[np.ix_(order, order)]
        axes.set(title="Transitions, mean over directions", xlabel="child", ylabel="parent")
    else:
        matrix = draw.transitions.root[:, order]
        axes.set(title="Mixing proportions", xlabel="state", ylabel="group")
    norm = LogNorm(FAINTEST_TRANSITION, 1, clip=True)
    shown = axes.imshow(matrix, norm=norm, aspect="auto", interpolation="nearest")
    axes.figure.colorbar(shown, ax=axes)


def segmentation(
    X: ArrayLike,
    states: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    parents: ArrayLike | None = None,
    columns: Sequence[str] | None = None,
) -> Figure:
    """Draw the `states` (N,) that `HDPHMT.predict` gave for the same arguments.

    Sequences are laid end to end, with a panel for each column. Trees hang from their roots.

    Parameters
    ----------
    X : array_like of shape (N, D)
        The rows.
    states : array_like of shape (N,)
        Their states.
    lengths, parents : array_like, optional
        As in `HDPHMT.fit`.
    columns : sequence of str, optional
        Names for the columns.

    Returns
    -------
    matplotlib.figure.Figure
        The figure.

    Examples
    --------
    >>> figure = segmentation([0, 0.1, 9, 9.1], [0, 0, 1, 1])
    """
    values, labels = as_values(X), np.asarray(states)
    if labels.shape != (len(values),):
        raise InputError(f"X has {len(values)} rows, but states has the shape {labels.shape}.")
    forest = as_forest(len(values), lengths, parents, None)
    present, labels = np.unique(labels, return_inverse=True)
    palette = _palette(len(present))
    if np.bincount(forest.parent + 1)[1:].max(initial=0) > 1:
        figure, axes = panels(1, 1, 12, 4.5)
        _draw_trees(axes[0, 0], forest, palette[labels])
    else:
        names = columns or column_names(X) or [f"x{column}" for column in range(values.shape[1])]
        figure, axes = panels(min(values.shape[1], MAX_COLUMNS), 1, 12, 1.2)
        figure.set_figheight(max(3, figure.get_figheight()))
        _draw_sequences(axes[:, 0], forest, values, palette[labels], names)
    keys = [
        Patch(color=colour, label=literal(s)) for s, colour in zip(present, palette, strict=True)
    ]
    n_columns = -(-len(keys) // min(MAX_LEGEND_ROWS, int(3 * figure.get_figheight())))
    figure.legend(handles=keys, title="state", loc="outside right upper", ncols=n_columns)
    return figure


def _palette(n_states: int) -> Array:
    """RGBA (K, 4). The largest states, which come first, get the most distinct colours."""
    paired = np.arange(20).reshape(10, 2).T.ravel()
    colours = [colormaps[name](paired) for name in ("tab20", "tab20b", "tab20c")]
    return np.resize(np.concatenate(colours), (n_states, 4))


def _draw_sequences(
    axes: Array, forest: Forest, values: Array, colours: Array, names: Sequence[str]
) -> None:
    order = np.lexsort(forest.ancestry()[::-1])
    starts = np.flatnonzero(forest.parent[order] < 0)[1:]
    steps = np.insert(np.arange(len(order), dtype=float), starts, np.nan)
    for panel, name, column in zip(axes, names, values[order].T, strict=False):
        panel.plot(steps, np.insert(column, starts, np.nan), color="black", linewidth=0.6)
        low, high = panel.get_ylim()
        extent = -0.5, len(order) - 0.5, low, high
        panel.imshow(
            colours[None, order], extent=extent, aspect="auto", alpha=0.6, interpolation="nearest"
        )
        panel.vlines(starts - 0.5, low, high, color="white", linewidth=2)
        panel.set_ylabel(literal(name), fontsize="small")
        panel.label_outer()
    shown = f" (the first {len(axes)} of {len(names)} columns)" if len(names) > len(axes) else ""
    axes[-1].set_xlabel(f"step, with the sequences end to end{shown}")


def _draw_trees(panel: Axes, forest: Forest, colours: Array) -> None:
    sizes = np.bincount(forest.ancestry()[0])
    forest, rows = forest.subforest(np.argsort(-sizes, kind="stable")[:MAX_TREES])
    depth = forest.ancestry()[1]
    points = np.column_stack([_across(forest.parent, depth), depth])
    children = np.flatnonzero(forest.parent >= 0)
    edges = np.stack([points[children], points[forest.parent[children]]], axis=1)
    panel.add_collection(LineCollection(list(edges), color="0.6", linewidth=0.5, zorder=1))
    area = np.clip(12_000 / len(rows), 3, 40)
    panel.scatter(points[:, 0], depth, area, colours[rows], linewidths=0)
    panel.invert_yaxis()
    panel.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    panel.set(xticks=[], ylabel="generation")
    if len(sizes) > MAX_TREES:
        panel.set_xlabel(f"the {MAX_TREES} largest of {len(sizes)} trees")


def _across(parent: Array, depth: Array) -> Array:
    """Each node's place from left to right: the middle of the span of its leaves."""
    order = np.argsort(depth, kind="stable")
    # The extra last entry is the parent of the roots.
    width, left, used = np.zeros((3, len(parent) + 1))
    for node in order[::-1]:
        width[node] = max(width[node], 1)
        width[parent[node]] += width[node]
    for node in order:
        left[node] = left[parent[node]] + used[parent[node]]
        used[parent[node]] += width[node] + (parent[node] < 0)
    middle: Array = (left + width / 2)[:-1]
    return middle
