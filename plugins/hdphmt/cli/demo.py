"""`hdphmt demo`."""

from pathlib import Path

import click

from hdphmt.cli import options

SIGMA = 25.0
OWN_FILE = Path("hdphmt-demo.png")


@click.command("demo")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), default=OWN_FILE, show_default=True
)
@options.preset
@options.overwrite
def demo(output: Path, preset: str, overwrite: bool) -> None:
    """Denoise a bundled photograph, and write a comparison picture.

    The default file is replaced without asking.
    """
    import pywt

    from hdphmt import Denoiser, runtime
    from hdphmt._metrics import add_noise, psnr
    from hdphmt.plots.canvas import pictures, save_figure

    options.check_figure(output, overwrite or output == OWN_FILE)
    clean = pywt.data.camera().astype(float)
    noisy = add_noise(clean, SIGMA, "camera")
    with runtime(progress=True):
        restored = Denoiser(preset).restore(noisy, SIGMA)
    before, after = psnr(clean, noisy), psnr(clean, restored.mean)
    comparison = {
        "Original": clean,
        f"Noise of {SIGMA:g}: {before:.2f} dB": noisy,
        f"Denoised: {after:.2f} dB": restored.mean,
        "Its standard deviation, times 10": 10 * restored.std,
    }
    save_figure(pictures(comparison), output)
    click.echo(f"PSNR {before:.2f} dB -> {after:.2f} dB. Wrote {output}")
