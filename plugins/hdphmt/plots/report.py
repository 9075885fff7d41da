"""A result, to be judged with no truth at hand: before, after, what was removed, and the noise."""

import textwrap
from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hdphmt.plots.canvas import literal, panels
from hdphmt_core import Array, NoiseModel
from hdphmt_plugins.restore.components import channel_variances

_SHOWN_SIDE = 400  # shrinking a picture to fit its panel would average its noise away
_MEASURED_SIDE = 1024
_BINS = 16
_COLOURS = ("tab:red", "tab:green", "tab:blue")


@attrs.frozen(eq=False)
class Sample:
    """The middle of one plane (C, H, W), `before` with NaN where it has no data, and `after`."""

    title: str
    before: Array
    after: Array
    noise: NoiseModel
    shape: tuple[int, ...]

    @classmethod
    def cropped(cls, title: str, before: Array, after: Array, noise: NoiseModel) -> Self:
        parts = (_middle(one, _MEASURED_SIDE).astype(float) for one in (before, after))
        old, new = (np.where(np.isfinite(part), part, np.nan) for part in parts)
        return cls(title.strip(": "), old, new, noise, before.shape[1:])


def report(name: str, samples: Sequence[Sample]) -> Figure:
    figure, axes = panels(len(samples), 4, 3.9, 4.3)
    figure.suptitle(literal(name))
    figure.supxlabel(
        "What was removed should look like noise alone, with no edges or objects in it. "
        "Its size (dots) should follow the fitted curve, and fall under it where there is detail.",
        fontsize="medium",
    )
    for row, sample in zip(axes, samples, strict=True):
        before, after = (_middle(one, _SHOWN_SIDE) for one in (sample.before, sample.after))
        low, high = _quantiles(np.stack([before, after]), (0.002, 0.998))
        (reach,) = _quantiles(np.abs(before - after), (0.995,))
        is_cut = before.shape[1:] != sample.shape
        part = "middle {} x {} pixels".format(*before.shape[:0:-1]) if is_cut else ""
        removed = f"Removed, from {-reach:.3g} to {reach:.3g}" if reach else "Nothing was removed"
        _show(row[0], before, ", ".join(filter(None, ["Before", sample.title])), low, high)
        _show(row[1], after, ", ".join(filter(None, ["After", part])), low, high)
        _show(row[2], before - after, removed, -reach, reach)
        _noise_curve(row[3], sample)
    return figure


def _middle(plane: Array, side: int) -> Array:
    top, left = (max(length - side, 0) // 2 for length in plane.shape[1:])
    return plane[:, top : top + side, left : left + side]


def _quantiles(values: Array, shares: Sequence[float]) -> Array:
    held = values[~np.isnan(values)]
    return np.quantile(held if held.size else [0.0], shares)


def _show(axes: Axes, plane: Array, title: str, low: float, high: float) -> None:
    """In colour if there are three channels, and otherwise the first."""
    shown = np.clip((plane - low) / (high - low), 0, 1) if high > low else 0 * plane + 0.5
    picture = np.nan_to_num(np.moveaxis(shown, 0, -1)) if len(plane) == 3 else shown[0]
    axes.imshow(picture, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set_title(literal(title), fontsize="medium")
    axes.set_axis_off()


def _noise_curve(axes: Axes, sample: Sample) -> None:
    noise, channels = sample.noise, len(sample.after)
    axes.set_title(literal(textwrap.fill(noise.summary(), 48)), fontsize="small")
    axes.set(xlabel="brightness", ylabel="standard deviation")
    axes.ticklabel_format(scilimits=(-2, 5))  # small units would run their labels together
    removed = sample.before - sample.after
    is_data = ~np.isnan(removed) & (removed != 0)  # masks come back exactly as they were
    if not noise.sigma or not is_data.any():
        return
    low, high = _quantiles(sample.after[is_data], (0.002, 0.998))
    levels = np.linspace(low, high, 64)
    is_grey = all(np.array_equal(sample.before[0], one, equal_nan=True) for one in sample.before)
    count = 1 if is_grey else channels
    for channel, fitted in enumerate(_fitted_sigmas(noise, levels, count)[:3]):
        colour = _COLOURS[channel] if count == 3 else f"C{channel}"
        brightness, own = (one[channel][is_data[channel]] for one in (sample.after, removed))
        # Bins of equal width, since a dark background would take all the bins of equal count.
        edges = np.linspace(levels[0], levels[-1], _BINS + 1)
        bins = [(brightness >= edges[n]) & (brightness <= edges[n + 1]) for n in range(_BINS)]
        dots = [(brightness[one].mean(), own[one].std()) for one in bins if one.sum() >= 20]
        axes.plot(levels, fitted, color=colour, label=None if channel else "fitted noise")
        if dots:
            axes.plot(*np.transpose(dots), "o", color=colour, label=None if channel else "removed")
    axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
    axes.legend(loc="best")


def _fitted_sigmas(noise: NoiseModel, levels: Array, channels: int) -> Array:
    """(C, levels): the stabilised noise's deviation over the slope of the stabiliser."""
    sigmas = np.sqrt(channel_variances(noise.autocovariance(channels)))
    step = 0.01 * (noise.sigma or 1)
    ramp = np.tile(levels, (channels, 1, 1))
    rise = (noise.stabilise(ramp + step) - noise.stabilise(ramp - step))[:, 0]
    return np.asarray(sigmas[:, None] * 2 * step / np.where(rise > 0, rise, np.nan))
