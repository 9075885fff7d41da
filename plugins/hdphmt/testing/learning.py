"""Checks of the parts that inference runs on: samplers, tasks and back ends."""

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from hdphmt.testing.geweke import SMALL_FOREST, geweke_test
from hdphmt.testing.tools import (
    Fault,
    expect,
    expect_close,
    expect_random,
    expect_reference,
    expect_repeatable,
    is_equal,
    reloaded,
    seeded,
)
from hdphmt_core import (
    Array,
    Backend,
    ConfigError,
    Dataset,
    Emission,
    Forest,
    Inference,
    Observed,
    PluginError,
    Problem,
    Sampler,
    Schedule,
    Task,
    Transitions,
    resolve,
    run_chains,
)
from hdphmt_reference.belief_propagation import Trees

# A prior of this many states stands in for that of a sampler that may be untruncated.
MANY_STATES = 100
GEWEKE_STEPS = 6


def check_sampler(given: Sampler) -> Iterator[str]:
    sampler = attrs.evolve(given, max_states=4, sweeps=30, burn_in=None, draws=1, n_chains=1)
    # Two regimes that any family of Gaussians tells apart, by their variance.
    truth = np.arange(400) // 50 % 2
    values = seeded().standard_normal((len(truth), 2)) * np.where(truth, 20, 1)[:, None]
    emission = emission_for(sampler)
    chain = Forest(np.arange(len(truth)) - 1, 0 * truth)
    problem = Problem(Dataset([Observed(chain, values)]), emission.bind(values))

    state = expect_repeatable("init", lambda: sampler.init(problem, seeded(), None))
    after, figures = expect_repeatable("step", lambda: sampler.step(problem, state, seeded()))
    if sampler.exact:
        expect_random("step", lambda rng: sampler.step(problem, state, rng))
    traced = {"log_likelihood", "n_states"} <= figures.keys()
    expect(traced, "step", "must report the figures `log_likelihood` and `n_states`.")
    draw = expect_repeatable("draw", lambda: sampler.draw(problem, after, seeded()))
    for rows in draw.transitions.root, draw.transitions.child, draw.state_weights:
        total = rows.sum(axis=-1)
        expect_close(total, np.ones_like(total), "draw", "gives probabilities that do not add up")
    yield "shapes and seeds"
    expect_reference("step", lambda: sampler.step(problem, after, seeded())[1])
    yield "compiled equals NumPy"
    resumed = sampler.step(problem, reloaded(after, "step"), seeded())
    expect_close(resumed, sampler.step(problem, after, seeded()), "step", "differs once resumed")
    yield "saves and resumes"
    learned = run_chains(sampler, problem, seeded()).draws[-1]
    states = problem.data.per_node(Inference(problem.emission, learned).most_likely)
    pure = sum(np.bincount(truth[states == state]).max() for state in np.unique(states))
    expect(pure > 0.95 * len(truth), "step", "does not separate two clear regimes in 30 sweeps.")
    expect(
        not is_equal(sampler.init(problem, seeded(), learned), state), "init", "ignores `start`."
    )
    _check_direction(sampler, emission)
    yield "learns"
    if sampler.exact:
        n_states = 4 if sampler.is_truncated else MANY_STATES
        small = attrs.evolve(sampler, max_states=n_states, alpha=1.0, gamma=4.0)
        try:
            geweke_test(small, emission, values, steps=GEWEKE_STEPS)
            if _takes(sampler, noisy := resolve(Emission, "zero-mean-gaussian"), noisy=True):
                # The prior expects a hundredth of the values' mean square.
                noise = 0.01 * np.mean(values**2) * np.eye(2)[None]
                geweke_test(small, noisy, values, noise=noise, steps=GEWEKE_STEPS)
        except PluginError as error:
            raise Fault(
                f"`step` does not keep the posterior: {error} If it is not meant to, set "
                "`exact = False` on the class."
            ) from None
        yield "Geweke"


def _check_direction(sampler: Sampler, emission: Emission) -> None:
    """Three regimes that always follow each other in one order show transposed counts."""
    truth = np.arange(600) // 8 % 3
    values = (
        seeded().standard_normal((len(truth), 2)) + 12 * np.array([[1, 0], [0, 1], [1, 1]])[truth]
    )
    data = Dataset([Observed(Forest(np.arange(len(truth)) - 1, 0 * truth), values)])
    problem = Problem(data, emission.bind(values))
    draw = run_chains(attrs.evolve(sampler, max_states=8), problem, seeded()).draws[-1]
    states = data.per_node(Inference(problem.emission, draw).most_likely)
    logs, above, below = np.log(draw.transitions.child[0]), states[:-1], states[1:]
    lead = (logs[above, below] - logs[below, above]).sum()
    expect(
        lead > -10, "step", "learns transitions from child to parent. Are its counts transposed?"
    )


def _takes(sampler: Sampler, emission: Emission, noisy: bool) -> bool:
    try:
        sampler.check(emission, noisy)
    except ConfigError:
        return False
    return True


def emission_for(sampler: Sampler) -> Emission:
    for name in "gaussian", "zero-mean-gaussian":
        if _takes(sampler, emission := resolve(Emission, name), noisy=False):
            return emission
    raise Fault(
        "`check` refuses both Gaussian emissions. Use `geweke_test` with one that it takes."
    )


def check_task(task: Task) -> Iterator[str]:
    if task.metrics:
        measured = task.measure(seeded())
        complaint = f"gave {sorted(measured)}, but the `metrics` are {sorted(task.metrics)}."
        expect(set(measured) == set(task.metrics), "measure", complaint)
        untimed = [name for name in task.metrics if "second" not in name and "time" not in name]
        again = task.measure(seeded())
        complaint = "changes between calls; take randomness only from `rng`"
        first, second = ([run[name] for name in untimed] for run in (again, measured))
        expect_close(first, second, "measure", complaint)
        yield "measures its metrics"


def check_backend(backend: Backend) -> Iterator[str]:
    rng, (schedule,) = seeded(), SMALL_FOREST.schedules
    transitions = Transitions(rng.dirichlet(np.ones(3), 2), rng.dirichlet(np.ones(3), (2, 3)))
    for sharpness in 1, 300:
        evidence = sharpness * rng.standard_normal((len(SMALL_FOREST), 3))
        compare_propagator(backend, transitions, schedule, evidence)
    yield "equals the reference"


def compare_propagator(
    backend: Backend,
    transitions: Transitions,
    schedule: Schedule,
    evidence: Array,
    states: bool = True,
) -> None:
    """With the reference. Drawn and likeliest `states` compare only where there are no ties."""
    propagator, uniforms = backend.propagator(transitions), seeded().random(len(evidence))
    trees = Trees(schedule.parent, schedule.label, transitions.root, transitions.child, evidence)
    found = propagator.marginals(schedule, evidence, counts=True)
    pairs: dict[str, tuple[Any, Any]] = {
        "log_likelihood": (
            propagator.log_likelihood(schedule, evidence) - 1,
            trees.log_likelihood() - 1,
        ),
        "marginals": (
            (found.probabilities, found.root_counts, found.child_counts),
            trees.marginals_and_counts(),
        ),
    }
    if states:
        pairs["draw"] = propagator.draw(schedule, evidence, uniforms)[0], trees.draw(uniforms)
        pairs["most_likely"] = propagator.most_likely(schedule, evidence), trees.most_likely()
    for method, pair in pairs.items():
        expect_close(*pair, f"propagator(...).{method}", "differs from the NumPy reference", 1e-3)
