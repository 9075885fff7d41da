"""Results on their way to a file: their type, and where they wait."""

import math
import tempfile
from itertools import product
from pathlib import Path
from typing import Any, Self

import attrs
import numpy as np

from hdphmt._io.file_stack import FileStack
from hdphmt._io.files import reader_for, writer_for
from hdphmt_core import Array, Series
from hdphmt_plugins.formats import metadata as shared
from hdphmt_plugins.formats.axes import split
from hdphmt_plugins.formats.lazy import Mapped
from hdphmt_plugins.restore.stack import float_type

UNSCALED = (1.0, 0.0)
_OF_COLOURS = (shared.ICC_PROFILE, shared.CMYK, shared.PREMULTIPLIED, shared.BITS)


class Sink:
    """Takes a source's planes in any order, and keeps them on disk as a `series` to be written."""

    def __init__(
        self, source: FileStack, like: Series, dtype: np.dtype[Any], samples: int, folder: Path
    ) -> None:
        self.source, self.dtype = source, dtype
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        shape = (*source.whole_shape[:-3], samples, *source.whole_shape[-2:])
        self._total = self._clipped = 0.0
        self.bytes = math.prod(shape) * dtype.itemsize
        file = self._file
        self.series = attrs.evolve(
            like, pixels=source.arranged(Mapped(lambda: file, 0, shape, dtype))
        )

    @classmethod
    def for_result(cls, source: FileStack, target: Path, as_float: bool) -> Self:
        """In the source's type and scaling. Only a file of the same format can keep a scaling."""
        like, dtype = source.series, source.dtype
        is_same_format = type(reader_for(source.path)) is type(writer_for(target))
        if like.scaling != UNSCALED and (as_float or not is_same_format):
            slope, intercept = like.scaling
            dtype = float_type(dtype) if as_float else _unscaled_type(source)
            is_whole = like.no_data is not None and dtype.kind != "f"
            note = f"values are written as measured, {slope:g} x stored {intercept:+g}, in {dtype}"
            like = attrs.evolve(
                like,
                scaling=UNSCALED,
                no_data=(like.no_data or 0) + intercept if is_whole else None,
                metadata={k: v for k, v in like.metadata.items() if k != shared.BITS},
                notes=(*like.notes, note),
            )
        dtype = float_type(dtype) if as_float else dtype
        return cls(source, like, dtype, source.samples, target.parent)

    @classmethod
    def for_map(cls, source: FileStack, target: Path) -> Self:
        """A float32 map of the source's colours, such as their standard deviation."""
        metadata = {
            name: value
            for name, value in source.series.metadata.items()
            if name not in _OF_COLOURS and not name.endswith(shared.DISPLAY_RANGE)
        }
        like = attrs.evolve(
            source.series, scaling=UNSCALED, no_data=None, alpha=None, metadata=metadata
        )
        sink = cls(source, like, np.dtype(np.float32), len(source.colours), target.parent)
        if len(source.colours) == 1 < source.samples:
            sink.series = attrs.evolve(split(sink.series, "S")[0], name=like.name)
        return sink

    def put(self, number: int, values: Array) -> None:
        """Store a plane's colours, which may be overwritten, with the source's alpha."""
        if self.series.scaling != UNSCALED:
            values = (values - np.float64(self.series.scaling[1])) / self.series.scaling[0]
        if self.dtype.kind != "f":
            low, high = _limits(self.series, self.dtype)
            self._total += np.abs(values).sum(dtype=float, where=np.isfinite(values))
            self._clipped += (values[values > high + 0.5] - high).sum(dtype=float)
            self._clipped += (low - values[values < low - 0.5]).sum(dtype=float)
        stored = _as_stored(values, self.series, self.dtype)
        if (alpha := self.series.alpha) is not None:
            stored = np.insert(stored, alpha, self.source.stored(number)[alpha], 0)
        if self.source.sections is None:
            self._file.seek(number * stored.nbytes)
            self._file.write(np.ascontiguousarray(stored).data)
        else:
            self._put_section(*divmod(number, len(self.source.sections.boxes)), stored)
        self._file.flush()

    def _put_section(self, plane: int, section: int, stored: Array) -> None:
        assert self.source.sections is not None
        (down, across), (rows, columns) = self.source.sections.boxes[section]
        height, width = self.source.whole_shape[-2:]
        own = stored[..., columns.start - across.start : columns.stop - across.start]
        for sample, row in product(range(len(stored)), range(rows.start, rows.stop)):
            start = ((plane * len(stored) + sample) * height + row) * width + columns.start
            self._file.seek(start * self.dtype.itemsize)
            self._file.write(own[sample, row - down.start].tobytes())

    @property
    def clipped_share(self) -> float:
        """Of the sum of all values, what lay beyond the ends of an integer type."""
        return float(self._clipped / (self._total or 1))

    def close(self) -> None:
        self._file.close()


def _unscaled_type(source: FileStack) -> np.dtype[Any]:
    """Whole numbers stay whole under a whole offset, as in FITS's unsigned values and in CT."""
    (slope, intercept), dtype = source.series.scaling, source.dtype
    if dtype.kind == "f" or slope != 1 or intercept != round(intercept) or dtype.itemsize > 4:
        return float_type(dtype)
    types = [np.dtype(f"{kind}{dtype.itemsize}") for kind in (dtype.kind, "i", "u")]

    def holding(low: float, high: float) -> list[np.dtype[Any]]:
        ends = [(one, np.iinfo(one)) for one in types]
        return [one for one, e in ends if e.min <= low + intercept and high + intercept <= e.max]

    if exact := holding(np.iinfo(dtype).min, np.iinfo(dtype).max):
        return exact[0]
    ends = [
        float(end(p)) for p in map(source.stored, range(source.planes)) for end in (np.min, np.max)
    ]
    ends += [] if source.series.no_data is None else [source.series.no_data]
    return (holding(min(ends), max(ends)) or [float_type(dtype)])[0]


def _limits(series: Series, dtype: np.dtype[Any]) -> tuple[float, float]:
    limits, bits = np.iinfo(dtype.name), series.metadata.get(shared.BITS)
    # The largest 64-bit integers have no float of their own, and the nearest one would wrap.
    highest = float(limits.max) if limits.bits < 64 else math.nextafter(limits.max, 0)
    return float(limits.min), min(highest, 2**bits - 1) if bits and dtype.kind == "u" else highest


def _as_stored(values: Array, series: Series, dtype: np.dtype[Any]) -> Array:
    """Round and clip, in place to spare a large picture's memory."""
    no_data = series.no_data
    if dtype.kind == "f":
        largest = np.finfo(dtype.name).max
        np.clip(values, -largest, largest, out=values, where=np.isfinite(values))
        stored = values.astype(dtype, copy=False)
        if no_data is not None:
            stored[np.isnan(stored)] = no_data
        return stored
    lowest, highest = _limits(series, dtype)
    is_above = None if no_data is None else (values > no_data) | (no_data <= lowest)
    np.clip(np.rint(values, out=values), lowest, highest, out=values)
    if no_data is not None and is_above is not None:
        # A measurement must not be rounded into the mark for having none.
        clashes = values == no_data
        values[clashes] += np.where(is_above[clashes] & (no_data < highest), 1, -1)
        values[np.isnan(values)] = no_data
    return values.astype(dtype)
