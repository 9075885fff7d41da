"""Hidden states for the nodes of any forest: sequences, lineages, or unrelated rows."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConfigError,
    Dataset,
    Draw,
    Emission,
    Fit,
    Forest,
    Inference,
    InputError,
    Observed,
    Rng,
    Sampler,
    Task,
    fitted,
    sample_dirichlet,
    simulate_states,
    within,
)
from hdphmt_plugins.emissions.blank_rows import bound_to
from hdphmt_plugins.segment.annotated import packed
from hdphmt_plugins.segment.correlation import Treatment
from hdphmt_plugins.segment.decoder import Decoder
from hdphmt_plugins.segment.draws import transition_posterior
from hdphmt_plugins.segment.learning import learn
from hdphmt_plugins.segment.plan import Planner
from hdphmt_plugins.segment.rows import Rows
from hdphmt_plugins.segment.seeding import sample_of
from hdphmt_plugins.segment.state_summary import StateSummary

# Credible intervals are quantiles of about this many transition matrices.
TRANSITION_DRAWS = 2000
# Chains that find the same states agree by more than this, though a few rows may differ.
MIN_AGREEMENT = 0.8

logger = logging.getLogger("hdphmt")


@attrs.frozen(kw_only=True, eq=False)
class Segment(Task):
    """Chains start from a search, or with `initial_states` states, and keep `n_states` if given.

    `correlation` names the treatment of correlated rows, and `tempering` the likelihood's power.
    With `adapt_stickiness` the data choose the sampler's stickiness. Chains see at most `max_rows`.

    `learned` holds the kept draws and `chosen` the estimate, both of the rows themselves and with
    their states numbered alike. `decoder` gives rows their states, where `chosen` does not.
    """

    name: ClassVar[str] = "segment"

    emission: Emission
    sampler: Sampler
    initial_states: int | None = attrs.field(default=None, validator=within(1))
    n_states: int | None = attrs.field(default=None, validator=within(1, 1024))
    correlation: Literal["auto", "independent", "drift", "movement", "waves"] = "auto"
    tempering: float | None = attrs.field(default=None, validator=within(1e-4, 1))
    adapt_stickiness: bool = False
    max_rows: int = attrs.field(default=50_000, validator=within(1000))
    learned: Fit = fitted()
    chosen: Draw = fitted()
    decoder: Decoder | None = fitted()
    treatment: Treatment = fitted(Treatment())
    stickiness: float | None = fitted()
    agreement: float | None = fitted()

    def __attrs_post_init__(self) -> None:
        self.sampler.check(self.emission, noisy=False)
        if (self.initial_states or 0) > self.sampler.max_states:
            raise ConfigError(
                f"initial_states ({self.initial_states}) must be at most max_states "
                f"({self.sampler.max_states})."
            )
        if self.n_states and self.initial_states:
            raise ConfigError("give n_states or initial_states, not both.")
        if self.n_states and not self.sampler.is_truncated:
            raise ConfigError(f"the sampler {self.sampler.name!r} cannot keep to n_states.")

    def given(self, settings: Mapping[str, Any]) -> Self:
        """A stickiness that the user sets is kept."""
        is_set = "sampler.stickiness" in settings or isinstance(settings.get("sampler"), Sampler)
        task = super().given(settings)
        return attrs.evolve(task, adapt_stickiness=False) if is_set else task

    def fit(self, observed: Observed | Rows, rng: Rng) -> Self:
        """Learn from a forest whose values may be NaN where they are missing."""
        rows, labels = self._compacted(Rows.of(observed))
        if len(rows) > self.max_rows:
            sample = sample_of(rows, self.max_rows, rng)
            logger.info(
                "The states are found in %d of the %d rows (max_rows), and then fitted to all.",
                *(len(sample), len(rows)),
            )
        else:
            rows, sample = rows.take(rows.shuffle(rng)), np.arange(len(rows))
        emission, own = bound_to(self.emission, rows.values), getattr(self.sampler, "stickiness", 0)
        stickiness = None if self.adapt_stickiness and own else own
        planner = Planner(emission, self.sampler, rows, sample, self.n_states, stickiness, rng)
        plan = planner.plan(self.correlation, self.tempering)
        logger.info("%s", plan.treatment)
        task = attrs.evolve(self, **learn(planner, plan, self.initial_states, labels))
        if task.agreement is not None and task.agreement < MIN_AGREEMENT:
            warnings.warn(
                f"the chains disagree: the adjusted Rand index between their states is only "
                f"{task.agreement:.2f}. These are the best chain's, and another seed may give "
                "others. Fix the number of states, or label a few rows.",
                stacklevel=3,
            )
        return task

    def most_likely(self, observed: Observed | Rows) -> Array:
        """The most probable joint states, (N,)."""
        return self._decoder.most_likely(Rows.of(observed))

    def summarise(self, observed: Observed | Rows) -> StateSummary:
        states = self.most_likely(observed)
        return StateSummary.of(
            Rows.of(observed), states, len(self.chosen.state_weights), self.emission
        )

    def marginals(self, observed: Observed | Rows, states: Array | None = None) -> Array:
        """Each node's posterior over the states, (N, K), or that of its own of `states`, (N,)."""
        return self._decoder.marginals(Rows.of(observed), states)

    def log_likelihoods(self, observed: Observed | Rows) -> Array:
        """log p(values) under each kept draw: never tempered, and of no other features."""
        emission, plain = packed(self.emission, Rows.of(observed))
        data, draws = Dataset([plain]), self.learned.draws
        return np.array([data.total(Inference(emission, draw).log_likelihood) for draw in draws])

    def score(self, observed: Observed | Rows) -> float:
        """The log of the likelihood averaged over the kept draws."""
        each = self.log_likelihoods(observed)
        return float(np.logaddexp.reduce(each) - np.log(len(each)))

    def simulate(self, forest: Forest, rng: Rng) -> tuple[Array, Array]:
        """Values (N, D) and states (N,) from the estimate."""
        states = simulate_states(forest, self.chosen.transitions, rng).astype(np.int64)
        return self.emission.simulate(self.chosen.parameters, states, rng), states

    def transition_draws(self, rng: Rng) -> Array:
        """Matrices (draws, directions, K, K) from the posterior: many for each kept draw's counts.

        The stickiness is left out, since it would lengthen the dwell times of small states.
        """
        if self.stickiness is None:
            raise InputError("this model's draws are not numbered alike. Fit it again.")
        own, draws, found = slice(len(self.chosen.state_weights)), self.learned.draws, []
        for draw in draws:
            child = draw.transitions.child[None, :, own, own]
            if draw.counts is not None:
                posterior = transition_posterior(draw, draw.counts, 0, own)[1]
                each = -(-TRANSITION_DRAWS // len(draws))
                child = sample_dirichlet(np.repeat(posterior[None], each, axis=0), rng)
            found.append(child / child.sum(axis=-1, keepdims=True))
        return np.concatenate(found)

    @property
    def _decoder(self) -> Decoder:
        own = np.arange(len(self.chosen.state_weights))
        return self.decoder or Decoder(Treatment(), self.emission, self.chosen, own)

    def _compacted(self, rows: Rows) -> tuple[Rows, Array]:
        """The rows with their known states numbered from 0, and the numbers that these had."""
        if self.n_states and self.n_states > len(rows):
            raise InputError(f"{len(rows)} rows cannot have {self.n_states} states.")
        if rows.known is None:
            return rows, np.empty(0, int)
        labels = np.unique(rows.known[rows.known >= 0])
        limit = self.n_states or self.sampler.max_states
        if labels.max(initial=0) >= limit:
            raise InputError(
                f"known names the state {labels.max()}, but the states are 0 to {limit - 1}. "
                f"Number them from 0, or raise {'n_states' if self.n_states else 'max_states'}."
            )
        if not self.sampler.is_truncated:
            raise ConfigError(f"the sampler {self.sampler.name!r} cannot keep known states.")
        known = np.where(rows.known < 0, -1, np.searchsorted(labels, rows.known))
        return attrs.evolve(rows, known=known), labels
