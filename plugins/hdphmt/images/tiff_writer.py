"""Writing TIFF files a plane at a time, in the flavour that they were read in."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from hdphmt.images import ome
from hdphmt.images.series import Pixels, Series, is_transposed, to_stored
from hdphmt.images.tiff_reader import TiffDetails

_CLASSIC_TIFF_BYTES = 2**32 - 2**27  # leaves room for the tags
_MICRONS_PER_INCH = 25400
_IMAGEJ_STRUCTURE = ("ImageJ", "images", "channels", "slices", "frames")
_IMAGEJ_DISPLAY_RANGE = ("min", "max", "Ranges")
_MICRON_NAMES = ("um", "micron", "microns", "µm", "\\u00B5m")


def write_tiff(
    path: Path, contents: Sequence[tuple[Series, Iterable[Pixels]]], *, named_ome: bool
) -> None:
    every = [series for series, _ in contents]
    first = _details(every[0])
    header = ome.rewritten(first.ome_xml, every) if first.ome_xml else None
    new_ome = header is None and (named_ome or first.ome_xml is not None)
    imagej = first.imagej is not None and not new_ome and _fits_imagej(every)
    size = sum(math.prod(series.shape) * series.dtype.itemsize for series in every)
    with tifffile.TiffWriter(
        path,
        bigtiff=size > _CLASSIC_TIFF_BYTES and not imagej,
        byteorder="<",
        imagej=imagej,
        ome=new_ome,
    ) as writer:
        for series, planes in contents:
            details = _details(series)
            options = _page_options(series, details)
            axes = series.stack_axes + {None: "YX", -1: "YXS", -3: "SYX"}[series.sample_axis]
            if header is not None:
                options |= {"metadata": None, "description": header if series is every[0] else None}
            elif new_ome:
                options["metadata"] = _ome_metadata(series, details, axes)
            elif imagej:
                kept = _without(details.imagej, _IMAGEJ_STRUCTURE)
                options |= {
                    "metadata": kept | {"axes": axes.replace("I", "Z")},
                    "compression": None,
                }
            elif (
                isinstance(series.native, TiffDetails)
                and details.shaped is None
                and not details.imagej
            ):
                description = (details.description or "").encode() or None
                options |= {"metadata": None, "description": description}
            else:
                options["metadata"] = _without(details.shaped, ("shape", "truncated"))
                if set(series.stack_axes) - set("QI"):
                    options["metadata"].setdefault("axes", axes)
            writer.write(_pages(series, details, planes), dtype=series.dtype, **options)


def _details(series: Series) -> TiffDetails:
    if isinstance(series.native, TiffDetails):
        return series.native
    return TiffDetails(
        rgb=len(series.colours) == 3,
        resolution=series.dots_per_inch,
        resolution_unit=tifffile.RESUNIT.INCH if series.dots_per_inch else None,
    )


def _page_options(series: Series, details: TiffDetails) -> dict[str, Any]:
    photometric, base_samples = "minisblack", 1
    has_table = details.lookup_table is not None and series.dtype.kind == "u"
    if series.cmyk:
        photometric, base_samples = "separated", 4
    elif details.rgb:
        photometric, base_samples = "rgb", 3
    elif _is_inverted(series, details):
        photometric = "miniswhite"
    elif has_table:
        photometric = "palette"
    alpha_kind = "assocalpha" if details.premultiplied else "unassalpha"
    extras = [
        alpha_kind if sample == series.alpha else "unspecified"
        for sample in range(base_samples, series.samples)
    ]
    shape = list(series.shape)
    if is_transposed(details.orientation):
        rows = -3 if series.sample_axis == -1 else -2
        shape[rows], shape[rows + 1] = series.width, series.height
    planar = {None: None, -1: "contig", -3: "separate"}[series.sample_axis]
    return {
        "shape": tuple(shape),
        "photometric": photometric,
        "planarconfig": planar if series.samples > 1 else None,
        "extrasamples": extras or None,
        "colormap": details.lookup_table if has_table else None,
        # Deflate is lossless, and the compression that most programs read.
        "compression": "zlib" if details.compressed else None,
        "resolution": details.resolution,
        "resolutionunit": details.resolution_unit,
        "iccprofile": series.icc_profile,
        "extratags": [(274, "H", 1, details.orientation, False)] if details.orientation > 1 else [],
        "software": "hdphmt",
        "maxworkers": 1,
    }


def _pages(series: Series, details: TiffDetails, planes: Iterable[Pixels]) -> Iterator[Pixels]:
    for plane in planes:
        if _is_inverted(series, details):
            plane = np.concatenate([np.iinfo(series.dtype).max - plane[:1], plane[1:]])
        yield np.ascontiguousarray(series.arranged(to_stored(plane, details.orientation)))


def _is_inverted(series: Series, details: TiffDetails) -> bool:
    return details.inverted and series.dtype.kind == "u"


def _fits_imagej(every: Sequence[Series]) -> bool:
    series = every[0]
    types = "BHhf" if series.samples == 1 else "B"
    return len(every) == 1 and series.dtype.char in types and series.sample_axis != -3


def _ome_metadata(series: Series, details: TiffDetails, axes: str) -> dict[str, Any]:
    free = [letter for letter in "TZ" if letter not in axes]
    letters = [
        free.pop() if letter in "QI" and free else letter.replace("I", "Q")
        for letter in reversed(axes)
    ]
    metadata: dict[str, Any] = {"axes": "".join(reversed(letters))}
    imagej = details.imagej or {}
    if imagej.get("unit") in _MICRON_NAMES and details.resolution:
        across, down = (bottom / top for top, bottom in details.resolution)
        metadata |= {"PhysicalSizeX": across, "PhysicalSizeY": down}
        if "spacing" in imagej:
            metadata["PhysicalSizeZ"] = imagej["spacing"]
    elif series.dots_per_inch:
        across, down = (_MICRONS_PER_INCH / dots for dots in series.dots_per_inch)
        metadata |= {"PhysicalSizeX": across, "PhysicalSizeY": down}
    if "finterval" in imagej:
        metadata["TimeIncrement"] = imagej["finterval"]
    return metadata


def without_display_range(details: TiffDetails) -> dict[str, Any] | None:
    """ImageJ's settings for a file of other quantities than the one read."""
    return None if details.imagej is None else _without(details.imagej, _IMAGEJ_DISPLAY_RANGE)


def _without(metadata: dict[str, Any] | None, keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in (metadata or {}).items() if key not in keys}
