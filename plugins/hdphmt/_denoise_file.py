"""Denoising one file into another, a plane at a time."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import attrs
import numpy as np

from hdphmt._denoiser import Denoiser
from hdphmt.images import Series, as_measurement, check_writable, open_image, write_series
from hdphmt_core import Array, NoiseModel
from hdphmt_core.files import atomic_write
from hdphmt_plugins.tasks.restoration import Restorer, Stack, float_type, restore_planes

_ROUNDING_VARIANCE = 1 / 12
# Rounding is worth a warning when it costs this many dB, and this share of the gain.
_COSTLY_ROUNDING_DB = 0.5
_COSTLY_SHARE = 0.15


@attrs.frozen(kw_only=True, eq=False)
class FileJob:
    denoiser: Denoiser
    noise: NoiseModel
    data_range: float | None = None
    channel_axis: int | None = None
    as_float: bool = False

    def run(self, source: Path, output: Path, std_output: Path | None) -> list[str]:
        """Write the results, whole or not at all, and return what the user should be told."""
        notes: list[str] = []
        with ExitStack() as stack:
            # Entered first, so that nothing is renamed until all is written and the input closed.
            temporary = stack.enter_context(atomic_write(output))
            std_temporary = stack.enter_context(atomic_write(std_output)) if std_output else None
            found = stack.enter_context(open_image(source, self.channel_axis))
            results = [self._layout_of_result(series) for series in found]
            maps = [as_measurement(series) for series in found]
            check_writable(output, results)
            spool = None
            if std_output:
                check_writable(std_output, maps)
                # Two files cannot both be streamed from one pass, so the deviations wait here.
                spool = stack.enter_context(tempfile.TemporaryFile(dir=std_output.parent))
            contents = [
                (result, self._planes(series, result, spool, notes))
                for series, result in zip(found, results, strict=True)
            ]
            write_series(temporary, contents, name=output)
            if spool and std_output and std_temporary:
                spool.seek(0)
                spooled = [(series, _spooled(spool, series)) for series in maps]
                write_series(std_temporary, spooled, name=std_output)
        return notes + list(dict.fromkeys(note for series in found for note in series.notes))

    def _layout_of_result(self, series: Series) -> Series:
        return attrs.evolve(series, dtype=float_type(series.dtype)) if self.as_float else series

    def _planes(
        self, series: Series, result: Series, spool: IO[bytes] | None, notes: list[str]
    ) -> Iterator[Array]:
        alphas: dict[int, Array] = {}

        def colours(index: int) -> Array:
            plane = series.read(index)
            return plane if series.alpha is None else np.delete(plane, series.alpha, axis=0)

        def colours_keeping_alpha(index: int) -> Array:
            plane = series.read(index)
            if series.alpha is None:
                return plane
            alphas[index] = plane[series.alpha].copy()
            return np.delete(plane, series.alpha, axis=0)

        shape = len(series.colours), series.height, series.width
        channel_of = _channel_of_each_plane(series)
        restorers = []
        for channel in range(channel_of.max() + 1):
            members = np.flatnonzero(channel_of == channel)
            planes = Stack(lambda at, members=members: colours(members[at]), len(members), shape)  # type: ignore[misc]
            restorers.append(self.denoiser._restorer(planes, self.noise, self.data_range))
            label = f"channel {channel}: " if channel_of.any() else ""
            notes.append(label + _finding(restorers[-1]))

        whole = Stack(colours_keeping_alpha, series.planes, shape)
        restored = restore_planes(whole, lambda at: restorers[channel_of[at]], with_std=bool(spool))
        error = 0.0
        for index, plane in enumerate(restored):
            error += plane.error / series.planes
            if index == series.planes - 1 and result.dtype.kind in "iu":
                notes.extend(_rounding_warning(restorers, error))
            if spool and plane.std is not None:
                spool.write(np.ascontiguousarray(plane.std, np.float32).data)
            values = _in_type(plane.mean, result.dtype, series.bits)
            yield (
                values
                if series.alpha is None
                else np.insert(values, series.alpha, alphas.pop(index), axis=0)
            )


def _channel_of_each_plane(series: Series) -> Array:
    """Channels stored as planes of their own are separate exposures, each with its own noise."""
    if "C" not in series.stack_axes:
        return np.zeros(series.planes, int)
    return np.unravel_index(np.arange(series.planes), series.stack_shape)[
        series.stack_axes.index("C")
    ]


def _finding(restorer: Restorer) -> str:
    return restorer.noise.summary() if restorer.noise.sigma else "no noise, so left as it is"


def _in_type(values: Array, dtype: np.dtype[np.generic], bits: int | None) -> Array:
    """Round and clip, in place to spare a large picture's memory."""
    if dtype.kind == "f":
        largest = np.finfo(dtype.name).max
        np.clip(values, -largest, largest, out=values, where=np.isfinite(values))
        return values.astype(dtype, copy=False)
    limits = np.iinfo(dtype.name)
    # The largest 64-bit integers have no float of their own, and the nearest one would wrap.
    highest = float(limits.max) if limits.bits < 64 else math.nextafter(limits.max, 0)
    if bits and dtype.kind == "u":
        highest = min(highest, 2**bits - 1)
    return np.clip(np.rint(values, out=values), limits.min, highest, out=values).astype(dtype)


def _rounding_warning(restorers: list[Restorer], error: float) -> list[str]:
    noise = float(np.mean([(restorer.noise.sigma or 0) ** 2 for restorer in restorers]))
    if not 0 < error < noise or noise < _ROUNDING_VARIANCE:
        return []
    gain, cost = 10 * np.log10([noise / error, 1 + _ROUNDING_VARIANCE / error])
    if min(cost, gain) < max(_COSTLY_ROUNDING_DB, _COSTLY_SHARE * gain):
        return []
    return [
        f"warning: rounding to whole numbers loses about {min(cost, gain):.1f} of the "
        f"{gain:.1f} dB gained. Give --float to keep it"
    ]


def _spooled(spool: IO[bytes], series: Series) -> Iterator[Array]:
    shape = series.samples, series.height, series.width
    for _ in range(series.planes):
        yield np.frombuffer(spool.read(4 * math.prod(shape)), np.float32).reshape(shape)
