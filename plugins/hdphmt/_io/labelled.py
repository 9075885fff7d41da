"""xarray's `DataArray`: its dimensions as axes, and its labels on a result."""

import sys
from typing import Any

from hdphmt_core import InputError
from hdphmt_plugins.formats.axes import axis_letters
from hdphmt_plugins.restore.stack import MAX_CHANNELS

# These would have the result rounded to the input's type when it is saved.
_PACKING = ("dtype", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


def is_labelled(array: object) -> bool:
    xarray = sys.modules.get("xarray")  # whoever has such an array has imported it
    if xarray and isinstance(array, xarray.Dataset):
        raise InputError('expected an array, not a Dataset. Give one variable, as in data["name"].')
    return bool(xarray and isinstance(array, xarray.DataArray))


def labelled_axes(array: Any, channel_axis: int | None) -> str | None:
    """The letters of its dimensions, or None if their names do not tell the picture's."""
    letters = list(axis_letters(array.dims))
    if not letters:
        return None
    found = [letters.index(one) for one in "SC" if one in letters]
    channels = [at for at in found if array.shape[at] <= MAX_CHANNELS][:1]
    if channel_axis is not None:
        channels = [at for at in range(array.ndim) if channel_axis in (at, at - array.ndim)]
        if not channels or letters[channels[0]] in "YX":
            return None
    elif not found and letters[-1] == "I":  # which may be colour
        return None
    for at in [*found, *channels]:
        letters[at] = "C" if at in channels else "Q"
    return "".join(letters)


def aligned(mask: Any, array: Any) -> Any:
    """A labelled mask's values with the array's axes, of length 1 where it has none."""
    if any(array.sizes.get(name) != length for name, length in mask.sizes.items()):
        raise InputError(f"a mask of {dict(mask.sizes)} does not fit {dict(array.sizes)}.")
    for name in mask.indexes.keys() & array.indexes.keys():
        if not mask.indexes[name].equals(array.indexes[name]):
            raise InputError(f"the mask and the array have different coordinates along {name!r}.")
    return mask.variable.set_dims(array.dims).data


def declared_mask(array: Any) -> Any:
    """Where the array holds the no-data value of its attributes, or None if it declares none."""
    return array.data == array.attrs["_FillValue"] if "_FillValue" in array.attrs else None


def labelled_like(array: Any, values: Any) -> Any:
    if values.shape != array.shape:  # an operator has changed the grid
        resized = {d for d, n in zip(array.dims, values.shape, strict=True) if n != array.sizes[d]}
        coords = {name: one for name, one in array.coords.items() if not resized & set(one.dims)}
        return type(array)(values, coords, array.dims, array.name, array.attrs)
    result = array.copy(deep=False, data=values)
    result.encoding = {key: value for key, value in array.encoding.items() if key not in _PACKING}
    return result
