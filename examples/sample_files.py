"""Small made-up files, under the names that the manual's examples use."""

from pathlib import Path

import numpy as np
import pywt
import tifffile
from PIL import Image
from scipy import ndimage

from hdphmt_core import Array, Rng


def write_samples(folder: Path) -> None:
    rng = np.random.default_rng(0)
    clean = pywt.data.camera()[::4, ::4]
    _picture(folder / "noisy.png", clean + 25 * rng.standard_normal(clean.shape))
    _picture(folder / "my-clean-pictures" / "camera.png", clean)
    _picture(folder / "scratches.png", 255 * np.eye(len(clean)))
    _picture(folder / "cells.png", clean // 64)
    for number in range(2):
        _picture(folder / "frames" / f"{number}.png", rng.poisson(clean / 2))
    stack = rng.poisson(clean, (3, *clean.shape)).astype(np.uint16)
    tifffile.imwrite(folder / "stack.ome.tif", stack, metadata={"axes": "ZYX"})

    for category, widths in {"coast": (1, 6), "forest": (6, 1)}.items():
        for number in range(5):
            _picture(folder / "photos" / category / f"{number}.png", _texture(widths, rng))
        _picture(folder / "new" / f"{category}.png", _texture(widths, rng))
    _picture(folder / "beach.jpg", _texture((1, 6), rng))

    rows = np.arange(200)
    values = (rng.standard_normal((200, 2)) + 5 * (rows[:, None] // 25 % 2)).T
    _table(folder / "recordings.csv", "seq_id,x,y", rows // 100, *values)
    header = "cell,parent,frames,average_velocity"
    _table(folder / "cells.csv", header, rows, (rows - 1) // 2, *values)


def _texture(widths: tuple[int, int], rng: Rng) -> Array:
    return 128 + 300 * ndimage.gaussian_filter(rng.standard_normal((64, 64)), widths)


def _picture(path: Path, pixels: Array) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8)).save(path)


def _table(path: Path, header: str, *columns: Array) -> None:
    np.savetxt(path, np.column_stack(columns), "%g", ",", header=header, comments="")
