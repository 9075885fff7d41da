"""Formats of one picture a file: PNG, JPEG, BMP and WebP."""

import io
import logging
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import imagecodecs
import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from hdphmt.images.series import (
    Pixels,
    Series,
    check_size,
    is_transposed,
    samples_first,
    to_displayed,
)
from hdphmt_core import InputError

_PNG_SIGNATURE_BYTES = 8
_PNG_HEADER_BYTES = 33
_PNG_GREY_TYPES = (0, 4)
_PNG_ALPHA_TYPES = (4, 6)
_PNG_PALETTE_TYPE = 3
# Chunks that stay true of the denoised picture: colour space, pixel size and text.
_KEPT_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"pHYs", b"tEXt", b"zTXt", b"iTXt")
_INCHES_PER_METRE = 1 / 0.0254
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 98, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
    "BMP": {},
}
PALETTE_NOTE = "palette colours are written as RGB"

# libpng's warnings concern chunks that are not used and how it is called; damage raises an error.
logging.getLogger("imagecodecs").addFilter(lambda record: "PNG warning" not in record.getMessage())


@attrs.frozen
class PngChunks:
    chunks: tuple[tuple[bytes, bytes], ...]


def read_png(path: Path) -> Series:
    """Pillow reads the metadata and libpng the pixels, since Pillow cuts colour to 8 bits."""
    with path.open("rb") as file:
        width, height, depth, colour_type = struct.unpack(">16xIIBB", file.read(26))
    colours = 1 if colour_type in _PNG_GREY_TYPES else 3
    check_size(path, (height, width, colours))
    # Opened by class: Image.open has a size limit of its own, which is lower than ours.
    with PngImagePlugin.PngImageFile(path) as image:
        _refuse_animation(path, image)
        chunks = dict.fromkeys(_png_chunks(path))
        exif = Image.Exif()
        exif.load(next((data for kind, data in chunks if kind == b"eXIf"), b""))
        keyed = "transparency" in image.info
        notes = []
        if colour_type == _PNG_PALETTE_TYPE:
            notes.append(PALETTE_NOTE)
        elif depth < 8:
            notes.append(f"{depth}-bit values are written as 8-bit, 0 to 255")
        if keyed:
            notes.append("the transparent colour is written as an alpha channel")
        has_alpha = keyed or colour_type in _PNG_ALPHA_TYPES
        series = _described(image, exif, colours, has_alpha)
    orientation = exif.get(ExifTags.Base.Orientation, 1)

    def read(_: int) -> Pixels:
        pixels = imagecodecs.png_decode(path.read_bytes())
        return to_displayed(samples_first(pixels, series.sample_axis), orientation)

    kept = tuple(
        (kind, data[4:8] + data[:4] + data[8:])
        if kind == b"pHYs" and is_transposed(orientation)
        else (kind, data)
        for kind, data in chunks
        # XMP can repeat the orientation, which no longer holds.
        if kind in _KEPT_CHUNKS and not (orientation != 1 and data.startswith(b"XML:com.adobe"))
    )
    return attrs.evolve(
        series,
        read=read,
        dtype=np.dtype(np.uint16 if depth == 16 else np.uint8),
        native=PngChunks(kept),
        notes=tuple(notes),
    )


def read_photo(path: Path, is_jpeg: bool) -> Series:
    def opened() -> Image.Image:
        if is_jpeg:
            return JpegImagePlugin.JpegImageFile(path)
        try:
            return Image.open(path, formats=["BMP", "WEBP"])
        except Image.DecompressionBombError as error:
            raise InputError(f"{path} is over the size limit of its format: {error}") from error

    with opened() as image:
        _refuse_animation(path, image)
        palette_mode = "RGBA" if image.has_transparency_data else "RGB"
        mode = {"1": "L", "P": palette_mode}.get(image.mode, image.mode)
        has_alpha = mode.endswith("A")
        check_size(path, (image.height, image.width, len(mode)))
        exif = image.getexif()
        series = _described(image, exif, len(mode) - has_alpha, has_alpha)
        notes = {"P": (PALETTE_NOTE,), "1": ("1-bit values are written as 8-bit, 0 to 255",)}
        series = attrs.evolve(series, cmyk=mode == "CMYK", notes=notes.get(image.mode, ()))
    orientation = exif.get(ExifTags.Base.Orientation, 1)

    def read(_: int) -> Pixels:
        with opened() as image:
            pixels = np.asarray(image if image.mode == mode else image.convert(mode))
        return to_displayed(samples_first(pixels, series.sample_axis), orientation)

    return attrs.evolve(series, read=read)


def write_png(path: Path, series: Series, plane: Pixels) -> None:
    chunks = list(series.native.chunks) if isinstance(series.native, PngChunks) else []
    if series.icc_profile:
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(series.icc_profile)))
    if series.dots_per_inch and not isinstance(series.native, PngChunks):
        across, down = (round(dots * _INCHES_PER_METRE) for dots in series.dots_per_inch)
        if max(across, down) < 2**31:
            chunks.append((b"pHYs", struct.pack(">IIB", across, down, 1)))
    if series.exif:
        chunks.append((b"eXIf", series.exif.removeprefix(b"Exif\0\0")))
    encoded = memoryview(imagecodecs.png_encode(_samples_last(plane)))
    with path.open("wb") as file:
        file.write(encoded[:_PNG_HEADER_BYTES])
        for kind, data in chunks:
            PngImagePlugin.putchunk(file, kind, data)
        file.write(encoded[_PNG_HEADER_BYTES:])


def write_photo(path: Path, series: Series, plane: Pixels, format_name: str) -> None:
    mode = "CMYK" if series.cmyk else ("L", "LA", "RGB", "RGBA")[series.samples - 1]
    image = Image.frombytes(mode, (series.width, series.height), _samples_last(plane).tobytes())
    metadata = {"icc_profile": series.icc_profile, "dpi": series.dots_per_inch, "exif": series.exif}
    options = {key: value for key, value in metadata.items() if value} | _SAVE_OPTIONS[format_name]
    # Through memory: Pillow does not notice a short write to a full disk.
    encoded = io.BytesIO()
    image.save(encoded, format_name, **options)
    path.write_bytes(encoded.getbuffer())


def _samples_last(plane: Pixels) -> Pixels:
    # A real copy: NumPy calls a view with sides of 1 contiguous whatever its strides.
    return (plane[0] if len(plane) == 1 else np.moveaxis(plane, 0, -1)).copy()


def _described(image: Image.Image, exif: Image.Exif, colours: int, has_alpha: bool) -> Series:
    """An 8-bit series with the image's metadata, as it is once upright; `read` is still to set."""
    step = -1 if is_transposed(exif.get(ExifTags.Base.Orientation, 1)) else 1
    width, height = image.size[::step]
    dots = [float(value) for value in image.info.get("dpi", (0, 0))][::step]
    upright = Image.Exif()
    if exif:
        upright.load(exif.tobytes())
        upright.pop(ExifTags.Base.Orientation, None)
    return Series(
        read=np.empty,
        dtype=np.dtype(np.uint8),
        height=height,
        width=width,
        samples=colours + has_alpha,
        sample_axis=-1 if colours + has_alpha > 1 else None,
        alpha=colours if has_alpha else None,
        icc_profile=image.info.get("icc_profile"),
        dots_per_inch=(dots[0], dots[1]) if min(dots) > 0 else None,
        exif=upright.tobytes() if upright else None,
    )


def _png_chunks(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """Every chunk but the pixels; metadata may follow them, where Pillow must decode to look."""
    with path.open("rb") as file:
        file.seek(_PNG_SIGNATURE_BYTES)
        stream = PngImagePlugin.ChunkStream(file)
        while (chunk := stream.read())[0] != b"IEND":
            kind, start, length = chunk
            if kind != b"IDAT":
                yield kind, file.read(length)
            file.seek(start + length + 4)


def _refuse_animation(path: Path, image: Image.Image) -> None:
    if getattr(image, "n_frames", 1) > 1:
        raise InputError(f"{path} is an animation. Save its frames as a TIFF stack.")
