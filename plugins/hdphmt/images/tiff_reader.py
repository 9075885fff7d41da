"""Reading TIFF files, OME and ImageJ stacks among them, a plane at a time."""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from hdphmt.images import ome
from hdphmt.images.series import (
    Pixels,
    Series,
    check_size,
    check_type,
    is_transposed,
    plane_size,
    samples_first,
    split_axes,
    to_displayed,
)
from hdphmt_core import InputError

_ORIENTATION_TAG = 274
_UNITS_PER_INCH = {RESUNIT.INCH: 1.0, RESUNIT.CENTIMETER: 2.54, RESUNIT.MILLIMETER: 25.4}
_READABLE = (
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.SEPARATED,
)
# A colour map whose neighbouring entries differ by less than this share of the range is a
# display table over intensities, not a set of unrelated colours.
_LOOKUP_TABLE_STEP = 0.1


@attrs.frozen(kw_only=True, eq=False)
class TiffDetails:
    """What a TIFF written from a TIFF keeps."""

    orientation: int = 1
    inverted: bool = False
    rgb: bool = False
    premultiplied: bool = False
    compressed: bool = True
    resolution: tuple[Any, Any] | None = None
    resolution_unit: int | None = None
    lookup_table: Pixels | None = None
    description: str | None = None
    ome_xml: str | None = None
    imagej: dict[str, Any] | None = None
    shaped: dict[str, Any] | None = None


def read_tiff(path: Path, channel_axis: int | None, resources: ExitStack) -> list[Series]:
    notes: tuple[str, ...] = ()
    with _logged_errors_raised():
        file = resources.enter_context(tifffile.TiffFile(path))
        check_size(path, file.pages.first.shape or (0,))
        if xml := file.ome_metadata:
            ome.check_declared_size(path, xml)
            if ome.spans_files(xml):
                file = resources.enter_context(tifffile.TiffFile(path, is_ome=False))
                notes += ("part of a multi-file OME set: written alone, without the set's header",)
        levels = [level for series in file.series for level in series.levels]
        full = [level for level in levels if not level.keyframe.is_reduced] or levels
        if len(full) < len(levels):
            notes += ("reduced-size previews are left out",)
        return [_series(path, file, level, channel_axis, notes) for level in full]


def _series(
    path: Path, file: Any, stored: Any, channel_axis: int | None, notes: tuple[str, ...]
) -> Series:
    page = stored.keyframe
    photometric = _photometric(path, page)
    check_type(path, stored.dtype)
    stack_axes, sample_axis = split_axes(path, stored.shape, stored.axes, channel_axis)
    stack_shape, plane_shape = stored.shape[: len(stack_axes)], stored.shape[len(stack_axes) :]
    check_size(path, plane_shape, math.prod(stack_shape))
    samples, height, width = plane_size(stored.shape, sample_axis)
    orientation = int(page.tags.valueof(_ORIENTATION_TAG, 1))
    step = -1 if is_transposed(orientation) else 1
    height, width = (height, width)[::step]

    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
    colour_map = page.colormap if photometric == PHOTOMETRIC.PALETTE else None
    is_table = colour_map is not None and _is_lookup_table(file, colour_map)
    palette = None if colour_map is None or is_table else _eight_bit_palette(colour_map)
    inverted = photometric == PHOTOMETRIC.MINISWHITE and stored.dtype.kind in "bu"
    dtype = np.dtype(np.uint8 if bits < 8 or palette is not None else stored.dtype)
    if palette is not None:
        notes += ("palette colours are written as RGB",)
        samples += 2
    elif bits < 8:
        notes += (f"{bits}-bit values are written as 8-bit, 0 to 255",)
    elif bits != 8 * dtype.itemsize:
        notes += (f"{bits}-bit values are written as {8 * dtype.itemsize}-bit, unscaled",)
    extras = list(page.extrasamples)
    alphas = [i for i, kind in enumerate(extras) if kind != EXTRASAMPLE.UNSPECIFIED]
    alpha = samples - len(extras) + alphas[0] if alphas and samples > 1 else None

    def read(index: int) -> Pixels:
        size = math.prod(plane_shape)
        with _logged_errors_raised():
            values = _read_values(file, stored, index * size, size)
        plane = samples_first(values.reshape(plane_shape), sample_axis)
        if palette is not None:
            colours = palette[:, plane[0].astype(np.uint16)]
            plane = np.concatenate([colours, plane[1:].astype(dtype)])
        elif bits < 8:
            plane = np.round(plane * np.float32(255 / (2**bits - 1))).astype(dtype)
        if inverted:
            plane[0] = np.iinfo(dtype).max - plane[0]
        return to_displayed(plane, orientation)

    resolution = (page.tags.valueof("XResolution"), page.tags.valueof("YResolution"))
    has_resolution = all(isinstance(ratio, tuple) and min(ratio) > 0 for ratio in resolution)
    dots = None
    if has_resolution and page.resolutionunit in _UNITS_PER_INCH:
        across, down = (top / bottom for top, bottom in resolution[::step])
        dots = tuple(_UNITS_PER_INCH[page.resolutionunit] * value for value in (across, down))
    shaped = file.shaped_metadata[0] if stored.kind == "shaped" and len(file.series) == 1 else None
    return Series(
        read=read,
        dtype=dtype,
        height=height,
        width=width,
        samples=samples,
        sample_axis=sample_axis if palette is None else -1,
        alpha=alpha,
        cmyk=photometric == PHOTOMETRIC.SEPARATED,
        bits=bits if 8 < bits < 8 * dtype.itemsize else None,
        stack_shape=stack_shape,
        stack_axes=stack_axes,
        icc_profile=page.iccprofile,
        dots_per_inch=(dots[0], dots[1]) if dots else None,
        notes=notes,
        native=TiffDetails(
            orientation=orientation,
            inverted=inverted,
            rgb=photometric == PHOTOMETRIC.RGB or palette is not None,
            premultiplied=EXTRASAMPLE.ASSOCALPHA in extras,
            compressed=page.compression != COMPRESSION.NONE,
            resolution=resolution if has_resolution else None,
            resolution_unit=page.resolutionunit if has_resolution else None,
            lookup_table=colour_map if is_table else None,
            description=page.description if stored.kind in ("generic", "uniform") else None,
            ome_xml=file.ome_metadata if stored.kind == "ome" and palette is None else None,
            imagej=file.imagej_metadata if stored.kind == "imagej" else None,
            shaped=shaped,
        ),
    )


def _read_values(file: Any, stored: Any, start: int, count: int) -> Pixels:
    """A run of the series' flattened values, from only the pages that hold it."""
    if stored.dataoffset is not None:
        # Large ImageJ files list just their first page.
        file.filehandle.seek(stored.dataoffset + start * stored.dtype.itemsize)
        return np.asarray(file.filehandle.read_array(file.byteorder + stored.dtype.char, count))
    size = stored.keyframe.size
    first, last = start // size, (start + count - 1) // size
    pages = [
        # An interrupted acquisition declares planes that were never recorded.
        np.zeros(size, stored.dtype) if page is None else page.asarray(maxworkers=1).ravel()
        for page in (stored[number] for number in range(first, last + 1))
    ]
    values = pages[0] if len(pages) == 1 else np.concatenate(pages)
    return np.asarray(values[start - first * size :][:count])


def _photometric(path: Path, page: Any) -> int:
    jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    if page.photometric == PHOTOMETRIC.YCBCR and jpeg:
        return PHOTOMETRIC.RGB  # the decoder converts
    if page.photometric not in _READABLE:
        name = getattr(page.photometric, "name", page.photometric)
        raise InputError(f"{path} stores its colours as {name}. Convert it to grey or RGB first.")
    return int(page.photometric)


def _is_lookup_table(file: Any, colour_map: Pixels) -> bool:
    """ImageJ saves 8-bit intensities with their display colours as a palette image."""
    steps = np.abs(np.diff(colour_map.astype(float)))
    scientific = file.is_imagej or file.is_ome
    return bool(scientific and np.quantile(steps, 0.98) < _LOOKUP_TABLE_STEP * colour_map.max())


def _eight_bit_palette(colour_map: Pixels) -> Pixels:
    # The standard asks for 16 bits, but some writers store 8.
    return (colour_map >> 8 if colour_map.max() > 255 else colour_map).astype(np.uint8)


@contextmanager
def _logged_errors_raised() -> Iterator[None]:
    """tifffile logs a broken chain of pages and carries on, which would lose planes silently."""
    errors: list[str] = []
    thread = threading.get_ident()

    def intercept(record: logging.LogRecord) -> bool:
        if record.thread != thread:
            return True
        message = record.getMessage()
        # A bad private tag is common in good files.
        if record.levelno >= logging.ERROR and "TiffTag" not in message:
            errors.append(message.rpartition("> ")[2])
        return False

    logger = logging.getLogger("tifffile")
    logger.addFilter(intercept)
    try:
        yield
    finally:
        logger.removeFilter(intercept)
    if errors:
        raise ValueError(errors[0])
