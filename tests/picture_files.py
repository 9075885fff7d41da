"""Writes arrays through the product's own writers, and runs `hdphmt denoise` quickly."""

from pathlib import Path

import numpy as np
from click.testing import CliRunner

from hdphmt._io.files import writer_for
from hdphmt.cli import main
from hdphmt_core import Series
from hdphmt_core.runtime.files import atomic_write
from quick_denoiser import QUICK_OPTIONS


def write_image(path, pixels, channel_axis=None):
    if channel_axis is None:
        series = Series(pixels, "I" * (pixels.ndim - 2) + "YX")
    else:
        series = Series(np.moveaxis(pixels, channel_axis, -1), "I" * (pixels.ndim - 3) + "YXS")
    writer = writer_for(Path(path))
    writer.check(Path(path), [series])
    with atomic_write(path) as temporary:
        writer.write(temporary, [series])


def write_dicom(path, pixels, syntax=None, **elements):
    import pydicom

    data = pydicom.Dataset()
    data.SOPClassUID, data.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
    data.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
    data.ImageOrientationPatient, data.ImagePositionPatient = [1, 0, 0, 0, 1, 0], [0, 0, 0]
    data.update({"PixelSpacing": [0.5, 0.25], **elements})
    if syntax:
        data.file_meta.TransferSyntaxUID, encode = syntax
        data.PixelData = pydicom.encaps.encapsulate([encode(pixels)])
        data["PixelData"].is_undefined_length = True
    data.save_as(path, enforce_file_format=True)


def run(line, status=0):
    """What `hdphmt denoise` says, with the stand-in stage. A `status` of None allows any."""
    result = CliRunner().invoke(main, ["denoise", *line.split(), *QUICK_OPTIONS])
    assert result.exception is None or isinstance(result.exception, SystemExit), result.exc_info
    assert status in (result.exit_code, None) and not result.stdout, result.stderr
    return result.stderr
