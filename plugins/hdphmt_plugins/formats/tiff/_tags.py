"""What a TIFF written from a TIFF keeps: its layout, and the tags that still hold.

All tags do, whether or not we know them, except those that say how the old pixels were stored,
those that point to other places in the old file, and those that hold a thumbnail.
"""

import struct
from collections.abc import Callable
from typing import Any

import attrs
import tifffile
from tifffile import DATATYPE

from hdphmt_core import Array
from hdphmt_plugins.formats.shared import DISPLAY_RANGE, without_pictures

Tag = tuple[int, int, int, Any]  # code, type, count, value

DESCRIPTION, ORIENTATION, MAX_VALUE, SOFTWARE, XMP = 270, 274, 281, 305, 700
HISTORY, GDAL, NO_DATA, IMAGEJ = 37395, 42112, 42113, (50838, 50839)

# Names in a series' metadata.
DETAILS = "_tiff"
OME_HEADER = "OME header"
IMAGEJ_HEADER = "ImageJ header"
IMAGEJ_RANGE = f"ImageJ {DISPLAY_RANGE}"

# Layout, compression and range of values, and what the writer sets from the series.
_STORAGE = {
    *range(254, 267),
    *range(512, 522),  # old-style JPEG
    *range(529, 533),  # YCbCr
    *(273, 277, 278, 279, 280, 284, 288, 289, 292, 293, 317, 320, 322, 323, 324, 325, 330),
    *(338, 339, 340, 341, 347, 32995, 32996, 32997, 32998, 50674),
    *(ORIENTATION, MAX_VALUE, 282, 283, 296, 34675, NO_DATA, HISTORY),
}
# Blocks that hold positions in the file: Zeiss LSM, MetaMorph and Hamamatsu.
_HOLD_OFFSETS = {34412, 33628, 33629, 33630, 33631, 65420, 65426, 65432}
_IPTC = 33723  # whose bytes are often declared as integers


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
    calibration: dict[str, Any] = attrs.field(factory=dict)  # ImageJ's entries for the scaling
    has_mask: bool = False
    pages: int = 0
    tags: Callable[[int], list[Tag]] = lambda _: []  # of a page, by its place in the series


def kept_tags(page: Any) -> list[Tag]:
    """The tags to copy, byte for byte: the new file must have the old one's byte order."""
    tags = (tag for tag in page.tags.values() if tag.code not in _STORAGE and tag.count)
    copies = (_copied(tag) for tag in tags if not _points(tag))
    return [tag for tag in copies if tag[3] is not None]


def tag_names(page: Any) -> dict[str, bool]:
    """What to call each tag that a user could miss, whether or not it can be copied."""
    return {
        f"TIFF tag {tag.name}": True
        for tag in page.tags.values()
        if tag.code not in {*_STORAGE, *IMAGEJ, DESCRIPTION, SOFTWARE, XMP} and tag.count
    }


def _points(tag: Any) -> bool:
    # A single integer that tifffile follows to a structure is a position in the file.
    is_followed = tag.code in tifffile.TIFF.TAG_READERS and tag.code != _IPTC
    return (
        tag.dtype in (DATATYPE.IFD, DATATYPE.IFD8)
        or tag.code in _HOLD_OFFSETS | tifffile.TIFF.TAG_FILTERED
        or (is_followed and tag.dtype in (DATATYPE.LONG, DATATYPE.LONG8) and tag.count == 1)
    )


def _copied(tag: Any) -> Tag:
    file = tag.parent
    is_inline = tag.valuebytecount <= file.tiff.tagoffsetthreshold
    inline_at = tag.offset + file.tiff.tagsize - file.tiff.tagoffsetthreshold
    file.filehandle.seek(inline_at if is_inline else tag.valueoffset)
    value = file.filehandle.read(tag.valuebytecount)
    if tag.dtype in (DATATYPE.RATIONAL, DATATYPE.SRATIONAL):  # tifffile miscounts them as bytes
        letter = "I" if tag.dtype == DATATYPE.RATIONAL else "i"
        value = struct.unpack(f"{file.byteorder}{2 * tag.count}{letter}", value)
    elif tag.dtype in (DATATYPE.BYTE, DATATYPE.UNDEFINED, DATATYPE.ASCII):
        value = without_pictures(value)
        return tag.code, int(tag.dtype), len(value or b""), value
    return tag.code, int(tag.dtype), tag.count, value
