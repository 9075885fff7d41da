"""A decoder plugin for pydicom, whose own for these compressions are libraries that we lack."""

from functools import cache
from typing import Any

import imagecodecs
import pydicom
from pydicom import pixels, uid

from hdphmt_core import Array

_DECODERS: dict[str, Any] = {
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_decode,
    uid.JPEGLossless: imagecodecs.jpeg8_decode,
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
    uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
}


def is_available(syntax: str) -> bool:
    return syntax in _DECODERS


def decode(frame: bytes, runner: Any) -> bytes:
    options = {}
    if (
        runner.samples_per_pixel == 3
        and _DECODERS[runner.transfer_syntax] is imagecodecs.jpeg8_decode
    ):
        options = {"colorspace": "RGB", "outcolorspace": "RGB"}  # as stored: pydicom converts
    values = _DECODERS[runner.transfer_syntax](frame, **options)
    runner.set_option("planar_configuration", 0)
    return bytes(values.astype(f"<u{runner.bits_allocated // 8}").data)


@cache
def _register() -> None:
    for syntax in _DECODERS:
        pixels.get_decoder(syntax).add_plugin("imagecodecs", (__name__, "decode"))


def frame_values(header: Any, number: int) -> Array:
    """The stored values of a file's frame, or the colours that its palette gives them."""
    _register()
    # By name, pydicom reads just the one frame; but only from a file that is not deflated.
    is_long = (header.get("NumberOfFrames") or 1) > 1
    by_name = is_long and not header.file_meta.TransferSyntaxUID.is_deflated
    source = header.filename if by_name else pydicom.dcmread(header.filename, force=True)
    values: Array = pixels.pixel_array(source, index=number)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, header)
    return values
