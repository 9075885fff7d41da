"""NIfTI volumes, through nibabel."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from hdphmt_core import Format, InputError, Series
from hdphmt_plugins.formats import metadata as shared
from hdphmt_plugins.formats.axes import in_order
from hdphmt_plugins.formats.guards import library, only, opened, unpacked
from hdphmt_plugins.formats.lazy import Mapped, View, write_raw

_HEADER = "NIfTI header and affine"
_RANGE = f"NIfTI {shared.DISPLAY_RANGE}"
_MAX_SIDE = 2**15 - 1  # of NIfTI-1
_COMMENT, _HISTORY_MARK = 6, b"History\n"  # the code of an extension, and how ours starts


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
        metadata = {_HEADER: header, **shared.pixel_size(steps)}
        if header["sform_code"] or header["qform_code"]:
            metadata[shared.GRID] = shared.PATIENT, image.affine
        for extension in list(header.extensions):
            if extension.code == _COMMENT and extension.content.startswith(_HISTORY_MARK):
                metadata[shared.HISTORY] = shared.text(extension.content[len(_HISTORY_MARK) :])
                header.extensions.remove(extension)
        if header["cal_min"] or header["cal_max"]:
            metadata[_RANGE] = header["cal_min"], header["cal_max"]
        scaling = float(stored.slope), float(stored.inter)
        return [Series(pixels, axes, scaling=scaling, metadata=metadata)]

    def check(self, path: Path, series: Sequence[Series]) -> None:
        if only(path, series, "NIfTI").pixels.dtype == np.float16:
            raise InputError(f"{path}: NIfTI cannot hold float16 values. Write a .tif.")
        _laid_out(series[0])

    def write(self, path: Path, series: Sequence[Series]) -> None:
        (one,) = series
        header, pixels = _laid_out(one)
        header.set_data_dtype(pixels.dtype)
        header.set_slope_inter(*one.scaling)
        header["cal_min"], header["cal_max"] = one.metadata.get(_RANGE, (0, 0))
        if history := one.metadata.get(shared.HISTORY):
            content = _HISTORY_MARK + history.encode()
            header.extensions.append(library("nibabel.nifti1").Nifti1Extension(_COMMENT, content))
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
    long = [axis + 1 for axis, length in enumerate(whole.shape) if length > 1]
    ndim = max([1 + ("Y" in series.axes), *long])
    header = nibabel.Nifti1Header() if max(whole.shape) <= _MAX_SIDE else nibabel.Nifti2Header()
    header.set_data_shape(whole.shape[:ndim])
    size = series.metadata.get(shared.PIXEL_SIZE, {})
    zooms = [
        *(size.get(axis, 1000) / 1000 for axis in "XYZ"),
        size.get("T", int("T" not in series.axes)),
        1,
    ]
    header.set_zooms(zooms[:ndim])
    space, grid = series.metadata.get(shared.GRID, (None, None))
    if space == shared.PATIENT:
        header.set_sform(grid, "scanner")
        header.set_qform(grid, "scanner")
    header.set_xyzt_units("mm" if "X" in size else None, "sec" if "T" in series.axes else None)
    return header, View(whole, range(ndim))
