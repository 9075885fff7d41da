"""`hdphmt demo` and `run`."""

import logging
from pathlib import Path
from typing import Any

import click

import hdphmt
from hdphmt.cli import options

SIGMA = 25.0
OWN_FILE = Path("hdphmt-demo.png")


@click.command()
@click.option("-o", "--output", type=options.PATH, default=OWN_FILE, show_default=True)
@options.preset
@options.overwrite
def demo(output: Path, preset: str, overwrite: bool) -> None:
    """Denoise a bundled photograph, and write a comparison picture.

    The default file is replaced without asking.
    """
    import pywt

    from hdphmt._metrics import add_noise, psnr
    from hdphmt.plots.canvas import pictures, save_figure

    options.check_figure(output, overwrite or output == OWN_FILE)
    clean = pywt.data.camera().astype(float)
    noisy = add_noise(clean, SIGMA, "camera")
    with hdphmt.runtime(progress=True):
        restored = hdphmt.Denoiser(preset).restore(noisy, SIGMA)
    before, after = psnr(clean, noisy), psnr(clean, restored.mean)
    comparison = {
        "Original": clean,
        f"Noise of {SIGMA:g}: {before:.2f} dB": noisy,
        f"Denoised: {after:.2f} dB": restored.mean,
        "Its standard deviation, times 10": 10 * restored.std,
    }
    save_figure(pictures(comparison), output)
    click.echo(f"PSNR {before:.2f} dB -> {after:.2f} dB. Wrote {output}")


@click.command()
@click.argument("config", type=options.PATH)
@click.option("-o", "--output", type=options.PATH, required=True, help="Result folder.")
@click.option(
    "--data",
    type=options.PATH,
    help="The folder from which data paths start.  [default: the config's]",
)
@click.option("--reduced", is_flag=True, help="Apply the config's [reduced] table.")
@options.settings
@click.option(
    "--workers", type=click.IntRange(1), default=1, help="Local processes, a cell to each."
)
@options.scheduler
@options.jobs
@options.backend
def run(config: Path, output: Path, jobs: int | None, **choices: Any) -> None:
    """Run an experiment. Run again, it does only what is missing."""
    # A line for each picture would bury the cells' progress.
    logging.getLogger("hdphmt.denoiser").setLevel(logging.WARNING)
    with hdphmt.runtime(progress=True):
        hdphmt.run(config, output, n_jobs=jobs, **choices)
    click.echo((output / "summary.md").read_bytes(), nl=False)
    logging.getLogger("hdphmt").info("Wrote %s", output / "report.html")
