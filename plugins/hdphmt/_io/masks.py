"""A mask file, fitted to the picture that it is for."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import attrs
import numpy as np

from hdphmt._io.file_stack import FileStack
from hdphmt._io.files import decoding, reader_for
from hdphmt_core import Array, InputError, Series
from hdphmt_plugins.formats.lazy import View

# The axes that a mask may do without, in the order in which they are tried.
_SHARED = ("", "S", "CS", "TS", "ZS", "TQCS", "TZQIC", "TZQICS")


def open_mask(path: Path, picture: FileStack, resources: ExitStack) -> Callable[[int], Array]:
    """For each plane's number, what broadcasts to True where the mask file is not zero."""
    with decoding(path):
        found = list(reader_for(path).read(path, resources))
    if len(found) != 1:
        raise InputError(f"the mask {path} must hold one picture or stack, not {len(found)}.")
    (series,) = found
    pixels = View(series.pixels, _matched(path, series, picture))
    fitted = attrs.evolve(series, pixels=pixels, axes=picture.series.axes, no_data=None)
    if series.alpha is None and "S" in picture.series.axes and pixels.shape == picture.shape:
        fitted = attrs.evolve(fitted, alpha=picture.series.alpha)
    is_painted = "S" in series.axes  # in any colour, for all channels
    if is_painted and "S" not in fitted.axes:
        order = [*_matched(path, series, picture), series.axes.index("S")]
        fitted = attrs.evolve(fitted, pixels=View(series.pixels, order), axes=fitted.axes + "S")
    together, in_sections = "S" if is_painted else picture.together, picture.sections is not None
    mask = FileStack(path, fitted, together, in_sections)

    def read(number: int) -> Array:
        index = np.unravel_index(number, picture.stack_shape) if picture.stack_shape else ()
        own = dict(zip(picture.order[:-3], index, strict=False))
        place = [own.get(at, 0) for at in mask.order[:-3]] + [*index[-1:]] * in_sections
        at = np.ravel_multi_index(place, mask.stack_shape, mode="clip") if place else 0
        marked = mask.read(int(at)) != 0
        return np.asarray(marked.any(axis=0, keepdims=True) if is_painted else marked)

    return read


def _matched(path: Path, mask: Series, picture: FileStack) -> list[int | None]:
    """The mask's axis for each of the picture's, or None where it has none."""
    axes, shape, own = picture.series.axes, picture.shape, tuple(mask.pixels.shape)
    samples = mask.axes.find("S")
    long = [at for at, length in enumerate(own) if length > 1 and at != samples]
    found: dict[int, int] | None = None
    if mask.axes and all(axes.count(mask.axes[at]) == 1 for at in long):
        named = {axes.index(mask.axes[at]): at for at in long}
        has_plane = all(shape[axes.index(one)] == 1 or axes.index(one) in named for one in "YX")
        found = named if has_plane and all(shape[a] == own[b] for a, b in named.items()) else None
    else:
        for shared in _SHARED:
            kept = [at for at, length in enumerate(shape) if length > 1 and axes[at] not in shared]
            if found is None and [shape[at] for at in kept] == [own[at] for at in long]:
                found = dict(zip(kept, long, strict=True))
    if found is None:
        raise InputError(
            f"the mask {path}, of shape {own}, does not fit {picture.path}, of shape {shape}. "
            "Give one of that shape, or of one plane's."
        )
    if samples >= 0 and "S" in axes:
        found[axes.index("S")] = samples
    return [found.get(at) for at in range(len(axes))]
