"""Writing results: what is refused beforehand, and what a file did not keep."""

import math
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from hdphmt._io.files import decoding, reader_for, writer_for
from hdphmt._io.sink import UNSCALED, Sink
from hdphmt_core import InputError, Series
from hdphmt_core.errors import Error
from hdphmt_plugins.formats import metadata as shared
from hdphmt_plugins.formats.guards import check_size


def check_writable(target: Path, sinks: Sequence[Sink]) -> None:
    """Refuse, before any work, results that the format or the disk could not hold."""
    try:
        writer_for(target).check(target, [sink.series for sink in sinks])
    except InputError as error:
        raise error if str(target) in str(error) else InputError(f"{target}: {error}") from None
    for sink in sinks:
        if type(reader_for(sink.source.path)) is not type(writer_for(target)):
            check_size(sink.source.path, sink.source.whole_shape[-2:])  # it may write whole planes
    needed, free = sum(sink.bytes for sink in sinks), shutil.disk_usage(target.parent).free
    if needed > free:
        source = sinks[0].source
        raise InputError(
            f"{source.path} declares the shape {source.shape}. Its result needs "
            f"{needed / 1e9:,.1f} GB, over the limit of {free / 1e9:,.1f} GB free for {target}."
        )


def write_series(path: Path, every: Sequence[Series], *, name: Path) -> list[str]:
    """Write to the temporary `path`, read it back, and name the metadata that it lacks."""
    writer = writer_for(name)
    try:
        writer.write(path, every)
    except (Error, OSError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"cannot write {name}: {type(error).__name__}: {error}") from error
    with ExitStack() as resources, decoding(name):
        written = list(writer.read(path, resources))
        if _count(written) < _count(every):
            raise InputError(
                f"{name}: the format {writer.name} did not keep every value. Write a .tif instead."
            )
        kept = {name for one in written for name in _metadata_names(one)}
    return list(dict.fromkeys(n for one in every for n in _metadata_names(one) if n not in kept))


def _count(every: Sequence[Series]) -> int:
    # Without alpha, which a format may leave out where it is opaque.
    return sum(math.prod(one.pixels.shape) // (1 if one.alpha is None else 2) for one in every)


def _metadata_names(series: Series) -> list[str]:
    names = [name for name in series.metadata if name[0] != "_" and name != shared.PIXEL_SIZE]
    lengths = dict(zip(series.axes, series.pixels.shape, strict=False))
    for letter in series.metadata.get(shared.PIXEL_SIZE, ()):
        if letter in "YX" or lengths.get(letter) != 1:
            names.append({"T": "time step", "Z": "Z step"}.get(letter, shared.PIXEL_SIZE))
    has_no_data = series.no_data is not None and not math.isnan(series.no_data)
    return names + ["scaling"] * (series.scaling != UNSCALED) + ["no-data value"] * has_no_data
