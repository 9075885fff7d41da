"""Reading TIFF files, OME and ImageJ stacks among them, a plane at a time."""

import logging
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import attrs
import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from hdphmt_core import Array, InputError, Series
from hdphmt_plugins.formats import shared
from hdphmt_plugins.formats.axes import is_transposed, to_displayed
from hdphmt_plugins.formats.lazy import by_planes, elementwise, lazy_view
from hdphmt_plugins.formats.shared import check_size
from hdphmt_plugins.formats.tiff import _ome, _tags
from hdphmt_plugins.formats.tiff._tags import DETAILS, OME_HEADER, Details
from hdphmt_plugins.formats.values import Storage, as_measured, measurements

# These would have tifffile gather planes from the other files of a data set.
_ALONE: dict[str, Any] = {"is_mmstack": False, "is_ndtiff": False}
_READABLE = ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE", "SEPARATED", "MASK")
_UNITS = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm", RESUNIT.MILLIMETER: "mm"}
_IMAGEJ_STRUCTURE = ("ImageJ", "images", "channels", "slices", "frames")
_IMAGEJ_RANGE = ("min", "max", "Ranges")
_IMAGEJ_CALIBRATION = ("cf", "c0", "c1", "c2", "c3", "c4")
# ImageJ's calibration curves by their code `cf`, of the stored values and the coefficients.
_CURVES: dict[int, Callable[..., Any]] = {
    **dict.fromkeys(range(4), lambda x, *c: np.polynomial.polynomial.polyval(x, c)),
    4: lambda x, a, b: a * np.exp(b * x),
    5: lambda x, a, b: a * x**b,
    6: lambda x, a, b: a * np.log(b * np.maximum(x, 0.5)),
    7: lambda x, a, b, c, d: d + (a - d) / (1 + (x / c) ** b),
    21: lambda x: np.log10(255 / np.maximum(255 - x, 0.5)),  # optical density
}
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
        if full and any(one.keyframe.is_reduced for one in levels):
            notes += ("reduced-size previews are left out",)
        found = [_series(path, file, level, notes) for level in full or levels]
        for level in levels if full else ():
            if level.keyframe.is_mask and not level.keyframe.is_reduced:
                found = _masked(found, _series(path, file, level, ()))
    if xml and file.series[0].kind == "ome" and len(images := _ome.described(xml)) == len(found):
        return [
            attrs.evolve(series, metadata={**series.metadata, **image, OME_HEADER: xml})
            for series, image in zip(found, images, strict=True)
        ]
    return found


def _masked(found: list[Series], mask: Series) -> list[Series]:
    """A mask page is 0 where the first image of its shape that has none yet is missing."""
    for at, one in enumerate(found):
        details, shape = one.metadata[DETAILS], list(one.pixels.shape)
        order: list[int | None] = list(range(len(mask.pixels.shape)))
        if "S" in one.axes:
            order.insert(one.axes.index("S"), None)
            del shape[one.axes.index("S")]
        if tuple(shape) == mask.pixels.shape and not details.has_mask:
            arrays = Storage.of(one).measured_type, measurements(one), lazy_view(mask.pixels, order)
            measured = elementwise(lambda values, valid: np.where(valid, values, np.nan), *arrays)
            metadata = {**one.metadata, DETAILS: attrs.evolve(details, has_mask=True)}
            found[at] = attrs.evolve(one, measured=measured, metadata=metadata)
            break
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
    highest = 2 ** max(bits, 8) - 1 if is_inverted else None
    # ImageJ saves an inverted display table so, and measures the values as they are stored.
    white, negative = (None, highest) if file.is_imagej else (highest, None)
    sample_axis = stored.axes[split:].find("S")
    samples = page.samplesperpixel
    if palette is not None:
        notes += (shared.PALETTE_NOTE,)
        samples += 2
        shape = [n for n, letter in zip(shape, axes, strict=True) if letter != "S"] + [samples]
        axes = axes.replace("S", "") + "S"
    elif bits < 8:
        notes += (shared.depth_note(bits),)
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
        resolution=_resolution(page),
        resolution_unit=page.resolutionunit,
        lookup_table=colour_map if is_table else None,
        shaped={key: value for key, value in shaped.items() if key not in ("shape", "truncated")},
        pages=1 if stored.is_truncated else len(stored),
        tags=tags,
    )
    has_spare_bits = 8 < bits < 8 * dtype.itemsize and dtype.kind == "u"
    stored_as = {
        shared.VALID_RANGE: (0, 2**bits - 1) if has_spare_bits else None,
        shared.NEGATIVE: negative,
        shared.CMYK: photometric == PHOTOMETRIC.SEPARATED,
        shared.PREMULTIPLIED: EXTRASAMPLE.ASSOCALPHA in extras,
        DETAILS: details,
    }
    no_data = float(text) if (text := page.tags.valueof(_tags.NO_DATA, "").strip()) else None
    series = Series(
        by_planes(read, shape, dtype, len(shape) - split),
        details.axes,
        name=stored.name or "",
        no_data=white - no_data if white and no_data is not None else no_data,
        alpha=samples - len(extras) + alphas[0] if alphas and samples > 1 else None,
        metadata=_described(file, stored, is_transposed(orientation)) | shared.present(stored_as),
        notes=notes,
    )
    return _calibrated(series, page)


def _calibrated(series: Series, page: Any) -> Series:
    """With ImageJ's calibration, or GDAL's scale and offset for each sample."""
    header, plain = series.metadata.get(_tags.IMAGEJ_HEADER, {}), measurements(series)
    if header.get("cf") in _CURVES and series.pixels.dtype.kind in "iu":
        entries = {key: header.pop(key) for key in _IMAGEJ_CALIBRATION if key in header}
        code, *terms = entries.values()
        if code == 0:
            series.metadata[DETAILS].calibration.update(entries)
            return attrs.evolve(series, scaling=(float(terms[1]), float(terms[0])))
        curve = elementwise(lambda part: _CURVES[code](part.astype(float), *terms), "f4", plain)
        return as_measured(series, curve, "ImageJ's calibration")
    if header.get("cf", 20) not in (*_CURVES, 20):  # which is its code for none
        return attrs.evolve(series, notes=(*series.notes, "ImageJ's calibration is not applied"))
    scalings = np.tile([[1.0], [0.0]], page.samplesperpixel)
    for item in ElementTree.fromstring(page.tags.valueof(_tags.GDAL) or "<none/>"):
        if (role := item.get("role")) in ("scale", "offset"):
            scalings[int(role == "offset"), int(item.get("sample", 0))] = float(item.text or 0)
    if (scalings == scalings[:, :1]).all():
        return attrs.evolve(series, scaling=tuple(scalings[:, 0].tolist()))
    order = [0 if letter == "S" else None for letter in series.axes]
    terms = [lazy_view(row, order) for row in scalings]
    scaled = elementwise(lambda stored, slope, offset: slope * stored + offset, "f4", plain, *terms)
    return as_measured(series, scaled, "each band's own scaling")


def _resolution(page: Any) -> tuple[Any, Any] | None:
    """Pixels to the unit across and down, as ratios."""
    ratios = page.tags.valueof("XResolution"), page.tags.valueof("YResolution")
    return ratios if all(isinstance(r, tuple) and min(r) > 0 for r in ratios) else None


def _described(file: Any, stored: Any, is_turned: bool) -> dict[str, Any]:
    page = stored.keyframe
    metadata: dict[str, Any] = {shared.ICC_PROFILE: page.iccprofile, **_tags.tag_names(page)}
    metadata[shared.HISTORY] = shared.text(page.tags.valueof(_tags.HISTORY, ""))
    metadata[shared.GRID] = _map_grid(page)
    if (xmp := page.tags.valueof(_tags.XMP)) and not isinstance(xmp, tuple):
        metadata |= shared.xmp(xmp.encode() if isinstance(xmp, str) else bytes(xmp))
    steps: dict[str, tuple[Any, Any]] = {}
    imagej = file.imagej_metadata if stored.kind == "imagej" else {}
    unit = imagej.get("unit") or _UNITS.get(page.resolutionunit)
    if ratios := _resolution(page):
        axes, units = "YX" if is_turned else "XY", (unit, imagej.get("yunit", unit))
        for axis, (top, bottom), own in zip(axes, ratios, units, strict=True):
            steps[axis] = bottom / top, own
    if imagej:
        if "Z" in stored.axes and "unit" in imagej:  # ImageJ does not write a spacing of 1
            steps["Z"] = imagej.get("spacing", 1), imagej.get("zunit", unit)
        steps["T"] = imagej.get("finterval"), imagej.get("tunit", "s")
        left_out = _IMAGEJ_STRUCTURE + _IMAGEJ_RANGE
        metadata[_tags.IMAGEJ_HEADER] = {k: v for k, v in imagej.items() if k not in left_out}
        metadata[_tags.IMAGEJ_RANGE] = {k: v for k, v in imagej.items() if k in _IMAGEJ_RANGE}
    elif stored.kind == "lsm":
        steps = {axis: (file.lsm_metadata.get(f"VoxelSize{axis}"), "m") for axis in "XYZ"}
        steps["T"] = file.lsm_metadata.get("TimeIntervall"), "s"
    elif stored.kind not in ("ome", "shaped"):
        metadata["description"] = page.description
    if file.is_micromanager:
        metadata["Micro-Manager summary"] = (file.micromanager_metadata or {}).get("Summary")
    return shared.present(metadata) | shared.pixel_size(steps)


def _map_grid(page: Any) -> tuple[str, Array] | None:
    """From the tags of a GeoTIFF."""
    scale, tie = (page.tags.valueof(f"Model{name}Tag") for name in ("PixelScale", "Tiepoint"))
    grid = np.eye(4)
    if (matrix := page.tags.valueof("ModelTransformationTag")) is not None:
        grid[:2] = np.reshape(matrix, (4, 4))[:2]
    elif scale is not None and tie is not None:
        tie, grid[0, 0], grid[1, 1] = np.ravel(tie), scale[0], -scale[1]
        grid[:2, 3] = tie[3:5] - grid[:2, :2] @ tie[:2]
    else:
        return None
    return "earth", grid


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
    if (name := getattr(page.photometric, "name", page.photometric)) not in _READABLE:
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
