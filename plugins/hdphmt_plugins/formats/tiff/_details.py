"""What a TIFF written from a TIFF keeps."""

from collections.abc import Callable
from typing import Any

import attrs

from hdphmt_core import Array
from hdphmt_plugins.formats.metadata import DISPLAY_RANGE
from hdphmt_plugins.formats.tiff._tags import Tag

DETAILS = "_tiff"
OME_HEADER = "OME header"
IMAGEJ_HEADER = "ImageJ header"
IMAGEJ_RANGE = f"ImageJ {DISPLAY_RANGE}"


@attrs.frozen(kw_only=True, eq=False)
class Details:
    kind: str = "shaped"  # tifffile's name for the flavour
    axes: str = ""  # as the file names them
    byteorder: str = "<"
    orientation: int = 1
    white: int | None = None  # the largest value, if white is stored as zero
    rgb: bool = False
    compressed: bool = True
    tile: tuple[int, int] | None = None
    resolution: tuple[Any, Any] | None = None
    resolution_unit: int | None = None
    lookup_table: Array | None = None
    shaped: dict[str, Any] = attrs.field(factory=dict)
    pages: int = 0
    tags: Callable[[int], list[Tag]] = lambda _: []  # of a page, by its place in the series
