"""Checks of a file format."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from hdphmt._io.files import Reading, can_write, open_image
from hdphmt.testing.tools import expect
from hdphmt_core import Array, Format, InputError, Series
from hdphmt_plugins.formats.lazy import lazy_view

_EXAMPLES = [
    ("YX", (24, 40), "uint8"),
    ("YXS", (24, 40, 3), "uint8"),
    ("YX", (24, 40), "uint16"),
    ("ZYX", (5, 24, 40), "float32"),
    ("TZYX", (6, 5, 24, 40), "int16"),
]


def check_format(part: Format) -> Iterator[str]:
    ends: tuple[str, ...] = getattr(part, "suffixes", ())
    are_endings = all(end[:1] == "." and end == end.lower() for end in ends)
    complaint = 'must be a tuple of endings in lower case, as in (".xyz",).'
    expect(isinstance(ends, tuple) and len(ends) and are_endings, "suffixes", complaint)
    with tempfile.TemporaryDirectory() as folder:
        other = Path(folder, "notes.txt")
        other.write_text("This is no picture.")
        claims = part.recognises(other) or part.recognises(Path(folder))
        expect(not claims, "recognises", "claims a text file, or a folder with only that in it.")
        yield "claims only its own files"
        for number, (axes, shape, dtype) in enumerate(_EXAMPLES if can_write(part) else ()):
            # Smooth, so that a lossy format passes, and unlike itself when turned or flipped.
            ramps = np.meshgrid(*(np.linspace(0, 1, length) for length in shape), indexing="ij")
            pixels = np.round(sum(24 * (at + 1) * ramp for at, ramp in enumerate(ramps)))
            path = Path(folder, f"{number}{ends[0]}")
            if _comes_back(part, path, pixels.astype(dtype), axes):
                yield f"reads back the {dtype} {axes} that it wrote"


def _comes_back(part: Format, path: Path, pixels: Array, axes: str) -> bool:
    """False if the format refuses such pixels beforehand, as it may."""
    lazy = [Series(lazy_view(pixels, range(pixels.ndim)), axes)]
    try:
        part.check(path, lazy)
    except InputError:
        return False
    part.write(path, lazy)
    with ExitStack() as resources:
        found = list(part.read(path, resources))
        expect(len(found) == 1 and isinstance(found[0], Series), "read", "must list one Series.")
    with open_image(path, Reading(-1 if found[0].pixels.shape[-1] == 3 else None)) as (named,):
        # Whatever order the file keeps its axes in.
        order = np.argsort(["QITCZ".index(letter) for letter in named.stack().axes], kind="stable")
        planes = named.planes.transpose(*order, -3, -2, -1).squeeze()
    wanted = np.moveaxis(pixels, -1, 0) if "S" in axes else pixels
    if planes.shape == (3, *wanted.shape):  # grey that is stored as colour
        planes = planes[0]
    advice = f"of {pixels.dtype} {axes}. If it cannot hold that, refuse it in `check`."
    expect(planes.shape == wanted.shape, "write", f"or `read` changes the shape {advice}")
    error = np.abs(planes - wanted.astype(float)).max()
    expect(error <= 3, "write", f"changes the values {advice}")
    return True
