"""A fitted model at a glance."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from hdphmt.plots.canvas import literal, panels
from hdphmt_core import Array, Draw, Fit, InputError

if TYPE_CHECKING:
    from hdphmt._estimators.hdphmt import HDPHMT

MAX_TILES = 64
FAINTEST_TRANSITION = 1e-4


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
    shares = state_shares(draw)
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


def state_shares(draw: Draw) -> Array:
    """Of the training nodes if their counts were kept, else of the global weights."""
    amounts = draw.counts.occupancy if draw.counts else draw.state_weights
    shares: Array = amounts / amounts.sum()
    return shares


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
