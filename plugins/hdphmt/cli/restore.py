"""`hdphmt denoise`, `deblur`, `inpaint` and `calibrate`."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import hdphmt
from hdphmt.cli import options
from hdphmt.cli.options import PATH

_READING = ("channel_axis", "axes", "datasets", "stack")
# What does not change a result's values, and so is left out of its history.
_UNRECORDED = ("inputs", "output", "std", "report", "table", "jobs", "overwrite", "quiet")


def _number_or_file(text: str) -> float | Path:
    try:
        return float(text)
    except ValueError:
        if not Path(text).exists():
            raise click.BadParameter(f"{text!r} is no number, such as 2.5, and no file.") from None
        return Path(text)


_reading = options.combined(
    click.option(
        "--stack",
        type=click.Choice(["T", "Z"], case_sensitive=False),
        help="Take the inputs as planes along this axis, in the order of their numbers.",
    ),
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
)
_options = options.combined(
    options.inputs,
    click.option(
        "-o", "--output", required=True, metavar="OUT", help="A file, or a folder for several."
    ),
    click.option(
        "--sigma",
        metavar="NUMBER|FILE",
        type=_number_or_file,
        help="White noise of this size, or a picture of each pixel's, in the file's units.  "
        "[default: the file's own errors, or else an estimate]",
    ),
    click.option(
        "--noise",
        default="auto",
        show_default=True,
        metavar="NAME|FILE",
        help="white, correlated, poisson-gaussian, correlated-poisson-gaussian, camera, rician, "
        "varying, interleaved, striped, mosaic, a plugin's, or a file from `hdphmt calibrate`.",
    ),
    options.preset,
    click.option("--model", type=PATH, help="A model from `hdphmt train denoiser`."),
    click.option(
        "--std", metavar="FILE", help="Also write each pixel's standard deviation, as floats."
    ),
    click.option(
        "--report",
        metavar="FILE.png",
        help="Also draw before, after, what was removed and the noise that was fitted.",
    ),
    click.option(
        "--float", "as_float", is_flag=True, help="Write floats, whatever the input's type."
    ),
    click.option(
        "--keep-type",
        is_flag=True,
        help="Write the input's type, even if that loses part of the result.",
    ),
    _reading,
    click.option(
        "--mask", type=PATH, metavar="FILE", help="A picture that is not 0 where there is no data."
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
    options.running,
    options.overwrite,
)


@click.command()
@_options
@click.option(
    "--labels", type=PATH, metavar="FILE", help="A picture of numbered regions; 0 is none."
)
@click.option(
    "--table", type=PATH, metavar="FILE.csv", help="Write each region's mean and standard error."
)
def denoise(**given: Any) -> None:
    """Denoise pictures, stacks, signals, or folders of them.

    Reads and writes PNG, JPEG, TIFF (OME and ImageJ too), BMP, WebP and .npy; and with
    hdphmt[formats], NIfTI, MRC, FITS, HDF5 and Zarr. DICOM, CZI, ND2 and LIF are read, and written
    as .ome.tif. A result keeps its input's axes and metadata, and its type if that holds it. What
    is not kept is named. If a file fails, the others are written and the status is 1.
    """
    if bool(given["labels"]) != bool(given["table"]):
        raise click.UsageError("--labels and --table go together.")
    if given["table"] and given["table"].suffix.lower() != ".csv":
        raise click.UsageError(f"The table is CSV. Name it {given['table'].stem}.csv.")
    _restore_files(given)


@click.command()
@click.option(
    "--psf",
    required=True,
    metavar="FILE|KIND:...",
    help="The point spread function: a centred picture or volume, with one channel or one for "
    "each; widefield:na=1.4,wavelength=0.52 or confocal:..., with immersion= and spacing=Z/Y/X in "
    "micrometres where the file does not say; or gaussian:S, SY,SX or SZ,SY,SX in pixels.",
)
@_options
def deblur(psf: str, **given: Any) -> None:
    """Undo a known blur, and remove the noise, in pictures, stacks or volumes.

    A 2-D PSF acts on each plane, and a 3-D one on each volume. Its background and scale do not
    matter. Files are read and written as by `hdphmt denoise`.
    """
    from hdphmt._estimators.deblurring import as_convolution

    _restore_files(given, operator=as_convolution(psf))


@click.command()
@_options
def inpaint(**given: Any) -> None:
    """Fill in missing pixels, and remove the noise from the others.

    It fills wherever --mask is not 0, and what the file itself marks as missing, such as NaN. With
    --sigma 0 the other pixels stay exactly as they are. Files are read and written as by
    `hdphmt denoise`.
    """
    from hdphmt.operators import Mask

    _restore_files(given, operator=Mask())


@click.command()
@options.inputs
@click.option("-o", "--output", required=True, type=PATH, metavar="FILE.toml")
@click.option(
    "--noise", default="auto", show_default=True, metavar="NAME", help="The kind of noise."
)
@_reading
@options.jobs
@options.overwrite
def calibrate(output: Path, **given: Any) -> None:
    """Estimate one noise model from many files, for the --noise of the other commands.

    Repeated frames of a still scene, with some dark ones, serve best. If each is a file of its own,
    give --stack T.
    """
    import attrs

    from hdphmt._io.files import OpenFiles, Reading
    from hdphmt.cli.restore_batch import sources_of
    from hdphmt_core import NoiseModel, progress, resolve
    from hdphmt_core.runtime.files import atomic_write
    from hdphmt_plugins.restore.noise import calibration

    sources = sources_of(given["inputs"])
    options.check_output(output, given["overwrite"], sources)
    reading = Reading(**{key: given[key] for key in _READING}, may_section=True)

    def stacks() -> Iterator[Any]:
        for paths in progress([sources] if reading.stack else [[one] for one in sources], "files"):
            with OpenFiles(paths, reading) as files:
                for one in files.stacked():  # one model has a part for each channel
                    yield attrs.evolve(one, together="S" if "S" in one.axes else "C").stack()

    with hdphmt.runtime(n_jobs=given["jobs"], progress=True):
        model = calibration.calibrate(stacks(), resolve(NoiseModel, given["noise"]))
    with atomic_write(output) as temporary:
        temporary.write_text(calibration.calibration_text(model), "utf-8")
    click.echo(model.summary())


def _restore_files(given: dict[str, Any], operator: Any = None) -> None:
    from hdphmt._io.files import Reading
    from hdphmt._presets import load_task
    from hdphmt.cli.restore_batch import digest_of, run_batch
    from hdphmt.cli.restore_job import Job
    from hdphmt_core import NoiseModel, build, load_model
    from hdphmt_core.runtime.config import override

    if given["as_float"] and given["keep_type"]:
        raise click.UsageError("Give --float or --keep-type, not both.")
    settings, noise = dict(given["settings"]), given["noise"]
    noise = Path(noise) if Path(noise).suffix else noise
    # The noise belongs to the picture, so its keys apply to a model file as well as to a preset.
    noise_keys = {key: settings.pop(key) for key in list(settings) if key.split(".")[0] == "noise"}
    preset_source = click.get_current_context().get_parameter_source("preset")
    if given["model"] is None:
        task = load_task("denoise", given["preset"], settings)
    elif settings or preset_source is not ParameterSource.DEFAULT:
        raise click.UsageError("A model file has its own settings: drop --preset and --set.")
    else:
        task = load_model(given["model"], "denoiser")[1]["task"]
    if noise_keys and isinstance(noise, Path):
        raise click.UsageError(f"{noise} is the whole noise model: drop --set noise, or edit it.")
    if noise_keys:
        noise = build(NoiseModel, override({"noise": noise}, noise_keys)["noise"])
    denoiser = hdphmt.Denoiser._of_task(task, given["channel_axis"], given["seed"])
    sigma, is_map = given["sigma"], isinstance(given["sigma"], Path)
    if is_map and given["noise"] != "auto":
        raise click.UsageError("A map of sigma is the noise: drop --noise.")
    choices = {key: given[key] for key in ("data_range", "neighbours", "hot_pixels")}
    maps = {"mask": given["mask"], "map of sigma": is_map and sigma}
    maps["map of labels"] = labels = given.get("labels")
    words, named = _recorded()
    job = Job(
        words=words,
        digest=digest_of([hdphmt.__version__, *words], named),
        plan=denoiser._planner(None if is_map else sigma, noise, operator=operator, **choices),
        reading=Reading(**{key: given[key] for key in _READING}, may_section=not labels),
        maps={key: path for key, path in maps.items() if path},
        uses_errors=sigma is None and noise == "auto",
        as_float=given["as_float"],
        keep_type=given["keep_type"],
    )
    run_batch(job, given)


def _recorded() -> tuple[list[str], list[Path]]:
    """The command with its settings and seed, and the files that those name, by name alone."""
    context = click.get_current_context()
    words, files = [context.command.name or ""], options.named_files(context.find_root().params)
    as_json = json.JSONEncoder(default=str, ensure_ascii=False).encode
    always = ("seed",) if context.params["model"] else ("seed", "preset")
    for option in (one for one in context.command.params if one.name not in _UNRECORDED):
        value = context.params[option.name or ""]
        is_default = context.get_parameter_source(option.name or "") is ParameterSource.DEFAULT
        if is_default and option.name not in always:
            continue
        files += (named := options.named_files(value))
        if isinstance(value, bool):
            words.append(option.opts[0] if value else option.secondary_opts[0])
            continue
        if isinstance(value, dict):
            value = [f"{key}={as_json(one)}" for key, one in value.items()]
        for text in map(str, value if isinstance(value, list | tuple) else [value]):
            for path in named:
                folder = f"{path.parent}{os.sep}" * bool(path.parent.name)
                text = text.replace(folder, "").replace(json.dumps(folder)[1:-1], "")
            words += [option.opts[0], text]
    table = context.params.get("table")
    return words + (["--table", table.name] if table else []), files
