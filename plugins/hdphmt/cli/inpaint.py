"""`hdphmt inpaint`."""

from typing import Any

import click

from hdphmt.cli.pictures import picture_options, restore_files


@click.command("inpaint")
@picture_options
def command(**given: Any) -> None:
    """Fill in missing pixels, and remove the noise from the others.

    It fills wherever --mask is not 0, and what the file itself marks as missing, such as NaN. With
    --sigma 0 the other pixels stay exactly as they are. Files are read and written as by
    `hdphmt denoise`.
    """
    from hdphmt_plugins.restore.operators.mask import Mask

    restore_files(given, operator=Mask())
