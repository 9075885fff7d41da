"""`hdphmt denoise`."""

from typing import Any

import click

from hdphmt.cli.pictures import picture_options, restore_files


@click.command("denoise")
@picture_options
def command(**given: Any) -> None:
    """Denoise pictures, stacks, or folders of them.

    Reads and writes PNG, JPEG, TIFF (OME and ImageJ too), BMP, WebP and .npy; and with
    hdphmt[formats], NIfTI, MRC, FITS, HDF5 and Zarr. DICOM, CZI, ND2 and LIF are read, and written
    as .ome.tif. A result keeps its input's type, axes and metadata, and what it cannot keep is
    named. If a file fails, the others are written and the status is 1.
    """
    restore_files(given)
