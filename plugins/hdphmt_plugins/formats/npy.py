"""NumPy's .npy files."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from hdphmt_core import NUMPY_HEADERS, Format, Series
from hdphmt_plugins.formats.lazy import in_file, write_raw
from hdphmt_plugins.formats.shared import HISTORY, only, starts_with

_MAX_HISTORY_BYTES = 2**20


class Npy(Format):
    """The history follows as a second array, which `numpy.load` of the file's name leaves alone."""

    name = "npy"
    suffixes = (".npy",)

    def recognises(self, path: Path) -> bool:
        return starts_with(path, b"\x93NUMPY")

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        file = resources.enter_context(path.open("rb"))
        with NUMPY_HEADERS:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, fortran, dtype = np.lib.format.read_array_header_2_0(file)
        pixels = in_file(lambda: file, file.tell(), shape, dtype, "F" if fortran else "C")
        end, metadata = file.tell() + math.prod(shape) * dtype.itemsize, {}
        if 0 < path.stat().st_size - end < _MAX_HISTORY_BYTES:
            file.seek(end)
            with NUMPY_HEADERS, suppress(ValueError, AttributeError):  # something else follows
                metadata[HISTORY] = np.lib.format.read_array(file).item().decode()
        return [Series(pixels, metadata=metadata)]

    def check(self, path: Path, series: Sequence[Series]) -> None:
        only(path, series, "NPY")

    def write(self, path: Path, series: Sequence[Series]) -> None:
        pixels = series[0].pixels
        header = {"descr": pixels.dtype.str, "fortran_order": False, "shape": pixels.shape}
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            write_raw(file, pixels, pixels.dtype)
            if history := series[0].metadata.get(HISTORY):
                np.save(file, history.encode())
