"""The XML header of an OME-TIFF."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from hdphmt.images.series import Series, check_size

_FLOAT_TYPES = {"float32": "float", "float64": "double"}


def check_declared_size(path: Path, xml: str) -> None:
    """tifffile builds a list of every declared plane, so their number is checked before it does."""
    for pixels in ElementTree.fromstring(xml).iterfind(".//{*}Pixels"):
        height, width, *stack = (int(pixels.get(f"Size{axis}", 1)) for axis in "YXZCT")
        check_size(path, (height, width), math.prod(stack))


def spans_files(xml: str) -> bool:
    """Whether the header describes a data set whose planes lie in several files."""
    root = ElementTree.fromstring(xml)
    return len({uuid.text for uuid in root.iterfind(".//{*}TiffData/{*}UUID")}) > 1


def rewritten(xml: str, written: Sequence[Series]) -> bytes | None:
    """The header for a new file of these series, or None when it describes other images."""
    root = ElementTree.fromstring(xml)
    images = root.findall("{*}Image/{*}Pixels")
    if len(images) != len(written):
        return None
    root.attrib.pop("UUID", None)
    first_page = 0
    for pixels, series in zip(images, written, strict=True):
        old_pages = pixels.findall("{*}TiffData")
        if not old_pages:
            return None
        # The old entries name the old file and its order of pages.
        pages = {"IFD": str(first_page), "PlaneCount": str(series.planes)}
        pixels.insert(
            list(pixels).index(old_pages[0]), ElementTree.Element(old_pages[0].tag, pages)
        )
        for entry in old_pages:
            pixels.remove(entry)
        first_page += series.planes
        type_name = _FLOAT_TYPES.get(series.dtype.name, series.dtype.name)
        if pixels.get("Type") != type_name:
            pixels.set("Type", type_name)
            pixels.attrib.pop("SignificantBits", None)
        pixels.set("BigEndian", "false")
    # Readers look for a bare <OME> tag, so its namespace must be the default one.
    namespace = root.tag[: root.tag.find("}") + 1]
    for element in root.iter():
        element.tag = element.tag.removeprefix(namespace)
    if namespace:
        root.set("xmlns", namespace[1:-1])
    return bytes(ElementTree.tostring(root, encoding="UTF-8", xml_declaration=True))
