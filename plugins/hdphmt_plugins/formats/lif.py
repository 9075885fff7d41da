"""Leica's LIF files, through liffile. Read only."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from hdphmt_core import Array, Format, Series
from hdphmt_plugins.formats.axes import split
from hdphmt_plugins.formats.guards import check_size, library
from hdphmt_plugins.formats.lazy import Planes
from hdphmt_plugins.formats.metadata import CHANNEL_NAMES, pixel_size, present

_WAVELENGTHS = ("\u03bb", "\u039b")  # of emission and of excitation


class Lif(Format):
    name = "lif"
    suffixes = (".lif",)

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        file = resources.enter_context(library("liffile").LifFile(path))
        # Lifetime data are lists of photons, and line scans and spectra have one axis.
        images = [one for one in file.images if not one.is_flim and len(one.sizes) >= 2]
        return [series for image in images for series in split(_series(path, image), "M")]


def _series(path: Path, image: Any) -> Series:
    dims, shape = list(image.dims), image.shape
    split_at = len(dims) - 2 - (dims[-1] == "S")
    check_size(path, shape[split_at:], int(np.prod(shape[:split_at], dtype=float)))

    def read(index: tuple[int, ...]) -> Array:
        return np.asarray(image.frame(**dict(zip(dims, map(int, index), strict=False))))

    coords, letters = image.coords, {dim: dim if dim in list("TZCYXSM") else "Q" for dim in dims}
    names = [str(name) for name in coords.get("C", ()) if isinstance(name, str)]
    if "C" not in dims and (sweep := next((dim for dim in dims if dim in _WAVELENGTHS), None)):
        letters[sweep], names = "C", [f"{1e9 * one:.4g} nm" for one in coords[sweep]]
    steps = {
        dim: (np.diff(coords[dim]).mean(), "s" if dim == "T" else "m")
        for dim in "TZYX"
        if len(coords.get(dim, ())) > 1
    }
    if "Y" not in dims:  # an XZ scan or a kymograph, whose rows are its other axis
        rows = next(dim for dim in reversed(dims) if dim not in "XSC")
        letters[rows] = "Y"
        steps = {letters[dim]: step for dim, step in steps.items()}
    return Series(
        Planes(read, shape, image.dtype, len(dims) - split_at),
        "".join(letters.values()),
        name=image.path,
        metadata=present({"LIF acquisition settings": True, CHANNEL_NAMES: names})
        | pixel_size(steps),
    )
