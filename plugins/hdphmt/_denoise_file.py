"""Restoring one file into another, a few planes at a time."""

import math
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import numpy as np

from hdphmt._io.file_stack import FileStack
from hdphmt._io.masks import open_mask
from hdphmt._io.reading import open_image
from hdphmt._io.sink import Sink
from hdphmt._io.writing import check_writable, write_series
from hdphmt_core import Array
from hdphmt_core.runtime.files import atomic_write
from hdphmt_plugins.restore.driver import Restoration
from hdphmt_plugins.restore.inversion import Inversion
from hdphmt_plugins.restore.stack import Stack

if TYPE_CHECKING:
    from hdphmt.plots.report import Sample

_ROUNDING_VARIANCE = 1 / 12
# Rounding is worth a warning when it costs this many dB, and this share of the gain.
_COSTLY_ROUNDING_DB = 0.5
_COSTLY_SHARE = 0.15
_COSTLY_CLIPPING = 0.005
_MAX_REPORT_ROWS = 6


@attrs.frozen
class Destination:
    source: Path
    output: Path
    std: Path | None = None
    report: Path | None = None

    @property
    def targets(self) -> list[Path]:
        return [path for path in (self.output, self.std, self.report) if path]


@attrs.frozen(kw_only=True, eq=False)
class FileJob:
    """`plan` measures a stack and says what is done to it. The rest is how files are read."""

    plan: Callable[[Stack], Restoration]
    channel_axis: int | None = None
    axes: str | None = None
    datasets: tuple[str, ...] = ()
    mask: Path | None = None
    as_float: bool = False

    def run(self, where: Destination) -> list[str]:
        """Write the results, whole or not at all, and return what the user should be told."""
        notes: list[str] = []
        samples: list[Sample] | None = [] if where.report else None
        with ExitStack() as stack:
            # Entered first, so that nothing is renamed until all is written and the input closed.
            temporary = {path: stack.enter_context(atomic_write(path)) for path in where.targets}
            found = stack.enter_context(
                open_image(where.source, self.channel_axis, self.axes, self.datasets, None)
            )
            masks = [open_mask(self.mask, one, stack) if self.mask else None for one in found]
            results = [
                stack.enter_context(closing(Sink.for_result(one, where.output, self.as_float)))
                for one in found
            ]
            check_writable(where.output, results)
            maps = []
            if std := where.std:
                maps = [stack.enter_context(closing(Sink.for_map(one, std))) for one in found]
                check_writable(std, maps)
            for one in found:
                if one.planes > 1 or found[1:]:  # so that a file cut short fails before the work
                    one.stored(one.planes - 1)
            for at, one in enumerate(found):
                label = f"{one.series.name or f'image {at}'}: " if found[1:] else ""
                sinks = results[at], maps[at] if maps else None
                notes += self._restore(one, masks[at], *sinks, label, samples)
            every = [sink.series for sink in results]
            lost = write_series(temporary[where.output], every, name=where.output)
            if std:
                write_series(temporary[std], [sink.series for sink in maps], name=std)
            if where.report and samples:
                from hdphmt.plots.report import report

                report(where.source.name, samples).savefig(temporary[where.report])
        notes += [note for one in found for note in one.notes]
        notes += [note for series in every for note in series.notes]
        return list(dict.fromkeys(notes)) + [f"not kept: {', '.join(lost)}"] * bool(lost)

    def _restore(
        self,
        source: FileStack,
        mask: Callable[[int], Array] | None,
        result: Sink,
        deviation: Sink | None,
        label: str,
        samples: "list[Sample] | None",
    ) -> list[str]:
        stack, notes, error, sigmas = source.stack(mask), [], 0.0, []
        if mask:  # masks of the opposite sense are common, and this shows one
            share = np.mean(mask(source.planes // 2))
            where = " of the middle plane" if source.planes > 1 else ""
            notes.append(f"{label}the mask marks {share:.0%}{where} as having no data")
        for channel, (own, numbers) in enumerate(stack.by_channel()):
            restoration = self.plan(own)
            name = label + (f"channel {channel}: " if own.count < stack.count else "")
            notes.extend(name + note for note in restoration.notes)
            noise = restoration.measured.noise
            # What rounding costs is known only beside the gain of denoising.
            sigmas.append(0 if isinstance(restoration, Inversion) else noise.sigma or 0)
            middle = (
                np.ravel_multi_index([n // 2 for n in own.shape], own.shape) if own.shape else 0
            )
            for number, plane in restoration.planes(with_std=deviation is not None):
                error += plane.error / source.planes
                if samples is not None and number == middle and len(samples) < _MAX_REPORT_ROWS:
                    from hdphmt.plots.report import Sample

                    title = name + (
                        f"plane {number + 1} of {own.count}"
                        * (own.count > 1 and not source.sections)
                    )
                    samples.append(Sample.cropped(title, own.data(number), plane.mean, noise))
                result.put(int(numbers[number]), plane.mean)
                if deviation and plane.std is not None:
                    deviation.put(int(numbers[number]), plane.std)
            notes.extend(f"warning: {name}{line}" for line in restoration.measured.warnings)
        if result.dtype.kind in "iu":
            step = abs(result.series.scaling[0])
            notes += _rounding_warning(np.mean(np.square(sigmas)) / step**2, error / step**2)
        if result.clipped_share > _COSTLY_CLIPPING:
            notes.append(
                f"warning: {label}clipping to {result.dtype} changes the sum of the values by "
                f"{result.clipped_share:.1%}. Give --float to keep it"
            )
        return notes


def _rounding_warning(noise: float, error: float) -> list[str]:
    """Given the variances of the noise and of the result, in steps of the stored values."""
    if not 0 < error < noise or noise < _ROUNDING_VARIANCE:
        return []
    gain, cost = 10 * math.log10(noise / error), 10 * math.log10(1 + _ROUNDING_VARIANCE / error)
    if min(cost, gain) < max(_COSTLY_ROUNDING_DB, _COSTLY_SHARE * gain):
        return []
    return [
        f"warning: rounding to whole numbers loses about {min(cost, gain):.1f} of the "
        f"{gain:.1f} dB gained. Give --float to keep it"
    ]
