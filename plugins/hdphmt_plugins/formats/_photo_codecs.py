"""Decoding and encoding photographs, through Pillow and libpng."""

import io
import logging
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs
import imagecodecs
import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from hdphmt_core import Array, InputError, Series
from hdphmt_plugins.formats import shared
from hdphmt_plugins.formats.axes import is_transposed, picture_last, to_displayed
from hdphmt_plugins.formats.lazy import by_planes, lazy_view
from hdphmt_plugins.formats.shared import check_size

_PNG_SIGNATURE_BYTES = 8
_PNG_HEADER_BYTES = 33
_PNG_PALETTE, _PNG_COLOUR, _PNG_ALPHA = 1, 2, 4  # the bits of a colour type
# Chunks that stay true of the denoised picture: colour space, pixel size and text.
_KEPT_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"pHYs", b"tEXt", b"zTXt", b"iTXt")
_CHUNKS = "_png chunks"
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 98, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
    "BMP": {},
}
_COMMENT = "JPEG comment"
_XMP_CHUNK = b"XML:com.adobe.xmp\0"
_HISTORY_MARK = b"History\0"  # starts a text chunk of PNG, and what follows the pixels of BMP

# libpng's warnings concern chunks that are not used and how it is called; damage raises an error.
logging.getLogger("imagecodecs").addFilter(lambda record: "PNG warning" not in record.getMessage())


def read_photo(path: Path, format_name: str) -> Series:
    def decoded() -> Array:
        with _opened(path, format_name) as image:
            return np.asarray(image if image.mode == mode else image.convert(mode))

    with _opened(path, format_name) as image:
        if getattr(image, "n_frames", 1) > 1:
            raise InputError(f"{path} is an animation. Save its frames as a TIFF stack.")
        if format_name == "PNG":
            return _read_png(path, image)
        palette_mode = "RGBA" if image.has_transparency_data else "RGB"
        mode = {"1": "L", "P": palette_mode}.get(image.mode, image.mode)
        has_alpha = mode.endswith("A")
        check_size(path, (image.height, image.width, len(mode)))
        exif = image.getexif()
        if format_name == "BMP":
            with path.open("rb") as file:
                file.seek(int.from_bytes(file.read(6)[2:], "little"))
                if file.read(len(_HISTORY_MARK)) == _HISTORY_MARK:
                    exif[ExifTags.Base.ImageHistory] = shared.text(file.read())
        series = _described(image, exif, decoded, len(mode) - has_alpha, has_alpha, "u1")
        notes = {"P": (shared.PALETTE_NOTE,), "1": (shared.depth_note(1),)}
        return attrs.evolve(series, notes=notes.get(image.mode, ()))


def _opened(path: Path, format_name: str) -> Image.Image:
    # By class where the picture may be large, since Image.open has a lower size limit than ours.
    by_class = {"PNG": PngImagePlugin.PngImageFile, "JPEG": JpegImagePlugin.JpegImageFile}
    if format_name in by_class:
        return by_class[format_name](path)
    try:
        return Image.open(path, formats=[format_name])
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is over the size limit of its format: {error}") from error


def _read_png(path: Path, image: Image.Image) -> Series:
    """Pillow reads the metadata and libpng the pixels, since Pillow cuts colour to 8 bits."""
    with path.open("rb") as file:
        depth, colour_type = struct.unpack(">24xBB", file.read(26))
    colours = 3 if colour_type & _PNG_COLOUR else 1
    check_size(path, (image.height, image.width, colours))
    chunks, exif = dict.fromkeys(_png_chunks(path)), Image.Exif()
    exif.load(next((data for kind, data in chunks if kind == b"eXIf"), b""))
    for data in (data for _, data in chunks if data.startswith(_XMP_CHUNK)):
        image.info.setdefault("xmp", data.split(b"\0", 5)[-1])
    notes, has_alpha = [], bool(colour_type & _PNG_ALPHA)
    if colour_type & _PNG_PALETTE:
        notes.append(shared.PALETTE_NOTE)
    elif depth < 8:
        notes.append(shared.depth_note(depth))
    if "transparency" in image.info:
        notes.append("the transparent colour is written as an alpha channel")
        has_alpha = True

    def decoded() -> Array:
        return np.asarray(imagecodecs.png_decode(path.read_bytes()))

    series = _described(image, exif, decoded, colours, has_alpha, "u2" if depth == 16 else "u1")
    metadata, kept = dict(series.metadata), []
    for kind, data in (chunk for chunk in chunks if chunk[0] in _KEPT_CHUNKS):
        if data.startswith(_HISTORY_MARK):
            metadata[shared.HISTORY] = shared.text(data[len(_HISTORY_MARK) :])
        elif kind == b"pHYs":
            is_turned = is_transposed(exif.get(ExifTags.Base.Orientation, 1))
            kept.append((kind, data[4:8] + data[:4] + data[8:] if is_turned else data))
        elif data.startswith(b"Raw profile") or not shared.without_pictures(data):
            metadata["PNG text that may hold a thumbnail"] = True
        elif not data.startswith(_XMP_CHUNK):
            metadata[f"PNG {kind.decode()} chunk"] = True
            kept.append((kind, data))
    return attrs.evolve(series, metadata=metadata | {_CHUNKS: kept}, notes=tuple(notes))


def _write_png(path: Path, series: Series) -> None:
    chunks = list(series.metadata.get(_CHUNKS, ()))
    if profile := series.metadata.get(shared.ICC_PROFILE):
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(profile)))
    if _CHUNKS not in series.metadata and (dots := _dots_per(1e6, series, 2**31)):
        chunks.append((b"pHYs", struct.pack(">IIB", *map(round, dots), 1)))
    if exif := series.metadata.get(shared.EXIF):
        chunks.append((b"eXIf", exif.removeprefix(b"Exif\0\0")))
    if xmp := series.metadata.get(shared.XMP):
        chunks.append((b"iTXt", _XMP_CHUNK + bytes(4) + xmp))
    if history := series.metadata.get(shared.HISTORY):
        chunks.append((b"tEXt", _HISTORY_MARK + history.encode()))
    encoded = memoryview(imagecodecs.png_encode(_picture(series)))
    with path.open("wb") as file:
        file.write(encoded[:_PNG_HEADER_BYTES])
        for kind, data in chunks:
            PngImagePlugin.putchunk(file, kind, data)
        file.write(encoded[_PNG_HEADER_BYTES:])


def write_photo(path: Path, series: Series, format_name: str) -> None:
    if format_name == "PNG":
        return _write_png(path, series)
    pixels = np.atleast_3d(_picture(series))
    height, width, samples = pixels.shape
    mode = "CMYK" if shared.CMYK in series.metadata else ("L", "LA", "RGB", "RGBA")[samples - 1]
    image = Image.frombytes(mode, (width, height), pixels.tobytes())
    exif, history = Image.Exif(), series.metadata.get(shared.HISTORY, "")
    exif.load(series.metadata.get(shared.EXIF, b""))
    exif.update({ExifTags.Base.ImageHistory: history} if history else {})
    metadata = {
        "icc_profile": series.metadata.get(shared.ICC_PROFILE),
        "dpi": _dots_per(shared.MICROMETRES_PER_INCH, series, 2**16),
        "exif": exif,
        "xmp": series.metadata.get(shared.XMP),
        "comment": series.metadata.get(_COMMENT),
    }
    # Through memory: Pillow does not notice a short write to a full disk.
    encoded = io.BytesIO()
    image.save(encoded, format_name, **shared.present(metadata), **_SAVE_OPTIONS[format_name])
    if history and format_name == "BMP":
        encoded.write(_HISTORY_MARK + history.encode())
    path.write_bytes(encoded.getbuffer())


def _dots_per(micrometres: float, series: Series, limit: int) -> tuple[float, ...]:
    """Across and down, or nothing if the format's integers cannot hold them."""
    size = series.metadata.get(shared.PIXEL_SIZE, {})
    dots = tuple(micrometres / size[letter] for letter in "XY" if letter in size)
    return dots if len(dots) == 2 and 1 <= min(dots) <= max(dots) < limit - 1 else ()


def _picture(series: Series) -> Array:
    """(H, W) or (H, W, samples), as it is to be displayed."""
    series = picture_last(series)
    order = [series.axes.index(letter) for letter in "YXS" if letter in series.axes]
    pixels = np.atleast_3d(lazy_view(series.pixels, order)[()])
    if shared.PREMULTIPLIED in series.metadata and series.alpha is not None:
        alpha, opaque = pixels[..., series.alpha], np.iinfo(pixels.dtype).max
        straight = pixels * (np.float32(opaque) / np.maximum(alpha, 1)[..., None])
        pixels = straight.round().clip(0, opaque).astype(pixels.dtype)
        pixels[..., series.alpha] = alpha
    if (top := series.metadata.get(shared.NEGATIVE)) is not None:
        pixels = (top - pixels.astype(int)).clip(0, np.iinfo(pixels.dtype).max).astype(pixels.dtype)
    # A real copy: NumPy calls a view with sides of 1 contiguous whatever its strides.
    return (pixels[..., 0] if pixels.shape[-1] == 1 else pixels).copy()


def _described(
    image: Image.Image,
    exif: Image.Exif,
    decoded: Callable[[], Array],
    colours: int,
    has_alpha: bool,
    dtype: str,
) -> Series:
    """The image with its metadata, as it is once upright."""
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    step = -1 if is_transposed(orientation) else 1
    width, height = image.size[::step]
    dots = [float(value) for value in image.info.get("dpi", (0, 0))][::step]
    steps = {letter: (1 / n, "inch") for letter, n in zip("XY", dots, strict=True) if n > 0}
    upright = Image.Exif()
    if exif:
        upright.load(exif.tobytes())
        upright.pop(ExifTags.Base.Orientation, None)
    history = upright.pop(ExifTags.Base.ImageHistory, "")
    camera = upright.get_ifd(ExifTags.IFD.Exif) if ExifTags.IFD.Exif in upright else {}
    has_preview = shared.without_pictures(camera.get(ExifTags.Base.MakerNote, b"")) is None
    if has_preview:
        del camera[ExifTags.Base.MakerNote]
    samples = colours + has_alpha
    shape = (height, width, samples) if samples > 1 else (height, width)
    metadata = {
        shared.ICC_PROFILE: image.info.get("icc_profile"),
        shared.EXIF: upright.tobytes() if upright else None,
        **shared.xmp(image.info.get("xmp", b"")),
        shared.HISTORY: shared.text(history),
        _COMMENT: image.format == "JPEG" and image.info.get("comment"),
        "EXIF maker note that holds a thumbnail": has_preview,
        "IPTC and Photoshop blocks": "photoshop" in image.info,
        shared.CMYK: image.mode == "CMYK",
        shared.IS_PHOTO: True,
    }
    return Series(
        by_planes(lambda _: to_displayed(decoded(), orientation), shape, dtype, len(shape)),
        "YXS"[: len(shape)],
        alpha=colours if has_alpha else None,
        metadata=shared.present(metadata) | shared.pixel_size(steps),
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
