"""MRC and CCP4 maps, micrographs and their stacks, through mrcfile."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from hdphmt_core import Format, InputError, Series
from hdphmt_plugins.formats import metadata as shared
from hdphmt_plugins.formats.axes import picture_last
from hdphmt_plugins.formats.guards import library, only, opened, unpacked
from hdphmt_plugins.formats.lazy import Mapped, blocks, write_raw

_HEADER = "MRC header"
_TYPES = ("int8", "uint8", "int16", "uint16", "float16", "float32", "complex64")
_IMOD_STAMP = 1146047817
_LABELS, _LAST_LABELS = 10, 5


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
        dtype = (
            np.dtype("u1") if _is_unsigned(header) else mrcfile.utils.data_dtype_from_header(header)
        )
        # Space group 0 is given to films, tilt series and volumes alike.
        depth = "Q" if path.suffix.lower() == ".mrcs" else "Z" if header.ispg else "I"
        order = [int(header[key]) - 1 for key in ("mapc", "mapr", "maps")]
        order = order if sorted(order) == [0, 1, 2] else [0, 1, 2]
        steps = {
            axis: (voxel[at], "angstrom") for axis, at in zip("XY" + depth, order, strict=True)
        }
        pixels = Mapped(unpacked(path, resources), header.nbytes + int(header.nsymbt), shape, dtype)
        labels = "\n".join(shared.text(one).strip() for one in header.label[: header.nlabl])
        metadata = {_HEADER: (header, extended), shared.HISTORY: labels, **shared.pixel_size(steps)}
        # Only the order of the axes, since programs that make masks seldom copy the origin.
        metadata[shared.GRID] = "map", np.eye(4)[:, [*order, 3]]
        return [Series(pixels, f"Q{depth}YX"[-len(shape) :], metadata=shared.present(metadata))]

    def check(self, path: Path, series: Sequence[Series]) -> None:
        library("mrcfile")
        one = only(path, series, "MRC")
        if one.pixels.dtype.name not in _TYPES:
            raise InputError(f"{path}: MRC cannot hold {one.pixels.dtype} values. Write a .tif.")
        if _HEADER not in one.metadata and "S" in one.axes:
            raise InputError(f"{path}: MRC cannot hold colour. Write a .tif instead.")

    def write(self, path: Path, series: Sequence[Series]) -> None:
        utils, one = library("mrcfile").utils, series[0]
        one = one if _HEADER in one.metadata else picture_last(one)
        old, extended = one.metadata.get(_HEADER) or (_new_header(path, one), b"")
        header, dtype = old.copy(), one.pixels.dtype
        if not (dtype == np.uint8 and _is_unsigned(header)):
            header.mode = utils.mode_from_dtype(dtype)
            dtype = utils.data_dtype_from_header(header)
        header.dmin, header.dmax, header.dmean, header.rms = _statistics(one.pixels)
        lines = list(filter(None, one.metadata.get(shared.HISTORY, "").splitlines()))
        lines = lines[:-_LAST_LABELS][: _LABELS - _LAST_LABELS] + lines[-_LAST_LABELS:]
        header.nlabl = len(lines)
        header.label = [*map(shared.printable_ascii, lines), *[""] * (_LABELS - len(lines))]
        with opened(path, "wb") as file:
            file.write(header.tobytes() + extended)
            write_raw(file, one.pixels, dtype)


def _is_unsigned(header: Any) -> bool:
    """IMOD's bytes are unsigned unless its first flag is set; mrcfile takes all as signed."""
    stamp, flags = np.frombuffer(header.extra2.tobytes(), header.mode.dtype, 2, offset=40)
    return bool(header.mode == 0 and stamp == _IMOD_STAMP and not flags & 1)


def _new_header(path: Path, series: Series) -> Any:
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
