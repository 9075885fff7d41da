"""Picture files: PNG, JPEG, TIFF, BMP, WebP and .npy. Internal."""

from hdphmt.images.arrays import Image, luma, read_grey, read_image
from hdphmt.images.files import (
    FORMATS,
    as_measurement,
    check_writable,
    list_images,
    open_image,
    write_series,
)
from hdphmt.images.series import Series

__all__ = [
    "FORMATS",
    "Image",
    "Series",
    "as_measurement",
    "check_writable",
    "list_images",
    "luma",
    "open_image",
    "read_grey",
    "read_image",
    "write_series",
]
