"""Scene categorization accuracy: python benchmarks/categorization.py DATA [--runs NAME...]

Methods of one run share their split and features. Scores are kept in --keep, so that running
again does only what is missing.
"""

import argparse
import copy
import sys
import time
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import spatial_pyramid
from scene_splits import EIGHT, FIFTEEN, MAN_MADE, NATURAL, THIRTEEN, split

from hdphmt import runtime
from hdphmt._presets import load_task
from hdphmt._scenes import Pictures
from hdphmt_core import parallel_map

PEER = "spatial-pyramid SVM"
NO_TREE = {"topology": "bag"}
SUBSETS = {
    "fifteen": FIFTEEN,
    "thirteen": THIRTEEN,
    "eight": EIGHT,
    "natural": NATURAL,
    "man-made": MAN_MADE,
}


@attrs.frozen
class Run:
    categories: tuple[str, ...]
    n_train: int
    most_tests: int
    methods: dict[str, tuple[str, dict[str, Any]]]
    with_peer: bool = False


def presets(*names: str) -> dict[str, tuple[str, dict[str, Any]]]:
    return {name: (name, {}) for name in names}


DEFAULT = {**presets("default"), "default, no tree": ("default", NO_TREE)}
EIGHT_ORIENTATIONS = ("steerable-hmt", {"features.orientations": 8})
RUNS = {
    "default-8": Run(EIGHT, 100, 150, DEFAULT),
    "default-15": Run(FIFTEEN, 100, 50, DEFAULT),
    "sift-8": Run(EIGHT, 100, 150, presets("sift-hmt", "sift-bow"), with_peer=True),
    "sift-8-200": Run(EIGHT, 200, 150, presets("sift-hmt")),
    "sift-15": Run(FIFTEEN, 100, 50, presets("sift-hmt"), with_peer=True),
    "steerable-8": Run(EIGHT, 100, 80, presets("steerable-hmt", "steerable-bow")),
    "steerable-8-200": Run(EIGHT, 200, 80, {"steerable-hmt, 8 orientations": EIGHT_ORIENTATIONS}),
}


def measure(run: Run, scenes: Path, seed: int) -> dict[str, np.ndarray]:
    """Each method's scores for the test pictures, and under "truth" their categories."""
    (train, categories), (test, truth) = split(
        scenes, run.categories, run.n_train, run.most_tests, seed
    )
    tasks = {name: load_task("categorize", *method) for name, method in run.methods.items()}
    rng = np.random.default_rng(seed)
    first = next(iter(tasks.values())).prepared(Pictures(train))
    features = [first.fit_features(tree.features, Pictures(train), rng) for tree in first.trees]
    first = first.with_features(features)
    seen = list(parallel_map(first.extract, Pictures(train)))
    scorers = {}
    for name, task in tasks.items():
        stream = copy.deepcopy(rng)  # as Categorizer(random_state=seed) would have it
        task = task.prepared(Pictures(train)).with_features(features).fit_trees(seen, stream)
        judge = task.fit_head(seen, categories, stream).judge()
        scorers[name] = lambda scene, judge=judge: judge(scene).probabilities
    if run.with_peer:
        scorers[PEER] = lambda scene: spatial_pyramid.histogram(scene[0], features[0].n_words)

    def score(picture: np.ndarray) -> list[np.ndarray]:
        scene = first.extract(picture)
        return [scorer(scene) for scorer in scorers.values()]

    columns = zip(*parallel_map(score, Pictures(test)), strict=True)
    scores = {name: np.array(column) for name, column in zip(scorers, columns, strict=True)}
    if run.with_peer:
        histograms = np.array([scorers[PEER](scene) for scene in seen])
        scores[PEER] = spatial_pyramid.scores(histograms, categories, scores[PEER])
    return {**scores, "truth": truth}


def accuracy(scores: np.ndarray, truth: np.ndarray, among: list[int]) -> float:
    """Mean per-category accuracy in %, when only the categories `among` are shown and offered."""
    chosen = np.array(among)[scores[:, among].argmax(axis=1)]
    return 100 * float(np.mean([np.mean(chosen[truth == number] == number) for number in among]))


def calibration_error(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The mean gap in % between confidence and accuracy, over ten equal groups by confidence."""
    confidence = probabilities.max(axis=1)
    gaps = (confidence - (probabilities.argmax(axis=1) == truth))[confidence.argsort()]
    return 100 * float(np.mean([abs(group.mean()) for group in np.array_split(gaps, 10)]))


def report(name: str, results: list[dict[str, np.ndarray]]) -> None:
    run, truths = RUNS[name], [result["truth"] for result in results]
    print(f"{name}: {run.n_train} to train per category; {[len(t) for t in truths]} to test")
    shown = (
        ("fifteen", "thirteen") if run.categories == FIFTEEN else ("eight", "natural", "man-made")
    )
    for method in (key for key in results[0] if key != "truth"):
        scores, cells = [result[method] for result in results], []
        for subset in shown:
            among = [run.categories.index(category) for category in SUBSETS[subset]]
            each = [accuracy(*pair, among) for pair in zip(scores, truths, strict=True)]
            cells.append(f"{subset} {np.mean(each):.1f} ({' '.join(f'{a:.1f}' for a in each)})")
        if method != PEER:
            error = calibration_error(np.concatenate(scores), np.concatenate(truths))
            cells.append(f"calibration error {error:.1f}")
        print(f"  {method:30}", "  ".join(cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds scenes/")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="a folder for the scores")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    for name in arguments.runs:
        results = []
        for seed in arguments.seeds:
            kept = arguments.keep and arguments.keep / f"{name}-{seed}.npz"
            if kept and kept.exists():
                results.append(dict(np.load(kept)))
                continue
            started = time.process_time()
            with runtime(n_jobs=arguments.jobs):
                results.append(measure(RUNS[name], arguments.data / "scenes", seed))
            print(
                f"{name}, seed {seed}: {time.process_time() - started:.0f} CPU s", file=sys.stderr
            )
            if kept:
                kept.parent.mkdir(parents=True, exist_ok=True)
                np.savez(kept, **results[-1])
        report(name, results)


if __name__ == "__main__":
    main()
