"""NIfTI and MRC: a header, through nibabel or mrcfile, then raw values, perhaps gzipped."""

import gzip
import math
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from hdphmt_core import Format, InputError, Series
from hdphmt_plugins.formats import shared
from hdphmt_plugins.formats.axes import in_order, picture_last
from hdphmt_plugins.formats.lazy import blocks, in_file, lazy_view, write_raw
from hdphmt_plugins.formats.shared import library, only

_NIFTI_HEADER = "NIfTI header and affine"
_NIFTI_RANGE = f"NIfTI {shared.DISPLAY_RANGE}"
_NIFTI_1_MAX_SIDE = 2**15 - 1
_COMMENT, _HISTORY_MARK = 6, b"History\n"  # the code of an extension, and how ours starts
_MRC_HEADER = "MRC header"
_MRC_TYPES = ("int8", "uint8", "int16", "uint16", "float16", "float32", "complex64")
_IMOD_STAMP = 1146047817
_LABELS, _LAST_LABELS = 10, 5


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
        pixels = in_file(_unpacked(path, resources), stored.offset, image.shape, stored.dtype, "F")
        metadata = {_NIFTI_HEADER: header, **shared.pixel_size(steps)}
        if header["sform_code"] or header["qform_code"]:
            metadata[shared.GRID] = shared.PATIENT, image.affine
        for extension in list(header.extensions):
            if extension.code == _COMMENT and extension.content.startswith(_HISTORY_MARK):
                metadata[shared.HISTORY] = shared.text(extension.content[len(_HISTORY_MARK) :])
                header.extensions.remove(extension)
        if header["cal_min"] or header["cal_max"]:
            metadata[_NIFTI_RANGE] = header["cal_min"], header["cal_max"]
        scaling = float(stored.slope), float(stored.inter)
        return [Series(pixels, axes, scaling=scaling, metadata=metadata)]

    def check(self, path: Path, series: Sequence[Series]) -> None:
        if only(path, series, "NIfTI").pixels.dtype == np.float16:
            raise InputError(f"{path}: NIfTI cannot hold float16 values. Write a .tif.")
        _as_nifti(series[0])

    def write(self, path: Path, series: Sequence[Series]) -> None:
        (one,) = series
        header, pixels = _as_nifti(one)
        header.set_data_dtype(pixels.dtype)
        header.set_slope_inter(*one.scaling)
        header["cal_min"], header["cal_max"] = one.metadata.get(_NIFTI_RANGE, (0, 0))
        if history := one.metadata.get(shared.HISTORY):
            content = _HISTORY_MARK + history.encode()
            header.extensions.append(library("nibabel.nifti1").Nifti1Extension(_COMMENT, content))
        header.set_data_offset(0)  # so that it is worked out anew
        with _opened(path, "wb") as file:
            header.write_to(file)
            file.write(bytes(header.get_data_offset() - file.tell()))
            fastest_last = lazy_view(pixels, range(len(pixels.shape))[::-1])
            write_raw(file, fastest_last, header.get_data_dtype())


def _as_nifti(series: Series) -> tuple[Any, Any]:
    """A header, and the pixels in its order of axes."""
    if _NIFTI_HEADER in series.metadata:
        return series.metadata[_NIFTI_HEADER].copy(), series.pixels
    nibabel = library("nibabel")
    whole = in_order(series, "XYZTC", "NIfTI")
    long = [axis + 1 for axis, length in enumerate(whole.shape) if length > 1]
    ndim = max([1 + ("Y" in series.axes), *long])
    header = (
        nibabel.Nifti1Header() if max(whole.shape) <= _NIFTI_1_MAX_SIDE else nibabel.Nifti2Header()
    )
    header.set_data_shape(whole.shape[:ndim])
    size = series.metadata.get(shared.PIXEL_SIZE, {})
    millimetres = [size.get(axis, 1000) / 1000 for axis in "XYZ"]
    header.set_zooms([*millimetres, size.get("T", int("T" not in series.axes)), 1][:ndim])
    space, grid = series.metadata.get(shared.GRID, (None, None))
    if space == shared.PATIENT:
        header.set_sform(grid, "scanner")
        header.set_qform(grid, "scanner")
    header.set_xyzt_units("mm" if "X" in size else None, "sec" if "T" in series.axes else None)
    return header, lazy_view(whole, range(ndim))


class Mrc(Format):
    name = "mrc"
    suffixes = (".mrc", ".mrcs", ".map", ".ccp4", ".rec", ".st", ".ali", ".mrc.gz", ".map.gz")

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        mrcfile = library("mrcfile")
        # Permissive, since many microscopes leave out the map's stamp.
        with mrcfile.open(path, header_only=True, permissive=True) as file:
            header, extended = file.header.copy(), file.extended_header.tobytes()
            voxel = file.voxel_size.item()
        shape = mrcfile.utils.data_shape_from_header(header)
        dtype = "u1" if _is_unsigned(header) else mrcfile.utils.data_dtype_from_header(header)
        # Space group 0 is given to films, tilt series and volumes alike.
        depth = "Q" if path.suffix.lower() == ".mrcs" else "Z" if header.ispg else "I"
        order = [int(header[key]) - 1 for key in ("mapc", "mapr", "maps")]
        order = order if sorted(order) == [0, 1, 2] else [0, 1, 2]
        steps = {axis: (voxel[order[at]], "angstrom") for at, axis in enumerate("XY" + depth)}
        start = header.nbytes + int(header.nsymbt)
        pixels = in_file(_unpacked(path, resources), start, shape, dtype)
        labels = "\n".join(shared.text(one).strip() for one in header.label[: header.nlabl])
        metadata = {_MRC_HEADER: (header, extended), shared.HISTORY: labels}
        metadata |= shared.pixel_size(steps)
        # Only the order of the axes, since programs that make masks seldom copy the origin.
        metadata[shared.GRID] = "map", np.eye(4)[:, [*order, 3]]
        return [Series(pixels, f"Q{depth}YX"[-len(shape) :], metadata=shared.present(metadata))]

    def check(self, path: Path, series: Sequence[Series]) -> None:
        library("mrcfile")
        one = only(path, series, "MRC")
        if one.pixels.dtype.name not in _MRC_TYPES:
            raise InputError(f"{path}: MRC cannot hold {one.pixels.dtype} values. Write a .tif.")
        if _MRC_HEADER not in one.metadata and "S" in one.axes:
            raise InputError(f"{path}: MRC cannot hold colour. Write a .tif instead.")

    def write(self, path: Path, series: Sequence[Series]) -> None:
        utils, one = library("mrcfile").utils, series[0]
        one = one if _MRC_HEADER in one.metadata else picture_last(one)
        old, extended = one.metadata.get(_MRC_HEADER) or (_new_mrc_header(path, one), b"")
        header, dtype = old.copy(), one.pixels.dtype
        if not (dtype == np.uint8 and _is_unsigned(header)):
            header.mode = utils.mode_from_dtype(dtype)
            dtype = utils.data_dtype_from_header(header)
        header.dmin, header.dmax, header.dmean, header.rms = _statistics(one.pixels)
        lines = list(filter(None, one.metadata.get(shared.HISTORY, "").splitlines()))
        lines = lines[:-_LAST_LABELS][: _LABELS - _LAST_LABELS] + lines[-_LAST_LABELS:]
        header.nlabl = len(lines)
        header.label = [*map(shared.printable_ascii, lines), *[""] * (_LABELS - len(lines))]
        with _opened(path, "wb") as file:
            file.write(header.tobytes() + extended)
            write_raw(file, one.pixels, dtype)


def _is_unsigned(header: Any) -> bool:
    """IMOD's bytes are unsigned unless its first flag is set; mrcfile takes all as signed."""
    stamp, flags = np.frombuffer(header.extra2.tobytes(), header.mode.dtype, 2, offset=40)
    return bool(header.mode == 0 and stamp == _IMOD_STAMP and not flags & 1)


def _new_mrc_header(path: Path, series: Series) -> Any:
    *stack, height, width = series.pixels.shape
    with library("mrcfile").new(path, np.zeros((1, 1), np.float32)) as file:
        header = file.header.copy()
    header.nx, header.ny, header.nz = header.mx, header.my, _ = width, height, math.prod(stack)
    if "Z" in series.axes[-3:]:
        header.mz, header.ispg = stack[-1], 1 if header.nz == stack[-1] else 401
    size = series.metadata.get(shared.PIXEL_SIZE, {})
    header.cella = tuple(1e4 * size.get(axis.upper(), 0) * header[f"m{axis}"] for axis in "xyz")
    return header


def _statistics(pixels: Any) -> tuple[float, ...]:
    parts = (pixels[block].real.astype(float) for block in blocks(pixels.shape))
    low, high, mean, variance, count = np.transpose(
        [(part.min(), part.max(), part.mean(), part.var(), part.size) for part in parts]
    )
    overall = np.average(mean, weights=count)
    spread = np.average(variance + (mean - overall) ** 2, weights=count)
    return low.min(), high.max(), overall, math.sqrt(spread)


def _opened(path: Path, mode: str) -> Any:
    """Open a file, through gzip if its name says so; undated, so that equal results are equal."""
    return gzip.GzipFile(path, mode, mtime=0) if path.suffix.lower() == ".gz" else path.open(mode)


def _unpacked(path: Path, resources: ExitStack) -> Callable[[], IO[bytes]]:
    """Opens the file on first use. A compressed one is unpacked then, as it cannot be mapped."""

    def opened() -> Any:
        file = resources.enter_context(_opened(path, "rb"))
        if not isinstance(file, gzip.GzipFile):
            return file
        copy = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(file, copy)
        copy.flush()
        return copy

    return cache(opened)
