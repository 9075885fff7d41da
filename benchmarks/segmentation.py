"""How well HDPHMT finds states: python benchmarks/segmentation.py DATA [PART...]"""

import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from measured_run import run_measured
from parts import run_parts
from simulation import states as simulated_states
from sklearn.metrics import adjusted_rand_score

from hdphmt import HDPHMT
from hdphmt_core import Array, Forest
from hdphmt_plugins.formats._table import read_table
from hdphmt_plugins.formats._table_nodes import read_nodes

# A state counts if it holds more than this share of the nodes.
MIN_SHARE = 0.01
N_FOLDS = 5


def count_states(states: Array) -> int:
    return int((np.bincount(states) > MIN_SHARE * len(states)).sum())


def recovery(_: Path) -> None:
    """The number of states, and the adjusted Rand index, on simulated chains and trees."""
    print("forest  states  right  right and ARI>0.9  mean ARI  least ARI")
    for shape, n_states in product(("chains", "trees"), (1, 3, 6, 12)):
        right, indices = np.zeros(10, bool), np.zeros(10)
        for seed in range(10):
            rng = np.random.default_rng([seed, n_states])
            parents = getattr(simulated_states, shape)(rng)
            values, truth = simulated_states.simulate(parents, n_states, rng)
            model = HDPHMT(random_state=seed).fit(values, parents=parents)
            states = model.predict(values, parents=parents)
            right[seed] = count_states(states) == n_states
            indices[seed] = adjusted_rand_score(truth, states)
        print(
            f"{shape:6}  {n_states:6}  {right.sum():5}  "
            f"{(right & (indices > 0.9)).sum():17}  {indices.mean():8.3f}  {indices.min():9.3f}",
            flush=True,
        )


def regimes(_: Path) -> None:
    """Ten oscillating regimes in 12 columns, which the model does not describe."""
    for seed in range(5):
        values, truth, lengths = simulated_states.regimes(np.random.default_rng(seed), 12)
        states = HDPHMT(random_state=seed).fit(values, lengths=lengths).predict(values, lengths)
        found = f"{count_states(states)} states of {count_states(truth)}"
        print(f"seed {seed}: {found}, ARI {adjusted_rand_score(truth, states):.2f}")


def _labelled_sets(data: Path) -> Iterator[tuple[str, Array, Array, Array]]:
    """Each one's name, values, lengths and true states."""
    for path in sorted((data / "sequences").glob("*.csv")):
        frame, lengths = pd.read_csv(path), None
        if path.stem == "mocap6":
            lengths = frame.groupby("seq_id", sort=False).size().to_numpy()
            frame = frame.iloc[:, 2:]
        elif path.stem == "run_log":
            frame = frame[["Pace", "Stage"]]
        elif frame.columns[-1] != "truth":
            continue
        yield path.stem, frame.iloc[:, :-1].to_numpy(float), lengths, frame.iloc[:, -1].to_numpy()


def labelled(data: Path) -> None:
    """Recordings with known states, over three seeds, against hmmlearn told their number."""
    from hmmlearn.hmm import GaussianHMM

    print("set  ARI (least, most)  states found, and true  correlation  hmmlearn's ARI")
    means = []
    for name, values, lengths, truth in _labelled_sets(data):
        n_true = len(set(truth))
        ours = [HDPHMT(random_state=seed).fit(values, lengths=lengths) for seed in range(3)]
        peers = [
            GaussianHMM(n_true, "full", n_iter=100, random_state=seed).fit(values, lengths)
            for seed in range(3)
        ]
        own, theirs = (
            [adjusted_rand_score(truth, model.predict(values, lengths)) for model in models]
            for models in (ours, peers)
        )
        means.append((np.mean(own), np.mean(theirs)))
        print(
            f"{name:14} {np.mean(own):.2f} ({min(own):.2f}, {max(own):.2f})  "
            f"{[model.n_states_ for model in ours]} {n_true}  {ours[0]._task.treatment.kind}  "
            f"{np.mean(theirs):.2f}",
            flush=True,
        )
    print("mean: {:.3f}; hmmlearn {:.3f}".format(*np.mean(means, axis=0)))


def published(data: Path) -> None:
    """Two textbook fits: counts of earthquakes, and the steps and turns of elk."""
    counts = pd.read_csv(data / "sequences" / "earthquakes.csv")["count"]
    model = HDPHMT(families=["poisson"], n_states=3).fit(counts)
    print("rates:", np.sort(model.draw_.parameters["rate"].ravel()).round(2))
    elk = pd.read_csv(data / "sequences" / "elk.csv")
    lengths, moves = elk.groupby("sequence", sort=False).size(), elk[["step", "angle"]]
    for n_states in 2, None:
        model = HDPHMT(families=["gamma", "von-mises"], n_states=n_states).fit(
            moves, lengths=lengths
        )
        print(model.summary())


def large(_: Path) -> None:
    """`hdphmt segment` on a million rows of 5 columns, whole and with a tenth of them missing."""
    rng = np.random.default_rng(0)
    truth = np.cumsum(rng.random(10**6) < 0.02) % 3
    values = rng.normal(rng.normal(0, 2, (3, 5))[truth]).round(3)
    for share in 0, 0.1:
        with tempfile.TemporaryDirectory() as folder:
            table, output = Path(folder, "in.csv"), Path(folder, "out.csv")
            gapped = np.where(rng.random(values.shape) < share, np.nan, values)
            pd.DataFrame(gapped, columns=list("abcde")).to_csv(table, index_label="row")
            seconds, _, megabytes = run_measured("segment", table, "-o", output)
            index = adjusted_rand_score(truth, pd.read_csv(output)["state"])
        print(f"{share:.0%} missing: {seconds:.1f} s, {megabytes:.0f} MB, ARI {index:.3f}")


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
    run_parts([recovery, regimes, labelled, published, lineages, large, speed])
