"""NIfTI volumes, through nibabel."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from hdphmt_core import Format, InputError, Series
from hdphmt_plugins.formats.axes import in_order
from hdphmt_plugins.formats.guards import library, only, opened, unpacked
from hdphmt_plugins.formats.lazy import Mapped, View, write_raw
from hdphmt_plugins.formats.metadata import DISPLAY_RANGE, PIXEL_SIZE, pixel_size

_HEADER = "NIfTI header and affine"
_RANGE = f"NIfTI {DISPLAY_RANGE}"
_MAX_SIDE = 2**15 - 1  # of NIfTI-1


class Nifti(Format):
    name = "nifti"
    suffixes = (".nii", ".nii.gz")

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        nibabel = library("nibabel")
        image = nibabel.load(path)
        if not isinstance(image, nibabel.Nifti1Image):
            raise InputError(f"{path} holds values on a surface (CIFTI), not a picture.")
        header, stored = image.header, image.dataobj
        space, time = header.get_xyzt_units()
        # With no unit of time, the fourth axis may as well count subjects or contrasts.
        axes = ("XYZ" + ("T" if time.endswith("sec") else "Q") + "CQQ")[: len(image.shape)]
        units = {"T": time} | dict.fromkeys("XYZ", "mm" if space == "unknown" else space)
        steps = {a: (step, units.get(a)) for a, step in zip(axes, header.get_zooms(), strict=True)}
        pixels = Mapped(unpacked(path, resources), stored.offset, image.shape, stored.dtype, "F")
        metadata = {_HEADER: header, **pixel_size(steps)}
        if header["cal_min"] or header["cal_max"]:
            metadata[_RANGE] = header["cal_min"], header["cal_max"]
        scaling = float(stored.slope), float(stored.inter)
        return [Series(pixels, axes, scaling=scaling, metadata=metadata)]

    def check(self, path: Path, series: Sequence[Series]) -> None:
        if only(path, series, "NIfTI").pixels.dtype == np.float16:
            raise InputError(f"{path}: NIfTI cannot hold float16 values. Give --float.")
        _laid_out(series[0])

    def write(self, path: Path, series: Sequence[Series]) -> None:
        (one,) = series
        header, pixels = _laid_out(one)
        header.set_data_dtype(pixels.dtype)
        header.set_slope_inter(*one.scaling)
        header["cal_min"], header["cal_max"] = one.metadata.get(_RANGE, (0, 0))
        header.set_data_offset(0)  # so that it is worked out anew
        with opened(path, "wb") as file:
            header.write_to(file)
            file.write(bytes(header.get_data_offset() - file.tell()))
            fastest_last = View(pixels, range(len(pixels.shape))[::-1])
            write_raw(file, fastest_last, header.get_data_dtype())


def _laid_out(series: Series) -> tuple[Any, Any]:
    """A header, and the pixels in its order of axes."""
    if _HEADER in series.metadata:
        return series.metadata[_HEADER].copy(), series.pixels
    nibabel = library("nibabel")
    whole = in_order(series, "XYZTC", "NIfTI")
    ndim = max(2, *(axis + 1 for axis, length in enumerate(whole.shape) if length > 1), 0)
    header = nibabel.Nifti1Header() if max(whole.shape) <= _MAX_SIDE else nibabel.Nifti2Header()
    header.set_data_shape(whole.shape[:ndim])
    size = series.metadata.get(PIXEL_SIZE, {})
    zooms = [*(size.get(axis, 1000) / 1000 for axis in "XYZ"), size.get("T", 1), 1]
    header.set_zooms(zooms[:ndim])
    header.set_xyzt_units("mm" if size else None, "sec" if "T" in series.axes else None)
    return header, View(whole, range(ndim))
