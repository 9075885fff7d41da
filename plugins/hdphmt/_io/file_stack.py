"""A series of a file as numbered planes of measured values, and planes back in its layout."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hdphmt._io import sections
from hdphmt._io.files import decoding
from hdphmt._io.slabs import plane_reader
from hdphmt_core import Array, InputError, Series
from hdphmt_plugins.formats.guards import check_size
from hdphmt_plugins.formats.lazy import View
from hdphmt_plugins.formats.metadata import CMYK
from hdphmt_plugins.restore.stack import Stack, float_type

_MIN_SIDE = 8


class FileStack:
    """`series` has a letter for every axis. That named `together` is denoised as one colour.

    `in_sections` adds a last axis to the stack, of the sections of each plane. None does so if the
    planes are large and can be read in parts.
    """

    def __init__(
        self, path: Path, series: Series, together: str = "S", in_sections: bool | None = False
    ) -> None:
        self.path, self.series, self.together = path, series, together
        self.shape = tuple(map(int, series.pixels.shape))
        stored = np.dtype(series.pixels.dtype)
        if stored.kind not in "buif":
            raise InputError(f"{path} holds values of type {stored}; a picture needs real numbers.")
        self.is_binary = stored.kind == "b"
        self.dtype = np.dtype(np.uint8) if self.is_binary else stored.newbyteorder("=")

        axes = series.axes
        picture = [axes.index("Y"), axes.index("X")]
        if "Z" in axes and min(self.shape[at] for at in picture) < _MIN_SIDE:
            # A single sagittal or coronal slice of a volume is a picture too.
            space = sorted([*picture, axes.index("Z")], key=lambda at: -self.shape[at])
            picture = space[:2] if self.shape[space[1]] >= _MIN_SIDE else picture
        sample_axis = axes.index(together) if together in axes else None
        stack = [at for at in range(len(axes)) if at not in (*picture, sample_axis)]
        # The file's axis for each of (..., samples, height, width).
        self.order: list[int | None] = [*stack, sample_axis, *picture]
        planes: Any = View(series.pixels, self.order)
        self.whole_shape: tuple[int, ...] = planes.shape
        self.stack_axes = "".join(axes[at] if axes[at] in "TZCI" else "Q" for at in stack)
        chunks = getattr(series.pixels, "chunksize", getattr(series.pixels, "chunks", None))
        depths = [chunks[at] if chunks else 1 for at in stack]
        if in_sections is None:
            is_large = math.prod(planes.shape[-3:]) > sections.MAX_WHOLE_VALUES
            in_sections = is_large and hasattr(series.pixels, "chunks")
        self.sections = None
        if in_sections:
            sections.check_count(path, planes.shape)
            self.sections = planes = sections.Sections(planes)
            self.stack_axes, depths = self.stack_axes + "Q", [*depths, 1]
        self.stack_shape: tuple[int, ...] = planes.shape[:-3]
        self.samples, self.height, self.width = planes.shape[-3:]
        self.planes = math.prod(self.stack_shape)
        check_size(path, planes.shape[-3 if self.samples > 1 else -2 :], self.planes)
        self.colours = [sample for sample in range(self.samples) if sample != series.alpha]
        self._read = plane_reader(planes, depths)

    @property
    def notes(self) -> tuple[str, ...]:
        binary = ("1-bit values are written as 8-bit, 0 to 255",) if self.is_binary else ()
        return self.series.notes + binary

    @property
    def is_cmyk(self) -> bool:
        return CMYK in self.series.metadata

    def stored(self, number: int) -> Array:
        """A plane as it is stored, (samples, height, width), with its alpha."""
        with decoding(self.path):
            plane = self._read(number)
        return np.asarray(plane * np.uint8(255) if self.is_binary else plane, self.dtype)

    def read(self, number: int) -> Array:
        """A plane's colours in the units measured, with NaN where the file has no data."""
        values = stored = self.stored(number)[self.colours]
        (slope, intercept), no_data = self.series.scaling, self.series.no_data
        if (slope, intercept) != (1, 0):
            values = stored * np.float64(slope) + intercept
        if no_data is not None:
            with np.errstate(over="ignore"):
                is_missing = stored == float(no_data)
            values = np.where(is_missing, float_type(values.dtype).type("nan"), values)
        return values

    def stack(self, mask: Callable[[int], Array] | None = None) -> Stack:
        return Stack(
            read=self.read,
            plane_shape=(len(self.colours), self.height, self.width),
            shape=self.stack_shape,
            axes=self.stack_axes,
            mask=mask,
        )

    def arranged(self, planes: Any) -> View:
        """(..., samples, height, width) with its axes in the file's order."""
        return View(planes, [self.order.index(at) for at in range(len(self.shape))])
