"""Microscopes' own files, which are only read: Zeiss's CZI, Nikon's ND2 and Leica's LIF."""

from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from hdphmt_core import Array, Format, InputError, Series
from hdphmt_plugins.formats.axes import split
from hdphmt_plugins.formats.lazy import by_planes
from hdphmt_plugins.formats.shared import (
    CHANNEL_NAMES,
    check_size,
    library,
    optics,
    pixel_size,
    present,
)

_ZSTD, _ZSTD_WITH_HEADER = 5, 6  # ZEN's default since 3.9, which czifile does not know
_SWEEPS = ("\u03bb", "\u039b")  # LIF's axes of emitted and of exciting wavelengths


class Czi(Format):
    name = "czi"
    suffixes = (".czi",)

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        file = resources.enter_context(library("czifile").CziFile(path))
        header, scenes = ElementTree.fromstring(file.metadata()), defaultdict(list)
        for tile in file.filtered_subblock_directory:
            if tile.stored_shape == tile.shape:  # the others are a pyramid's smaller levels
                scenes[dict(zip(tile.axes, tile.start, strict=True)).get("S", 0)].append(tile)
        steps = {
            one.get("Id", "?"): (float(one.findtext("Value") or 0), "m")
            for one in header.iterfind(".//Scaling/Items/Distance")
        }
        interval = header.findtext(".//Dimensions/T/Positions/Interval/Increment")
        channels = header.findall(".//Dimensions/Channels/Channel")
        names = [one.get("Name", "") for one in channels]
        metadata = present({"CZI acquisition settings": True, CHANNEL_NAMES: any(names) and names})
        metadata |= pixel_size(steps | {"T": (float(interval or 0), "s")})
        metadata |= optics(
            (one.findtext("EmissionWavelength") for one in channels),
            header.findtext(".//Instrument//LensNA"),
            header.findtext(".//ObjectiveSettings/RefractiveIndex"),
        )
        return [_scene(tiles, f"scene {at + 1}", metadata) for at, tiles in sorted(scenes.items())]


def _scene(tiles: list[Any], name: str, metadata: dict[str, Any]) -> Series:
    """A scene's tiles, laid where the stage took them."""
    letters, samples = tiles[0].axes, tiles[0].shape[-1]
    starts, sides = (np.array([getattr(one, key) for one in tiles]) for key in ("start", "shape"))
    starts -= starts.min(axis=0)
    shape, picture = (starts + sides).max(axis=0), [letters.index("Y"), letters.index("X")]
    stack = [at for at, letter in enumerate(letters) if letter not in "YX0" and shape[at] > 1]
    dtype = np.result_type(*{np.dtype(tile.dtype).base for tile in tiles})

    def read(index: tuple[int, ...]) -> Array:
        plane, within = np.zeros((*shape[picture], samples), dtype), index - starts[:, stack]
        for at in np.flatnonzero(((within >= 0) & (within < sides[:, stack])).all(axis=1)):
            (top, left), (height, width) = starts[at, picture], sides[at, picture]
            values = np.moveaxis(_values(tiles[at]), stack, range(len(stack)))
            values = values[tuple(within[at].astype(int))].reshape(height, width, samples)
            plane[top : top + height, left : left + width] = values
        return plane

    colour = [samples] * (samples > 1)
    axes = "".join(letters[at] if letters[at] in "TZC" else "Q" for at in stack)
    pixels = by_planes(read, [*shape[stack + picture], *colour], dtype, 2 + len(colour))
    axes += "YXS" if colour else "YX"
    return Series(pixels, axes, name=name, alpha=3 if samples == 4 else None, metadata=metadata)


def _values(tile: Any) -> Array:
    if tile.compression <= 4:
        return np.asarray(tile.data_segment().data(resize=False))
    if tile.compression > _ZSTD_WITH_HEADER:
        raise InputError("its compression is a camera's own. Save it from ZEN uncompressed.")
    raw = tile.data_segment().data(raw=True)
    skipped = 0 if tile.compression == _ZSTD else raw[0]
    data = np.frombuffer(library("imagecodecs").zstd_decode(raw[skipped:]), np.uint8)
    if skipped == 3 and raw[2] & 1:  # all the low bytes come first
        data = data.reshape(2, -1).T.ravel()
    values = data.view(np.dtype(tile.dtype).base).reshape(tile.shape)
    return np.take(values, [2, 1, 0, 3][: tile.shape[-1]] if tile.shape[-1] > 1 else [0], -1)


class Nd2(Format):
    name = "nd2"
    suffixes = (".nd2",)

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        file = resources.enter_context(library("nd2").ND2File(path))
        sizes = dict(file.sizes)
        loops = [length for letter, length in sizes.items() if letter not in "CYXS"]

        def read(index: tuple[int, ...]) -> Array:
            # A copy, since the frame is a view of a mapping that closes with the file.
            return np.array(file.read_frame(np.ravel_multi_index(index, loops) if loops else 0))

        channels = [] if file.is_legacy else file.metadata.channels or []
        steps = {}
        if file.is_legacy or (channels and channels[0].volume.axesCalibrated[0]):
            voxel = zip("XYZ", file.voxel_size(), strict=True)
            steps = {axis: (size, "um") for axis, size in voxel if axis in sizes}
        for loop in file.experiment:
            periods = getattr(loop.parameters, "periods", [loop.parameters])
            period, *others = {getattr(one, "periodMs", 0) for one in periods}
            if period and not others:
                steps["T"] = period, "ms"
        names = [one.channel.name for one in channels]
        metadata = present({"ND2 acquisition settings": True, CHANNEL_NAMES: names})
        for lens in (one.microscope for one in channels[:1]):
            emitted = (one.channel.emissionLambdaNm for one in channels)
            aperture, immersion = lens.objectiveNumericalAperture, lens.immersionRefractiveIndex
            metadata |= optics(emitted, aperture, immersion)
        series = Series(
            by_planes(read, list(sizes.values()), file.dtype, len(sizes) - len(loops)),
            "".join(letter if letter in "PTZCYXS" else "Q" for letter in sizes),
            name="position" if "P" in sizes else "",
            metadata=metadata | pixel_size(steps),
        )
        return split(series, "P")


class Lif(Format):
    name = "lif"
    suffixes = (".lif",)

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        file = resources.enter_context(library("liffile").LifFile(path))
        # Lifetime data are lists of photons, and line scans and spectra have one axis.
        images = [one for one in file.images if not one.is_flim and len(one.sizes) >= 2]
        return [series for image in images for series in split(_lif_series(path, image), "M")]


def _lif_series(path: Path, image: Any) -> Series:
    dims, shape = list(image.dims), image.shape
    split_at = len(dims) - 2 - (dims[-1] == "S")
    check_size(path, shape[split_at:], int(np.prod(shape[:split_at], dtype=float)))

    def read(index: tuple[int, ...]) -> Array:
        return np.asarray(image.frame(**dict(zip(dims, map(int, index), strict=False))))

    coords, letters = image.coords, {dim: dim if dim in list("TZCYXSM") else "Q" for dim in dims}
    names = [str(name) for name in coords.get("C", ()) if isinstance(name, str)]
    emitted = 1e9 * coords[_SWEEPS[0]] if _SWEEPS[0] in coords and "C" not in dims else ()
    lens: Any = next(iter(image.xml_element.findall(".//*[@NumericalAperture]")), {})
    metadata = optics(emitted, lens.get("NumericalAperture"), lens.get("RefractionIndex"))
    if "C" not in dims and (sweep := next((dim for dim in dims if dim in _SWEEPS), None)):
        letters[sweep], names = "C", [f"{1e9 * one:.4g} nm" for one in coords[sweep]]
    steps = {
        dim: (np.diff(coords[dim]).mean(), "s" if dim == "T" else "m")
        for dim in "TZYX"
        if len(coords.get(dim, ())) > 1
    }
    if "Y" not in dims:  # an XZ scan or a kymograph, whose rows are its other axis
        rows = next(dim for dim in reversed(dims) if dim not in "XSC")
        letters[rows] = "Y"
        steps = {letters[dim]: step for dim, step in steps.items()}
    metadata |= present({"LIF acquisition settings": True, CHANNEL_NAMES: names})
    return Series(
        by_planes(read, shape, image.dtype, len(dims) - split_at),
        "".join(letters.values()),
        name=image.path,
        metadata=metadata | pixel_size(steps),
    )
