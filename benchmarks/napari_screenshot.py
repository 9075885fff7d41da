"""The manual's picture of the napari widget.

xvfb-run -a python benchmarks/napari_screenshot.py docs/images/napari.png
"""

import sys

import napari
import numpy as np
import skimage.data
from PIL import Image
from qtpy.QtCore import QEventLoop, QTimer


def wait(milliseconds: int) -> None:
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()


def main() -> None:
    viewer = napari.Viewer()
    viewer.window.resize(1180, 720)
    counts = np.random.default_rng(0).poisson(skimage.data.camera() / 8)
    viewer.add_image(counts, name="camera", contrast_limits=(0, 34))
    _, widget = viewer.window.add_plugin_dock_widget("hdphmt")
    wait(1000)
    camera = getattr(viewer, "scene", viewer).camera
    camera.center, camera.zoom = (0, 170, 250), 3
    wait(1000)
    widget.preview.click()
    while not widget.run.isEnabled():
        wait(200)
    camera.zoom = 1.6
    wait(1000)
    pixels = viewer.screenshot(canvas_only=False, flash=False)
    Image.fromarray(pixels).convert("RGB").quantize(128).save(sys.argv[1], optimize=True)
    viewer.close()


if __name__ == "__main__":
    main()
