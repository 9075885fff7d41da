"""From a table's file to its states, for `hdphmt segment`."""

import csv
import logging
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
import pandas as pd

from hdphmt._io.table_forest import Nodes, read_nodes
from hdphmt._io.table_reader import read_table
from hdphmt._io.tables import MISSING, Table
from hdphmt._loading import load_as
from hdphmt._presets import load_task
from hdphmt._state_tables import visits
from hdphmt_core import Array, InputError

if TYPE_CHECKING:
    from hdphmt._estimators.hdphmt import HDPHMT

YES, NO = ("1", "true", "yes", "y", "t", "x"), ("0", "false", "no", "n", "f")
# A second chain shows whether the states depend on the seed.
N_CHAINS = 2
MAX_PRINTED_STATES = 12

logger = logging.getLogger("hdphmt")


@attrs.frozen(kw_only=True)
class TableJob:
    """The command's options."""

    path: Path
    output: Path
    columns: str | None
    families: dict[str, str]
    states: int | None
    sequence: str | None
    order: str | None
    id_: str | None
    parent: str | None
    known: str | None
    censored: str | None
    save: Path | None
    model: Path | None
    intervals: Path | None
    plot: Path | None
    preset: str
    settings: dict[str, Any]
    seed: int

    def run(self) -> str:
        """Write the files, and return what to print."""
        table = read_table(self.path)
        model = load_as(self.model, "segmenter") if self.model else None
        nodes = self._nodes(table, model)
        notes = nodes.parents, None, self._censored(table, nodes), self._known(table, nodes)
        if model is None:
            model = self._unfitted(table)
            model.fit(nodes.frame, parents=notes[0], censored=notes[2], known=notes[3])
        if self.save:
            model.save(self.save)
        rows = model._rows(nodes.frame, None, *notes)
        states = model._task.most_likely(rows)
        by_row, probabilities = np.argsort(nodes.rows), model._task.marginals(rows, states)
        table.write(self.output, {"state": states[by_row], "probability": probabilities[by_row]})
        if self.intervals:
            found = visits(rows.forest, states)
            table.write_other(self.intervals, self._in_table(found, table, nodes))
        if self.plot:
            from hdphmt.plots.canvas import save_figure
            from hdphmt.plots.states import segmentation

            figure = segmentation(rows.values, states, parents=nodes.parents, columns=nodes.columns)
            save_figure(figure, self.plot)
        if self.model:
            logger.info("In the table that the model was fitted to:")
        return "\n\n".join([model.summary(nodes.columns), *_dynamics(model)])

    def _nodes(self, table: Table, model: "HDPHMT | None") -> Nodes:
        columns = _listed(self.columns) if self.columns else None
        words = [name for name, family in self.families.items() if family == "categorical"]
        if model is not None:
            columns, words = columns or list(model._columns or ()) or None, list(model._words)
        flags = self.censored and self.censored.partition("=")[0]
        nodes = read_nodes(
            *(table, columns, self.sequence, self.id_, self.parent),
            order=self.order,
            others=list(filter(None, (self.known, flags))),
            wanted=self.families,
            words=words,
        )
        if model is not None and len(model._columns or ()) == len(nodes.columns):
            return attrs.evolve(nodes, frame=nodes.frame.set_axis(model._columns, axis=1))
        return nodes

    def _unfitted(self, table: Table) -> "HDPHMT":
        from hdphmt._estimators.hdphmt import HDPHMT

        sampler = load_task("segment", self.preset, self.settings).sampler
        return HDPHMT(
            families={table.names[table.column(n)]: one for n, one in self.families.items()},
            n_states=self.states,
            n_chains=max(sampler.n_chains, N_CHAINS),
            random_state=self.seed,
            preset=self.preset,
            settings=self.settings,
        )

    def _censored(self, table: Table, nodes: Nodes) -> Array | None:
        if not self.censored:
            return None
        name, _, listed = self.censored.partition("=")
        words = pd.Series(table.words(table.column(name))).astype(str).str.lower()
        for row in np.flatnonzero(~words.isin(YES + NO + MISSING))[:1]:
            raise table.refusal(row, f"{words[row]!r} in {name!r} is not yes or no, nor 1 or 0.")
        bounded = [table.names[table.column(one)] for one in _listed(listed)] or nodes.columns
        for one in set(bounded) - set(nodes.columns):
            raise InputError(f"--censored names {one!r}, which is not among the modelled columns.")
        if not listed and len(bounded) > 1:
            warnings.warn(
                f"where {name} is set, {', '.join(bounded)} are all taken as lower bounds. If only "
                f'one is, give --censored "{name}={bounded[0]}".',
                stacklevel=2,
            )
        return np.outer(words.isin(YES).to_numpy()[nodes.rows], np.isin(nodes.columns, bounded))

    def _known(self, table: Table, nodes: Nodes) -> Array | None:
        if not self.known:
            return None
        words = table.words(table.column(self.known))
        labels = [one for one in words.categories if one.lower() not in (*MISSING, "-1")]
        if all(label.isdecimal() for label in labels):
            numbers = {label: int(label) for label in labels}
        elif self.model:
            raise InputError(f"with --model, {self.known!r} must hold the model's state numbers.")
        else:
            numbers = {label: number for number, label in enumerate(labels)}
            logger.info("Known states: %s.", ", ".join(f"{n} is {w}" for w, n in numbers.items()))
        return np.asarray(
            np.array([numbers.get(one, -1) for one in words.categories])[words.codes[nodes.rows]]
        )

    def _in_table(self, found: pd.DataFrame, table: Table, nodes: Nodes) -> pd.DataFrame:
        """With the sequences' own labels, and the ends as times, ids or the file's row numbers."""

        def cells(name: str | None, rows: pd.Series) -> Array:
            column = table.body[table.column(name)] if name else table.body.index.to_series()
            return np.asarray(column.iloc[nodes.rows[rows]])

        mark = self.order or self.id_
        ends = {f"{end} {mark or 'row'}": cells(mark, found[end]) for end in ("first", "last")}
        labels = {self.sequence: cells(self.sequence, found["first"])} if self.sequence else {}
        rest = {"length": found["length"], "whole": found["whole"].astype(int)}
        return pd.DataFrame(labels | {"state": found["state"]} | ends | rest)


def _listed(names: str) -> list[str]:
    return next(csv.reader([names], skipinitialspace=True), [])


def _dynamics(model: "HDPHMT") -> list[str]:
    """The dwell times and the transition matrix, if there are some and they fit a screen."""
    task = model._task
    has_links = len(task.chosen.transitions.child) == 1 and task.stickiness is not None
    if not has_links or not 1 < model.n_states_ <= MAX_PRINTED_STATES:
        return []
    matrix = model.transitions().apply("{0.estimate:.3f} ({0.low:.3f}-{0.high:.3f})".format, axis=1)
    shown = matrix.unstack().add_prefix("to ").rename_axis(columns=None)
    shown["dwell time in rows"] = model.dwell_times().apply(
        "{0.estimate:.1f} ({0.low:.1f}-{0.high:.1f})".format, axis=1
    )
    return [f"With 90% credible intervals:\n{shown.reset_index().to_string(index=False)}"]
