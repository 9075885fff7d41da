"""Hypothesis strategies for the engine's inputs. They need `pip install "hdphmt[test]"`.

A failing example shrinks towards few nodes and states, roots without children, and zeros.
"""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hdphmt_core import Array, Emission, Forest, Parameters, Rng, Transitions, sample_dirichlet

__all__ = [
    "evidence",
    "forests",
    "generators",
    "parameters",
    "pictures",
    "problems",
    "transitions",
    "values",
]

# Of a row of transitions: from even to all but one entry near zero.
_CONCENTRATIONS = (3.0, 0.05, 1e-4)
# The deviation of log evidence, in nats: from none to far beyond what a float can exponentiate.
_SHARPNESSES = (0.0, 0.1, 3.0, 40.0, 1000.0)


def generators() -> st.SearchStrategy[Rng]:
    """Seeded random generators.

    Examples
    --------
    >>> from hypothesis import find
    >>> bool(find(generators(), lambda rng: True).random() < 1)
    True
    """
    return st.builds(np.random.default_rng, st.integers(0, 2**32 - 1))


@st.composite
def forests(draw: st.DrawFn, max_nodes: int = 30, max_labels: int = 3) -> Forest:
    """Ragged trees, bags, chains, stars and quadtrees, with their nodes in any order.

    Examples
    --------
    >>> from hypothesis import find
    >>> len(find(forests(), lambda forest: forest.n_child_labels > 0))
    2
    """
    nodes = np.arange(draw(st.integers(1, max_nodes)))
    ragged = st.tuples(*(st.integers(-1, node - 1) for node in range(len(nodes))))
    regular = [0 * nodes - 1, nodes - 1, np.minimum(nodes - 1, 0), (nodes - 1) // 4]
    parent = np.array(draw(ragged | st.sampled_from(regular)))
    label = draw(arrays(np.int64, len(nodes), elements=st.integers(0, max_labels - 1)))
    place = np.array(draw(st.permutations(range(len(nodes)))))
    order = np.argsort(place)
    return Forest(np.where(parent < 0, -1, place[parent])[order], label[order])


@st.composite
def transitions(draw: st.DrawFn, forest: Forest, n_states: int) -> Transitions:
    """Transitions for a forest's labels, from even to nearly deterministic.

    Examples
    --------
    >>> from hypothesis import find
    >>> find(transitions(Forest([-1, 0], [0, 0]), 3), lambda _: True).child.shape
    (1, 3, 3)
    """
    concentration, rng = draw(st.sampled_from(_CONCENTRATIONS)), draw(generators())
    shapes = (forest.n_root_labels, n_states), (forest.n_child_labels, n_states, n_states)
    return Transitions(*(sample_dirichlet(np.full(shape, concentration), rng) for shape in shapes))


@st.composite
def evidence(draw: st.DrawFn, n_nodes: int, n_states: int) -> Array:
    """Tables (n_nodes, n_states) of log p(value | state), from flat to very sharp.

    Examples
    --------
    >>> from hypothesis import find
    >>> bool(find(evidence(4, 2), lambda _: True).any())
    False
    """
    sharpness: float = draw(st.sampled_from(_SHARPNESSES))
    return sharpness * draw(generators()).standard_normal((n_nodes, n_states))


@st.composite
def problems(
    draw: st.DrawFn, max_nodes: int = 30, max_states: int = 5
) -> tuple[Forest, Transitions, Array]:
    """A forest, with transitions and a table of evidence that fit it.

    Examples
    --------
    >>> from hypothesis import find
    >>> find(problems(), lambda _: True)[2].shape
    (1, 1)
    """
    forest, n_states = draw(forests(max_nodes)), draw(st.integers(1, max_states))
    return forest, draw(transitions(forest, n_states)), draw(evidence(len(forest), n_states))


@st.composite
def parameters(
    draw: st.DrawFn, emission: Emission, example: Array, max_states: int = 5
) -> Parameters:
    """The parameters of an emission that is bound to `example` (n, D).

    Each state is fitted to a few of its rows.

    Examples
    --------
    >>> from hypothesis import find
    >>> from hdphmt_core import resolve
    >>> emission = resolve(Emission, "zero-mean-gaussian").bind(np.eye(2))
    >>> find(parameters(emission, np.eye(2)), lambda _: True)["covariance"].shape
    (1, 2, 2)
    """
    n_states, each = draw(st.integers(1, max_states)), draw(st.integers(1, 4))
    rng, states = draw(generators()), np.arange(n_states).repeat(each)
    rows = example[rng.integers(len(example), size=len(states))]
    return emission.sample_parameters(rows, states, n_states, rng, None)


@st.composite
def values(
    draw: st.DrawFn,
    emission: Emission | None = None,
    parameters: Parameters | None = None,
    n_rows: int | None = None,
    n_columns: int = 2,
) -> Array:
    """Nodes' values: those that an emission simulates, or without one any from -1,000 to 1,000.

    Parameters
    ----------
    emission : Emission, optional
        A bound one.
    parameters : dict of ndarray
        The emission's.
    n_rows : int, optional
        By default, from 1 to 30.
    n_columns : int
        Without an emission.

    Returns
    -------
    strategy of ndarray of shape (n_rows, D)

    Examples
    --------
    >>> from hypothesis import find
    >>> find(values(), lambda _: True)
    array([[0., 0.]])
    """
    count = draw(st.integers(1, 30)) if n_rows is None else n_rows
    if emission is None:
        return draw(arrays(float, (count, n_columns), elements=st.floats(-1e3, 1e3)))
    if parameters is None:
        raise TypeError("an emission simulates values from its `parameters`. Give them too.")
    n_states = len(next(iter(parameters.values())))
    states = draw(arrays(np.int64, count, elements=st.integers(0, n_states - 1)))
    return emission.simulate(parameters, states, draw(generators()))


@st.composite
def pictures(
    draw: st.DrawFn, min_side: int = 16, max_side: int = 64, colour: bool = False, ndim: int = 2
) -> Array:
    """Pictures from 0 to 255 of any shape: flat, or with edges, or noisy.

    `ndim` is 1 for signals and 3 for volumes. `colour` adds a last axis of 3.

    Examples
    --------
    >>> from hypothesis import find
    >>> find(pictures(), lambda _: True).shape
    (16, 16)
    """
    sides = [draw(st.integers(min_side, max_side)) for _ in range(ndim)]
    blocks = draw(arrays(np.uint8, (3,) * (ndim + colour)))
    picture = blocks[np.ix_(*(np.arange(side) * 3 // side for side in sides))]
    noise = draw(st.sampled_from([0, 1, 50])) * draw(generators()).standard_normal(picture.shape)
    return np.asarray(np.clip(picture + noise, 0, 255))
