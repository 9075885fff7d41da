"""File formats: how pictures and their metadata are read and written."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

import attrs

from hdphmt_core.interfaces.part import Part


@attrs.frozen(eq=False)
class Series:
    """One picture of a file, or one stack of equal pictures.

    Parameters
    ----------
    pixels : array-like
        The stored values. Anything with `shape`, `dtype` and indexing by a tuple of integers and
        slices serves, and is read a plane at a time. `numpy.asarray` gives all that a writer gets.
    axes : str
        A letter for each axis: Y and X, Z, T, C for channels with a noise each, S for the samples
        of one colour, Q for unrelated planes, and I for an axis without a name. A reader may leave
        it empty; a writer gets every letter. A signal has X and no Y.
    name : str
        What the file calls it.
    is_picture : bool
        False for an array that may be something else, such as weights. It is used only if it is
        the file's one picture, or is asked for by name.
    scaling : (float, float)
        The slope and the intercept that turn stored values into the quantity measured.
    no_data : float, optional
        The stored value that marks a pixel as missing.
    measured : array-like, optional
        The measurements, in the shape of `pixels` and with NaN where there is no data, if
        `scaling` and `no_data` do not say it all. A writer gets the result here before rounding.
    deviations : array-like, optional
        The standard deviation of each measurement, if the file has them.
    alpha : int, optional
        Which of the samples is opacity, which passes through.
    metadata : mapping
        All else, under names that a user would know, since a name that does not come back from
        the output is reported as lost. Formats share "pixel size" (by axis letter, in micrometres
        and seconds), "channel names", "wavelengths" (of each channel, in micrometres), "numerical
        aperture", "refractive index", "ICC profile", "EXIF", "XMP" and "history". The last is the
        text that says what was done, by which a repeated command knows its finished results.
    notes : tuple of str
        What the user should be told about how it was read.

    Examples
    --------
    >>> import numpy as np
    >>> Series(np.zeros((5, 64, 64)), "ZYX", metadata={"pixel size": {"Z": 0.5}}).axes
    'ZYX'
    """

    pixels: Any
    axes: str = ""
    name: str = attrs.field(default="", kw_only=True)
    is_picture: bool = attrs.field(default=True, kw_only=True)
    scaling: tuple[float, float] = attrs.field(default=(1.0, 0.0), kw_only=True)
    no_data: float | None = attrs.field(default=None, kw_only=True)
    measured: Any = attrs.field(default=None, kw_only=True)
    deviations: Any = attrs.field(default=None, kw_only=True)
    alpha: int | None = attrs.field(default=None, kw_only=True)
    metadata: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True)
    notes: tuple[str, ...] = attrs.field(default=(), kw_only=True)


class Format(Part):
    """A reader of one kind of file, and optionally a writer.

    Attributes
    ----------
    suffixes : tuple of str
        How its files' names end, in lower case. The longest match among all formats wins.
    """

    kind: ClassVar[str] = "format"
    suffixes: ClassVar[tuple[str, ...]]

    @abstractmethod
    def read(self, path: Path, resources: ExitStack) -> Iterable[Series]:
        """The file's series, with as little decoded as may be.

        Whatever is entered into `resources` stays open until their pixels have been used.
        """

    def write(self, path: Path, series: Sequence[Series]) -> None:
        """Write a new file or folder. `path` is temporary, and ends as the final name does."""
        raise NotImplementedError

    def recognises(self, path: Path) -> bool:
        """Whether the contents of a file or folder are of this format, whatever its name."""
        return False

    def check(self, path: Path, series: Sequence[Series]) -> None:
        """Raise an `InputError` if `write` could not hold these. It is called before any work."""
