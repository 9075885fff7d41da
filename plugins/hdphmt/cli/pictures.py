"""The options and the run that commands from picture files to picture files share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from hdphmt.cli import options

_PATH = click.Path(path_type=Path, readable=False)
_OPTIONS = [
    click.argument("inputs", metavar="IN...", nargs=-1, required=True, type=_PATH),
    click.option(
        "-o", "--output", required=True, metavar="OUT", help="A file, or a folder for several."
    ),
    click.option(
        "--sigma",
        type=float,
        help="White noise of this size, in the file's units.  [default: estimate the noise]",
    ),
    click.option(
        "--noise",
        default="auto",
        show_default=True,
        metavar="NAME",
        help="white, correlated, poisson-gaussian, correlated-poisson-gaussian, camera, rician, "
        "varying, interleaved, striped, mosaic, or a plugin's.",
    ),
    options.preset,
    click.option("--model", type=_PATH, help="A model from `hdphmt train denoiser`."),
    click.option(
        "--std", metavar="FILE", help="Also write each pixel's standard deviation, as floats."
    ),
    click.option(
        "--report",
        metavar="FILE.png",
        help="Also draw before, after, what was removed and the noise that was fitted.",
    ),
    click.option("--float", "as_float", is_flag=True, help="Write floats, not the input's type."),
    click.option(
        "--axes",
        metavar="LETTERS",
        help="One for each axis, as in TZYX: C is channels, Q unrelated planes.  [default: the "
        "file's own]",
    ),
    click.option(
        "--channel-axis", type=int, help="The colour axis of arrays whose file does not name it."
    ),
    click.option(
        "--dataset",
        "datasets",
        multiple=True,
        metavar="NAME",
        help="The array, extension or scene to take from a file of several; * matches anything.",
    ),
    click.option(
        "--mask", type=_PATH, metavar="FILE", help="A picture that is not 0 where there is no data."
    ),
    click.option("--data-range", type=float, help="From black to white.  [default: measured]"),
    click.option(
        "--neighbours/--no-neighbours",
        default=True,
        help="Whether a stack's planes inform each other, along Z and T.  [default: they do]",
    ),
    click.option(
        "--hot-pixels", is_flag=True, help="Replace hot and dead pixels, which otherwise stay."
    ),
    options.settings,
    options.seed,
    options.jobs,
    options.backend,
    options.overwrite,
]


def picture_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def restore_files(given: dict[str, Any], **planned_with: Any) -> None:
    """Run on the values of `picture_options`. The keywords go on to the denoiser's planner."""
    from hdphmt._denoise_batch import run_batch
    from hdphmt._denoise_file import FileJob
    from hdphmt._destinations import destinations
    from hdphmt._estimators.denoiser import Denoiser
    from hdphmt._presets import load_task
    from hdphmt_core import NoiseModel, build, load_model
    from hdphmt_core.runtime.config import override
    from hdphmt_core.runtime.context import runtime

    settings, noise = dict(given["settings"]), given["noise"]
    # The noise belongs to the picture, so its keys apply to a model file as well as to a preset.
    noise_keys = {key: settings.pop(key) for key in list(settings) if key.split(".")[0] == "noise"}
    preset_source = click.get_current_context().get_parameter_source("preset")
    if given["model"] is None:
        task = load_task("denoise", given["preset"], settings)
    elif settings or preset_source is not ParameterSource.DEFAULT:
        raise click.UsageError("A model file has its own settings: drop --preset and --set.")
    else:
        task = load_model(given["model"], "denoiser")[1]["task"]
    if noise_keys:
        noise = build(NoiseModel, override({"noise": noise}, noise_keys)["noise"])
    denoiser = Denoiser._of_task(task, given["channel_axis"], given["seed"])
    planned_with["hot_pixels"] = given["hot_pixels"]
    job = FileJob(
        plan=denoiser._planner(
            given["sigma"], noise, given["data_range"], given["neighbours"], **planned_with
        ),
        **{key: given[key] for key in ("channel_axis", "axes", "datasets", "mask", "as_float")},
    )
    with runtime(backend=given["backend"], n_jobs=given["jobs"], progress=True):
        planned = destinations(
            given["inputs"], given["output"], given["std"], given["report"], given["as_float"]
        )
        failures = run_batch(job, planned, given["overwrite"])
    if failures:
        raise click.ClickException(f"{failures} of {len(planned)} files were not written.")
