"""The dock widget: pick a layer, preview what is in view, and run on the whole."""

import threading
import warnings
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

import hdphmt

try:
    import napari
    from qtpy import QtCore, QtWidgets
except ImportError as error:
    raise ImportError(
        'the widget needs napari and Qt. Install them with: pip install "hdphmt[napari]" pyqt6'
    ) from error

_STEPS = 1000
# A preview is this large at most, and reads this far around itself: pixels, and planes.
_PREVIEW_SIDE = 768
_MARGIN = 16
_NEIGHBOURS = 3
_PLACEMENT = ("scale", "rotate", "shear", "affine", "units", "axis_labels")
_LOOK = ("rgb", "contrast_limits", "gamma", "blending")


class Request:
    """The part of a layer to `read`, and the part of that which is `shown`. Made on Qt's thread.

    That is the whole layer, or what is in view. `axes` may leave out the colour of RGB. A layer of
    `labels` is measured only in the whole.
    """

    def __init__(self, layer: Any, viewer: Any, axes: str, labels: Any, *, preview: bool) -> None:
        self.data, self.is_rgb = _finest(layer), layer.rgb
        shape, axes = self.data.shape[: layer.ndim], axes.strip().upper()
        self.axes = (axes + "C" if layer.rgb and len(axes) == layer.ndim else axes) or None
        low, high, margins = np.zeros(layer.ndim, int), np.array(shape), np.zeros(layer.ndim, int)
        if preview:
            low, high, margins = _in_view(layer, viewer, shape, axes)
        start = np.maximum(low - margins, 0)
        if "C" in axes[: layer.ndim]:  # channels are denoised together
            start[axes.index("C")], margins[axes.index("C")] = 0, shape[axes.index("C")]
        self.read = tuple(map(slice, start.tolist(), (high + margins).tolist()))
        self.shown = tuple(map(slice, (low - start).tolist(), (high - start).tolist()))
        self.labels = None if labels is None or preview else _finest(labels)
        if self.labels is not None and not np.allclose(_place(layer), _place(labels)):
            raise hdphmt.Error(f"{labels.name} and {layer.name} differ in their scale or place.")
        # The shift that puts the first shown pixel where it lies in the layer.
        moved = np.subtract(layer.data_to_world(low), layer.data_to_world(np.zeros(layer.ndim)))
        shift = np.linalg.solve(layer.affine.linear_matrix, moved)
        self.placement = {key: getattr(layer, key) for key in _PLACEMENT}
        self.placement["translate"] = layer.translate + shift
        self.look = {key: getattr(layer, key) for key in _LOOK}
        if not layer.rgb:
            self.look["colormap"] = layer.colormap

    def layers(self, preset: str, sigma: float | None, noise: Any) -> dict[str, tuple[Any, Any]]:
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


def _finest(layer: Any) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def _place(layer: Any) -> list[Any]:
    """Where two of its pixels lie in the world's last two axes."""
    return [layer.data_to_world(np.full(layer.ndim, at))[-2:] for at in (0, 1)]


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


class DenoiseWidget(QtWidgets.QWidget):  # type: ignore[misc]
    """Denoises an image layer in the background, and adds the results as layers."""

    _advanced = QtCore.Signal(object, str, int, int)
    _ended = QtCore.Signal(object, str, object, str)

    def __init__(self, napari_viewer: "napari.Viewer") -> None:
        super().__init__()
        self.viewer = napari_viewer
        self._stop: threading.Event | None = None  # of the run in hand
        self._loop = ""  # the outermost one, whose progress is shown
        self._preview: Any = None
        self.layer, self.preset = QtWidgets.QComboBox(), QtWidgets.QComboBox()
        self.preset.addItems(["default", "fast", "best"])
        self.preset.setEditable(True)
        self.preset.setToolTip("A preset's name, or the path of a TOML file.")
        self.sigma = QtWidgets.QLineEdit(placeholderText="estimate the noise")
        self.sigma.setToolTip("White noise of this standard deviation, in the layer's units.")
        self.calibration = QtWidgets.QLineEdit(placeholderText="none")
        self.calibration.setToolTip("The path of a file from `hdphmt calibrate`.")
        self.labels = QtWidgets.QComboBox(toolTip="Regions to measure in the whole layer.")
        self.table = QtWidgets.QPlainTextEdit(readOnly=True, visible=False)
        self.axes = QtWidgets.QLineEdit(placeholderText="as in TZYX")
        self.axes.setToolTip("A letter for each axis. C is channels, and Q unrelated planes.")
        self.preview = QtWidgets.QPushButton("Preview what is in view")
        self.run = QtWidgets.QPushButton("Denoise the whole layer")
        self.cancel = QtWidgets.QPushButton("Cancel")
        self.progress = QtWidgets.QProgressBar(textVisible=False)
        self.status = QtWidgets.QLabel(wordWrap=True)
        self.status.setTextFormat(QtCore.Qt.TextFormat.PlainText)
        form = QtWidgets.QFormLayout(self)
        for name in ("Layer", "Preset", "Sigma", "Calibration", "Axes", "Labels"):
            form.addRow(name, getattr(self, name.lower()))
        for row in (self.preview, self.run, self.cancel, self.progress, self.status, self.table):
            form.addRow(row)

        self.preview.clicked.connect(lambda: self._start(preview=True))
        self.run.clicked.connect(lambda: self._start(preview=False))
        self.cancel.clicked.connect(self._cancel)
        self.layer.activated.connect(self._fill_axes)
        self._advanced.connect(self._show_progress)
        self._ended.connect(self._finish)
        for event in ("inserted", "removed"):
            getattr(napari_viewer.layers.events, event).connect(self._list_layers)
        self._list_layers()
        self._set_run(None, "")

    def _list_layers(self, _event: Any = None) -> None:
        chosen = self.layer.currentData()
        for box, kind in (self.layer, napari.layers.Image), (self.labels, napari.layers.Labels):
            before = box.currentData()
            box.clear()
            box.addItems(["none"] * (box is self.labels))
            for layer in self.viewer.layers:
                if isinstance(layer, kind) and layer is not self._preview:
                    layer.events.name.connect(self._list_layers)
                    box.addItem(layer.name, layer)
                    if layer is before:
                        box.setCurrentIndex(box.count() - 1)
        if self.layer.currentData() is not chosen:
            self._fill_axes()

    def _fill_axes(self, _index: int = 0) -> None:
        layer = self.layer.currentData()
        self.axes.setText("" if layer is None else named_axes(layer))

    def _set_run(self, stop: threading.Event | None, status: str) -> None:
        self._stop, self._loop = stop, ""
        for button in (self.preview, self.run):
            button.setEnabled(stop is None)
        self.cancel.setEnabled(stop is not None)
        self.progress.setRange(0, _STEPS if stop is None else 0)  # an empty range shows it busy
        self.progress.reset()
        self.status.setText(status)

    def _start(self, *, preview: bool) -> None:
        if (layer := self.layer.currentData()) is None:
            self.status.setText("Open a picture first.")
            return
        try:
            sigma = float(text) if (text := self.sigma.text().strip()) else None
            labels = self.labels.currentData()
            wanted = Request(layer, self.viewer, self.axes.text(), labels, preview=preview)
        except (ValueError, hdphmt.Error) as error:
            advice = "Sigma must be a number such as 2.5, or empty to estimate it."
            self.status.setText(str(error) if isinstance(error, hdphmt.Error) else advice)
            return
        noise = Path(text) if (text := self.calibration.text().strip().strip('"')) else "auto"
        self._set_run(stop := threading.Event(), "Denoising...")
        name = "" if preview else layer.name
        arguments = stop, name, wanted, self.preset.currentText(), sigma, noise
        worker = threading.Thread(target=self._work, args=arguments, name="hdphmt widget")
        worker.daemon = True  # so that closing napari does not wait for it
        worker.start()

    def _work(self, stop: threading.Event, name: str, wanted: Request, *options: Any) -> None:
        def advance(loop: str, done: int, total: int) -> None:
            if stop.is_set():
                raise CancelledError
            self._advanced.emit(stop, loop, done, total)

        layers = {}
        try:
            with hdphmt.runtime(progress=advance), warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                layers = wanted.layers(*options)
            said = {f"Warning: {one.message}" for one in caught if one.category is UserWarning}
            status = "\n".join([layers["denoised"][1]["metadata"]["noise"], *sorted(said)])
        except MemoryError:
            status = "The layer does not fit in memory. `hdphmt denoise` takes files of any length."
        except Exception as error:  # whatever it is, the buttons must come back
            status = str(error) if isinstance(error, hdphmt.Error) else repr(error)
        with suppress(RuntimeError):  # the widget has been closed
            self._ended.emit(stop, name, layers, status)

    def _show_progress(self, stop: threading.Event, loop: str, done: int, total: int) -> None:
        if stop is self._stop and total and loop == (self._loop or loop):
            self._loop = loop if done < total else ""
            self.progress.setRange(0, _STEPS if done else 0)
            self.progress.setValue(_STEPS * done // total)
            self.status.setText(f"Denoising: {done} of {total} {loop}")

    def _cancel(self) -> None:
        if self._stop:
            self._stop.set()
            self._set_run(None, "Cancelled.")

    def _finish(self, stop: threading.Event, name: str, layers: Any, status: str) -> None:
        if stop is not self._stop:
            return
        self._set_run(None, status)
        if layers and self._preview in self.viewer.layers:
            self.viewer.layers.remove(self._preview)
        if layers and not name:
            data, keywords = layers["denoised"]
            self._preview = napari.layers.Image(data, name="hdphmt preview", **keywords)
            self.viewer.add_layer(self._preview)
            return
        for what, (data, keywords) in layers.items():
            self.viewer.add_image(data, name=f"{name} {what}", **keywords)
        regions = layers["denoised"][1]["metadata"].get("regions") if layers else None
        self.table.setVisible(regions is not None)
        if regions is not None:  # with tabs, so that it can be pasted into a spreadsheet
            self.table.setPlainText(regions.to_csv(sep="\t", index=False, float_format="%.6g"))
