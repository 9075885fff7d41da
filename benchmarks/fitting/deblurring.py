"""Fit the solver's error bars on damaged training pictures, tuning stacks and simulations.

PYTHONPATH=benchmarks python -m fitting.deblurring DATA [pictures] [volumes] [holes]

It prints `splitting.ERROR_WEIGHTS`.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import skimage.data
import tifffile
from parts import run_parts
from scipy import ndimage, optimize, special
from simulation import damage
from sklearn.linear_model import QuantileRegressor

from hdphmt_core import Array
from hdphmt_plugins.restore import splitting
from hdphmt_plugins.restore.task import NOMINAL_RANGE, Denoise

PIXELS = 300  # taken from each case


def training_pictures(data: Path) -> Iterator[Array]:
    for number, picture in enumerate(damage.pictures(data / "train400")[3::25]):
        # Many pictures are softer than these.
        yield ndimage.zoom(picture[:90, :90], 14 / 9).clip(0, 255) if number % 2 else picture
    for load in skimage.data.astronaut, skimage.data.coffee, skimage.data.chelsea:
        grey = load().mean(axis=2)
        yield from (grey[20:200, 130:310], grey[::2, ::2][-180:, -180:])


def picture_cases(data: Path) -> Iterator[damage.Case]:
    kernels, rng = damage.kernels(data), np.random.default_rng(0)
    for number, picture in enumerate(one[:140, :140] for one in training_pictures(data)):
        shake, soft = kernels[f"k{1 + number % 8}"], damage.gaussian_psf(rng.uniform(0.8, 2.5))
        yield damage.blurred(picture, shake, rng.uniform(1, 9))
        yield damage.blurred(picture, soft, np.exp(rng.uniform(0, 2.7)))
        yield damage.blurred(picture, soft, None, np.exp(rng.uniform(3, 6.5)))
        line = np.eye(rng.choice([3, 5, 7, 11]))[:: rng.choice([1, -1])]
        yield damage.blurred(picture, line, rng.uniform(1, 5))
        if number % 2:
            yield damage.blurred(damage.stars(140, 20 + number), soft, None, 20 * 1.2**number)


def volume_cases(data: Path) -> Iterator[damage.Case]:
    rng = np.random.default_rng(0)
    every = product(damage.SPECIMENS, ("widefield", "confocal"), (20, 100, 700, 4000))
    for seed, settings in enumerate(every):
        yield damage.imaged(*settings, seed, (20, 48, 48))
    for path, peak in product(sorted(data.glob("stacks/tuning/*.tif")), (20, 50, 150, 500)):
        volume = tifffile.imread(path).astype(float)
        for part in volume[:, 24:88, 24:88], volume[:, ::2, ::2]:  # the second is less smooth
            yield damage.blurred(part, damage.gaussian(rng.uniform(0.8, 1.4, 3)), None, peak)


def hole_cases(data: Path) -> Iterator[damage.Case]:
    rng = np.random.default_rng(0)
    for number, picture in enumerate(training_pictures(data)):
        part = picture[:128, :128]
        yield damage.masked(part, str(rng.uniform(0.15, 0.8)), rng.choice([0, 0, 5, 20]))
        yield damage.masked(part, ("scratches", "lettering")[number // 2 % 2], rng.choice([0, 3]))
        yield damage.masked(picture, f"{len(picture) * rng.uniform(0.05, 0.75):.0f} px")


def examples(case: damage.Case, rng: np.random.Generator) -> tuple[Array, Array]:
    """The terms at some pixels, and the logs of their squared errors over 1.645 ** 2."""
    if case.sigma == 0:  # a little, so that the solver is given the whole picture
        case = damage.Case(case.truth, case.data, case.operator, 1e-3)
    with (
        mock.patch.object(splitting, "error_terms", wraps=splitting.error_terms) as spy,
        mock.patch.object(Denoise, "restore", autospec=True, side_effect=Denoise.restore) as task,
    ):
        found = case.restored()
    terms = np.stack(np.broadcast_arrays(*splitting.error_terms(*spy.call_args.args)), axis=-1)
    errors = (found.mean - case.truth) * NOMINAL_RANGE / task.call_args.args[2] / 1.645
    is_hole = (
        np.zeros(errors.shape, bool) if case.operator.missing is None else case.operator.missing
    )
    chances = np.where(is_hole, 1 / max(is_hole.mean(), 1e-9), case.sigma != 1e-3).ravel()
    chosen = rng.choice(errors.size, PIXELS, p=chances / chances.sum())
    return terms.reshape(errors.size, -1)[chosen], np.log(errors.flat[chosen] ** 2 + 1e-6)


def evened(weights: Array, design: Array, targets: Array) -> Array:
    """Weights that bring each case near 90%, and not only all of them together."""

    def loss(weights: Array) -> float:
        excess = targets - design @ weights
        covered = special.expit(-excess / 0.3).reshape(-1, PIXELS).mean(axis=1)
        pinball = np.maximum(0.9 * excess, -0.1 * excess).mean()
        return float(pinball + 40 * np.mean((covered - 0.9) ** 2))

    found = optimize.minimize(loss, weights, method="L-BFGS-B").x.round(2)
    found[0] += np.quantile(targets - design @ found, 0.9)
    return np.asarray(found)


def fit(name: str, cases: Iterable[damage.Case]) -> None:
    rng = np.random.default_rng(0)
    design, targets = map(np.concatenate, zip(*(examples(c, rng) for c in cases), strict=True))
    model = QuantileRegressor(quantile=0.9, alpha=1e-3, fit_intercept=False).fit(design, targets)
    # A volume's errors are alike over most of it, so one is covered whole and another hardly.
    weights = evened(model.coef_, design, targets) if name == "volumes" else model.coef_
    print(f'"{name}": {tuple(weights.round(2).tolist())},')
    inside = (targets < design @ weights).reshape(-1, PIXELS)
    print("covered, in each case:", np.rint(100 * inside.mean(axis=1)).astype(int), flush=True)


def pictures(data: Path) -> None:
    fit("pictures", picture_cases(data))


def volumes(data: Path) -> None:
    fit("volumes", volume_cases(data))


def holes(data: Path) -> None:
    fit("holes", hole_cases(data))


if __name__ == "__main__":
    run_parts([pictures, volumes, holes])
