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
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from hdphmt_core import Array, InputError, Series
from hdphmt_plugins.formats import metadata as shared
from hdphmt_plugins.formats.axes import is_transposed, to_displayed
from hdphmt_plugins.formats.guards import check_size
from hdphmt_plugins.formats.lazy import Planes
from hdphmt_plugins.formats.tiff import _flavours, _ome, _tags
from hdphmt_plugins.formats.tiff._details import DETAILS, OME_HEADER, Details

# These would have tifffile gather planes from the other files of a data set.
_ALONE: dict[str, Any] = {"is_mmstack": False, "is_ndtiff": False}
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


def read_tiff(path: Path, resources: ExitStack) -> list[Series]:
    notes: tuple[str, ...] = ()
    with _logged_errors_raised():
        file = resources.enter_context(tifffile.TiffFile(path, **_ALONE))
        check_size(path, file.pages.first.shape or (0,))
        xml = None
        if file.ome_metadata:
            xml, is_set = _ome.own_header(path, file.ome_metadata)
            header = {"omexml": xml} if xml else {"is_ome": False, "is_imagej": False}
            file = resources.enter_context(tifffile.TiffFile(path, **header, **_ALONE))
            if is_set:
                kept = "its own part of" if xml else "none of"
                notes += (f"part of a multi-file OME set: written alone, with {kept} the header",)
        levels = [level for series in file.series for level in series.levels]
        full = [one for one in levels if not (one.keyframe.is_reduced or one.keyframe.is_mask)]
        if 0 < len(full) < len(levels):
            notes += ("reduced-size previews and transparency masks are left out",)
        found = [_series(path, file, level, notes) for level in full or levels]
    if xml and file.series[0].kind == "ome" and len(images := _ome.described(xml)) == len(found):
        return [
            attrs.evolve(series, metadata={**series.metadata, **image, OME_HEADER: xml})
            for series, image in zip(found, images, strict=True)
        ]
    return found


def _series(path: Path, file: Any, stored: Any, notes: tuple[str, ...]) -> Series:
    page, shape, axes = stored.keyframe, list(stored.shape), _axes(file, stored)
    photometric = _photometric(path, page)
    # The axes from `split` on are those of one page.
    split = next((n for n in range(len(shape) - 2, 0, -1) if math.prod(shape[n:]) >= page.size), 0)
    check_size(path, page.shape)
    rows = stored.axes[split:].find("YX")
    orientation = int(page.tags.valueof(_tags.ORIENTATION, 1)) if rows >= 0 else 1
    if is_transposed(orientation):
        shape[split + rows], shape[split + rows + 1] = page.imagewidth, page.imagelength

    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8
    colour_map = page.colormap if photometric == PHOTOMETRIC.PALETTE else None
    is_table = colour_map is not None and _is_lookup_table(file, colour_map)
    palette = None if colour_map is None or is_table else _eight_bit_palette(colour_map)
    dtype = np.dtype(np.uint8 if bits < 8 or palette is not None else stored.dtype)
    is_inverted = photometric == PHOTOMETRIC.MINISWHITE and dtype.kind == "u"
    white = 2 ** max(bits, 8) - 1 if is_inverted else None
    sample_axis = stored.axes[split:].find("S")
    samples = page.samplesperpixel
    if palette is not None:
        notes += ("palette colours are written as RGB",)
        samples += 2
        shape = [n for n, letter in zip(shape, axes, strict=True) if letter != "S"] + [samples]
        axes = axes.replace("S", "") + "S"
    elif bits < 8:
        notes += (f"{bits}-bit values are written as 8-bit, 0 to 255",)
    elif bits != 8 * dtype.itemsize:
        notes += (f"{bits}-bit values are written as {8 * dtype.itemsize}-bit, unscaled",)
    extras = list(page.extrasamples)
    alphas = [i for i, kind in enumerate(extras) if kind != EXTRASAMPLE.UNSPECIFIED]

    def read(index: tuple[int, ...]) -> Array:
        size = math.prod(stored.shape[split:])
        start = int(np.ravel_multi_index(index, stored.shape[:split])) * size
        with _logged_errors_raised():
            plane = _read_values(file, stored, start, size).reshape(stored.shape[split:])
        plane = to_displayed(plane, orientation, rows)
        if bits < 8 and palette is None:
            plane = np.round(plane * np.float32(255 / (2**bits - 1))).astype(dtype)
        planar = plane[None] if sample_axis < 0 else np.moveaxis(plane, sample_axis, 0)
        if palette is not None:
            colours = palette[:, planar[0].astype(np.uint16)]
            return np.moveaxis(np.concatenate([colours, planar[1:].astype(dtype)]), 0, -1)
        if white:
            planar[0] = white - planar[0]
        return plane

    def tags(number: int) -> list[_tags.Tag]:
        with _logged_errors_raised():
            return [] if (own := stored[number]) is None else _tags.kept_tags(own.aspage())

    is_named = bool(set(axes) - set("IYX"))
    shaped = file.shaped_metadata[0] if stored.kind == "shaped" and len(file.series) == 1 else {}
    details = Details(
        kind=stored.kind,
        axes=axes if is_named else "",
        byteorder=file.byteorder,
        orientation=orientation,
        white=white,
        rgb=photometric == PHOTOMETRIC.RGB or palette is not None,
        compressed=page.compression != COMPRESSION.NONE,
        tile=(page.tilelength, page.tilewidth) if page.is_tiled else None,
        resolution=_flavours.resolution(page),
        resolution_unit=page.resolutionunit,
        lookup_table=colour_map if is_table else None,
        shaped={key: value for key, value in shaped.items() if key not in ("shape", "truncated")},
        pages=1 if stored.is_truncated else len(stored),
        tags=tags,
    )
    stored_as = {
        shared.BITS: bits if 8 < bits < 8 * dtype.itemsize else None,
        shared.CMYK: photometric == PHOTOMETRIC.SEPARATED,
        shared.PREMULTIPLIED: EXTRASAMPLE.ASSOCALPHA in extras,
        DETAILS: details,
    }
    no_data = float(text) if (text := page.tags.valueof(_tags.NO_DATA, "").strip()) else None
    return Series(
        Planes(read, shape, dtype, len(shape) - split),
        details.axes,
        name=stored.name or "",
        no_data=white - no_data if white and no_data is not None else no_data,
        alpha=samples - len(extras) + alphas[0] if alphas and samples > 1 else None,
        metadata=_flavours.described(file, stored, is_transposed=is_transposed(orientation))
        | shared.present(stored_as),
        notes=notes,
    )


def _axes(file: Any, stored: Any) -> str:
    """tifffile's letters as ours. Its Q is an unnamed axis, unless a header gave it."""
    is_given = stored.kind == "ome" or (
        stored.kind == "shaped" and any("axes" in one for one in file.shaped_metadata)
    )
    known = "TZCYXSI" + ("" if is_given else "Q")
    return "".join(one.replace("Q", "I") if one in known else "Q" for one in stored.axes)


def _read_values(file: Any, stored: Any, start: int, count: int) -> Array:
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


def _is_lookup_table(file: Any, colour_map: Array) -> bool:
    """ImageJ saves 8-bit intensities with their display colours as a palette image."""
    steps = np.abs(np.diff(colour_map.astype(float)))
    scientific = file.is_imagej or file.is_ome
    return bool(scientific and np.quantile(steps, 0.98) < _LOOKUP_TABLE_STEP * colour_map.max())


def _eight_bit_palette(colour_map: Array) -> Array:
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
