"""What is taken from an image layer, and the layers that are made of a result."""

from typing import Any

import attrs
import numpy as np

import hdphmt

# A preview is this large at most, and reads this far around itself: pixels, and planes.
_PREVIEW_SIDE = 768
_MARGIN = 16
_NEIGHBOURS = 3
_PLACEMENT = ("scale", "rotate", "shear", "affine", "units", "axis_labels")


@attrs.frozen(eq=False, kw_only=True)
class Request:
    """The part of a layer to `read`, and the part of that which is `shown`. Made on Qt's thread."""

    data: Any
    read: tuple[slice, ...]
    shown: tuple[slice, ...]
    is_rgb: bool
    axes: str | None
    placement: dict[str, Any]
    look: dict[str, Any]
    labels: Any

    def layers(
        self, preset: str, sigma: float | None, noise: Any
    ) -> dict[str, tuple[Any, dict[str, Any]]]:
        """Denoise, and give each layer's data and keywords by what it shows."""
        noisy = np.asarray(self.data[self.read])
        colours = noisy[..., :3] if self.is_rgb else noisy
        denoiser = hdphmt.Denoiser(preset, channel_axis=-1 if self.is_rgb else None)
        found = denoiser.restore(colours, sigma, noise, axes=self.axes)
        mean, std, removed = (v[self.shown] for v in (found.mean, found.std, colours - found.mean))
        if self.is_rgb:
            # napari shows colours on the scale of their type, and other maps are best seen in grey.
            if noisy.dtype.kind in "iu":
                ends = np.iinfo(noisy.dtype)
                mean = mean.round().clip(ends.min, ends.max).astype(noisy.dtype)
            mean = np.concatenate([mean, noisy[self.shown][..., 3:]], axis=-1)
            std, removed = std.mean(axis=-1), removed.mean(axis=-1)
        reach = 3 * (found.noise.sigma or 1)
        metadata = {"noise": found.noise.summary()}
        if self.labels is not None:
            metadata["regions"] = found.measure(np.asarray(self.labels))
        shared = self.placement | {"metadata": metadata}
        hidden = shared | {"visible": False, "rgb": False}
        return {
            "removed": (removed, hidden | {"contrast_limits": (-reach, reach)}),
            "deviation": (std, hidden | {"colormap": "magma"}),
            "denoised": (mean, shared | self.look),
        }


def request(layer: Any, viewer: Any, axes: str, labels: Any, *, preview: bool) -> Request:
    """For the whole layer, or for what is in view. `axes` may leave out the colour of RGB.

    The layer of `labels`, if there is one, is measured only in the whole.
    """
    data = layer.data[0] if layer.multiscale else layer.data
    shape, axes = data.shape[: layer.ndim], axes.strip().upper()
    low, high, margins = np.zeros(layer.ndim, int), np.array(shape), np.zeros(layer.ndim, int)
    if preview:
        low, high, margins = _in_view(layer, viewer, shape, axes)
    start = np.maximum(low - margins, 0)
    if "C" in axes[: layer.ndim]:  # channels are denoised together
        start[axes.index("C")], margins[axes.index("C")] = 0, shape[axes.index("C")]
    if labels is not None and not preview:
        own, other = (
            [one.data_to_world(np.full(one.ndim, at))[-2:] for at in (0, 1)]
            for one in (layer, labels)
        )
        if not np.allclose(own, other):
            raise hdphmt.Error(f"{labels.name} and {layer.name} differ in their scale or place.")
        labels = labels.data[0] if labels.multiscale else labels.data
    # The shift that puts the first shown pixel where it lies in the layer.
    origin = np.zeros(layer.ndim)
    moved = np.subtract(layer.data_to_world(low), layer.data_to_world(origin))
    shift = np.linalg.solve(layer.affine.linear_matrix, moved)
    placement = {key: getattr(layer, key) for key in _PLACEMENT}
    look = {key: getattr(layer, key) for key in ("rgb", "contrast_limits", "gamma", "blending")}
    return Request(
        data=data,
        read=tuple(map(slice, start.tolist(), (high + margins).tolist())),
        shown=tuple(map(slice, (low - start).tolist(), (high - start).tolist())),
        is_rgb=layer.rgb,
        axes=(axes + "C" if layer.rgb and len(axes) == layer.ndim else axes) or None,
        placement=placement | {"translate": layer.translate + shift},
        look=look if layer.rgb else look | {"colormap": layer.colormap},
        labels=None if preview else labels,
    )


def named_axes(layer: Any) -> str:
    """The layer's own letters, if its axes are labelled so."""
    letters = "".join(str(label)[:1].upper() for label in layer.axis_labels)
    return letters if {"Y", "X"} <= set(letters) <= set("TZCYX") else ""


def _in_view(layer: Any, viewer: Any, shape: tuple[int, ...], axes: str) -> tuple[Any, Any, Any]:
    """The first index in view along each axis, the one past the last, and the margin to read."""
    point = np.round(layer.world_to_data(viewer.dims.point)).astype(int)
    low = np.clip(point, 0, np.subtract(shape, 1))
    high, skipped = low + 1, viewer.dims.ndim - layer.ndim
    factors = layer.downsample_factors[layer.data_level]
    corners = layer.corner_pixels * factors + [[0], [1]] * factors
    # A pyramid's corners are those of what is loaded, which can be far more than is in view.
    looked_at, displayed = np.array(viewer.dims.point), list(viewer.dims.displayed)
    looked_at[displayed] = getattr(viewer, "scene", viewer).camera.center[-len(displayed) :]
    centre = np.round(layer.world_to_data(looked_at)).astype(int)
    for axis in (one - skipped for one in viewer.dims.displayed if one >= skipped):
        first, last = np.clip(corners[:, axis], 0, shape[axis]).astype(int)
        if viewer.dims.ndisplay == 3 or last - first < 2:
            first, last = 0, shape[axis]
        side = min(last - first, _PREVIEW_SIDE // (viewer.dims.ndisplay - 1) ** 2)
        low[axis] = np.clip(centre[axis] - side // 2, first, last - side)
        high[axis] = low[axis] + side
    letters = axes[: layer.ndim] if len(axes) >= layer.ndim else "YX".rjust(layer.ndim, "Z")
    reach = {"Y": _MARGIN, "X": _MARGIN, "Z": _NEIGHBOURS, "T": _NEIGHBOURS}
    return low, high, np.array([reach.get(letter, 0) for letter in letters])
