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


def run(line, status=0):
    """What `hdphmt denoise` says, with the stand-in stage."""
    result = CliRunner().invoke(main, ["denoise", *line.split(), *QUICK_OPTIONS])
    assert result.exception is None or isinstance(result.exception, SystemExit), result.exc_info
    assert (result.exit_code, result.stdout) == (status, ""), result.stderr
    return result.stderr
