"""From a table's file to its states, for `hdphmt segment`."""

import csv
import logging
import warnings
from contextlib import ExitStack
from typing import Any

import attrs
import numpy as np
import pandas as pd

from hdphmt._estimators.hdphmt import HDPHMT
from hdphmt._loading import load_as
from hdphmt._presets import load_task
from hdphmt._state_tables import visits
from hdphmt_core import Array, InputError
from hdphmt_core.runtime.files import atomic_write
from hdphmt_plugins.formats._table import MISSING, Table, read_table
from hdphmt_plugins.formats._table_nodes import Nodes, read_nodes

YES, NO = ("1", "true", "yes", "y", "t", "x"), ("0", "false", "no", "n", "f")
# A second chain shows whether the states depend on the seed.
N_CHAINS = 2
MAX_PRINTED_STATES = 12

logger = logging.getLogger("hdphmt")


@attrs.frozen(kw_only=True)
class TableOptions:
    """What `hdphmt segment` is told of a table's columns."""

    columns: str | None = None
    families: dict[str, str] = attrs.field(factory=dict)
    sequence: str | None = None
    order: str | None = None
    id: str | None = None
    parent: str | None = None
    known: str | None = None
    censored: str | None = None

    def read(self, table: Table, model: HDPHMT | None = None) -> tuple[Nodes, dict[str, Any]]:
        """The nodes, whose `frame` is the `X` of `HDPHMT.fit`, and that method's keywords."""
        nodes = self._nodes(table, model)
        if model is not None and "parents" in model._needs and not (self.id or self.sequence):
            raise InputError("the model was fitted to trees, so give --id and --parent.")
        known = self._known(table, nodes, is_applied=model is not None)
        censored = self._censored(table, nodes)
        return nodes, {"parents": nodes.parents, "censored": censored, "known": known}

    def column_families(self, table: Table) -> dict[str, str]:
        return {table.names[table.column(name)]: one for name, one in self.families.items()}

    def _nodes(self, table: Table, model: HDPHMT | None) -> Nodes:
        columns = _listed(self.columns) if self.columns else None
        words = [name for name, family in self.families.items() if family == "categorical"]
        if model is not None:
            columns, words = columns or list(model._columns or ()) or None, list(model._words)
        flags = self.censored and self.censored.partition("=")[0]
        nodes = read_nodes(
            *(table, columns, self.sequence, self.id, self.parent),
            order=self.order,
            others=list(filter(None, (self.known, flags))),
            wanted=self.families,
            words=words,
        )
        if model is not None and len(model._columns or ()) == len(nodes.columns):
            return attrs.evolve(nodes, frame=nodes.frame.set_axis(model._columns, axis=1))
        return nodes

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

    def _known(self, table: Table, nodes: Nodes, *, is_applied: bool) -> Array | None:
        if not self.known:
            return None
        words = table.words(table.column(self.known))
        labels = [one for one in words.categories if one.lower() not in (*MISSING, "-1")]
        if all(label.isdecimal() for label in labels):
            numbers = {label: int(label) for label in labels}
        elif is_applied:
            raise InputError(f"with --model, {self.known!r} must hold the model's state numbers.")
        else:
            numbers = {label: number for number, label in enumerate(labels)}
            logger.info("Known states: %s.", ", ".join(f"{n} is {w}" for w, n in numbers.items()))
        states = np.array([numbers.get(one, -1) for one in words.categories])
        return np.asarray(states[words.codes[nodes.rows]])

    def in_table(self, found: pd.DataFrame, table: Table, nodes: Nodes) -> pd.DataFrame:
        """With the sequences' own labels, and the ends as times, ids or the file's row numbers."""

        def cells(name: str | None, rows: pd.Series) -> Array:
            column = table.body[table.column(name)] if name else table.body.index.to_series()
            return np.asarray(column.iloc[nodes.rows[rows]])

        mark = self.order or self.id
        ends = {f"{end} {mark or 'row'}": cells(mark, found[end]) for end in ("first", "last")}
        labels = {self.sequence: cells(self.sequence, found["first"])} if self.sequence else {}
        rest = {"length": found["length"], "whole": found["whole"].astype(int)}
        return pd.DataFrame(labels | {"state": found["state"]} | ends | rest)


def segment_table(given: dict[str, Any]) -> str:
    """Write the files that the command's options ask for, and return what to print."""
    options = TableOptions(**{key: given[key] for key in attrs.fields_dict(TableOptions)})
    table = read_table(given["path"])
    model = load_as(given["model"], "segmenter") if given["model"] else None
    nodes, links = options.read(table, model)
    if model is None:
        sampler = load_task("segment", given["preset"], given["settings"]).sampler
        model = HDPHMT(
            families=options.column_families(table),
            n_states=given["states"],
            n_chains=max(sampler.n_chains, N_CHAINS),
            random_state=given["seed"],
            preset=given["preset"],
            settings=given["settings"],
        ).fit(nodes.frame, **links)
    rows = model._rows(nodes.frame, None, nodes.parents, None, links["censored"], links["known"])
    states = model._task.most_likely(rows)
    by_row, probabilities = np.argsort(nodes.rows), model._task.marginals(rows, states)
    with ExitStack() as stack:  # so that the files appear together
        keys = filter(given.get, ("output", "intervals", "save", "plot"))
        paths = {key: stack.enter_context(atomic_write(given[key])) for key in keys}
        added = {"state": states[by_row], "probability": probabilities[by_row]}
        table.write(paths["output"], added)
        if "save" in paths:
            model.save(paths["save"])
        if "intervals" in paths:
            found = visits(rows.forest, states)
            table.write_other(paths["intervals"], options.in_table(found, table, nodes))
        if "plot" in paths:
            from hdphmt.plots.canvas import save_figure
            from hdphmt.plots.states import segmentation

            figure = segmentation(rows.values, states, parents=nodes.parents, columns=nodes.columns)
            save_figure(figure, paths["plot"])
    if given["model"]:
        logger.info("In the table that the model was fitted to:")
    return "\n\n".join([model.summary(nodes.columns), *_dynamics(model)])


def _listed(names: str) -> list[str]:
    return next(csv.reader([names], skipinitialspace=True), [])


def _dynamics(model: HDPHMT) -> list[str]:
    """The dwell times and the transition matrix, if there are some and they fit a screen."""
    task = model._task
    has_links = len(task.estimate.transitions.child) == 1 and task.draw_states
    if not has_links or not 1 < model.n_states_ <= MAX_PRINTED_STATES:
        return []
    matrix = model.transitions().apply("{0.estimate:.3f} ({0.low:.3f}-{0.high:.3f})".format, axis=1)
    shown = matrix.unstack().add_prefix("to ").rename_axis(columns=None)
    shown["dwell time in rows"] = model.dwell_times().apply(
        "{0.estimate:.1f} ({0.low:.1f}-{0.high:.1f})".format, axis=1
    )
    return [f"With 90% credible intervals:\n{shown.reset_index().to_string(index=False)}"]
