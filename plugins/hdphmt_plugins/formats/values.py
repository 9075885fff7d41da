"""From a file's stored values to measurements, and back. Every format passes through here."""

import math
from collections.abc import Iterable
from typing import Any, Self

import attrs
import numpy as np

from hdphmt_core import Array, InputError, Series
from hdphmt_plugins.formats import shared
from hdphmt_plugins.formats.lazy import elementwise

UNSCALED = (1.0, 0.0)

# Rounding loses detail if its error is over these shares of the noise that was removed and of the
# result's contrast, all as standard deviations. A photograph is for the eye, and is allowed more.
_SHARE_OF_NOISE, _SHARE_OF_CONTRAST, _SHARE_IN_PHOTOGRAPHS = 1 / 7, 0.02, 0.1
# A block of pixels loses light if its mean moves by this share of itself, this share of a stored
# step, and this many standard errors.
_BLOCK, _SHARE_OF_LIGHT, _SHARE_OF_STEP, _STANDARD_ERRORS = 32, 0.05, 0.1, 5


@attrs.frozen
class Storage:
    """A way to hold measurements: as `dtype`, with a `Series`' scaling and no-data value.

    Stored measurements stay within `limits`, and off the `marks` of missing pixels.
    """

    dtype: np.dtype[Any]
    scaling: tuple[float, float] = UNSCALED
    no_data: float | None = None
    limits: tuple[float, float] = (-math.inf, math.inf)
    marks: tuple[float, ...] = ()

    @classmethod
    def of(cls, series: Series) -> Self:
        marks = (series.no_data, *series.metadata.get(shared.MISSING_MARKS, ()))
        return cls(
            np.dtype(series.pixels.dtype).newbyteorder("="),
            series.scaling,
            series.no_data,
            series.metadata.get(shared.VALID_RANGE, (-math.inf, math.inf)),
            tuple(mark for mark in marks if mark is not None),
        )

    @property
    def is_whole(self) -> bool:
        """Whether the measurements are whole numbers, as in FITS's unsigned values and in CT."""
        return self.dtype.kind in "iu" and self.scaling[0] == 1 and self.scaling[1] % 1 == 0

    @property
    def floats(self) -> "Storage":
        """Plain floats, with NaN for missing pixels."""
        is_far_off = abs(self.scaling[1]) > 2**18 * abs(self.scaling[0])
        return Storage(np.result_type(self.dtype, np.float64 if is_far_off else np.float32))

    @property
    def measured_type(self) -> np.dtype[Any]:
        is_exact = self.is_whole or self.scaling == UNSCALED
        return np.result_type(self.floats.dtype, np.float32 if is_exact else np.float64)

    def decode(self, stored: Array) -> Array:
        values = np.asarray(stored, self.dtype)
        if self.scaling != UNSCALED:
            values = values.astype(self.measured_type) * self.scaling[0] + self.scaling[1]
        for mark in self.marks:
            with np.errstate(over="ignore"):
                values = np.where(stored == float(mark), self.measured_type.type("nan"), values)
        if self.dtype.kind in "iu" and self.dtype.itemsize == 8 and (abs(values) > 2**53).any():
            raise InputError("64-bit integers over 2^53 would lose precision. Subtract an offset.")
        return values

    def encode(self, values: Array) -> Array:
        """Round and clip. `values` are overwritten, to spare a large picture's memory."""
        if self.scaling != UNSCALED:
            values = (values - np.float64(self.scaling[1])) / self.scaling[0]
        if self.dtype.kind == "c":
            return values.astype(self.dtype, copy=False)
        ends: Any = (np.finfo if self.dtype.kind == "f" else np.iinfo)(self.dtype)
        low, high = max(float(ends.min), self.limits[0]), min(float(ends.max), self.limits[1])
        np.clip(values, low, high, out=values, where=np.isfinite(values))
        if self.dtype.kind != "f":
            for mark in self.marks:  # a measurement must not be rounded into one
                near = np.abs(values - mark) <= 0.5
                goes_up = ((values[near] > mark) | (mark <= low)) & (mark < high)
                values[near] = mark + np.where(goes_up, 1, -1)
            np.nan_to_num(np.rint(values, out=values), copy=False, nan=self.no_data or 0)
        return values.astype(self.dtype, copy=False)


def measurements(series: Series) -> Any:
    """Its values in their units, with NaN where it has no data. They are read as they are used."""
    if series.measured is not None:
        return series.measured
    storage = Storage.of(series)
    is_plain = storage.scaling == UNSCALED and not storage.marks
    dtype = storage.dtype if is_plain else storage.measured_type
    return elementwise(storage.decode, dtype, series.pixels)


def as_measured(series: Series, measured: Any, source: str) -> Series:
    """For a conversion that no scaling undoes: the series as if it had stored these values."""
    notes = (*series.notes, f"values are written as measured, by {source}")
    changes: dict[str, Any] = {"scaling": UNSCALED, "no_data": None, "metadata": _repacked(series)}
    return attrs.evolve(series, pixels=measured, measured=None, notes=notes, **changes)


def portable_storage(series: Series, planes: Iterable[Array]) -> Storage:
    """The storage for another format, which would not know the scaling. It may read `planes`."""
    own = Storage.of(series)
    if own.scaling == UNSCALED:
        return Storage(own.dtype) if own.dtype.kind in "fc" else own
    if not own.is_whole:
        return own.floats
    shift = own.scaling[1]
    types = [np.dtype(f"{kind}{own.dtype.itemsize}") for kind in (own.dtype.kind, "i", "u")]

    def holding(*ends: float) -> list[Storage]:
        ranges = [(one, np.iinfo(one)) for one in types]
        return [Storage(one) for one, r in ranges if r.min <= min(ends) and max(ends) <= r.max]

    found = holding(np.iinfo(own.dtype).min + shift, np.iinfo(own.dtype).max + shift) or holding(
        0, *(end(np.nan_to_num(plane)) for plane in planes for end in (np.min, np.max))
    )
    return found[0] if found else own.floats


def encoded(series: Series, values: Any, storage: Storage) -> Series:
    """The series for a writer, with the measurements `values` in place of its own."""
    is_own = storage == Storage.of(series)

    def encode(part: Array, stored: Array | None = None) -> Array:
        if stored is None:
            return storage.encode(part)
        # A file may have several marks for missing pixels, each with its meaning.
        return np.where(np.isnan(part), stored, storage.encode(part))

    has_nan = series.no_data is not None and storage.no_data is None and storage.dtype.kind == "f"
    has_marks = is_own and (storage.marks or series.measured is not None)
    return attrs.evolve(
        series,
        pixels=elementwise(encode, storage.dtype, values, *[series.pixels] * bool(has_marks)),
        measured=values,
        scaling=storage.scaling,
        no_data=math.nan if has_nan else storage.no_data,
        metadata=series.metadata if is_own else _repacked(series),
    )


def _repacked(series: Series) -> dict[str, Any]:
    stale = (shared.VALID_RANGE, shared.MISSING_MARKS)
    return {k: v for k, v in series.metadata.items() if k not in stale} | {shared.REPACKED: True}


def loss(
    storage: Storage, planes: Iterable[tuple[Array, Array]], *, has_marks: bool, is_photo: bool
) -> str | None:
    """What a result would measurably lose in this storage, given its planes before and after.

    A photograph's light is judged as a whole, since its highlights are expected to clip.
    """
    if storage.dtype.kind in "fc" and storage.dtype.itemsize > 2:
        return None
    step = abs(storage.scaling[0]) * (storage.dtype.kind != "f")
    totals = np.zeros(5)
    for before, after in planes:
        if not has_marks and step and np.isnan(after).any():
            return "its missing pixels"
        removed = np.abs(before[:, ::3, ::3] - after[:, ::3, ::3])
        noise = np.median(removed[removed > 0]) if (removed > 0).any() else 0
        blocks = []
        for top in range(0, after.shape[1], _BLOCK):
            old, new = (one[:, top : top + _BLOCK].astype(float) for one in (before, after))
            is_changed = np.isfinite(new) & (new != old)
            new = np.where(is_changed, new, 0)
            error = np.where(is_changed, storage.decode(storage.encode(new.copy())) - new, 0)
            sums = np.stack([error, np.abs(new), is_changed]).sum(axis=(1, 2))
            blocks.append(np.add.reduceat(sums, range(0, sums.shape[1], _BLOCK), axis=1))
            is_changed &= np.isfinite(old) & (np.abs(error) <= (step or np.inf))  # not clipped
            old, new, error = old[is_changed], new[is_changed], error[is_changed]
            totals += error @ error, (old - new) @ (old - new), new @ new, new.sum(), len(new)
        moved, light, count = np.sum(blocks, axis=(0, 2)) if is_photo else np.hstack(blocks)
        floor = np.maximum(_SHARE_OF_STEP * step * count, _STANDARD_ERRORS * noise * count**0.5)
        if (np.abs(moved) > np.maximum(_SHARE_OF_LIGHT * light, floor)).any():
            return "some of its light"
    rounding, noise, square, mean, _ = totals / max(totals[-1], 1)
    share = _SHARE_IN_PHOTOGRAPHS if is_photo else _SHARE_OF_CONTRAST
    allowed = max(_SHARE_OF_NOISE**2 * noise, share**2 * (square - mean**2))
    return "some of its detail" if rounding > allowed else None
