"""The presets fast, default and best on white noise, beside the bm3d package and FFDNet.

python benchmarks/denoising.py quality DATA set12 --preset default --sigma 15 --sigma 25
python benchmarks/denoising.py speed DATA
python benchmarks/denoising.py ablation DATA
python benchmarks/denoising.py picture docs/images/denoising.png
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from timeit import timeit

import attrs
import click
import numpy as np
from PIL import Image

import hdphmt
from hdphmt._metrics import psnr
from hdphmt_core import Array, Transitions
from hdphmt_plugins.restore.patch_tree.stage import PatchTree
from hdphmt_plugins.restore.patch_tree.tuning import HALF_WIDTH

# bm3d's PSNR on each noisy array that `pairs` makes, by "set/sigma". It takes 20 s a picture.
BM3D_CACHE = Path(__file__).with_name("bm3d_psnr.json")
PRESETS = ("fast", "default", "best")
data_argument = click.argument("data", type=click.Path(exists=True, path_type=Path))


def pairs(folder: Path, sigma: int) -> list[tuple[Array, Array]]:
    """Each picture from 0 to 255, and the same with unclipped noise from a fixed seed."""
    pictures = [np.asarray(Image.open(path), float) for path in sorted(folder.glob("*.png"))]
    if not pictures:
        raise click.ClickException(f"there are no PNG files in {folder}.")
    return [
        (clean, clean + sigma * np.random.default_rng([sigma, index]).standard_normal(clean.shape))
        for index, clean in enumerate(pictures)
    ]


def run_bm3d(noisy: Array, sigma: float) -> Array:
    import bm3d

    return np.asarray((bm3d.bm3d if noisy.ndim == 2 else bm3d.bm3d_rgb)(noisy, sigma))


def ffdnet(data: Path, threads: int) -> Callable[[Array, float], Array]:
    """FFDNet's published grey weights (Zhang, Zuo and Zhang 2018)."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Idle threads would otherwise spin, and take a core from whatever is timed next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(data / "peers" / "ffdnet_grey.onnx", options)

    def run(noisy: Array, sigma: float) -> Array:
        even = np.pad(noisy, [(0, side % 2) for side in noisy.shape], "edge")
        inputs = {"noisy": even[None, None].astype("f4"), "sigma": np.array([sigma], "f4")}
        return np.asarray(session.run(None, inputs)[0][0, 0, : len(noisy), : noisy.shape[1]])

    return run


def coverage_by_fifths(errors: Array, deviations: Array) -> Array:
    """The percentage inside the nominal 90% interval, from the surest fifth to the least sure."""
    inside = (np.abs(errors) <= HALF_WIDTH * deviations)[np.argsort(deviations)]
    return np.array([100 * fifth.mean() for fifth in np.array_split(inside, 5)])


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@data_argument
@click.argument("name")
@click.option("--preset", default="default")
@click.option("--sigma", "sigmas", type=int, multiple=True, default=[25])
@click.option("--estimated", is_flag=True, help="Do not tell the denoiser sigma.")
@click.option("--hot-pixel", is_flag=True, help="Set one pixel to 65535; score all the others.")
@click.option("--bm3d", "with_bm3d", is_flag=True, help="Run bm3d where it is not cached.")
@click.option("--ffdnet", "with_ffdnet", is_flag=True, help="Score FFDNet too, on grey pictures.")
@click.option("--jobs", type=int)
def quality(
    data: Path,
    name: str,
    preset: str,
    sigmas: list[int],
    estimated: bool,
    hot_pixel: bool,
    with_bm3d: bool,
    with_ffdnet: bool,
    jobs: int | None,
) -> None:
    """PSNR and the coverage of the intervals on the set NAME."""
    cache = json.loads(BM3D_CACHE.read_text())
    for sigma in sigmas:
        pictures, key = pairs(data / name, sigma), f"{name}/{sigma}"
        if with_bm3d and key not in cache:
            cache[key] = [round(psnr(c, run_bm3d(noisy, sigma)), 3) for c, noisy in pictures]
            BM3D_CACHE.write_text(json.dumps(cache, indent=1) + "\n")
        channel_axis = -1 if pictures[0][0].ndim == 3 else None
        denoiser = hdphmt.Denoiser(preset, channel_axis=channel_axis, n_jobs=jobs)
        scores, errors, deviations = [], [], []
        for clean, noisy in pictures:
            hot = len(clean) // 2, clean.shape[1] // 2
            if hot_pixel:
                noisy[hot] = 65535
            result = denoiser.restore(noisy, None if estimated else sigma)
            if hot_pixel:
                result.mean[hot] = clean[hot]
            scores.append(psnr(clean, result.mean))
            errors.append((result.mean - clean).ravel())
            deviations.append(result.std.ravel())
        fifths = coverage_by_fifths(np.concatenate(errors), np.concatenate(deviations))
        click.echo(
            f"{key} {preset}: {np.mean(scores):.3f} dB; "
            f"the 90% interval covers {fifths.mean():.1f}%, by fifths {fifths.round(1)}"
        )
        if key in cache:
            least = np.subtract(scores, cache[key]).min()
            click.echo(f"  bm3d: {np.mean(cache[key]):.3f} dB; our least lead is {least:.2f}")
        if with_ffdnet:
            network = ffdnet(data, jobs or 0)
            click.echo(
                f"  FFDNet: {np.mean([psnr(c, network(n, sigma)) for c, n in pictures]):.3f} dB"
            )


@main.command()
@data_argument
@click.option("--bm3d", "with_bm3d", is_flag=True, help="Time bm3d too, once, on all cores.")
def speed(data: Path, with_bm3d: bool) -> None:
    """Warm times for a 512 px picture at sigma 25: each method in turn, and the least of 4 runs."""
    pictures = [noisy for clean, noisy in pairs(data / "set12", 25) if len(clean) == 512]
    methods: dict[tuple[str, int], Callable[[Array, float], object]] = {}
    for jobs in (1, 2):
        methods["FFDNet", jobs] = ffdnet(data, jobs)
        methods |= {(one, jobs): hdphmt.Denoiser(one, n_jobs=jobs).restore for one in PRESETS}
    times: dict[tuple[str, int], list[float]] = {key: [] for key in methods}
    for noisy in pictures * 4:
        for key, method in methods.items():
            times[key].append(timeit(partial(method, noisy, 25), number=1))
    least = {key: np.reshape(each, (4, -1)).min(axis=0).mean() for key, each in times.items()}
    for name in ("FFDNet", *PRESETS):
        one, two = least[name, 1], least[name, 2]
        click.echo(
            f"{name:8} {two:.2f} s on two threads, {two / least['FFDNet', 2]:.2f} of FFDNet's; "
            f"{one:.2f} s on one, {one / least['FFDNet', 1]:.2f}; speed-up {one / two:.2f}"
        )
    if with_bm3d:
        click.echo(f"bm3d     {timeit(partial(run_bm3d, pictures[0], 25), number=1):.2f} s")


@main.command()
@data_argument
@click.option("--untuned", type=click.Path(exists=True), help="A model trained with no tuning.")
@click.option("--jobs", type=int)
def ablation(data: Path, untuned: str | None, jobs: int | None) -> None:
    """The default preset on Set12 with its parts switched on one by one, without retraining."""
    denoiser = hdphmt.Denoiser(n_jobs=jobs)
    task = denoiser._task.with_prior()
    tree, similar = task.stages
    assert isinstance(tree, PatchTree) and tree.prior is not None
    prior, with_prior = tree.prior, partial(attrs.evolve, tree)
    # With no tree, a node's state follows its level's overall proportions whatever its parent's.
    root, child = prior.transitions.root, prior.transitions.child
    middle = (root @ child[:4]).mean(axis=0)
    finest = (middle @ child[4:]).mean(axis=0)
    unlinked = np.broadcast_to(np.repeat([middle, finest], 4, axis=0), child.shape)
    unfused = attrs.evolve(prior, fusion=0 * prior.fusion)
    steps = {
        "no tree": [
            with_prior(prior=attrs.evolve(unfused, transitions=Transitions(root, unlinked)))
        ],
        "+ tree": [with_prior(prior=unfused)],
        "+ fusion": [tree],
        "+ self-similarity": [tree, attrs.evolve(similar, correction="")],
        "+ correction": [tree, similar],
    }
    if untuned:
        steps["all, untuned"] = [
            with_prior(prior=hdphmt.load(untuned)._task.stages[0].prior),
            similar,
        ]
    for name, stages in steps.items():
        denoiser._task = attrs.evolve(task, stages=tuple(stages))
        pictures = pairs(data / "set12", 25)
        scores = [psnr(clean, denoiser.restore(noisy, 25).mean) for clean, noisy in pictures]
        click.echo(f"{name:18} {np.mean(scores):.2f} dB, Barbara {scores[8]:.2f}")


@main.command()
@click.argument("output", type=click.Path(path_type=Path))
def picture(output: Path) -> None:
    """Part of scikit-image's CC0 camera picture: noisy, denoised, and the predicted deviation."""
    from skimage.data import camera

    clean = camera().astype(float)
    noisy = clean + 25 * np.random.default_rng(0).standard_normal(clean.shape)
    result = hdphmt.Denoiser().restore(noisy, 25)
    panels = [panel[60:316, 130:386] for panel in (noisy, result.mean, 12 * result.std)]
    Image.fromarray(np.hstack(panels).round().clip(0, 255).astype(np.uint8)).save(output)
    click.echo(f"{psnr(clean, noisy):.2f} dB before, {psnr(clean, result.mean):.2f} dB after")


if __name__ == "__main__":
    main()
