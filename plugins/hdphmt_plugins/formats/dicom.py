"""DICOM files, and folders of them that make a series, through pydicom. Read only."""

import re
from collections import defaultdict
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from hdphmt_core import Array, Format, InputError, Series
from hdphmt_plugins.formats import shared
from hdphmt_plugins.formats.lazy import Lazy, by_planes
from hdphmt_plugins.formats.shared import library, starts_with
from hdphmt_plugins.formats.values import Storage, as_measured

Frame = tuple[Any, int]  # a file's header, and the frame's number in that file

_ALIKE = ("SeriesInstanceUID", "Rows", "Columns", "SamplesPerPixel", "EchoNumbers")
_PHASES = (
    "TemporalPositionIdentifier",
    "TemporalPositionIndex",
    "TriggerTime",
    "NominalCardiacTriggerDelayTime",
)
_CLOCKS = ("FrameAcquisitionDateTime", "AcquisitionDateTime", "AcquisitionDate", "AcquisitionTime")
_MIN_FRAME_BYTES = 16
# pydicom's own decoders for 12-bit and lossless JPEG and for JPEG-LS are libraries that we lack.
_DECODERS = {f"1.2.840.10008.1.2.4.{n}": "jpeg8_decode" for n in (51, 57, 70)}
_DECODERS |= {f"1.2.840.10008.1.2.4.{n}": "jpegls_decode" for n in (80, 81)}


class Dicom(Format):
    name = "dicom"
    suffixes = (".dcm", ".dicom", ".ima")

    def recognises(self, path: Path) -> bool:
        return any(starts_with(file, b"DICM", at=128) for file in _files(path))

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        groups: dict[tuple[Any, ...], list[Frame]] = defaultdict(list)
        files = [file for file in _files(path) if not file.is_dir()]
        # A slice that is empty has lost its mark, but is numbered like the others.
        forms = {re.sub(r"\d+", "0", f.name) for f in files if f == path or self.recognises(f)}
        for file in files:
            if file.suffix.lower() in self.suffixes or re.sub(r"\d+", "0", file.name) in forms:
                header = library("pydicom").dcmread(file, stop_before_pixels=True, force=True)
                kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
                if "Rows" in header:
                    facing = np.round(_value((header, 0), "ImageOrientationPatient", []), 2) + 0
                    key = *(str(header.get(name)) for name in _ALIKE), *facing
                    count = int(header.get("NumberOfFrames") or 1)
                    if count > file.stat().st_size // _MIN_FRAME_BYTES:
                        raise InputError(f"{file} is too short for its {count:,} frames.")
                    groups[key] += [(header, number) for number in range(count)]
                elif not kind or "Image" in kind.name or not kind.is_valid:
                    raise InputError(f"Cannot read {file}: it ends before its picture starts.")
        return [_series(frames) for frames in groups.values()]


def _files(path: Path) -> list[Path]:
    return sorted(path.glob("[!.]*")) if path.is_dir() else [path]


def _series(frames: list[Frame]) -> Series:
    frames, lengths, step = _ordered(frames)
    lengths = {letter: length for letter, length in lengths.items() if length > 1}
    first, pixels = frames[0][0], library("pydicom.pixels")
    plane = (first.Rows, first.Columns, *[first.SamplesPerPixel] * (first.SamplesPerPixel > 1))
    dtype = pixels.utils.pixel_dtype(first, as_float="BitsStored" not in first)
    if first.PhotometricInterpretation == "PALETTE COLOR":
        plane, dtype = (*plane, 3), f"u{first.RedPaletteColorLookupTableDescriptor[2] // 8}"

    def planes(read: Any, dtype: Any) -> Lazy:
        def numbered(index: tuple[int, ...]) -> Array:
            at = np.ravel_multi_index(index, tuple(lengths.values())) if index else 0
            return np.asarray(read(frames[at]), dtype)

        return by_planes(numbered, (*lengths.values(), *plane), dtype, len(plane))

    down, across = _value(frames[0], "PixelSpacing", first.get("ImagerPixelSpacing") or (0, 0))
    depth = first.get("SliceThickness") if "Z" not in lengths else None
    sizes = {"X": across, "Y": down, "Z": depth if step is None else np.linalg.norm(step)}
    steps = {axis: (size, "mm") for axis, size in sizes.items()}
    is_even = step is not None or "Z" not in lengths
    metadata = _grid(frames[0], sizes, step) if is_even else {}
    metadata["DICOM header"] = True
    metadata |= shared.pixel_size(steps | {"T": (first.get("FrameTime"), "ms")})
    notes = ["the slices are not evenly spaced"] * (not is_even)
    if first.PhotometricInterpretation == "MONOCHROME1":
        ends = np.array([0, 2**first.BitsStored - 1])
        ends -= 2 ** (first.BitsStored - 1) * first.PixelRepresentation
        metadata[shared.NEGATIVE] = int(_calibrated(frames[0], ends).sum(dtype=float))
        notes.append("white is the lowest value, so formats for photographs hold the inverse")
    scalings = {
        (float(_value(one, "RescaleSlope", 1)), float(_value(one, "RescaleIntercept", 0)))
        for one in frames
    }
    series = Series(
        planes(_stored, dtype),
        "".join(lengths) + "YXS"[: len(plane)],
        name=str(first.get("SeriesDescription") or first.get("SeriesNumber") or ""),
        scaling=min(scalings),
        no_data=first.get("PixelPaddingValue"),
        metadata=metadata,
        notes=tuple(notes),
    )
    if first.get("ModalityLUTSequence"):
        dtype = "u2" if series.no_data is None else "f4"
        return as_measured(series, planes(_measured, dtype), "the modality table")
    if len(scalings) > 1:  # as in PET
        return as_measured(series, planes(_measured, "f4"), "each slice's own scaling")
    if series.no_data is None and series.scaling == (1, 0):
        return series
    return attrs.evolve(series, measured=planes(_measured, Storage.of(series).measured_type))


def _holder(frame: Frame, keyword: str) -> Any:
    """What has the element: the frame's own functional group, a shared one, or else the file."""
    header, number = frame
    groups = [
        *header.get("PerFrameFunctionalGroupsSequence", [])[number : number + 1],
        *header.get("SharedFunctionalGroupsSequence", []),
    ]
    items = (item for group in groups for one in group if one.VR == "SQ" for item in one.value)
    return next((item for item in items if item.get(keyword) not in (None, "")), header)


def _value(frame: Frame, keyword: str, default: Any = None) -> Any:
    value = _holder(frame, keyword).get(keyword)
    return default if value in (None, "") else value


def _ordered(frames: list[Frame]) -> tuple[list[Frame], dict[str, int], Array | None]:
    """The frames in order, the lengths of their axes, and the step between even slices, in mm."""
    frames = sorted(frames, key=lambda frame: frame[0].get("InstanceNumber") or 0)
    facing = _value(frames[0], "ImageOrientationPatient")
    is_placed = facing and all(_value(frame, "ImagePositionPatient") for frame in frames)

    def time(frame: Frame) -> list[Any]:
        clocks = [str(_value(frame, key, "")) for key in _CLOCKS if is_placed]
        return [float(_value(frame, key, 0)) for key in _PHASES] + clocks

    if not is_placed:
        is_film = "FrameTime" in frames[0][0] or time(frames[0]) != time(frames[-1])
        return sorted(frames, key=time), {"T" if is_film else "I": len(frames)}, None
    timed = sorted(frames, key=time)
    places = np.array([_value(frame, "ImagePositionPatient") for frame in timed], float)
    depths = np.round(places @ np.cross(facing[:3], facing[3:]), 3)
    levels, counts = np.unique(depths, return_counts=True)
    if np.ptp(counts):
        return frames, {"Q": len(frames)}, None
    order = np.argsort(depths, kind="stable").reshape(len(levels), -1).T.ravel()
    gaps = np.diff(levels)
    is_even = gaps.size and np.ptp(gaps) < 0.02 * gaps.mean()
    step = (places[order[len(gaps)]] - places[order[0]]) / len(gaps) if is_even else None
    return [timed[at] for at in order], {"T": int(counts[0]), "Z": len(levels)}, step


def _grid(frame: Frame, sizes: dict[str, Any], step: Array | None) -> dict[str, Any]:
    facing, origin = (_value(frame, f"Image{key}Patient") for key in ("Orientation", "Position"))
    if not (facing and origin and sizes["X"]):
        return {}
    across, down = np.reshape(np.array(facing, float), (2, 3))
    step = np.cross(across, down) * float(sizes["Z"] or 1) if step is None else step
    grid = np.eye(4)
    grid[:3] = np.transpose([across * float(sizes["X"]), down * float(sizes["Y"]), step, origin])
    grid[:2] *= -1  # DICOM counts towards the left and the back, and NIfTI the other way
    return {shared.GRID: (shared.PATIENT, grid)}


def _stored(frame: Frame) -> Array:
    """A frame's stored values, or the colours that its palette gives them."""
    (header, number), pixels = frame, _pixels()
    # By name, pydicom reads just the one frame; but only from a file that is not deflated.
    is_long = (header.get("NumberOfFrames") or 1) > 1
    by_name = is_long and not header.file_meta.TransferSyntaxUID.is_deflated
    source = header.filename if by_name else library("pydicom").dcmread(header.filename, force=True)
    values: Array = pixels.pixel_array(source, index=number)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, header)
    return values


def _calibrated(frame: Frame, stored: Array) -> Array:
    return np.asarray(_pixels().apply_modality_lut(stored, _holder(frame, "RescaleSlope")))


def _measured(frame: Frame) -> Array:
    stored, padding = _stored(frame), frame[0].get("PixelPaddingValue")
    if padding is None:
        return _calibrated(frame, stored)
    low, high = sorted([padding, frame[0].get("PixelPaddingRangeLimit", padding)])
    return np.where((stored >= low) & (stored <= high), np.nan, _calibrated(frame, stored))


@cache
def _pixels() -> Any:
    """`pydicom.pixels`, with this module as a decoder plugin."""
    pixels = library("pydicom.pixels")
    for syntax in _DECODERS:
        pixels.get_decoder(syntax).add_plugin("imagecodecs", (__name__, "decode"))
    return pixels


def is_available(syntax: str) -> bool:
    return syntax in _DECODERS


def decode(frame: bytes, runner: Any) -> bytes:
    name = _DECODERS[runner.transfer_syntax]
    is_colour_jpeg = runner.samples_per_pixel == 3 and name == "jpeg8_decode"
    options = {"colorspace": "RGB", "outcolorspace": "RGB"} if is_colour_jpeg else {}  # as stored
    values = getattr(library("imagecodecs"), name)(frame, **options)
    runner.set_option("planar_configuration", 0)
    return bytes(values.astype(f"<u{runner.bits_allocated // 8}").data)
