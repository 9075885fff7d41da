"""`hdphmt denoise`."""

import signal
import sys
import threading
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from hdphmt.cli import options


@click.command("denoise")
@click.argument(
    "inputs",
    metavar="IN...",
    nargs=-1,
    required=True,
    type=click.Path(path_type=Path, readable=False),
)
@click.option(
    "-o", "--output", required=True, metavar="OUT", help="A file, or a folder for several."
)
@click.option(
    "--sigma",
    type=float,
    help="White noise of this size, in the file's units.  [default: estimate the noise]",
)
@click.option(
    "--noise",
    default="auto",
    show_default=True,
    metavar="NAME",
    help="white, correlated, poisson-gaussian, correlated-poisson-gaussian, camera, or a plugin's.",
)
@options.preset
@click.option(
    "--model", type=click.Path(path_type=Path), help="A model from `hdphmt train denoiser`."
)
@click.option(
    "--std", metavar="FILE", help="Also write each pixel's standard deviation (.tif or .npy)."
)
@click.option(
    "--float", "as_float", is_flag=True, help="Write floats, not the input's type (.tif or .npy)."
)
@click.option(
    "--channel-axis", type=int, help="The colour axis of arrays whose file does not name it."
)
@click.option("--data-range", type=float, help="From black to white.  [default: measured]")
@options.settings
@options.seed
@options.jobs
@options.backend
@options.overwrite
@click.pass_context
def command(
    context: click.Context,
    inputs: tuple[Path, ...],
    output: str,
    sigma: float | None,
    noise: str,
    preset: str,
    model: Path | None,
    std: str | None,
    as_float: bool,
    channel_axis: int | None,
    data_range: float | None,
    settings: dict[str, Any],
    seed: int,
    jobs: int | None,
    backend: str | None,
    overwrite: bool,
) -> None:
    """Denoise pictures, stacks, or folders of them.

    Reads and writes PNG, JPEG, TIFF (OME and ImageJ too), BMP, WebP and .npy. A result keeps its
    input's type, axes and metadata. If a file fails, the others are written and the status is 1.
    """
    from hdphmt._denoise_batch import destinations, run_batch
    from hdphmt._denoise_file import FileJob
    from hdphmt._denoiser import Denoiser, check_data_range
    from hdphmt._presets import load_task
    from hdphmt_core import NoiseModel, build, load_model
    from hdphmt_core.config import override
    from hdphmt_core.execution import runtime

    # The noise belongs to the picture, so its keys apply to a model file as well as to a preset.
    noise_keys = {key: settings.pop(key) for key in list(settings) if key.split(".")[0] == "noise"}
    if model is None:
        task = load_task("denoise", preset, settings)
    elif settings or context.get_parameter_source("preset") is not ParameterSource.DEFAULT:
        raise click.UsageError("A model file has its own settings: drop --preset and --set.")
    else:
        task = load_model(model, "denoiser")[1]["task"]
    denoiser = Denoiser._of_task(task.with_prior(), channel_axis, seed)
    chosen: NoiseModel | str = noise
    if noise_keys:
        chosen = build(NoiseModel, override({"noise": noise}, noise_keys)["noise"])
    check_data_range(data_range)
    job = FileJob(
        denoiser=denoiser,
        noise=denoiser._noise_model(sigma, chosen),
        data_range=data_range,
        channel_axis=channel_axis,
        as_float=as_float,
    )
    _clean_up_when_terminated(context)
    with runtime(backend=backend, n_jobs=jobs, progress=True):
        planned = destinations(inputs, output, std, as_float)
        failures = run_batch(job, planned, overwrite)
    if failures:
        raise click.ClickException(f"{failures} of {len(planned)} files were not written.")


def _clean_up_when_terminated(context: click.Context) -> None:
    """Let `kill`, as a cluster's scheduler sends it, remove the temporary files on its way out."""
    if threading.current_thread() is threading.main_thread():
        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        context.call_on_close(lambda: signal.signal(signal.SIGTERM, before))
