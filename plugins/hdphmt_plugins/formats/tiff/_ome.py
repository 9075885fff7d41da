"""The XML header of an OME-TIFF."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import tifffile

from hdphmt_core import Series
from hdphmt_plugins.formats import shared
from hdphmt_plugins.formats.shared import check_size

_TYPES = {"float32": "float", "float64": "double", "complex64": "complex"}
_TYPES["complex128"] = "double-complex"
_STEPS = {"X": "PhysicalSizeX", "Y": "PhysicalSizeY", "Z": "PhysicalSizeZ", "T": "TimeIncrement"}


def own_header(path: Path, xml: str) -> tuple[str | None, bool]:
    """The header cut down to the planes in this file, and whether it told of other files.

    It is None if those planes do not fill a stack. No file is named in it, so tifffile cannot
    take planes from another.
    """
    root = ElementTree.fromstring(xml)
    identity = root.attrib.pop("UUID", None)
    if (reference := root.find("{*}BinaryOnly")) is not None:
        master = path.with_name(Path(reference.get("MetadataFile", "")).name or path.name)
        if not master.is_file():
            return None, True
        is_xml = master.suffix.lower() in (".ome", ".xml")
        header = master.read_bytes() if is_xml else tifffile.tiffcomment(master)
        root = ElementTree.fromstring(header or "")
        root.attrib.pop("UUID", None)
    for pixels in root.iterfind(".//{*}Pixels"):
        # tifffile builds a list of every declared plane.
        height, width, *stack = (int(pixels.get(f"Size{axis}", 1)) for axis in "YXZCT")
        check_size(path, (height, width), math.prod(stack))
    files = {(u.text, u.get("FileName")) for u in root.iterfind(".//{*}TiffData/{*}UUID")}
    is_set = len(files) > 1
    own = {f for f in files if f[0] == identity} or {f for f in files if f[1] == path.name}
    for image in root.findall("{*}Image"):
        for pixels in image.findall("{*}Pixels"):
            entries = pixels.findall("{*}TiffData")
            for entry in entries:
                if (uuid := entry.find("{*}UUID")) is not None:
                    entry.remove(uuid)
                    if is_set and (uuid.text, uuid.get("FileName")) not in own:
                        pixels.remove(entry)
            left = pixels.findall("{*}TiffData")
            if entries and not left:
                _remove_image(root, image)
            elif len(left) < len(entries) and not _shrink(pixels):
                return None, True
    return (_text(root) if root.find("{*}Image") is not None else None), is_set


def _remove_image(root: Element, image: Element) -> None:
    root.remove(image)
    for parent in list(root.iter()):
        for reference in parent.findall("{*}ImageRef"):
            if reference.get("ID") == image.get("ID"):
                parent.remove(reference)


def _shrink(pixels: Element) -> bool:
    """Renumber an image to the planes that its entries still list, if they are a whole grid."""
    order = pixels.get("DimensionOrder", "XYZCT")[2:]
    sizes = [int(pixels.get(f"Size{axis}", 1)) for axis in order]
    sizes[order.index("C")] = len(pixels.findall("{*}Channel")) or sizes[order.index("C")]
    grid = [place[::-1] for place in itertools.product(*map(range, sizes[::-1]))]
    numbers = {place: number for number, place in enumerate(grid)}
    held: set[tuple[int, ...]] = set()
    for entry in pixels.findall("{*}TiffData"):
        first = numbers[tuple(int(entry.get(f"First{axis}", 0)) for axis in order)]
        held.update(grid[first : first + int(entry.get("PlaneCount", 1))])
    kept = [sorted(set(along)) for along in zip(*held, strict=True)]
    if len(held) != math.prod(map(len, kept)):
        return False
    for axis, size, indices in zip(order, sizes, kept, strict=True):
        pixels.set(f"Size{axis}", str(int(pixels.get(f"Size{axis}", 1)) // size * len(indices)))
        ranks = {index: rank for rank, index in enumerate(indices)}
        for tag, name in ("TiffData", f"First{axis}"), ("Plane", f"The{axis}"):
            for element in pixels.findall("{*}" + tag):
                if (index := int(element.get(name, 0))) in ranks:
                    element.set(name, str(ranks[index]))
                else:
                    pixels.remove(element)
    for index, channel in enumerate(pixels.findall("{*}Channel")):
        if index not in kept[order.index("C")]:
            pixels.remove(channel)
    return True


def described(xml: str) -> list[dict[str, Any]]:
    """The shared metadata of each image."""
    root, found = ElementTree.fromstring(xml), []
    lenses = {one.get("ID"): one.get("LensNA") for one in root.iterfind(".//{*}Objective")}
    for image in root.iterfind("{*}Image/{*}Pixels/.."):
        pixels, channels = image.findall("{*}Pixels")[0], image.findall("{*}Pixels/{*}Channel")
        units = {axis: "s" if axis == "T" else "um" for axis in _STEPS}
        sizes = {axis: _length(pixels, key, units[axis]) for axis, key in _STEPS.items()}
        names = [channel.get("Name", "") for channel in channels]
        emitted = (shared.in_units(*_length(one, "EmissionWavelength", "nm")) for one in channels)
        used = next((one.attrib for one in image.iterfind("{*}ObjectiveSettings")), {})
        aperture = next(iter(lenses.values())) if len(lenses) == 1 else lenses.get(used.get("ID"))
        found.append(
            shared.pixel_size(sizes)
            | shared.present({shared.CHANNEL_NAMES: any(names) and names})
            | shared.optics((1000 * one for one in emitted), aperture, used.get("RefractiveIndex"))
        )
    return found


def _length(element: Element, key: str, unit: str) -> tuple[float, str]:
    return float(element.get(key, 0)), element.get(f"{key}Unit", unit)


def rewritten(xml: str, written: Sequence[Series], pages: Sequence[int]) -> bytes | None:
    """The header for a new file of these series, or None when it describes other images."""
    root = ElementTree.fromstring(xml)
    images = root.findall("{*}Image/{*}Pixels")
    if len(images) != len(written):
        return None
    first_page = 0
    for pixels, series, count in zip(images, written, pages, strict=True):
        old_pages = pixels.findall("{*}TiffData")
        if not old_pages:
            return None
        # The old entries give the old order of pages.
        entry = Element(old_pages[0].tag, {"IFD": str(first_page), "PlaneCount": str(count)})
        at = list(pixels).index(old_pages[0])
        pixels[:] = [*pixels[:at], entry, *(e for e in pixels[at:] if e.tag != entry.tag)]
        first_page += count
        type_name = _TYPES.get(series.pixels.dtype.name, series.pixels.dtype.name)
        if pixels.get("Type") != type_name:
            pixels.set("Type", type_name)
            pixels.attrib.pop("SignificantBits", None)
    return _text(root).encode()


def new_header(written: Sequence[Series], descriptions: Sequence[str]) -> bytes:
    """A header from the shared metadata. Axes end in YX, YXS or SYX."""
    header = tifffile.OmeXml(Creator="hdphmt")
    for series, description in zip(written, descriptions, strict=True):
        shape, axes = series.pixels.shape, series.axes
        sizes = dict(zip(axes, shape, strict=True))
        free = [letter for letter in "TZ" if letter not in axes]
        letters = [(free or ["Q"]).pop() if one == "I" else one for one in reversed(axes)]
        samples = sizes.get("S", 1)
        pages = math.prod(shape) // (sizes["Y"] * sizes["X"] * samples)
        separate, together = (samples, 1) if axes.endswith("SYX") else (1, samples)
        steps = series.metadata.get(shared.PIXEL_SIZE, {})
        fields: dict[str, Any] = {_STEPS[axis]: step for axis, step in steps.items()}
        names = [_printable(name) for name in series.metadata.get(shared.CHANNEL_NAMES, ())]
        nanometres = [1000 * one for one in series.metadata.get(shared.WAVELENGTHS, ())]
        channels = {"Name": names, "EmissionWavelength": nanometres}
        channels = {k: v for k, v in channels.items() if len(v) == sizes.get("C", 1) and 0 not in v}
        texts = {"Name": _printable(series.name), "Description": _printable(description)}
        fields |= shared.present(texts | {"Channel": channels})
        stored = pages, separate, 1, sizes["Y"], sizes["X"], together
        header.addimage(series.pixels.dtype, shape, stored, axes="".join(letters[::-1]), **fields)
    root = ElementTree.fromstring(header.tostring())
    del root.attrib["UUID"]  # which tifffile makes of the time and the computer's address
    instrument = Element("Instrument", ID="Instrument:0")
    for at, (image, series) in enumerate(zip(root.findall("{*}Image"), written, strict=True)):
        if aperture := series.metadata.get(shared.APERTURE):
            instrument.append(Element("Objective", ID=f"Objective:{at}", LensNA=str(aperture)))
            used = Element("ObjectiveSettings", ID=f"Objective:{at}")
            if immersion := series.metadata.get(shared.IMMERSION):
                used.set("RefractiveIndex", str(immersion))
            image[-1:-1] = Element("InstrumentRef", instrument.attrib), used
    root[:0] = [instrument] * bool(len(instrument))
    return _text(root).encode()


def _printable(text: str) -> str:
    return "".join(c for c in text if c.isprintable() or c in "\n\t")


def _text(root: Element) -> str:
    # Readers look for a bare <OME> tag, so its namespace must be the default one.
    namespace = root.tag[: root.tag.find("}") + 1]
    for element in root.iter():
        element.tag = element.tag.removeprefix(namespace)
    if namespace:
        root.set("xmlns", namespace[1:-1])
    return '<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, encoding="unicode")
