"""Fit the weights with which the `neighbours` pass blends its estimates and sizes its error bars.

PYTHONPATH=benchmarks python -m fitting.stacks DATA

It reads `stacks/tuning` and `train400`, simulates the rest, and rewrites the pass's fitted.json.
"""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click
import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage, optimize, special
from simulation import stacks as simulated_stacks

import hdphmt
from hdphmt._presets import load_task
from hdphmt_core import Array, NoisyBlock, Rng, progress
from hdphmt_plugins.restore.neighbours import blend
from hdphmt_plugins.restore.neighbours.blend import estimates
from hdphmt_plugins.restore.neighbours.pilot import RelatedPlanes
from hdphmt_plugins.restore.task import Stages

SIDE = 64
SAMPLES = 4000  # pixels from each stack
COVERAGE, HALF_WIDTH = 0.9, 1.6449


def clean_stacks(data: Path, number: int, rng: Rng) -> Iterator[Array]:
    real = [tifffile.imread(path).astype(float) for path in sorted(data.glob("stacks/tuning/*"))]
    photographs = sorted(data.glob("train400/*.png"))
    for turn in range(number):
        count = int(rng.choice([3, 8, 20, 24, 24]))
        picture = np.asarray(Image.open(photographs[rng.integers(len(photographs))]), float)
        makers = [
            *(partial(simulated_stacks.recut, stack) for stack in real),
            *[partial(simulated_stacks.filmed, picture)] * 2,
            simulated_stacks.tissue,
            simulated_stacks.cells,
        ]
        stack = makers[turn % len(makers)](count, SIDE, rng)
        # Real truths have grain of their own, which no estimate recovers.
        grain = ndimage.gaussian_filter(rng.standard_normal(stack.shape), (0, *[rng.random()] * 2))
        yield stack + grain * rng.choice([0.2, 0.4, 0.7, 1.5, 4, 8]) / grain.std()


def samples(clean: Array, preset: str, rounds: int, rng: Rng) -> tuple[Array, Array, Array]:
    """The regressors of the mean, those of the log variance, and the last round's errors."""
    sigma = np.exp(rng.uniform(np.log(8), np.log(60)))
    # An estimated sigma is a little off, and more often too high.
    noise = rng.standard_normal(clean.shape)[:, None, None] * rng.choice([1, 1, 1, 1, 1.01, 0.96])
    block = NoisyBlock(clean[:, None, None] + sigma * noise, np.full((1, 1, 1, 1), sigma**2))
    task = load_task("denoise", preset, None).with_prior()
    related = RelatedPlanes.from_block(block, Stages(task.model, task.stages, (), 0))
    found = estimates(related, rounds)
    power, rows = blend.residual_power(found), []
    errors = (related.planes - noise) / found.unit - found.last
    for place in np.ndindex(block.pixels.shape[:2]):
        chosen = rng.integers(SIDE**2, size=SAMPLES // len(clean))
        steps, factors, logs = (
            np.stack(np.broadcast_arrays(*one)).reshape(len(one), -1)[:, chosen].T
            for one in blend.terms(found.plane(place), power)
        )
        rows.append((steps[:, :, None] * factors[:, None], logs, errors[place].ravel()[chosen]))
    products, logs, misses = (np.concatenate(one, dtype=float) for one in zip(*rows, strict=True))
    return products, logs, misses


def fit(found: list[tuple[Array, Array, Array]]) -> dict[str, list[float]]:
    products, logs, errors = (np.concatenate(one) for one in zip(*found, strict=True))
    # Each stack counts by its relative error, as it does in a mean of PSNRs.
    emphasis = np.concatenate([np.full(len(e), 1 / np.mean(e**2)) for _, _, e in found])
    design = products.reshape(len(errors), -1)
    weighted = design.T * emphasis
    ridge = 2e-4 * len(errors) * np.eye(design.shape[1])
    mean = np.linalg.solve(weighted @ design + ridge, weighted @ errors)
    left = errors - design @ mean
    target = np.log((left / HALF_WIDTH) ** 2 + 1e-8)

    def pinball(weights: Array) -> tuple[float, Array]:
        """A smoothed quantile loss and its gradient."""
        excess = 10 * (target - logs @ weights)
        loss = np.mean(np.logaddexp(0, excess) - (1 - COVERAGE) * excess) / 10
        return loss, logs.T @ (1 - COVERAGE - special.expit(excess)) / len(excess)

    variance = optimize.minimize(pinball, np.zeros(logs.shape[1]), jac=True).x
    click.echo(f"gain {-10 * np.log10(np.mean(emphasis * left**2)):.3f} dB")
    return {
        "mean": mean.reshape(products.shape[1:]).round(4).tolist(),
        "variance": variance.round(4).tolist(),
    }


def excess_log_variance(data: Path, preset: str) -> float:
    """By how much the error bars are too wide on whole real stacks, after the fit."""
    blend._weights.cache_clear()
    rng, ratios = np.random.default_rng(0), []
    for path in sorted(data.glob("stacks/tuning/*")):
        clean = tifffile.imread(path).astype(float)
        for sigma in 10, 25:
            found = hdphmt.Denoiser(preset).restore(rng.normal(clean, sigma), sigma)
            ratios.append(rng.choice((np.abs(found.mean - clean) / found.std).ravel(), 100_000))
    return float(2 * np.log(HALF_WIDTH / np.quantile(ratios, COVERAGE)))


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--stacks", default=105, show_default=True)
def main(data: Path, stacks: int) -> None:
    fitted = json.loads(blend.FITTED.read_text(encoding="utf-8"))

    def store() -> None:
        blend.FITTED.write_text(json.dumps(fitted) + "\n", encoding="utf-8")

    for name, preset, rounds in (("one", "fast", 1), ("several", "default", 3)):
        rng = np.random.default_rng(0)
        every = progress(clean_stacks(data, stacks, rng), preset, stacks)
        fitted[name] = fit([samples(clean, preset, rounds, rng) for clean in every])
        store()
        variance = fitted[name]["variance"]
        variance[0] = round(variance[0] - excess_log_variance(data, preset), 4)
        store()


if __name__ == "__main__":
    main()
