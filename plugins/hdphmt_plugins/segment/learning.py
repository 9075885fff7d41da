"""Runs the chains of a plan, and makes one numbered set of states from their draws."""

import warnings
from itertools import combinations
from typing import Any

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConjugateEmission,
    ContinuousEmission,
    Dataset,
    Draw,
    Fit,
    Inference,
    Problem,
    Rng,
    Sampler,
    Transitions,
    parallel_map,
    run_chains,
)
from hdphmt_plugins.segment import draws
from hdphmt_plugins.segment.annotated import packed
from hdphmt_plugins.segment.decoder import Decoder, alike_states
from hdphmt_plugins.segment.plan import Plan, Planner
from hdphmt_plugins.segment.rows import Rows
from hdphmt_plugins.segment.search import STICKINESSES, log_prior, rough_statistics

# With more than this share of `max_states` in use, a new state has hardly any room to be tried.
BINDING_SHARE = 0.9
# While a table past `max_rows` is fitted, its sequences are cut this often, to bound the memory.
PIECE_ROWS = 8192


def learn(
    planner: Planner, plan: Plan, initial_states: int | None, labels: Array
) -> dict[str, Any]:
    """The task's fitted fields. The known state k is reported as `labels[k]`."""
    rows, rng = planner.rows, planner.rng
    stickiness = plan.start.stickiness if plan.start else getattr(planner.sampler, "stickiness", 0)
    emission, observed = packed(plan.emission, plan.described, plan.treatment.weight)
    problem = Problem(Dataset([observed]), emission)
    fit = _run(planner, plan, problem, stickiness, initial_states)
    n_kept = planner.n_states or len(labels)
    draw, agreement = _best_draw(fit, problem, plan, n_kept, stickiness, rng)

    is_sampled = len(planner.sample) < len(rows)
    rows = rows.cut(PIECE_ROWS) if is_sampled else rows
    if is_sampled:
        whole = plan.treatment.described(rows.dequantised(planner.emission, rng))
        on_all, observed = packed(plan.emission, whole, plan.treatment.weight)
        draw = draws.polished(draw, on_all, Dataset([observed]), stickiness, rng)
        del whole, observed
    decoder = Decoder(plan.treatment, plan.emission, draw, _groups(plan, draw, n_kept, rng))
    decoder, states = _numbered(decoder, rows, n_kept, labels)

    found = {"treatment": plan.treatment, "agreement": agreement, "decoder": None}
    if (decoder.is_plain and not is_sampled) or not plan.start:
        aligned = (_aligned(d, problem, states[planner.sample], decoder) for d in fit.draws)
        chosen = attrs.evolve(decoder.draw, counts=None)
        return found | {
            "emission": plan.emission,
            "chosen": chosen,
            "learned": Fit(tuple(aligned), fit.trace),
            "stickiness": stickiness,
            "decoder": None if decoder.is_plain else decoder,
        }
    rows = attrs.evolve(rows, known=None if rows.known is None else np.r_[labels, -1][rows.known])
    return found | _redrawn(planner, decoder, rows, states, fit)


def _run(
    planner: Planner, plan: Plan, problem: Problem, stickiness: float, initial_states: int | None
) -> Fit:
    """Each chain starts from a search of its own."""
    changes: dict[str, Any] = {"n_chains": 1}
    if hasattr(planner.sampler, "stickiness"):
        changes["stickiness"] = stickiness
    # The moves would change the number of states, and know nothing of labels.
    is_pinned = planner.n_states or planner.rows.known is not None
    if is_pinned and hasattr(planner.sampler, "split_merge"):
        changes["split_merge"] = 0
    if planner.n_states:
        changes["max_states"] = planner.n_states
    sampler, starts = attrs.evolve(planner.sampler, **changes), list[tuple[Draw | None, Rng]]()
    for number, rng in enumerate(planner.rng.spawn(planner.sampler.n_chains)):
        if initial_states or not (plan.search and plan.start):
            starts.append((_random_start(sampler, problem, initial_states, rng), rng))
        else:
            start = plan.search.best(planner.n_states, rng) if number else plan.start
            starts.append((plan.search.draw(start, sampler.max_states * sampler.is_truncated), rng))
    fits = list(parallel_map(lambda pair: run_chains(sampler, problem, pair[1], pair[0]), starts))
    trace = {name: np.concatenate([fit.trace[name] for fit in fits]) for name in fits[0].trace}
    limit, in_use = sampler.max_states, trace["n_states"][:, -1].max()
    if sampler.is_truncated and not planner.n_states and in_use > BINDING_SHARE * limit:
        warnings.warn(
            f"the truncation binds: {in_use:.0f} of max_states = {limit} states are in use, "
            "so the data may hold more. Raise max_states.",
            stacklevel=5,
        )
    return Fit(tuple(draw for fit in fits for draw in fit.draws), trace)


def _random_start(sampler: Sampler, problem: Problem, used: int | None, rng: Rng) -> Draw | None:
    """The states past `used` are copies that no transition leads to."""
    if used is None:
        return None
    slots = np.arange(sampler.max_states)
    few = problem.emission.initial_parameters(problem.data.some_values(rng), used, rng)
    start = sampler.first_draw(problem, rng, {k: v[slots % used] for k, v in few.items()})
    scale, even = (slots < used) * len(slots) / used, start.transitions
    transitions = Transitions(even.root * scale, even.child * scale)
    return attrs.evolve(start, transitions=transitions, state_weights=transitions.root[0])


def _best_draw(
    fit: Fit, problem: Problem, plan: Plan, n_kept: int, stickiness: float, rng: Rng
) -> tuple[Draw, float | None]:
    """The best chain's estimate, and the least adjusted Rand index between two chains' states.

    A chain's estimate starts from the likeliest of its draws with the fewest states: those of a
    few nodes come and go from sweep to sweep, while those that the data need stay.
    """
    from sklearn.metrics import adjusted_rand_score

    emission, data, n_chains = problem.emission, problem.data, len(fit.trace["n_states"])
    scores = np.array([data.total(Inference(emission, d).log_likelihood) for d in fit.draws])
    by_chain, estimates, paths = np.arange(len(scores)).reshape(n_chains, -1), [], []
    for chain in by_chain:
        used = [max(n_kept, np.count_nonzero(draws.sizes(fit.draws[at]))) for at in chain]
        draw = fit.draws[chain[np.lexsort(np.array([-scores[chain], used]))[0]]]
        path = data.per_node(Inference(emission, draw).most_likely)
        draw = draws.renumbered(draw, np.union1d(path, np.arange(n_kept)))
        estimates.append(draws.polished(draw, emission, data, stickiness, rng))
        groups = _groups(plan, estimates[-1], n_kept, rng)
        paths.append(groups[data.per_node(Inference(emission, estimates[-1]).most_likely)])
    agreement = min((adjusted_rand_score(*pair) for pair in combinations(paths, 2)), default=None)
    return estimates[scores[by_chain].mean(axis=1).argmax()], agreement


def _groups(plan: Plan, draw: Draw, n_kept: int, rng: Rng) -> Array:
    if plan.is_grouped and not n_kept:
        return alike_states(plan.emission, draw, rng)
    return np.arange(len(draw.state_weights))


def _numbered(decoder: Decoder, rows: Rows, n_kept: int, labels: Array) -> tuple[Decoder, Array]:
    """Without the states that no row has, but for the first `n_kept`, and with the rows' states.
    Known states get their `labels`, and the others the free numbers, largest first."""
    while True:  # dropping a state changes the others' transitions a little
        states = decoder.most_likely(rows)
        sizes = np.bincount(states, minlength=decoder.n_states)
        is_kept = (sizes > 0) | (np.arange(len(sizes)) < n_kept)
        if is_kept.all():
            break
        kept = np.flatnonzero(is_kept[decoder.groups])
        groups = (np.cumsum(is_kept) - 1)[decoder.groups[kept]]
        decoder = attrs.evolve(decoder, draw=draws.renumbered(decoder.draw, kept), groups=groups)
    n_states, n_labels = max(len(sizes), labels.max(initial=0) + 1), len(labels)
    numbers = np.r_[labels, np.zeros(len(sizes) - n_labels, int)]
    free = np.setdiff1d(np.arange(n_states), labels)
    numbers[n_labels + np.argsort(-sizes[n_labels:], kind="stable")] = free[: len(sizes) - n_labels]
    unused = free[len(sizes) - n_labels :]
    groups = np.r_[numbers[decoder.groups], unused]
    order = np.r_[np.arange(len(decoder.groups)), -np.ones_like(unused)][np.argsort(groups)]
    draw = draws.renumbered(decoder.draw, order)
    return attrs.evolve(decoder, draw=draw, groups=np.sort(groups)), numbers[states]


def _aligned(draw: Draw, problem: Problem, states: Array, decoder: Decoder) -> Draw:
    order = draws.matched(draw, problem.emission, problem.data, states, decoder.n_states)
    return draws.renumbered(draw, order)


def _redrawn(
    planner: Planner, decoder: Decoder, rows: Rows, states: Array, fit: Fit
) -> dict[str, Any]:
    """An estimate and draws for the rows themselves, where the chains saw other features, finer
    states or only a sample. A plain decoder's are Gibbs steps; others' follow its states."""
    rng, n_states, like = planner.rng, decoder.n_states, decoder.draw
    plain: Any = planner.emission if decoder.treatment.kind != "independent" else decoder.emission
    exact = rows.dequantised(plain, rng)
    sample = None if decoder.is_plain else decoder.state_sampler(rows)
    if sample:
        like = draws.renumbered(like, np.unique(decoder.groups, return_index=True)[1])
        rough = rough_statistics(
            plain, exact.take(planner.sample), states[planner.sample], n_states, rng
        )
        plain = plain.adapted(rough) if isinstance(plain, ContinuousEmission) else plain
        like = attrs.evolve(like, parameters=plain.mean_parameters(rough))
    emission, observed = packed(plain, exact, decoder.treatment.weight)
    assert isinstance(emission, ConjugateEmission)
    data = Dataset([observed])
    counts = draws.drawn_counts(like, emission, data, rng, states if sample else None)
    options = STICKINESSES if planner.stickiness is None else (planner.stickiness,)
    stickiness = max(options, key=lambda each: log_prior(counts, planner.sampler.alpha, each))
    chosen = like
    if sample:  # tempering widens the draws, but must not pull the estimate towards the prior
        whole = attrs.evolve(counts, statistics=counts.statistics / decoder.treatment.weight)
        chosen = draws.estimated(like, emission, whole, stickiness)
    kept = [chosen]
    for _ in fit.draws:
        counts = draws.drawn_counts(kept[-1], emission, data, rng, sample(rng) if sample else None)
        kept.append(draws.estimated(like, emission, counts, stickiness, rng))
    return {
        "emission": plain,
        "chosen": attrs.evolve(chosen, counts=None),
        "learned": Fit(tuple(kept[1:]), fit.trace),
        "stickiness": stickiness,
        "decoder": decoder if sample else None,
    }
