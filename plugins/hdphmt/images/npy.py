"""NumPy's .npy files."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hdphmt.images.series import (
    Pixels,
    Series,
    check_size,
    check_type,
    plane_size,
    samples_first,
    split_axes,
)


def read_npy(path: Path, channel_axis: int | None) -> Series:
    with path.open("rb") as file:
        first_version = np.lib.format.read_magic(file) == (1, 0)
        shape, _, stored_type = (
            np.lib.format.read_array_header_1_0(file)
            if first_version
            else np.lib.format.read_array_header_2_0(file)
        )
    check_type(path, stored_type)
    stack_axes, sample_axis = split_axes(path, shape, "", channel_axis)
    stack_shape = shape[: len(stack_axes)]
    check_size(path, shape[len(stack_axes) :], math.prod(stack_shape))
    binary = stored_type.kind == "b"
    dtype = np.dtype(np.uint8) if binary else stored_type.newbyteorder("=")

    def read(index: int) -> Pixels:
        # Mapped afresh for each plane, so that the planes already read do not stay resident.
        stored = np.load(path, mmap_mode="r")[
            np.unravel_index(index, stack_shape or (1,))[: len(stack_shape)]
        ]
        plane = np.array(stored, dtype)
        return samples_first(plane * 255 if binary else plane, sample_axis)

    samples, height, width = plane_size(shape, sample_axis)
    return Series(
        read=read,
        dtype=dtype,
        height=height,
        width=width,
        samples=samples,
        sample_axis=sample_axis,
        stack_shape=stack_shape,
        stack_axes=stack_axes,
        notes=("1-bit values are written as 8-bit, 0 to 255",) if binary else (),
    )


def write_npy(path: Path, series: Series, planes: Iterable[Pixels]) -> None:
    header = {"descr": series.dtype.str, "fortran_order": False, "shape": series.shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for plane in planes:
            file.write(np.ascontiguousarray(series.arranged(plane)).data)
