"""How well HDPHMT's defaults find states: python benchmarks/segmentation.py --help."""

import argparse
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import simulated_states
from sklearn.metrics import adjusted_rand_score

from hdphmt import HDPHMT
from hdphmt._table_forest import read_nodes
from hdphmt._table_reader import read_table
from hdphmt_core import Array, Forest

# A state counts if it holds more than this share of the nodes.
LEAST_SHARE = 0.01
N_FOLDS = 5


def count_states(states: Array) -> int:
    return int((np.bincount(states) > LEAST_SHARE * len(states)).sum())


def recovery(_: Path) -> None:
    """The number of states, and the adjusted Rand index, on simulated chains and trees."""
    print("forest  states  start  right  right and ARI>0.9  mean ARI  least ARI")
    for shape, n_states, start in product(("chains", "trees"), (1, 3, 6, 12), (1, 32)):
        right, indices = np.zeros(10, bool), np.zeros(10)
        for seed in range(10):
            rng = np.random.default_rng([seed, n_states])
            parents = getattr(simulated_states, shape)(rng)
            values, truth = simulated_states.simulate(parents, n_states, rng)
            model = HDPHMT(initial_states=start, random_state=seed).fit(values, parents=parents)
            states = model.predict(values, parents=parents)
            right[seed] = count_states(states) == n_states
            indices[seed] = adjusted_rand_score(truth, states)
        print(
            f"{shape:6}  {n_states:6}  {start:5}  {right.sum():5}  "
            f"{(right & (indices > 0.9)).sum():17}  {indices.mean():8.3f}  {indices.min():9.3f}",
            flush=True,
        )


def regimes(_: Path) -> None:
    """Ten oscillating regimes in 12 columns, which the model does not describe."""
    for seed in range(5):
        values, truth, lengths = simulated_states.regimes(np.random.default_rng(seed), 12)
        states = HDPHMT(random_state=seed).fit(values, lengths).predict(values, lengths)
        found = f"{count_states(states)} states of {count_states(truth)}"
        print(f"seed {seed}: {found}, ARI {adjusted_rand_score(truth, states):.2f}")


def mocap(data: Path) -> None:
    """Twelve labelled actions in six recordings, against hmmlearn told their number."""
    from hmmlearn.hmm import GaussianHMM

    table = read_table(data / "sequences" / "mocap6.csv")
    nodes = read_nodes(table, table.names[2:-1], sequence="seq_id")
    truth, values = table.cells(table.column("action_name")), nodes.values
    lengths = np.diff(np.flatnonzero(nodes.parents < 0), append=len(values))
    makers: dict[str, Callable[[int], HDPHMT]] = {
        "hdphmt": lambda seed: HDPHMT(random_state=seed),
        "hmmlearn": lambda seed: GaussianHMM(12, "full", n_iter=100, random_state=seed),
    }
    for name, make in makers.items():
        found = [make(seed).fit(values, lengths).predict(values, lengths) for seed in range(5)]
        indices = [adjusted_rand_score(truth, states) for states in found]
        counts = [count_states(states) for states in found]
        print(f"{name}: ARI {np.mean(indices):.3f} {np.round(indices, 3)}, states {counts}")


def lineages(data: Path) -> None:
    """Held-out log-likelihood of whole lineages, with their links and as a bag of cells."""
    table = read_table(data / "lineages" / "mcf10a.csv")
    nodes = read_nodes(table, ["frames", "average_velocity"], id="cell", parent="parent")
    forest = Forest(nodes.parents, 0 * nodes.parents)
    trees = np.random.default_rng(0).permutation(np.count_nonzero(nodes.parents < 0))
    scores = np.zeros((N_FOLDS, 2))
    for fold, held_out in enumerate(np.array_split(trees, N_FOLDS)):
        train, test = forest.subforest(np.setdiff1d(trees, held_out)), forest.subforest(held_out)
        for column, linked in enumerate((True, False)):
            seen, unseen = (
                {"X": nodes.values[rows], "parents": np.where(linked, part.parent, -1)}
                for part, rows in (train, test)
            )
            scores[fold, column] = HDPHMT(random_state=fold).fit(**seen).score(**unseen)
    tree, bag = scores.sum(axis=0) / len(forest)
    print(f"nats per held-out cell: tree {tree:.3f}, bag {bag:.3f}")
    print(f"the tree's lead in each fold, in nats: {np.round(scores[:, 0] - scores[:, 1], 1)}")


def speed(_: Path) -> None:
    """Wall time of a default fit to 5,000 nodes with 6 states: the median of three."""
    for shape in (simulated_states.chains, simulated_states.trees):
        rng = np.random.default_rng(0)
        parents = shape(rng)
        values, seconds = simulated_states.simulate(parents, 6, rng)[0], []
        for seed in range(3):
            started = time.perf_counter()
            HDPHMT(random_state=seed).fit(values, parents=parents)
            seconds.append(time.perf_counter() - started)
        print(f"{shape.__name__}: {np.median(seconds):.1f} s")


if __name__ == "__main__":
    measures = {
        measure.__name__: measure for measure in (recovery, regimes, mocap, lineages, speed)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", type=Path, nargs="?", default=Path("data"), help="the data folder")
    arguments = parser.parse_args()
    measures[arguments.measure](arguments.data)
