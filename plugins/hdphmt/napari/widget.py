"""The dock widget: pick a layer, preview what is in view, and run on the whole."""

import threading
import warnings
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import Any

import hdphmt
from hdphmt.napari.layers import Request, named_axes, request

try:
    import napari
    from qtpy import QtCore, QtWidgets
except ImportError as error:
    raise ImportError(
        'the widget needs napari and Qt. Install them with: pip install "hdphmt[napari]" pyqt6'
    ) from error

_STEPS = 1000


class DenoiseWidget(QtWidgets.QWidget):  # type: ignore[misc]
    """Denoises an image layer in the background, and adds the results as layers.

    Parameters
    ----------
    napari_viewer : napari.Viewer
        The viewer whose layers are offered.
    """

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
            wanted = request(layer, self.viewer, self.axes.text(), labels, preview=preview)
        except (ValueError, hdphmt.Error) as error:
            advice = "Sigma must be a number such as 2.5, or empty to estimate it."
            self.status.setText(str(error) if isinstance(error, hdphmt.Error) else advice)
            return
        noise = Path(text) if (text := self.calibration.text().strip().strip('"')) else "auto"
        self._set_run(stop := threading.Event(), "Denoising...")
        name = "" if preview else layer.name
        arguments = stop, name, wanted, self.preset.currentText(), sigma, noise
        # A daemon, so that closing napari does not wait for it.
        threading.Thread(
            target=self._work, args=arguments, name="hdphmt widget", daemon=True
        ).start()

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
