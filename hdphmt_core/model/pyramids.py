"""Learning one tree from the pyramids of many pictures, in bounded time and memory."""

from collections.abc import Sequence

import numpy as np

from hdphmt_core.arrays import Array, Rng
from hdphmt_core.interfaces.head import Scene, WordTransform
from hdphmt_core.interfaces.sampler import Problem
from hdphmt_core.interfaces.stage import TreeModel
from hdphmt_core.model.data import Observed
from hdphmt_core.model.records import Draw
from hdphmt_core.runtime.execution import distribute


def sample_trees(
    trees: Sequence[TreeModel],
    scenes: Sequence[Scene],
    indices: Sequence[int],
    max_nodes: float,
    rng: Rng,
) -> list[Observed]:
    """Take random whole trees from some scenes, for each of several models.

    Parameters
    ----------
    trees : sequence of TreeModel
        The models.
    scenes : sequence of Scene
        The pictures' features.
    indices : sequence of int
        Which scenes to take from.
    max_nodes : int
        About how many nodes to take for each model.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    list of Observed
        One for each model.
    """

    def some(job: tuple[int, Rng]) -> list[Observed]:
        index, stream = job
        pieces = []
        for tree, pyramid in zip(trees, scenes[index], strict=True):
            whole = tree.topology.observe(pyramid)
            # One scene is kept whole, so that every label of the forest occurs.
            share = 1 if index == indices[0] else max_nodes / len(indices) / len(whole.forest)
            n_trees = np.count_nonzero(whole.forest.parent < 0)
            pieces.append(whole.random_trees(int(np.ceil(share * n_trees)), stream))
        return pieces

    by_scene = distribute(some, zip(indices, rng.spawn(len(indices)), strict=True), chunk=8)
    # One forest, so that the batches are full however small the pieces.
    return [Observed.joined(pieces) for pieces in zip(*by_scene, strict=True)]


def word_start(tree: TreeModel, problem: Problem, rng: Rng) -> Draw | None:
    """Make a start that gives each state a run of similar words.

    From a random start, a chain does not find out in reasonable time which words are alike.

    Parameters
    ----------
    tree : TreeModel
        The model.
    problem : Problem
        What it learns from.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    Draw or None
        None if the values are not words.
    """
    if not (isinstance(tree.features, WordTransform) and tree.features.n_words):
        return None
    words: Array = np.sort(problem.data.some_values(rng), axis=0)
    n_states = tree.sampler.max_states
    states = np.arange(len(words)) * n_states // len(words)
    parameters = problem.emission.sample_parameters(words, states, n_states, rng, None)
    return tree.sampler.first_draw(problem, rng, parameters)
