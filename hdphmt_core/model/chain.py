"""The one chain driver: burn-in, thinning, several chains, progress and checkpoints."""

import logging
import time
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from hdphmt_core.arrays import Rng
from hdphmt_core.errors import ConfigError, InputError
from hdphmt_core.interfaces.emission import ConditionalEmission, IncompleteEmission
from hdphmt_core.interfaces.sampler import Problem, Sampler
from hdphmt_core.model.records import Draw, Fit, storable
from hdphmt_core.runtime.execution import current_runtime, parallel_map, progress
from hdphmt_core.runtime.model_file import fingerprint, load_model, save_model

logger = logging.getLogger("hdphmt")

# The most work that a kill can lose, beyond the sweep in hand. Millions of nodes' states take a
# second to save.
CHECKPOINT_SECONDS = 60.0
# With more than this share of `max_states` in use, a new state has hardly any room to be tried.
BINDING_SHARE = 0.9
# Chains disagree if some traced quantity has a larger split R-hat.
MAX_R_HAT = 1.1


@storable("chain")
@attrs.frozen(eq=False)
class _Chain:
    number: int
    state: Any
    draws: tuple[Draw, ...] = ()


def run_chains(
    sampler: Sampler,
    problem: Problem,
    rng: Rng,
    start: Draw | Sequence[Draw | None] | None = None,
    *,
    most_states: int = 0,
    most_sweeps: int = 0,
) -> Fit:
    """Run the sampler's chains.

    Each sweep's random stream depends only on its chain and number, so a run resumed from the
    runtime's checkpoint folder ends exactly as one left alone.

    Parameters
    ----------
    sampler : Sampler
        With the length and number of the chains.
    problem : Problem
        What to learn from.
    rng : numpy.random.Generator
        The source of randomness.
    start : Draw or sequence of Draw, optional
        Where all chains start, or each.
    most_states : int
        While the truncation binds, it is doubled up to this, and the chains run again from their
        last draws.
    most_sweeps : int
        While the chains disagree, their length is doubled up to this. The earlier half is then the
        burn-in.

    Returns
    -------
    Fit
        The kept draws and the trace.
    """
    _check(sampler, problem)
    starts = tuple(start) if isinstance(start, Sequence) else (start,) * sampler.n_chains
    seed = int(rng.integers(2**63))

    def begin(number: int) -> _Chain:
        stream = np.random.default_rng([seed, number])
        return _Chain(number, sampler.init(problem, stream, starts[number]))

    def advance(sweep: int, kept: range, chain: _Chain) -> tuple[_Chain, dict[str, float]]:
        stream = np.random.default_rng([seed, chain.number, sweep])
        state, figures = sampler.step(problem, chain.state, stream)
        draws = (sampler.draw(problem, state, stream),) if sweep in kept else ()
        return _Chain(chain.number, state, (chain.draws + draws)[-len(kept) :]), figures

    checkpoint = _checkpoint_path(sampler, problem, seed, (starts, most_sweeps))
    if checkpoint and checkpoint.exists():
        chains, stored = load_model(checkpoint, "checkpoint")[1]
        history = list(stored)
        logger.info("Resuming after sweep %d of %d.", len(history), sampler.sweeps)
    else:
        chains, history = tuple(parallel_map(begin, range(sampler.n_chains))), []

    saved_at, sweeps, burn_in = time.monotonic(), sampler.sweeps, sampler.burn_in_sweeps
    while True:
        kept = range(sweeps, burn_in, -max(1, (sweeps - burn_in) // sampler.draws))[: sampler.draws]
        for sweep in progress(range(len(history) + 1, sweeps + 1), "Sampling"):
            chains, figures = zip(*parallel_map(partial(advance, sweep, kept), chains), strict=True)
            history.append(figures)
            if checkpoint and (sweep == sweeps or time.monotonic() - saved_at > CHECKPOINT_SECONDS):
                save_model(checkpoint, "checkpoint", (chains, history))
                saved_at = time.monotonic()
        trace = {
            name: np.array([[chain[name] for chain in sweep] for sweep in history[:sweeps]]).T
            for name in history[0][0]
        }
        fit = Fit(tuple(draw for chain in chains for draw in chain.draws), trace, burn_in)
        if sampler.max_states < most_states and truncation_binds(sampler, fit):
            wider = attrs.evolve(sampler, max_states=min(2 * sampler.max_states, most_states))
            logger.info("The truncation binds, so max_states is raised to %d.", wider.max_states)
            slots = np.arange(wider.max_states)
            ends = [
                c.draws[-1].take(np.where(slots < sampler.max_states, slots, -1)) for c in chains
            ]
            bounds = {"most_states": most_states, "most_sweeps": most_sweeps}
            return run_chains(wider, problem, rng, ends, **bounds)
        if 2 * sweeps > most_sweeps or _worst_r_hat(fit)[0] <= MAX_R_HAT:
            return fit
        sweeps, burn_in = 2 * sweeps, sweeps


def truncation_binds(sampler: Sampler, fit: Fit) -> bool:
    """Say whether some chain ended with nearly all of its states in use.

    Parameters
    ----------
    sampler : Sampler
        The one that ran.
    fit : Fit
        What it gave.

    Returns
    -------
    bool
        Never for a sampler that has no truncation.
    """
    in_use, limit = fit.trace["n_states"][:, -1].max(), fit.draws[-1].transitions.n_states
    return bool(sampler.is_truncated and in_use > BINDING_SHARE * limit)


def warn_if_unsettled(sampler: Sampler, fit: Fit, truncation: bool = True) -> None:
    """Warn of a truncation that binds, and of chains that disagree.

    Parameters
    ----------
    sampler : Sampler
        The one that ran.
    fit : Fit
        What it gave.
    truncation : bool
        False if the number of states was fixed on purpose.
    """
    if truncation and truncation_binds(sampler, fit):
        warnings.warn(
            f"the truncation binds: {fit.trace['n_states'][:, -1].max():.0f} of max_states = "
            f"{fit.draws[-1].transitions.n_states} states are in use, so the data may hold more. "
            "Raise max_states.",
            stacklevel=3,
        )
    r_hat, name = _worst_r_hat(fit)
    if sampler.exact and r_hat > MAX_R_HAT:
        warnings.warn(
            f"the chains disagree after {fit.trace[name].shape[1]} sweeps: the R-hat of {name} is "
            f"{r_hat:.2f}, where {MAX_R_HAT} is the usual limit. Another seed may give other "
            "states, and credible intervals may be too narrow.",
            stacklevel=3,
        )


def _worst_r_hat(fit: Fit) -> tuple[float, str]:
    several = len(fit.trace["n_states"]) > 1
    found = [(each["r_hat"], name) for name, each in fit.diagnostics().items()] if several else []
    return max((pair for pair in found if not np.isnan(pair[0])), default=(1.0, ""))


def _check(sampler: Sampler, problem: Problem) -> None:
    emission = problem.emission
    sampler.check(emission, noisy=problem.data.noise is not None)
    for item in () if sampler.reads_masks else problem.data.observed:
        # A family that takes gaps skips rows of NaN by itself.
        skips = isinstance(emission, IncompleteEmission) and item.values.dtype.kind == "f"
        needs = {
            "nodes with no observation": item.hidden is not None
            and not (skips and np.isnan(item.values[item.hidden]).all()),
            "censored values": item.censored is not None,
            "tempering": item.weight != 1 or item.switch_cost != 0,
            "a parent's value": isinstance(emission, ConditionalEmission),
        }
        for need in filter(needs.get, needs):
            raise ConfigError(
                f"the sampler {sampler.name!r} cannot take {need}. Use 'blocked', or have it tally "
                "with `Inference.assign` and set `reads_masks = True` on its class."
            )


def _checkpoint_path(sampler: Sampler, problem: Problem, seed: int, rest: Any) -> Path | None:
    """Named for all that decides the result, so that no other run can resume from it."""
    folder = current_runtime().checkpoints
    if folder is None:
        return None
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot keep checkpoints in {folder}: {error.strerror}.") from error
    data = [
        (o.forest.parent, o.forest.label, *attrs.astuple(o, recurse=False)[1:])
        for o in problem.data.observed
    ]
    run = sampler, problem.emission, problem.earlier, problem.data.noise, data, seed, rest
    return folder / f"chain-{fingerprint(run)}.npz"
