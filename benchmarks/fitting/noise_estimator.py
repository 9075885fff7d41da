"""Fit the noise estimator's regressions and penalties to simulated noise, and write `fitted.npz`.

PYTHONPATH=benchmarks python -m fitting.noise_estimator DATA/train400 [levels] [penalties]
    [grey] [colour] [camera]

The later parts read pictures through the earlier ones. Errors are printed for held-out examples.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from simulation.noise import Floats
from simulation.random_noise import (
    Example,
    camera_example,
    colour_example,
    grain_example,
    grey_cloth_example,
    grey_example,
    kind_example,
    tinted_example,
)
from simulation.scenes import Scenes

from hdphmt_core import NoiseSample
from hdphmt_plugins.restore.noise import laws, levels
from hdphmt_plugins.restore.noise.blocks import DCT, RING_SIZES, RINGS, SIDE, halved
from hdphmt_plugins.restore.noise.fit import NoiseFit, field_under
from hdphmt_plugins.restore.noise.record import OPPONENT, at_places
from hdphmt_plugins.restore.noise.regression import (
    FITTED,
    Regression,
    distances,
    fitted_arrays,
    regression,
)
from hdphmt_plugins.restore.noise.spectrum import COLOUR_KINDS, GREY_KINDS
from hdphmt_plugins.restore.noise.stabiliser import Stabiliser
from hdphmt_plugins.restore.noise.statistics import BlockStatistics

COUNTS = {
    "levels": 1500,
    "penalties": 900,
    "grey": 16000,
    "colour": 5000,
    "camera": 12000,
}
# A part's examples are drawn in one way up to a number, and then in the next.
DRAWS = {
    "levels": {np.inf: grey_example},
    "grey": {12000: kind_example, 14500: grain_example, np.inf: grey_cloth_example},
    "colour": {3500: colour_example, np.inf: tinted_example},
    "camera": {np.inf: camera_example},
}
SEEDS = {"levels": 0, "grey": 1, "colour": 2, "camera": 3}
CHUNK = 500
FALSE_ALARMS = 0.02  # the share of pictures in which a needless law beats its penalty
MIN_SIGMA = 3  # under fainter noise, a needless law does no harm
MIN_LOG_SHARE = -4.0  # noise that is so far under the floor does not matter
MIN_SHARE = 1 / 3  # of a textured picture's floor, at middle frequencies
Rows = dict[str, Floats]


def fit(features: Floats, targets: Floats, anchors: int, rank: int, ridge: float) -> Regression:
    """Kernel ridge regression under a Huber loss, in a projection that is learned in rounds.

    Each round's projection is the root of the last fit's mean outer product of gradients.
    """
    limits, centre = np.quantile(features, [0, 1], axis=0), features.mean(axis=0)
    scale = features.std(axis=0) + 1e-9
    inputs = (features - centre) / scale
    chosen = np.random.default_rng(0).permutation(len(inputs))[:anchors]
    projection, emphasis = np.eye(len(centre)), np.ones(len(inputs))
    for round_ in range(4):
        projection /= 2 * np.sqrt((inputs @ projection).var(axis=0).sum())
        points = inputs @ projection
        apart = distances(points, points[chosen])
        design = np.hstack([np.ones((len(inputs), 1)), inputs, np.exp(-apart)])
        linear = 1 + len(centre)
        penalty = np.diag(np.r_[0, np.full(len(centre), 30.0), np.full(len(chosen), 1e-6)])
        penalty[linear:, linear:] += np.exp(-apart[chosen])
        weighted = design * np.sqrt(emphasis)[:, None]
        solved = np.linalg.solve(
            weighted.T @ weighted + ridge * penalty, design.T @ (emphasis[:, None] * targets)
        )
        if round_ == 3:
            break
        errors = np.linalg.norm(design @ solved - targets, axis=1)
        emphasis = 1 / np.maximum(errors / np.quantile(errors, 0.85), 1)
        slopes = (np.exp(-apart) / np.maximum(apart, 0.02))[:1500]
        outer = np.zeros((len(centre), len(centre)))
        for direct, weights in zip(solved[1:linear].T, solved[linear:].T, strict=True):
            pulls = slopes * weights
            inner = pulls @ points[chosen] - pulls.sum(axis=1, keepdims=True) * points[:1500]
            gradients = direct + inner @ projection.T
            outer += gradients.T @ gradients
        values, vectors = np.linalg.eigh(outer)
        projection = (vectors * np.maximum(values, 0) ** 0.4)[:, -rank:]
    direct = np.vstack([solved[0], solved[1:linear] / scale[:, None]])
    return Regression(
        limits, centre, direct, projection / scale[:, None], points[chosen], solved[linear:]
    )


def store(
    name: str, features: Floats, targets: Floats, anchors: int = 900, ridge: float = 0.1
) -> Floats:
    """Fit all but the last tenth, and return every row's prediction."""
    targets, cut = targets.reshape(len(targets), -1), len(targets) * 9 // 10
    found = fit(features[:cut], targets[:cut], anchors, 20, ridge)
    write({f"{name}.{key}": value for key, value in attrs.asdict(found).items()})
    predicted = found(features)
    errors = (predicted - targets)[cut:]
    print(f"{name}: {cut} rows; rms error {np.sqrt((errors**2).mean(axis=0)).round(2)}", end=" ")
    print(f"median {np.median(np.abs(errors), axis=0).round(3)}", flush=True)
    return predicted


def store_kinds(name: str, features: Floats, kinds: Floats) -> None:
    predicted = store(name, features, np.eye(3)[kinds.astype(int)], 1500).argmax(axis=1)
    pairs = (3 * kinds.astype(int) + predicted)[len(kinds) * 9 // 10 :]
    print("  found, for each true kind:", np.bincount(pairs, minlength=9).reshape(3, 3).tolist())


def write(arrays: dict[str, Floats]) -> None:
    kept = fitted_arrays() if FITTED.exists() else {}
    np.savez_compressed(FITTED, **{k: np.float32(v) for k, v in (kept | arrays).items()})
    fitted_arrays.cache_clear()
    regression.cache_clear()


def examples(
    scenes: Scenes, numbers: range, part: str
) -> Iterator[tuple[Example, BlockStatistics, Floats]]:
    """Each with its statistics, and its noise cut as the statistics's crops are."""
    for number in numbers:
        rng = np.random.default_rng([SEEDS[part], number])
        example = next(draw for end, draw in DRAWS[part].items() if number < end)(scenes, rng)
        crops, noise = example.noisy[None], example.noise[None]
        if rng.random() < 0.06:  # a stack of small planes
            side = int(rng.integers(18, 48))
            crops, noise = (_cut(one[0], side) for one in (crops, noise))
        if (statistics := BlockStatistics(NoiseSample.of_planes(crops))).is_large_enough:
            yield example, statistics, noise


def _cut(planes: Floats, side: int) -> Floats:
    windows = sliding_window_view(planes, (side, side), axis=(1, 2))[:, ::side, ::side]
    return windows.reshape(len(planes), -1, side, side).swapaxes(0, 1)


def noise_rings(noise: Floats, corners: Floats) -> Floats:
    """(C, blocks, 7): the noise's energies in the blocks at `corners`."""
    windows = sliding_window_view(noise.swapaxes(0, 1), (SIDE, SIDE), axis=(2, 3))
    pixels = windows[:, *corners.T].reshape(noise.shape[1], -1, SIDE * SIDE)
    return np.asarray((pixels @ np.kron(DCT, DCT).T) ** 2 @ RINGS.T / RING_SIZES)


def true_spectra(
    statistics: BlockStatistics, noise: Floats, stabilisers: Sequence[Stabiliser]
) -> Floats:
    """(C, 9): the stabilised noise's energies, as in `Description.floor`."""
    found: list[Floats] = []
    for scale, blocks in enumerate(statistics.pyramid):
        if len(blocks):
            variances = statistics.relative_variances(stabilisers, scale)[..., None]
            rings = (noise_rings(noise, blocks.corners) / variances).mean(axis=1)
        found.append(rings[:, :1] if scale else rings)
        noise = halved(noise)
    return np.hstack(found)


def gather_levels(scenes: Scenes, numbers: range) -> Iterator[Rows]:
    for example, statistics, noise in examples(scenes, numbers, "levels"):
        if example.kind == "none":
            continue
        rings = noise_rings(noise, statistics.blocks.corners)[0, :, levels.READ_FROM :]
        energies = np.average(rings, axis=1, weights=RING_SIZES[levels.READ_FROM :])
        cells = (statistics.centres() // (99, 64, 64)) @ (0, 9, 1)
        groupings = levels.brightness_groups(statistics.blocks.means[0]), cells
        for groups in (np.unique(one, return_inverse=True)[1] for one in groupings):
            features, base, _ = levels.group_features(statistics.floors[0], groups)
            truth = np.bincount(groups, energies) / np.bincount(groups)
            targets = np.log(truth / base + 1e-9).clip(MIN_LOG_SHARE, 2)
            yield {"features": features, "targets": targets}


def fit_levels(rows: Rows) -> None:
    errors = store("level", rows["features"], rows["targets"], 500, 0.5)[:, 0] - rows["targets"]
    # The mean log size of a Gaussian error is 0.635 under the log of its deviation.
    store("level-error", rows["features"], np.log(np.abs(errors) + 0.005) + 0.635, 300, 10)


def gather_grey(scenes: Scenes, numbers: range) -> Iterator[Rows]:
    for example, statistics, noise in examples(scenes, numbers, "grey"):
        noise_fit = NoiseFit.of(statistics, None, None)
        found, original = noise_fit.spectrum.channels[0], noise
        if noise_fit.field is not None:
            frame = np.indices(noise.shape[2:]).reshape(2, -1).T / noise.shape[2:]
            noise = noise / at_places(noise_fit.field.factors, frame).reshape(noise.shape[2:])
        truth = true_spectra(statistics, noise, noise_fit.curves) + 1e-30
        # White noise is measured under the law that is fitted to it as such.
        plain = NoiseFit.of(statistics.as_white, None, False)
        levelled = plain.spectrum.channels[0]
        energies = true_spectra(statistics, original, plain.curves)[:, : len(RINGS)] + 1e-30
        white = np.average(energies, axis=1, weights=RING_SIZES) / levelled.unit
        yield {
            "white_features": levelled.features[None],
            "features": found.features[None],
            "kind_features": noise_fit.features,
            "kinds": np.array([GREY_KINDS.index(example.kind)]),
            "textured": np.array([example.is_textured]),
            "shares": np.log(truth / found.floor).clip(MIN_LOG_SHARE, 3),
            "white": np.log(white).clip(MIN_LOG_SHARE, 3),
        }


def fit_grey(rows: Rows) -> None:
    rows = shuffled(rows)
    features, kinds = rows["features"], rows["kinds"]
    # Correlated noise that is far under a texture is better left in.
    is_hidden = rows["textured"] & (rows["shares"][:, 1:4].mean(axis=1) < np.log(MIN_SHARE))
    store_kinds("grey-kind", rows["kind_features"], np.where(is_hidden, 1, kinds))
    store("white", rows["white_features"][kinds == 1], rows["white"][kinds == 1], 1500)
    noisy = (kinds > 0) & ~rows["textured"]
    store("correlated", features[noisy], rows["shares"][noisy], 1500)


def gather_penalties(scenes: Scenes, numbers: range) -> Iterator[Rows]:
    for example, statistics, _ in examples(scenes, numbers, "levels"):
        if example.law in ("constant", "line") and example.noise.std() > MIN_SIGMA:
            flat, line, curve = laws.costs(statistics).values()
            is_flat = example.law == "constant"
            yield {
                "line": np.array([flat - line] * is_flat),
                "curve": np.array([(flat if is_flat else line) - curve]),
                "field": np.array([field_under(statistics, example.law).gain]),
            }


def fit_penalties(rows: Rows) -> None:
    penalties = {law: np.quantile(gains, 1 - FALSE_ALARMS) for law, gains in rows.items()}
    # Texture that goes with brightness imitates a curve, and is then lost.
    penalties["curve"] = np.quantile(rows["curve"], 1 - FALSE_ALARMS / 5)
    for law in ("curve", "field"):  # each must also beat a line that fits as well
        penalties[law] = max(penalties[law], 0) + penalties["line"]
    write({f"penalty.{law}": penalty for law, penalty in penalties.items()})
    print("penalties:", {law: round(float(penalty), 1) for law, penalty in penalties.items()})


def gather_colour(scenes: Scenes, numbers: range) -> Iterator[Rows]:
    for example, statistics, _ in examples(scenes, numbers, "colour"):
        yield {
            "features": statistics.photograph(*laws.luma_curve(statistics)).features[None],
            "kinds": np.array([COLOUR_KINDS.index(example.kind)]),
        }


def fit_colour(rows: Rows) -> None:
    rows = shuffled(rows)
    store_kinds("colour-kind", rows["features"], rows["kinds"])


def gather_camera(scenes: Scenes, numbers: range) -> Iterator[Rows]:
    for example, statistics, noise in examples(scenes, numbers, "camera"):
        (curve,) = laws.luma_curve(statistics)
        found = statistics.photograph(curve)
        truth = true_spectra(
            statistics.opponent, np.einsum("ac,ncyx->nayx", OPPONENT, noise), [curve]
        )
        shares = np.log(truth / [one.floor for one in found.channels] + 1e-30)
        yield {
            "features": found.features[None],
            "colour_features": found.colour_features[None],
            "textured": np.array([float(example.is_textured)]),
            "shares": shares[None].clip(MIN_LOG_SHARE, 4),
        }


def fit_camera(rows: Rows) -> None:
    store("textured", rows["features"], rows["textured"], 1500, 0.3)
    store("luma", rows["features"], rows["shares"][:, 0], 1500)
    store(
        "chroma", *(np.concatenate(one) for one in (rows["colour_features"], rows["shares"][:, 1:]))
    )


PARTS = {
    "levels": (gather_levels, fit_levels),
    "penalties": (gather_penalties, fit_penalties),
    "grey": (gather_grey, fit_grey),
    "colour": (gather_colour, fit_colour),
    "camera": (gather_camera, fit_camera),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clean grey photographs of one size")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default all")
    parser.add_argument(
        "--keep", type=Path, help="a folder to keep measured examples in, and reuse"
    )
    parser.add_argument("--count", type=int, help="of examples, in place of the usual")
    arguments = parser.parse_args()
    scenes = Scenes(arguments.folder)
    for part in arguments.parts or PARTS:
        gather, fit_part = PARTS[part]
        chunks, count = [], arguments.count or COUNTS[part]
        for start in range(0, count, CHUNK):
            kept = arguments.keep / f"{part}-{start}.npz" if arguments.keep else None
            if kept and kept.exists():
                chunks.append(dict(np.load(kept)))
                continue
            chunks.append(joined(list(gather(scenes, range(start, min(start + CHUNK, count))))))
            if kept:
                np.savez(kept, **chunks[-1])
        fit_part(joined(chunks))


def shuffled(rows: Rows) -> Rows:
    """So that the last tenth, which is held out, has examples of every draw."""
    order = np.random.default_rng(0).permutation(len(rows["kinds"]))
    return {key: values[order] for key, values in rows.items()}


def joined(each: Sequence[Rows]) -> Rows:
    return {key: np.concatenate([one[key] for one in each]) for key in each[0]}


if __name__ == "__main__":
    main()
