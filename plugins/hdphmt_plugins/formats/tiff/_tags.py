"""Which tags of a page still hold once its pixels are written anew.

All do, whether or not we know them, except two kinds: those that say how the old pixels were
stored, and those that point to other places in the old file.
"""

import struct
from typing import Any

import tifffile
from tifffile import DATATYPE

Tag = tuple[int, int, int, Any]  # code, type, count, value

DESCRIPTION, ORIENTATION, MAX_VALUE, SOFTWARE, NO_DATA = 270, 274, 281, 305, 42113
IMAGEJ = (50838, 50839)

# Layout, compression and range of values, and what the writer sets from the series.
_STORAGE = {
    *range(254, 267),
    *range(512, 522),  # old-style JPEG
    *range(529, 533),  # YCbCr
    *(273, 277, 278, 279, 280, 284, 288, 289, 292, 293, 317, 320, 322, 323, 324, 325, 330),
    *(338, 339, 340, 341, 347, 32995, 32996, 32997, 32998, 50674),
    *(ORIENTATION, MAX_VALUE, 282, 283, 296, 34675, NO_DATA),
}
# Blocks that hold positions in the file: Zeiss LSM, MetaMorph and Hamamatsu.
_HOLD_OFFSETS = {34412, 33628, 33629, 33630, 33631, 65420, 65426, 65432}
_IPTC = 33723  # whose bytes are often declared as integers


def kept_tags(page: Any) -> list[Tag]:
    """The tags to copy, byte for byte: the new file must have the old one's byte order."""
    return [
        _copied(tag)
        for tag in page.tags.values()
        if tag.code not in _STORAGE and tag.count and not _points(tag)
    ]


def tag_names(page: Any) -> dict[str, bool]:
    """What to call each tag that a user could miss, whether or not it can be copied."""
    return {
        f"TIFF tag {tag.name}": True
        for tag in page.tags.values()
        if tag.code not in {*_STORAGE, *IMAGEJ, DESCRIPTION, SOFTWARE} and tag.count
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
    return tag.code, int(tag.dtype), tag.count, value
