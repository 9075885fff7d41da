"""What is settled before the chains run: the treatment, the prior's scale and the starts."""

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConfigError,
    ConjugateEmission,
    ContinuousEmission,
    Emission,
    Rng,
    Sampler,
)
from hdphmt_plugins.segment import correlation
from hdphmt_plugins.segment.correlation import Treatment
from hdphmt_plugins.segment.rows import Rows
from hdphmt_plugins.segment.search import STICKINESSES, Partition, Search


@attrs.frozen(eq=False)
class Plan:
    """Chains learn `emission` from the `described` sample of the rows. `search` finds starts, of
    which `start` is the first; an emission that is not conjugate has neither. With
    `is_grouped`, states that differ only in tails or timing are reported as one."""

    treatment: Treatment
    emission: Emission
    described: Rows
    search: Search | None = None
    start: Partition | None = None
    is_grouped: bool = False


@attrs.frozen(eq=False)
class Planner:
    """Plans for the rows `sample` of `rows`. `stickiness` is None if the data may choose it."""

    emission: Emission
    sampler: Sampler
    rows: Rows
    sample: Array
    n_states: int | None
    stickiness: float | None
    rng: Rng

    def plan(self, kind: str, weight: float | None) -> Plan:
        """For the setting `correlation`, and the likelihood's power if that is given."""
        is_free = kind == "auto" and hasattr(self.sampler, "stickiness")
        columns = np.empty(0, int)
        if isinstance(self.emission, ContinuousEmission) and self.rows.censored is None:
            columns = self.emission.continuous_columns()
        if kind not in ("auto", "independent") and not len(columns):
            raise ConfigError(f"correlation = {kind!r} needs Gaussian columns, none censored.")
        if not len(columns) or (kind in ("auto", "independent") and not is_free):
            return self._searched(Treatment(weight=weight or 1), self.n_states)
        # Too few states would leave their own differences in the residuals.
        plain = self._searched(Treatment(), None)
        assert plain.search
        rho, matters = correlation.residual_correlation(
            plain.described, columns, plain.search.visited
        )
        if kind == "auto" and not matters:
            treatment = Treatment(rho=rho, weight=weight or 1)
            if weight or self.n_states:
                return self._searched(treatment, self.n_states)
            return attrs.evolve(plain, treatment=treatment, is_grouped=True)
        *trials, last = self._treatments(columns, rho, kind, weight)
        for treatment in trials:  # a wave that never changes has its phases as its only states
            plan = self._searched(treatment, None)
            if plan.start and plan.start.n_states > 1:
                return self._searched(treatment, self.n_states) if self.n_states else plan
        return self._searched(last, self.n_states)

    def _treatments(
        self, columns: Array, rho: float, kind: str, weight: float | None
    ) -> Iterator[Treatment]:
        for treatment in correlation.treatments(self.rows, columns, rho, kind):
            yield attrs.evolve(treatment, weight=weight or treatment.weight)

    def _searched(self, treatment: Treatment, n_states: int | None) -> Plan:
        emission: Any = self.emission
        rows = self.rows
        if treatment.kind == "independent":
            rows = rows.take(self.sample).dequantised(emission, self.rng)
        else:
            rows = treatment.described(rows.dequantised(emission, self.rng)).take(self.sample)
            emission = emission.extended(rows.values)
        if not isinstance(emission, ConjugateEmission):
            return Plan(treatment, emission, rows)
        fixed = self.stickiness
        fixed = correlation.STICKINESS.get(treatment.kind) if fixed is None else fixed
        options = STICKINESSES if fixed is None else (fixed,)
        search = Search(emission, rows, treatment.weight, self.sampler, options)
        start = search.best(n_states, self.rng)
        return Plan(treatment, start.emission, rows, search, start)
