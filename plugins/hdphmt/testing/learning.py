"""Checks of the parts that inference runs on: samplers, topologies and back ends."""

from collections.abc import Iterator

import attrs
import numpy as np

from hdphmt.testing.geweke import SMALL_FOREST, geweke_test
from hdphmt.testing.tools import (
    Fault,
    expect,
    expect_close,
    expect_reference,
    expect_repeatable,
    reloaded,
    seeded,
)
from hdphmt_core import (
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
    Topology,
    Transitions,
    resolve,
    run_chains,
)
from hdphmt_reference.belief_propagation import Trees

# A prior of this many states stands in for that of a sampler that may be untruncated.
MANY_STATES = 100
GEWEKE_STEPS = 12


def check_sampler(given: Sampler) -> Iterator[str]:
    sampler = attrs.evolve(given, max_states=4, sweeps=30, burn_in=None, draws=1, n_chains=1)
    # Two regimes that any family of Gaussians tells apart, by their variance.
    truth = np.arange(400) // 50 % 2
    values = seeded().standard_normal((len(truth), 2)) * np.where(truth, 20, 1)[:, None]
    emission = _emission_for(sampler)
    chain = Forest(np.arange(len(truth)) - 1, 0 * truth)
    problem = Problem(Dataset([Observed(chain, values)]), emission.bind(values))

    state = expect_repeatable("init", lambda: sampler.init(problem, seeded(), None))
    after, figures = expect_repeatable("step", lambda: sampler.step(problem, state, seeded()))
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
    inference = Inference(problem.emission, run_chains(sampler, problem, seeded()).draws[-1])
    states = problem.data.per_node(inference.most_likely)
    pure = sum(np.bincount(truth[states == state]).max() for state in np.unique(states))
    expect(pure > 0.95 * len(truth), "step", "does not separate two clear regimes in 30 sweeps.")
    yield "learns"
    if sampler.exact:
        n_states = 4 if sampler.assignments(problem, after) is None else MANY_STATES
        small = attrs.evolve(sampler, max_states=n_states, alpha=2.0, gamma=2.0)
        try:
            geweke_test(small, emission, values, steps=GEWEKE_STEPS)
        except PluginError as error:
            raise Fault(
                f"`step` does not keep the posterior: {error} If it is not meant to, set "
                "`exact = False` on the class."
            ) from None
        yield "Geweke"


def _emission_for(sampler: Sampler) -> Emission:
    for name in "gaussian", "zero-mean-gaussian":
        try:
            sampler.check(emission := resolve(Emission, name), noisy=False)
        except ConfigError:
            continue
        return emission
    raise Fault(
        "`check` refuses both Gaussian emissions. Use `geweke_test` with one that it takes."
    )


def check_topology(topology: Topology) -> Iterator[str]:
    for shapes in ((2, 2), (4, 4), (8, 8)), ((1, 3), (2, 6)), ((4, 4),):
        forest = expect_repeatable("build", lambda: topology.build(shapes))  # noqa: B023
        expect(isinstance(forest, Forest), "build", "must return a Forest.")
        n_nodes = sum(height * width for height, width in shapes)
        expect(len(forest) == n_nodes, "build", f"gave {len(forest)} nodes, not {n_nodes}.")
        try:
            forest.ancestry()
        except ValueError as error:
            raise Fault(f"`build` does not give a forest: {error}") from None
        observed = topology.observe([np.zeros((*shape, 2)) for shape in shapes])
        expect_close(observed.forest, forest, "observe", "uses another forest than `build`'s")
    yield "builds forests"


def check_backend(backend: Backend) -> Iterator[str]:
    rng, (schedule,) = seeded(), SMALL_FOREST.schedules
    transitions = Transitions(rng.dirichlet(np.ones(3), 2), rng.dirichlet(np.ones(3), (2, 3)))
    propagator, uniforms = backend.propagator(transitions), rng.random(len(SMALL_FOREST))
    for sharpness in 1, 300:
        evidence = sharpness * rng.standard_normal((len(SMALL_FOREST), 3))
        trees = Trees(
            schedule.parent, schedule.label, transitions.root, transitions.child, evidence
        )
        found = propagator.marginals(schedule, evidence, counts=True)
        pairs = {
            "log_likelihood": (
                propagator.log_likelihood(schedule, evidence),
                trees.log_likelihood(),
            ),
            "marginals": (
                (found.probabilities, found.root_counts, found.child_counts),
                trees.marginals_and_counts(),
            ),
            "draw": (propagator.draw(schedule, evidence, uniforms)[0], trees.draw(uniforms)),
            "most_likely": (propagator.most_likely(schedule, evidence), trees.most_likely()),
        }
        for method, pair in pairs.items():
            expect_close(*pair, f"propagator(...).{method}", "differs from the NumPy reference")
    yield "equals the reference"
