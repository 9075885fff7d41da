"""Properties of a part that hold for any input. Each draws its own from Hypothesis's `data`."""

from functools import partial

import attrs
import numpy as np
from hypothesis import note
from hypothesis import strategies as st

from hdphmt.testing import strategies
from hdphmt.testing.learning import compare_propagator, emission_for
from hdphmt.testing.pictures import training_pictures, usual_ndim
from hdphmt.testing.tools import (
    expect,
    expect_close,
    expect_reference,
    expect_repeatable,
    expect_shape,
    seeded,
)
from hdphmt_core import (
    Array,
    Backend,
    ConjugateEmission,
    Dataset,
    Draw,
    Emission,
    FeatureTransform,
    Inference,
    InvertibleTransform,
    Observed,
    Parameters,
    Problem,
    Sampler,
    Topology,
)
from hdphmt_core.runtime.context import runtime
from hdphmt_plugins.features.invertible import mirrored_out


def _emitted(
    emission: Emission, example: Array, data: st.DataObject, n_rows: int | None = None
) -> tuple[Parameters, Array, int]:
    parameters = data.draw(strategies.parameters(emission, example), label="parameters")
    values = data.draw(strategies.values(emission, parameters, n_rows), label="values")
    return parameters, values, len(next(iter(parameters.values())))


def evidence_equals_reference(emission: Emission, example: Array, data: st.DataObject) -> None:
    parameters, values, n_states = _emitted(emission, example, data)
    with runtime(backend="reference"):
        rows = [emission.log_likelihood(parameters, row[None]) for row in values]
    table = emission.log_likelihood(parameters, values)
    expect_shape(table, (len(values), n_states), "log_likelihood")
    expect_close(table, np.concatenate(rows), "log_likelihood", "differs from its rows one by one")
    evidence = np.asarray(emission.evidence(parameters)(values))
    expect_close(evidence, table, "evidence", "differs from `log_likelihood`")


def inference_equals_reference(emission: Emission, example: Array, data: st.DataObject) -> None:
    forest = data.draw(strategies.forests(), label="forest")
    parameters, values, n_states = _emitted(emission, example, data, len(forest))
    transitions = data.draw(strategies.transitions(forest, n_states), label="transitions")
    weights = np.full(n_states, 1 / n_states)
    draw = Draw(
        transitions=transitions, parameters=parameters, state_weights=weights, alpha=1, gamma=1
    )
    (batch,) = Dataset([Observed(forest, values)]).batches

    def inferred() -> tuple[Array, float]:
        found = Inference(emission, draw).marginals(batch)
        return found.probabilities, 1 + abs(found.log_likelihood)

    expect_reference("evidence", inferred, 2e-3)


def any_assignment_gives_parameters(
    emission: Emission, example: Array, data: st.DataObject
) -> None:
    """Even one that leaves states empty, as most sweeps do."""
    parameters, values, n_states = _emitted(emission, example, data)
    states = _states(data, len(values), n_states)
    step = partial(emission.sample_parameters, values, states, n_states)
    drawn = expect_repeatable("sample_parameters", lambda: step(seeded(), parameters))
    expect(drawn.keys() == parameters.keys(), "sample_parameters", "changes the parameters' names.")
    for name, array in drawn.items():
        expect_shape(array, parameters[name].shape, "sample_parameters")


def statistics_add_up(emission: ConjugateEmission, example: Array, data: st.DataObject) -> None:
    _, values, n_states = _emitted(emission, example, data)
    states = _states(data, len(values), n_states)
    weights = np.eye(n_states)[states]
    each = sum(emission.statistics(values[[at]], weights[[at]]) for at in range(len(values)))
    expect_close(emission.statistics(values, weights), each, "statistics", "does not add up")
    hard = partial(emission.hard_statistics, values, states, n_states)
    expect_close(hard(), each, "hard_statistics", "differs from `statistics`")
    expect_reference("hard_statistics", hard)


def levels_equal_reference(features: FeatureTransform, _: None, data: st.DataObject) -> None:
    ndim = data.draw(st.sampled_from(features.ndims()), label="axes")
    if ndim != usual_ndim(features):  # it was fitted to others
        features = features.fit(training_pictures(features, ndim), seeded())
    sides = {1: (256, 1024), 2: (16, 64), 3: (16, 24)}[ndim]
    picture = data.draw(strategies.pictures(*sides, features.sees_colour, ndim), label="picture")
    if isinstance(features, InvertibleTransform):
        picture = mirrored_out(picture, features)
    for level in features.forward(picture):
        expect(np.isfinite(level).all(), "forward", "gave NaN or infinity.")
    expect_reference("forward", lambda: features.forward(picture))


def any_pyramid_gives_a_forest(topology: Topology, _: None, data: st.DataObject) -> None:
    sizes = st.integers(1, 4)
    ndim = data.draw(st.sampled_from(topology.ndims()), label="axes")
    sides = data.draw(st.tuples(*[sizes] * ndim), label="sides")
    depth = data.draw(sizes, label="levels")
    shapes = tuple(tuple(side << level for side in sides) for level in range(depth))
    forest = topology.build(shapes)
    expect(len(forest) >= sum(map(np.prod, shapes)), "build", f"gave {len(forest)} nodes.")
    forest.ancestry()


def sweep_equals_reference(given: Sampler, _: None, data: st.DataObject) -> None:
    forest = data.draw(strategies.forests(), label="forest")
    values = data.draw(strategies.generators()).standard_normal((len(forest), 2))
    note(f"values: {values!r}")
    sampler = attrs.evolve(given, max_states=data.draw(st.integers(1, 5), label="max_states"))
    emission = emission_for(sampler).bind(seeded().standard_normal((50, 2)))
    problem = Problem(Dataset([Observed(forest, values)]), emission)
    state = sampler.init(problem, seeded(), None)
    expect_reference("step", lambda: sampler.step(problem, state, seeded())[1], 2e-3)


def propagator_equals_reference(backend: Backend, _: None, data: st.DataObject) -> None:
    forest, transitions, evidence = data.draw(strategies.problems(), label="problem")
    (schedule,) = forest.schedules
    compare_propagator(backend, transitions, schedule, evidence[schedule.nodes], states=False)


def _states(data: st.DataObject, count: int, n_states: int) -> Array:
    each = st.lists(st.integers(0, n_states - 1), min_size=count, max_size=count)
    return np.array(data.draw(each, label="states"))
