"""Fit a preset's learned correction, and write it beside the stage `similar-patches`.

PYTHONPATH=benchmarks python -m fitting.correction DATA/train400 PRESET

Gains are printed for the pictures that were fitted, and for those held out.
"""

import argparse
from pathlib import Path
from unittest import mock

import numpy as np
from simulation.noise import Rng, log_uniform
from simulation.scenes import Scenes, drawing

import hdphmt
from hdphmt_core import Array
from hdphmt_plugins.restore.groups import correction, stage
from hdphmt_plugins.restore.groups.correction import N_ANGLES, Planes, Sorting
from hdphmt_reference.filters import class_filter_inputs

N_TABLES = {"fast": 1, "default": 3}
N_PICTURES, N_HELD_OUT, SIDE, SIGMAS = 1200, 40, 180, (8, 65)
THIRDS, QUARTERS, FIFTHS = (0.4, 0.8), (0.3, 0.6, 0.85), (0.25, 0.5, 0.75, 0.92)
QUANTILES = (FIFTHS, THIRDS, THIRDS), (FIFTHS, QUARTERS, THIRDS), (QUARTERS, QUARTERS, THIRDS)
RIDGE = 3e4
MIN_ERROR = 0.05  # a picture counts by one over its error, as PSNR does, but not without limit
Example = tuple[Planes, Array]  # with the truth


def scene(scenes: Scenes, number: int, rng: Rng) -> Array:
    """Mostly photographs as they are; then softer ones, specimens and drawings."""
    pick = rng.random()
    if pick < 0.7:
        return scenes.greys[number % len(scenes.greys)].astype(float)
    if pick < 0.85:
        return scenes.photograph(rng, SIDE, rng.uniform(1.2, 2.5))
    if pick < 0.96:
        return (scenes.specimen if pick < 0.9 else scenes.fibres)(rng, SIDE)
    return drawing(rng, SIDE)


def example(denoiser: hdphmt.Denoiser, clean: Array, rng: Rng) -> Example:
    sigma, noise = log_uniform(rng, *SIGMAS), rng.standard_normal(clean.shape, np.float32)
    with mock.patch.object(stage, "corrected", side_effect=lambda one, _: one.estimate) as spy:
        denoiser.restore(clean + sigma * noise, sigma)
    planes = spy.call_args.args[0]
    return planes, planes.noisy - noise


def symmetries(sorting: Sorting) -> list[tuple[Array, Array]]:
    """What each of two flips and a transposition does to the angles, and to the inputs."""
    plane = np.random.default_rng(0).standard_normal((60, 60), np.float32)
    angles = sorting(Planes(*[plane] * 5))[0]
    near, far = np.arange(100).reshape(5, 5, 4), np.arange(100, 118).reshape(3, 3, 2)
    found = []
    for turn in (np.fliplr, np.flipud, lambda one: one.swapaxes(0, 1)):
        votes = np.zeros((N_ANGLES, N_ANGLES))
        np.add.at(votes, (sorting(Planes(*[turn(plane)] * 5))[0], turn(angles)), 1)
        found.append((votes.argmax(axis=1), np.r_[turn(near).ravel(), turn(far).ravel(), 118]))
    return found


def fit_table(examples: list[Example], sorting: Sorting, quantiles: tuple) -> tuple[Array, Array]:
    measures = np.concatenate([np.array(sorting(one)[1])[:, ::5, ::5] for one, _ in examples], 1)
    limits = np.full((3, len(FIFTHS)), np.inf, np.float32)
    for row, measure, own in zip(limits, measures, quantiles, strict=True):
        row[: len(own)] = np.quantile(measure, own)
    count = N_ANGLES * int(np.prod([len(own) + 1 for own in quantiles]))
    products = np.zeros((count, 119, 119))
    for start in range(0, len(examples), 40):
        rows, numbers = [], []
        for planes, truth in examples[start : start + 40]:
            errors = truth - planes.estimate
            both = np.dstack([class_filter_inputs(*correction.inputs(planes)), errors])
            rows.append(both.reshape(-1, 119) / np.sqrt(max(np.mean(errors**2), MIN_ERROR)))
            numbers.append(correction.classes(sorting, planes, limits).ravel())
        table, labels = np.concatenate(rows), np.concatenate(numbers)
        members = np.split(
            np.argsort(labels, kind="stable"), np.bincount(labels, None, count).cumsum()
        )
        for total, chosen in zip(products, members, strict=False):
            total += (own := table[chosen]).T @ own
    products = products.reshape(-1, N_ANGLES, 119, 119)
    for angles, order in symmetries(sorting):
        products = products + products[:, angles][:, :, order][..., order]
    products = products.reshape(count, 119, 119)
    filters = np.linalg.solve(products[:, :-1, :-1] + RIDGE * np.eye(118), products[:, :-1, -1:])
    return limits, filters[..., 0].astype(np.float16)


def scores(examples: list[Example]) -> Array:
    return np.array(
        [-10 * np.log10(np.mean((truth - one.estimate) ** 2)) for one, truth in examples]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clean grey photographs of one size")
    parser.add_argument("preset", choices=N_TABLES)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    scenes, denoiser = Scenes(arguments.folder), hdphmt.Denoiser(arguments.preset, n_jobs=1)
    held_out, scenes.greys = scenes.greys[::20], [g for n, g in enumerate(scenes.greys) if n % 20]
    examples = [example(denoiser, one.astype(float), rng) for one in (held_out * 2)[:N_HELD_OUT]]
    examples += [example(denoiser, scene(scenes, n, rng), rng) for n in range(N_PICTURES)]
    before, arrays = scores(examples), {}
    for number, sorting in enumerate(correction.SORTINGS[: N_TABLES[arguments.preset]]):
        limits, filters = fit_table(examples[N_HELD_OUT:], sorting, QUANTILES[number])
        arrays |= {f"limits{number}": limits, f"filters{number}": filters}
        table = sorting, limits, filters.astype(np.float32)
        examples = [(correction.apply_table(one, *table), truth) for one, truth in examples]
        held, fitted = np.split(scores(examples) - before, [N_HELD_OUT])
        print(f"{sorting.__name__}: {fitted.mean():.3f} dB, held out {held.mean():.3f}", flush=True)
    np.savez_compressed(correction.FOLDER / f"{arguments.preset}.npz", **arrays)


if __name__ == "__main__":
    main()
