"""The adapter that runs the engine on the plain NumPy reference."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import numpy as np

import hdphmt_reference
from hdphmt_core import (
    Array,
    Backend,
    Beam,
    Evidence,
    ImpossibleError,
    Marginals,
    Propagator,
    Schedule,
    Transitions,
)
from hdphmt_reference.belief_propagation import Trees, TreesInBeam
from hdphmt_reference.pruning import pruned_marginals


class ReferenceBackend(Backend):
    """Slow, plain NumPy twins of the compiled kernels."""

    name: ClassVar[str] = "reference"

    def propagator(self, transitions: Transitions) -> Propagator:
        return _ReferencePropagator(transitions)

    def twin(self, source: Callable[..., Any]) -> Callable[..., Any]:
        # Another distribution's kernel may share a name with one of ours by chance.
        if source.__module__.partition(".")[0] in ("hdphmt_core", "hdphmt_plugins"):
            return _reference_functions()[source.__name__]
        return source


@cache
def _reference_functions() -> dict[str, Callable[..., Any]]:
    found = pkgutil.iter_modules(hdphmt_reference.__path__, "hdphmt_reference.")
    return {
        name: member
        for module in (importlib.import_module(info.name) for info in found)
        for name, member in vars(module).items()
        if getattr(member, "__module__", None) == module.__name__
    }


class _ReferencePropagator(Propagator):
    def _trees(self, schedule: Schedule, evidence: Evidence) -> Trees:
        self.check(schedule, evidence)
        root, child = self.transitions.root, self.transitions.child
        trees = Trees(schedule.parent, schedule.label, root, child, np.asarray(evidence, float))
        if trees.log_likelihood() == -np.inf:
            raise ImpossibleError
        return trees

    def log_likelihood(self, schedule: Schedule, evidence: Evidence) -> float:
        return self._trees(schedule, evidence).log_likelihood()

    def marginals(self, schedule: Schedule, evidence: Evidence, counts: bool = False) -> Marginals:
        trees = self._trees(schedule, evidence)
        probabilities, *expected = trees.marginals_and_counts()
        return Marginals(probabilities, trees.log_likelihood(), *(expected if counts else ()))

    def pruned_marginals(self, schedule: Schedule, evidence: Array, tolerance: float) -> Array:
        trees = self._trees(schedule, evidence)
        return pruned_marginals(trees, tolerance) if tolerance else trees.marginals_and_counts()[0]

    def draw(self, schedule: Schedule, evidence: Evidence, uniforms: Array) -> tuple[Array, float]:
        trees = self._trees(schedule, evidence)
        return trees.draw(uniforms), trees.log_likelihood()

    def draw_in_beam(
        self, schedule: Schedule, evidence: Evidence, uniforms: Array, beam: Beam
    ) -> tuple[Array, float]:
        self.check(schedule, evidence)
        table, root, child = np.asarray(evidence), self.transitions.root, self.transitions.child
        if table.dtype != np.float32:  # the compiled back end has a beam only in this precision
            return self.draw(schedule, table, uniforms)
        trees = TreesInBeam(schedule.parent, schedule.label, root, child, table)
        trees.width, trees.current, trees.slices = beam.width, beam.current, beam.slices
        return trees.draw(uniforms), trees.log_likelihood()

    def most_likely(self, schedule: Schedule, evidence: Evidence) -> Array:
        return self._trees(schedule, evidence).most_likely()
