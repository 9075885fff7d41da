"""Writing TIFF files a plane at a time, in the flavour that they were read in."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import tifffile

from hdphmt_core import Array, InputError, Series
from hdphmt_plugins.formats import shared
from hdphmt_plugins.formats.axes import is_transposed, picture_last, to_stored
from hdphmt_plugins.formats.tiff import _ome, _tags
from hdphmt_plugins.formats.tiff._tags import DETAILS, OME_HEADER, Details

_CLASSIC_TIFF_BYTES = 2**32 - 2**27  # leaves room for the tags
_NOT_IN_OME = {"float16", "int64", "uint64"}
_OWN_HEADERS = ("shaped", "imagej")  # the flavours, beside OME, whose header we can write
_GDAL_ITEM = rb"<Item [^>]*(%s)[^>]*>[^<]*</Item>"


def check_tiff(path: Path, every: Sequence[Series]) -> None:
    if _is_named_ome(path):
        if unfit := {series.pixels.dtype.name for series in every} & _NOT_IN_OME:
            raise InputError(f"{path}: OME-TIFF cannot hold {unfit.pop()} values. Write a .tif.")
        if _new_ome_header(every) is None:
            raise InputError(f"{path}: OME-TIFF cannot hold the axes {every[0].axes}.")


def write_tiff(path: Path, every: Sequence[Series]) -> None:
    first = _details(every[0])
    stored = [_as_stored(series) for series in every]
    header = None
    if xml := every[0].metadata.get(OME_HEADER):
        header = _ome.rewritten(xml, stored, [math.prod(_stack_shape(one)) for one in stored])
    if header is None and _wants_ome(path, every[0]) and (header := _new_ome_header(every)):
        stored = [picture_last(series) for series in every]
    imagej = first.kind == "imagej" and header is None and _fits_imagej(stored)
    size = sum(math.prod(series.pixels.shape) * series.pixels.dtype.itemsize for series in every)
    flavour: dict[str, Any] = {"byteorder": first.byteorder, "imagej": imagej, "ome": False}
    is_big = size > _CLASSIC_TIFF_BYTES and not imagej
    with tifffile.TiffWriter(path, bigtiff=is_big, **flavour) as writer:
        for series, given in zip(stored, every, strict=True):
            details = _details(series)
            options = _page_options(series, details)
            if imagej:
                options |= {"metadata": _imagej(series), "compression": None, "tile": None}
                if shared.NEGATIVE in series.metadata:
                    options["photometric"] = "miniswhite"
            elif header is not None:
                options["description"] = header if series is stored[0] else None
            elif details.kind in _OWN_HEADERS or set(details.axes) - set("IYXS"):
                options["metadata"] = dict(details.shaped)
                if set(series.axes) - set("IYXS"):
                    options["metadata"].setdefault("axes", series.axes)
                if "Y" not in given.axes:  # a signal keeps its shape, and a set of them its axes
                    own = {"shape": given.pixels.shape, "axes": given.axes}
                    options |= {"metadata": None, "description": json.dumps(own)}
            _write_series(writer, series, details, options)
        for series in (one for one in stored if _details(one).has_mask and not imagej):
            for index in np.ndindex(_stack_shape(series)):
                valid = ~np.isnan(series.measured[index])
                valid = valid.any(series.axes[len(index) :].index("S")) if valid.ndim > 2 else valid
                valid = to_stored(valid, _details(series).orientation)
                writer.write(valid, photometric="mask", subfiletype=4, metadata=None)


def _write_series(writer: Any, series: Series, details: Details, options: dict[str, Any]) -> None:
    stack = _stack_shape(series)
    # A header of ours takes the place of the old one, and tifffile writes ImageJ's tags itself.
    has_header = options["metadata"] is not None or "description" in options
    replaced = {_tags.DESCRIPTION, *(_tags.IMAGEJ if details.kind == "imagej" else ())}

    def page_tags(number: int) -> list[_tags.Tag]:
        left_out = replaced if has_header and (number == 0 or details.kind == "ome") else ()
        return [_renewed(tag, series) for tag in details.tags(number) if tag[0] not in left_out]

    def with_tags(tags: list[_tags.Tag], repeated: Sequence[_tags.Tag] = ()) -> dict[str, Any]:
        unique = {tag[0]: tag for tag in reversed(tags)}
        extra = [(*tag, tag not in repeated) for tag in unique.values()]
        software = False if _tags.SOFTWARE in unique else "hdphmt"
        return {"extratags": options["extratags"] + extra, "software": software}

    pages = (_page(series, details, index) for index in np.ndindex(stack))
    second = page_tags(1) if details.pages > 1 else []
    if second and options["metadata"] is None and details.pages == math.prod(stack):
        # Each plane may have tags of its own, such as the time at which it was taken.
        for number, page in enumerate(pages):
            writer.write(page, **options | with_tags(page_tags(number)))
            options["description"] = None
            options["extratags"] = [tag for tag in options["extratags"] if tag[0] != _tags.HISTORY]
        return
    shape, rows = list(series.pixels.shape), series.axes.index("Y")
    if is_transposed(details.orientation):
        shape[rows], shape[rows + 1] = shape[rows + 1], shape[rows]
    if options["tile"]:
        pages = (tile for page in pages for tile in _tiles(page, series.axes, *options["tile"]))
    options |= with_tags(page_tags(0), second)
    writer.write(pages, shape=tuple(shape), dtype=series.pixels.dtype, **options)


def _renewed(tag: _tags.Tag, series: Series) -> _tags.Tag:
    """Without GDAL's statistics of the old values, nor a scaling that no longer holds."""
    if tag[0] != _tags.GDAL:
        return tag
    scaling = b'|role="scale"|role="offset"' * (shared.REPACKED in series.metadata)
    text = re.sub(_GDAL_ITEM % (b'"STATISTICS_' + scaling), b"", tag[3])
    return tag[0], tag[1], len(text), text


def _is_named_ome(path: Path) -> bool:
    return path.stem.lower().endswith(".ome")


def _wants_ome(path: Path, series: Series) -> bool:
    """OME is asked for, or is the only flavour that can keep what is known of the series."""
    if DETAILS in series.metadata:
        details = _details(series)
        is_described = details.kind == "ome" or set(details.axes) - set("IYXS")
        return _is_named_ome(path) or bool(is_described and details.kind not in _OWN_HEADERS)
    is_calibrated = shared.PIXEL_SIZE in series.metadata or shared.CHANNEL_NAMES in series.metadata
    return _is_named_ome(path) or (is_calibrated and shared.IS_PHOTO not in series.metadata)


def _new_ome_header(every: Sequence[Series]) -> bytes | None:
    descriptions = [series.metadata.get("description", "") for series in every]
    try:
        return _ome.new_header([picture_last(series) for series in every], descriptions)
    except tifffile.OmeXmlError:
        return None


def _as_stored(series: Series) -> Series:
    """With axes that describe the pages. A TIFF keeps its shape, whatever its axes were called."""
    if "Y" not in series.axes and len(series.axes) > 1:  # signals, which are stored as rows
        return attrs.evolve(series, axes="I" * (len(series.axes) - 2) + "YX")
    if DETAILS not in series.metadata or "Y" not in series.axes:
        return picture_last(series)
    own = _details(series).axes
    axes = (own if len(own) == len(series.axes) else series.axes).replace("YXC", "YXS")
    if not axes.endswith(("YX", "YXS")):
        axes = "I" * (len(axes) - 2) + "YX"
    return attrs.evolve(series, axes=axes)


def _stack_shape(series: Series) -> tuple[int, ...]:
    return tuple(series.pixels.shape[: -3 if series.axes.endswith(("YXS", "SYX")) else -2])


def _samples(series: Series) -> int:
    return int(series.pixels.shape[series.axes.rindex("S")]) if "S" in series.axes[-3:] else 1


def _details(series: Series) -> Details:
    if isinstance(details := series.metadata.get(DETAILS), Details):
        return details
    size = series.metadata.get(shared.PIXEL_SIZE, {})
    dots = [shared.MICROMETRES_PER_INCH / size[axis] for axis in "XY" if axis in size]
    fits = len(dots) == 2 and max(dots) < 2**32
    return Details(
        rgb=_samples(series) - (series.alpha is not None) == 3,
        resolution=(round(dots[0], 6), round(dots[1], 6)) if fits else None,
        resolution_unit=tifffile.RESUNIT.INCH,
    )


def _page_options(series: Series, details: Details) -> dict[str, Any]:
    photometric, base_samples, samples = "minisblack", 1, _samples(series)
    has_table = details.lookup_table is not None and series.pixels.dtype.kind == "u"
    white, no_data = _white(series, details), series.no_data
    if shared.CMYK in series.metadata and samples >= 4:
        photometric, base_samples = "separated", 4
    elif details.rgb and samples >= 3:
        photometric, base_samples = "rgb", 3
    elif white:
        photometric = "miniswhite"
    elif has_table:
        photometric = "palette"
    alpha_kind = "assocalpha" if shared.PREMULTIPLIED in series.metadata else "unassalpha"
    extras = [
        alpha_kind if sample == series.alpha else "unspecified"
        for sample in range(base_samples, samples)
    ]
    tags: list[tuple[Any, ...]] = []
    if details.orientation > 1:
        tags.append((_tags.ORIENTATION, "H", 1, details.orientation, False))
    _, highest = series.metadata.get(shared.VALID_RANGE, (0, math.inf))
    if highest < 2**16 - 1 and series.pixels.dtype.kind == "u":
        tags.append((_tags.MAX_VALUE, "H", samples, [int(highest)] * samples, False))
    if history := series.metadata.get(shared.HISTORY):
        tags.append((_tags.HISTORY, "s", 0, history.encode(), True))
    if DETAILS not in series.metadata and (xmp := series.metadata.get(shared.XMP)):
        tags.append((_tags.XMP, "B", len(xmp), xmp, True))
    if no_data is not None:
        tags.append((_tags.NO_DATA, "s", 0, f"{white - no_data if white else no_data:.17g}", False))
    planar = "contig" if series.axes.endswith("S") else "separate"
    return {
        "photometric": photometric,
        "planarconfig": planar if samples > 1 else None,
        "extrasamples": extras or None,
        "colormap": details.lookup_table if has_table else None,
        # Deflate is lossless, and the compression that most programs read.
        "compression": "zlib" if details.compressed else None,
        "tile": details.tile if details.tile and not any(n % 16 for n in details.tile) else None,
        "resolution": details.resolution,
        "resolutionunit": details.resolution_unit if details.resolution else None,
        "iccprofile": series.metadata.get(shared.ICC_PROFILE),
        "extratags": tags,
        "metadata": None,
        "maxworkers": 1,
    }


def _page(series: Series, details: Details, index: tuple[int, ...]) -> Array:
    axes = series.axes[len(index) :]
    plane = np.array(series.pixels[index], order="C")
    if white := _white(series, details):
        grey = np.moveaxis(plane, axes.index("S"), 0)[0] if "S" in axes else plane
        np.subtract(white, grey, out=grey)
    return np.ascontiguousarray(to_stored(plane, details.orientation, axes.index("Y")))


def _tiles(page: Array, axes: str, height: int, width: int) -> Iterator[Array]:
    for plane in page if axes.endswith("SYX") else [page]:
        for top in range(0, plane.shape[0], height):
            for left in range(0, plane.shape[1], width):
                yield plane[top : top + height, left : left + width]


def _white(series: Series, details: Details) -> int | None:
    return details.white if series.pixels.dtype.kind == "u" else None


def _fits_imagej(every: Sequence[Series]) -> bool:
    series = every[0]
    types = "BHhf" if _samples(series) == 1 else "B"
    return len(every) == 1 and series.pixels.dtype.char in types and "SYX" not in series.axes


def _imagej(series: Series) -> dict[str, Any]:
    def escaped(value: Any) -> Any:  # as ImageJ writes what is not ASCII
        if not isinstance(value, str):
            return value
        return "".join(one if one.isascii() else f"\\u{ord(one):04X}" for one in value)

    kept = dict(series.metadata.get(_tags.IMAGEJ_HEADER, {}))
    if shared.REPACKED not in series.metadata:
        kept |= _details(series).calibration
    if shared.REPACKED not in series.metadata or not _details(series).calibration:
        kept |= series.metadata.get(_tags.IMAGEJ_RANGE, {})  # which is of stored values
    in_tags = ("Info", "Labels")  # which hold Unicode
    settings = {escaped(k): v if k in in_tags else escaped(v) for k, v in kept.items()}
    return settings | {"axes": series.axes.replace("I", "Z")}
