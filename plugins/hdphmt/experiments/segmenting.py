"""The segmentation protocol: fit a table's sequences or trees, some of them held out."""

import time
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import attrs
import numpy as np
import pandas as pd

from hdphmt import plots
from hdphmt._estimators.hdphmt import HDPHMT
from hdphmt.cli.segment_job import TableOptions
from hdphmt.experiments.trial import WHOLE, Outcome, Trial, stamp
from hdphmt_core import Array, ConfigError, Emission, Forest, Observed, bind, resolve, within
from hdphmt_plugins.formats._table import Table, read_table
from hdphmt_plugins.segment.task import Segment


@lru_cache(maxsize=1)
def _read_once(path: Path, _version: object) -> Table:
    """Every cell needs the table to be checked, and again to be run."""
    return read_table(path)


@attrs.frozen(eq=False)
class _Rows:
    """The arguments of `HDPHMT` and of its `fit`, and the true states if they are given."""

    frame: pd.DataFrame
    keywords: dict[str, Any]
    families: Any
    truth: Array | None

    @property
    def forest(self) -> Forest:
        return Forest(self.keywords["parents"], 0 * self.keywords["parents"])


@attrs.frozen(kw_only=True)
class SegmentingTrial(Trial):
    """The options of `hdphmt segment`, and a column of `directions`.

    `truth` is a column of true states, and `held_out` a share of the sequences or trees. Without
    `links` every row stands alone.
    """

    FIGURES: ClassVar[tuple[str, ...]] = ("states",)

    table: Path
    columns: tuple[str, ...] | None = None
    families: Any = None
    sequence: str | None = None
    order: str | None = None
    id: str | None = None
    parent: str | None = None
    directions: str | None = None
    known: str | None = None
    censored: str | None = None
    truth: str | None = None
    held_out: float = attrs.field(default=0.0, validator=within(0, 0.9))
    links: bool = True

    def metrics(self, task: Segment) -> tuple[str, ...]:
        return "n_states", "held_out_log_likelihood", "adjusted_rand_index", "seconds"

    def files(self) -> list[Path]:
        if np.count_nonzero(self._read().forest.parent < 0) < 2 and self.held_out:
            raise ConfigError("held_out: a single sequence or tree cannot be split.")
        return [self.table]

    def check(self, task: Segment, figures: tuple[str, ...]) -> None:
        rows = self._read()
        if rows.families is None:
            values = rows.frame.to_numpy(float)
            hidden = ~np.isfinite(values).all(axis=1)
            if not hidden.all():
                bind(task.emission, Observed(rows.forest, np.nan_to_num(values), hidden=hidden))
        elif rows.families != "auto":
            names = rows.families.values() if isinstance(rows.families, dict) else rows.families
            for name in names:
                resolve(Emission, name)

    def run(self, task: Segment, seed: int, figures: tuple[str, ...], cache: Path) -> Outcome:
        rows, rng = self._read(), np.random.default_rng(seed)
        trees = rng.permutation(np.count_nonzero(rows.forest.parent < 0))
        n_held = min(int(np.ceil(self.held_out * len(trees))), len(trees) - 1)
        is_held = np.isin(rows.forest.ancestry()[0], trees[:n_held])
        started = time.perf_counter()
        model = _estimator(task, rows.families, seed).fit(**self._part(rows, ~is_held))
        metrics = {"n_states": float(model.n_states_)}
        if n_held:
            score = model.score(**self._part(rows, is_held))
            metrics["held_out_log_likelihood"] = score / int(is_held.sum())
        states = model.predict(**self._part(rows, np.ones_like(is_held)))
        seconds = time.perf_counter() - started
        if rows.truth is not None:
            from sklearn.metrics import adjusted_rand_score

            metrics["adjusted_rand_index"] = float(adjusted_rand_score(rows.truth, states))
        made = {}
        if "states" in figures:
            shown = rows.frame.select_dtypes("number")
            made["states"] = plots.segmentation(shown, states, parents=rows.forest.parent)
        return Outcome(
            metrics={WHOLE: {**metrics, "seconds": seconds}},
            figures=made,
            save=model.save,
            traces={WHOLE: model.trace_},
        )

    def _read(self) -> _Rows:
        table = _read_once(self.table, self.table.exists() and stamp(self.table))
        by_name = self.families if isinstance(self.families, dict) else {}
        quoted = ('"{}"'.format(name.replace('"', '""')) for name in self.columns or ())
        shared = attrs.fields_dict(TableOptions).keys() - {"columns", "families"}
        options = TableOptions(
            columns=",".join(quoted),
            families=by_name,
            **{key: getattr(self, key) for key in shared},
        )
        nodes, keywords = options.read(table)
        labels = {name: table.column(name) for name in (self.truth, self.directions) if name}
        codes = {name: table.words(at).codes[nodes.rows] for name, at in labels.items()}
        is_modelled = ~np.isin(nodes.columns, [table.names[at] for at in labels.values()])
        if keywords["censored"] is not None:
            keywords["censored"] = keywords["censored"][:, is_modelled]
        keywords["directions"] = codes.get(self.directions or "")
        families = options.column_families(table) if by_name else self.families
        return _Rows(
            nodes.frame.loc[:, is_modelled], keywords, families, codes.get(self.truth or "")
        )

    def _part(self, rows: _Rows, is_kept: Array) -> dict[str, Any]:
        kept = np.flatnonzero(is_kept)
        part = {key: None if each is None else each[kept] for key, each in rows.keywords.items()}
        parents = rows.forest.take(kept).parent if self.links else np.full(len(kept), -1)
        return part | {"X": rows.frame.iloc[kept], "parents": parents}


def _estimator(task: Segment, families: Any, seed: int) -> HDPHMT:
    class OfTask(HDPHMT):
        def _unfitted_task(self) -> Segment:
            return task

    return OfTask(families=families, random_state=seed)
