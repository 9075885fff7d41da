"""The one chain driver: burn-in, thinning, several chains, progress and checkpoints."""

import logging
import time
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from hdphmt_core.arrays import Rng
from hdphmt_core.errors import InputError
from hdphmt_core.interfaces.sampler import Problem, Sampler
from hdphmt_core.model.records import Draw, Fit, storable
from hdphmt_core.runtime.execution import current_runtime, parallel_map, progress
from hdphmt_core.runtime.model_file import fingerprint, load_model, save_model

logger = logging.getLogger("hdphmt")

# The most work that a kill can lose, beyond the sweep in hand.
CHECKPOINT_SECONDS = 10.0


@storable("chain")
@attrs.frozen(eq=False)
class _Chain:
    number: int
    state: Any
    draws: tuple[Draw, ...] = ()


def run_chains(sampler: Sampler, problem: Problem, rng: Rng, start: Draw | None = None) -> Fit:
    """Run the sampler's chains, each from `start` if given.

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
    start : Draw, optional
        Where each chain starts.

    Returns
    -------
    Fit
        The kept draws and the trace.
    """
    sampler.check(problem.emission, noisy=problem.data.noise is not None)
    seed = int(rng.integers(2**63))
    kept = _kept_sweeps(sampler)

    def begin(number: int) -> _Chain:
        return _Chain(number, sampler.init(problem, np.random.default_rng([seed, number]), start))

    def advance(sweep: int, chain: _Chain) -> tuple[_Chain, dict[str, float]]:
        stream = np.random.default_rng([seed, chain.number, sweep])
        state, figures = sampler.step(problem, chain.state, stream)
        draws = (sampler.draw(problem, state, stream),) if sweep in kept else ()
        return _Chain(chain.number, state, chain.draws + draws), figures

    checkpoint = _checkpoint_path(sampler, problem, seed, start)
    if checkpoint and checkpoint.exists():
        chains, stored = load_model(checkpoint, "checkpoint")[1]
        history = list(stored)
        logger.info("Resuming after sweep %d of %d.", len(history), sampler.sweeps)
    else:
        chains, history = tuple(parallel_map(begin, range(sampler.n_chains))), []

    saved_at = time.monotonic()
    for sweep in progress(range(len(history) + 1, sampler.sweeps + 1), "Sampling"):
        chains, figures = zip(*parallel_map(partial(advance, sweep), chains), strict=True)
        history.append(figures)
        due = sweep == sampler.sweeps or time.monotonic() - saved_at > CHECKPOINT_SECONDS
        if checkpoint and due:
            save_model(checkpoint, "checkpoint", (chains, history))
            saved_at = time.monotonic()

    trace = {
        name: np.array([[chain[name] for chain in sweep] for sweep in history]).T
        for name in history[0][0]
    }
    return Fit(tuple(draw for chain in chains for draw in chain.draws), trace)


def _kept_sweeps(sampler: Sampler) -> range:
    first = sampler.burn_in_sweeps
    spacing = max(1, (sampler.sweeps - first) // sampler.draws)
    return range(sampler.sweeps, first, -spacing)[: sampler.draws]


def _checkpoint_path(
    sampler: Sampler, problem: Problem, seed: int, start: Draw | None
) -> Path | None:
    """Named for all that decides the result, so that no other run can resume from it."""
    folder = current_runtime().checkpoints
    if folder is None:
        return None
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot keep checkpoints in {folder}: {error.strerror}.") from error
    data = [(o.forest.parent, o.forest.label, o.values, o.group) for o in problem.data.observed]
    run = sampler, problem.emission, problem.earlier, problem.data.noise, data, seed, start
    return folder / f"chain-{fingerprint(run)}.npz"
