"""The segmentation protocol: fit a table's sequences or trees, some of them held out."""

import time
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import attrs
import numpy as np

import hdphmt
from hdphmt._io.table_forest import Nodes, read_nodes
from hdphmt._io.table_reader import read_table
from hdphmt._io.tables import Table
from hdphmt.experiments.provenance import stamp
from hdphmt.experiments.trial import WHOLE, Outcome, Trial
from hdphmt_core import Array, ConfigError, Forest, Observed, within
from hdphmt_plugins.segment.task import Segment


@lru_cache(maxsize=1)
def _read_once(path: Path, _version: object, keys: tuple[Any, ...]) -> tuple[Table, Nodes]:
    """Every cell needs the table to be checked, and again to be run."""
    table = read_table(path)
    return table, read_nodes(table, *keys)


@attrs.frozen(kw_only=True)
class SegmentingTrial(Trial):
    """The keys of `hdphmt segment`. `truth` is a column of known states, `held_out` a share of the
    sequences or trees, and without `links` every row stands alone."""

    FIGURES: ClassVar[tuple[str, ...]] = ("states",)

    table: Path
    columns: tuple[str, ...] | None = None
    sequence: str | None = None
    id: str | None = None
    parent: str | None = None
    truth: str | None = None
    held_out: float = attrs.field(default=0.0, validator=within(0, 0.9))
    links: bool = True

    def metrics(self, task: Segment) -> tuple[str, ...]:
        return "n_states", "held_out_log_likelihood", "adjusted_rand_index", "seconds"

    def files(self) -> list[Path]:
        forest = self._read()[0].forest
        if self.held_out and np.count_nonzero(forest.parent < 0) < 2:
            raise ConfigError("held_out: a single sequence or tree cannot be split.")
        return [self.table]

    def check(self, task: Segment, figures: tuple[str, ...]) -> None:
        values = self._read()[0].values
        if len(complete := values[np.isfinite(values).all(axis=1)]):
            task.emission.bind(complete)

    def run(self, task: Segment, seed: int, figures: tuple[str, ...], cache: Path) -> Outcome:
        (whole, columns, truth), rng = self._read(), np.random.default_rng(seed)
        trees = rng.permutation(np.count_nonzero(whole.forest.parent < 0))
        n_held = min(int(np.ceil(self.held_out * len(trees))), len(trees) - 1)
        started = time.perf_counter()
        task = task.fit(self._part(whole, trees[n_held:]), rng)
        metrics = {"n_states": float(len(task.chosen.state_weights))}
        if n_held:
            unseen = self._part(whole, trees[:n_held])
            metrics["held_out_log_likelihood"] = task.score(unseen) / len(unseen.forest)
        states = task.most_likely(self._part(whole, trees))
        seconds = time.perf_counter() - started
        if truth is not None:
            from sklearn.metrics import adjusted_rand_score

            metrics["adjusted_rand_index"] = float(adjusted_rand_score(truth, states))
        made = {
            name: hdphmt.plots.segmentation(
                whole.values, states, parents=whole.forest.parent, columns=columns
            )
            for name in figures
        }
        return Outcome(metrics={WHOLE: {**metrics, "seconds": seconds}}, figures=made)

    def _read(self) -> tuple[Observed, list[str], Array | None]:
        keys = self.columns, self.sequence, self.id, self.parent
        table, nodes = _read_once(self.table, self.table.exists() and stamp(self.table), keys)
        values, columns, truth = nodes.values, nodes.columns, None
        if self.truth is not None:
            known = table.column(self.truth)
            truth = table.words(known).codes[nodes.rows]
            kept = [at for at, name in enumerate(columns) if name != table.names[known]]
            values, columns = values[:, kept], [columns[at] for at in kept]
        return Observed(Forest(nodes.parents, 0 * nodes.parents), values), columns, truth

    def _part(self, whole: Observed, trees: Array) -> Observed:
        forest, rows = whole.forest.subforest(trees)
        alone = Forest(np.full(len(rows), -1), forest.label)
        return Observed(forest if self.links else alone, whole.values[rows])
