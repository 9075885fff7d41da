"""DICOM files, and folders of them that make a series, through pydicom. Read only."""

from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from hdphmt_core import Array, Format, InputError, Series
from hdphmt_plugins.formats.dicom._frames import ordered, value
from hdphmt_plugins.formats.guards import library, starts_with
from hdphmt_plugins.formats.lazy import Planes
from hdphmt_plugins.formats.metadata import pixel_size

_ALIKE = ("SeriesInstanceUID", "Rows", "Columns", "SamplesPerPixel", "EchoNumbers")
_MIN_FRAME_BYTES = 16


class Dicom(Format):
    name = "dicom"
    suffixes = (".dcm", ".dicom", ".ima")

    def recognises(self, path: Path) -> bool:
        return any(starts_with(file, b"DICM", at=128) for file in _files(path))

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        pydicom = library("pydicom")
        groups: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
        for file in _files(path):
            if file == path or file.suffix.lower() in self.suffixes or self.recognises(file):
                header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
                if "Rows" in header:
                    facing = np.round(value((header, 0), "ImageOrientationPatient", []), 2) + 0
                    key = *(str(header.get(name)) for name in _ALIKE), *facing
                    count = int(header.get("NumberOfFrames") or 1)
                    if count > file.stat().st_size // _MIN_FRAME_BYTES:
                        raise InputError(f"{file} is too short for its {count:,} frames.")
                    groups[key] += [(header, number) for number in range(count)]
                elif "Image" in getattr(
                    header.file_meta.get("MediaStorageSOPClassUID"), "name", ""
                ):
                    raise InputError(f"Cannot read {file}: it ends before its picture starts.")
        return [_series(frames) for frames in groups.values()]


def _files(path: Path) -> list[Path]:
    return sorted(path.glob("[!.]*")) if path.is_dir() else [path]


def _series(frames: list[Any]) -> Series:
    from hdphmt_plugins.formats.dicom._codecs import frame_values

    frames, lengths, spacing = ordered(frames)
    lengths = {letter: length for letter, length in lengths.items() if length > 1}
    first, pixels = frames[0][0], library("pydicom.pixels")
    scalings = [
        (float(value(one, "RescaleSlope", 1)), float(value(one, "RescaleIntercept", 0)))
        for one in frames
    ]
    is_even = len(set(scalings)) == 1  # PET scales each slice by itself

    def read(index: tuple[int, ...]) -> Array:
        at = int(np.ravel_multi_index(index, tuple(lengths.values()))) if index else 0
        stored = frame_values(*frames[at])
        return stored if is_even else (stored * scalings[at][0] + scalings[at][1]).astype("f4")

    plane = (first.Rows, first.Columns, *[first.SamplesPerPixel] * (first.SamplesPerPixel > 1))
    dtype = pixels.utils.pixel_dtype(first, as_float="BitsStored" not in first) if is_even else "f4"
    if first.PhotometricInterpretation == "PALETTE COLOR":
        plane, dtype = (*plane, 3), f"u{first.RedPaletteColorLookupTableDescriptor[2] // 8}"
    down, across = value(frames[0], "PixelSpacing", first.get("ImagerPixelSpacing") or (0, 0))
    steps = {"Y": (down, "mm"), "X": (across, "mm"), "T": (first.get("FrameTime"), "ms")}
    steps["Z"] = spacing if len(frames) > 1 else first.get("SliceThickness"), "mm"
    notes = {
        "the slices are not evenly spaced": "Z" in lengths and spacing is None,
        "white is the lowest value": first.PhotometricInterpretation == "MONOCHROME1",
    }
    return Series(
        Planes(read, (*lengths.values(), *plane), dtype, len(plane)),
        "".join(lengths) + "YXS"[: len(plane)],
        name=str(first.get("SeriesDescription") or first.get("SeriesNumber") or ""),
        scaling=scalings[0] if is_even else (1, 0),
        no_data=first.get("PixelPaddingValue") if is_even else None,
        metadata={"DICOM header (patient, study and position)": True, **pixel_size(steps)},
        notes=tuple(note for note, holds in notes.items() if holds),
    )
