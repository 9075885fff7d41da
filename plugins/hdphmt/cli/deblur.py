"""`hdphmt deblur`."""

from typing import TYPE_CHECKING, Any

import click

from hdphmt.cli.pictures import picture_options, restore_files

if TYPE_CHECKING:
    from hdphmt_core import Array

_GAUSSIAN = "gaussian:"
_MAX_WIDTH, _MAX_VOLUME_WIDTH = 200, 40


@click.command("deblur")
@click.option(
    "--psf",
    required=True,
    metavar="FILE|gaussian:S",
    help="The point spread function: a centred picture or volume, or a Gaussian's standard "
    "deviations in pixels, as S or SY,SX or SZ,SY,SX.",
)
@picture_options
def command(psf: str, **given: Any) -> None:
    """Undo a known blur, and remove the noise, in pictures, stacks or volumes.

    A 2-D PSF acts on each plane, and a 3-D one on each volume. Its background and scale do not
    matter. Files are read and written as by `hdphmt denoise`.
    """
    from hdphmt_plugins.restore.operators.convolution import Convolution

    values = _gaussian(psf) if psf.strip().lower().startswith(_GAUSSIAN) else _read(psf)
    restore_files(given, operator=Convolution(values))


def _gaussian(text: str) -> "Array":
    from hdphmt_plugins.restore.operators.psf import gaussian

    try:
        widths = tuple(map(float, text.strip()[len(_GAUSSIAN) :].split(",")))
    except ValueError:
        widths = ()
    largest = _MAX_VOLUME_WIDTH if len(widths) == 3 else _MAX_WIDTH
    if not (1 <= len(widths) <= 3 and any(widths) and all(0 <= one <= largest for one in widths)):
        raise click.BadParameter(
            f"{text!r} needs one, two or three widths in pixels, above 0 and up to {largest}, as "
            "in gaussian:1.5 or gaussian:3,1.2,1.2.",
            param_hint="--psf",
        )
    return gaussian(widths * 2 if len(widths) == 1 else widths)


def _read(path: str) -> "Array":
    import numpy as np

    from hdphmt._io.images import read_image

    image = read_image(path)
    channels = image.channels_first
    if (channels != channels[0]).any() and len(channels) > 1:
        raise click.BadParameter(
            f"{path} has {len(channels)} channels that differ. Give a grey PSF, and deblur "
            "channels with different PSFs separately.",
            param_hint="--psf",
        )
    return np.asarray(channels[0])
