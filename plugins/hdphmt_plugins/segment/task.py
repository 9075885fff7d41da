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
    ConjugateEmission,
    Dataset,
    Draw,
    Emission,
    Fit,
    Forest,
    Franchise,
    Inference,
    InputError,
    Observed,
    Problem,
    Rng,
    Sampler,
    StickySampler,
    Task,
    bind,
    fitted,
    run_chains,
    sample_dirichlet,
    simulate_states,
    simulate_values,
    warn_if_unsettled,
    within,
)
from hdphmt_plugins.emissions.heavy_tailed import HeavyTailed
from hdphmt_plugins.samplers.blocked import BlockedGibbs
from hdphmt_plugins.samplers.online_em import maximise
from hdphmt_plugins.segment import learning
from hdphmt_plugins.segment.correlation import Treatment
from hdphmt_plugins.segment.learning import FULL_SHARE, Decoder, Plan, Planner, for_emission
from hdphmt_plugins.segment.rows import cut, dequantised, sample_of, shuffled
from hdphmt_plugins.segment.search import pooled
from hdphmt_plugins.segment.state_summary import StateSummary

# While a table past `max_rows` is fitted, its sequences are cut this often, to bound the memory.
PIECE_ROWS = 8192
# Credible intervals are quantiles of about this many transition matrices.
TRANSITION_DRAWS = 2000
# Chains that find the same states agree by more than this, though a few rows may differ.
MIN_AGREEMENT = 0.8
# Without a search the moves must find the states: at least so many a sweep, and annealed.
MOVES_WITHOUT_SEARCH = 16

logger = logging.getLogger("hdphmt")


@attrs.frozen(kw_only=True, eq=False)
class Segment(Task):
    """Chains start from a search, or with `initial_states` states, and keep `n_states` if given.

    `correlation` names the treatment of correlated rows, and `tempering` the likelihood's power.
    With `adapt_stickiness` the sampler learns its stickiness. States are found in at most
    `max_rows`. `most_states` and `most_sweeps` are the bounds of `run_chains`, unless the user sets
    the sampler's own truncation or length.

    `chains` holds the kept draws and `estimate` the estimate, both of the rows' own columns and
    with their first states numbered alike. `draw_states` has, for each draw, the reported state
    that each of its states stands for. `decoder` gives rows their states, where `estimate` does
    not.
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
    most_states: int = attrs.field(default=256, validator=within(0, 4096))
    most_sweeps: int = attrs.field(default=1000, validator=within(0))
    chains: Fit = fitted(stored_as="chains")
    estimate: Draw = fitted(stored_as="estimate")
    draw_states: tuple[Array, ...] = fitted((), stored_as="states of the draws")
    decoder: Decoder | None = fitted(stored_as="decoder")
    treatment: Treatment = fitted(Treatment(), stored_as="treatment")

    @classmethod
    def migrate(cls, stored: dict[str, Any], version: int) -> dict[str, Any]:
        if version > 1:
            return stored
        gone = {"learned", "chosen", "stickiness", "agreement"}
        own = {key: stored[key] for key in stored.keys() - gone}
        fit, estimate = stored["learned"], stored["chosen"]
        n_states = len(estimate.state_weights)
        fit = attrs.evolve(fit, burn_in=stored["sampler"].burn_in_sweeps)
        if stored.get("stickiness") is not None:  # the earliest files' draws are not numbered alike
            slots = (np.arange(len(draw.state_weights)) for draw in fit.draws)
            own["states of the draws"] = tuple(
                np.where(each < n_states, each, -1) for each in slots
            )
            fit = attrs.evolve(fit, draws=tuple(map(_with_likeliest_stickiness, fit.draws)))
        if (decoder := own.get("decoder")) and decoder.treatment.kind == "waves":
            treatment = attrs.evolve(decoder.treatment, keeps_values=False)
            own["decoder"] = attrs.evolve(decoder, treatment=treatment)
        return own | {"chains": fit, "estimate": estimate}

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
        """A stickiness, a truncation or a length that the user sets is kept."""
        fixed: dict[str, Any] = {}
        for key, own in (
            ("adapt_stickiness", "stickiness"),
            ("most_states", "max_states"),
            ("most_sweeps", "sweeps"),
        ):
            is_set = f"sampler.{own}" in settings or isinstance(settings.get("sampler"), Sampler)
            if is_set and key not in settings:
                fixed[key] = False if own == "stickiness" else 0
        return attrs.evolve(super().given(settings), **fixed)

    def fit(self, observed: Observed, rng: Rng) -> Self:
        """Learn from a forest whose values may be NaN where they are missing."""
        rows, labels = self._compacted(observed)
        if is_sampled := len(rows) > self.max_rows:
            sample = sample_of(rows, self.max_rows, rng)
            logger.info(
                "The states are found in %d of the %d rows (max_rows), and then fitted to all.",
                *(len(sample), len(rows)),
            )
        else:
            rows, sample = shuffled(rows, rng), np.arange(len(rows))
        emission, n_kept = bind(self.emission, rows), self.n_states or len(labels)
        sampler, plan = self._planned(
            Planner(emission, self._sampler(), rows, sample, self.n_states, rng)
        )
        problem = Problem(Dataset([plan.described]), plan.emission)
        starts = learning.starts(plan, sampler, self.initial_states, rng)
        most_states = 0 if plan.n_states else self.most_states
        fit = run_chains(
            sampler, problem, rng, starts, most_states=most_states, most_sweeps=self.most_sweeps
        )
        is_plain = plan.treatment.kind == "independent"
        decoder, agreement = learning.best_estimate(fit, plan, n_kept, rng)
        _warn(sampler, fit, agreement, is_fixed=bool(plan.n_states))
        if is_sampled:
            rows = cut(rows, PIECE_ROWS)
            whole = plan.treatment.described(dequantised(rows, emission, rng))
            data = Dataset([for_emission(whole, plan.emission)])
            decoder, fit = _continued(decoder, fit, sampler, Problem(data, plan.emission), rng)
        decoder, states = learning.numbered(decoder, rows, n_kept, labels)
        reported = states[sample], decoder.n_states, n_kept
        aligned = (learning.aligned(draw, problem, *reported) for draw in fit.draws)
        draws, draw_states = zip(*aligned, strict=True)

        estimate = decoder.draw
        if is_merged := decoder.n_states < len(decoder.groups):
            assert isinstance(plan.emission, ConjugateEmission) and estimate.counts
            first = estimate.take(np.unique(decoder.groups, return_index=True)[1])
            estimate = maximise(plan.emission, first, pooled(estimate.counts, decoder.groups))
        like = None if is_plain else emission.initial_parameters(rows.present(rows.values), 1, rng)
        is_own = is_plain and plan.treatment.weight == 1 and not is_merged
        decoder = attrs.evolve(decoder, draw=attrs.evolve(decoder.draw, counts=None))
        return attrs.evolve(
            self,
            emission=plan.emission if is_plain else emission,
            chains=attrs.evolve(fit, draws=tuple(learning.of_own_columns(d, like) for d in draws)),
            estimate=attrs.evolve(learning.of_own_columns(estimate, like), counts=None),
            draw_states=draw_states,
            decoder=None if is_own else decoder,
            treatment=plan.treatment,
        )

    def most_likely(self, observed: Observed) -> Array:
        """The most probable joint states, (N,)."""
        return self._decoder(observed).most_likely(observed)

    def marginals(self, observed: Observed, states: Array | None = None) -> Array:
        """Each node's posterior over the states, (N, K), or that of its own of `states`, (N,)."""
        return self._decoder(observed).marginals(observed, states)

    def summarise(self, observed: Observed) -> StateSummary:
        n_states = len(self.estimate.state_weights)
        return StateSummary.of(observed, self.most_likely(observed), n_states, self.emission)

    def score(self, observed: Observed) -> float:
        """The log of the rows' own, untempered likelihood, averaged over the kept draws."""
        data = Dataset([for_emission(observed, self.emission)])
        each = [data.total(Inference(self.emission, d).log_likelihood) for d in self.chains.draws]
        return float(np.logaddexp.reduce(each) - np.log(len(each)))

    def tree_log_likelihoods(self, observed: Observed) -> Array:
        """Those of `score`, for each kept draw and each tree or sequence: (draws, trees)."""
        data, tree = Dataset([for_emission(observed, self.emission)]), observed.forest.ancestry()[0]
        terms = (
            data.per_node(Inference(self.emission, d).log_likelihood_terms)
            for d in self.chains.draws
        )
        return np.array([np.bincount(tree, each) for each in terms])

    def simulate(self, forest: Forest, rng: Rng) -> tuple[Array, Array]:
        """Values (N, D) and states (N,) from the estimate."""
        states = simulate_states(forest, self.estimate.transitions, rng).astype(np.int64)
        values = simulate_values(self.emission, self.estimate.parameters, forest, states, rng)
        return values[:, :-1] if isinstance(self.emission, HeavyTailed) else values, states

    def transition_draws(self, rng: Rng) -> Array:
        """Matrices (draws, directions, K, K) from the posterior: many for each kept draw's counts.

        Where several states of a draw stand for one that is reported, their rows are averaged by
        their sizes. What a row lacks of 1 is the chance of a state that no row has yet had.
        """
        if not self.draw_states:
            raise InputError("this model's draws are not numbered alike. Fit it again.")
        n_states, draws, found = len(self.estimate.state_weights), self.chains.draws, []
        for draw, groups in zip(draws, self.draw_states, strict=True):
            used, each = np.flatnonzero(groups >= 0), -(-TRANSITION_DRAWS // len(draws))
            joins = np.eye(n_states + 1)[groups]  # the last column is that of the others
            child, sizes = draw.transitions.child[None, :, used] @ joins, draw.state_weights[used]
            if draw.counts is not None:
                posterior = Franchise.of(draw).posterior(draw.counts)[1][:, used] @ joins
                child = sample_dirichlet(np.repeat(posterior[None], each, axis=0), rng)
                sizes = draw.counts.occupancy[used] + 1e-9
            shares = joins[used, :-1].T * sizes
            found.append(shares / shares.sum(axis=1, keepdims=True) @ child[..., :-1])
        return np.concatenate(found)

    def _decoder(self, observed: Observed) -> Decoder:
        decoder, own = self.decoder, np.arange(len(self.estimate.state_weights))
        if decoder is None or (observed.known is not None and len(decoder.groups) > len(own)):
            return Decoder(Treatment(), self.emission, self.estimate, own)
        return decoder

    def _sampler(self) -> Sampler:
        sampler = self.sampler
        if self.adapt_stickiness and isinstance(sampler, StickySampler) and sampler.stickiness:
            sampler = attrs.evolve(sampler, resample_stickiness=True)
        if self.initial_states and isinstance(sampler, BlockedGibbs) and sampler.split_merge:
            moves = max(sampler.split_merge, MOVES_WITHOUT_SEARCH)
            sampler = attrs.evolve(sampler, split_merge=moves, annealing=BlockedGibbs().annealing)
        is_searched = not self.initial_states and isinstance(self.emission, ConjugateEmission)
        if is_searched and sampler.n_chains > 1 and sampler.burn_in is None:
            # A search leaves little to burn in, and R-hat raises false alarms on few sweeps.
            sampler = attrs.evolve(sampler, burn_in=sampler.sweeps // 4)
        return sampler

    def _planned(self, planner: Planner) -> tuple[Sampler, Plan]:
        """The search is repeated with twice the truncation for as long as it fills it."""
        plan, limit = planner.plan(self.correlation, self.tempering), planner.sampler.max_states
        is_full = plan.start and plan.start.n_states > FULL_SHARE * limit
        if is_full and not plan.n_states and 2 * limit <= self.most_states:
            wider = attrs.evolve(planner.sampler, max_states=2 * limit)
            return self._planned(attrs.evolve(planner, sampler=wider))
        # The moves know nothing of a fixed number of states, or of labels.
        is_pinned = plan.n_states or planner.rows.known is not None
        sampler = planner.sampler.without_moves() if is_pinned else planner.sampler
        logger.info("%s", plan.treatment)
        if isinstance(plan.emission, HeavyTailed):
            logger.info("The noise has heavy tails, so each state is a Student's t.")
        return attrs.evolve(sampler, max_states=plan.n_states or limit), plan

    def _compacted(self, rows: Observed) -> tuple[Observed, Array]:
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


def _warn(sampler: Sampler, fit: Fit, agreement: float | None, is_fixed: bool) -> None:
    warn_if_unsettled(sampler, fit, truncation=not is_fixed)
    if agreement is not None and agreement < MIN_AGREEMENT:
        warnings.warn(
            f"the chains disagree: the adjusted Rand index between their states is only "
            f"{agreement:.2f}. These are the best chain's, and another seed may give others. Fix "
            "the number of states, or label a few rows.",
            stacklevel=4,
        )


def _continued(
    decoder: Decoder, fit: Fit, sampler: Sampler, problem: Problem, rng: Rng
) -> tuple[Decoder, Fit]:
    """The estimate and the draws of all the rows, from the states that were found in a sample."""
    draw = learning.polished(decoder.draw, problem.emission, problem.data, rng)
    sweeps = max(2, sampler.draws // sampler.n_chains + 1)
    brief = attrs.evolve(
        sampler.without_moves(), max_states=len(draw.state_weights), sweeps=sweeps, burn_in=1
    )
    draws = run_chains(brief, problem, rng, draw).draws
    return attrs.evolve(decoder, draw=draw), attrs.evolve(fit, draws=draws)


def _with_likeliest_stickiness(draw: Draw) -> Draw:
    """Draws of format 1 do not say under which stickiness they were made."""
    if draw.counts is None:
        return draw
    choices = StickySampler.STICKINESSES
    logs = Franchise.of(draw).stickiness_log_likelihoods(draw.counts, choices)
    return attrs.evolve(draw, stickiness=float(choices[logs.argmax()]))
