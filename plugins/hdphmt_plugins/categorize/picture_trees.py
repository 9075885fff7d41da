"""Learning trees from many pictures, as the categorizer and the image model both do."""

from collections.abc import Sequence

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConfigError,
    Dataset,
    FeatureTransform,
    InputError,
    Problem,
    Rng,
    Scene,
    TreeModel,
    WordTransform,
    run_chains,
    sample_trees,
    word_start,
)
from hdphmt_plugins.features.pictures import view

# Trees are drawn from at most this many pictures, since each must be transformed.
MAX_PICTURES = 300
IGNORED_WHEN_CLEAN = {"sampler.clean_rounds": "only a denoiser samples on noisy pictures."}


def check_tree(tree: TreeModel) -> None:
    """Refuse an emission that cannot take its tree's features, by a trial on one picture."""
    rng = np.random.default_rng(0)
    values = _vocabulary(tree.features)
    if values is None:
        picture = view(tree.features, rng.random((256, 256, 3)))
        values = tree.topology.observe(tree.features.fit([picture], rng).forward(picture)).values
    try:
        tree.emission.bind(values)
    except InputError as error:
        raise ConfigError(
            f"the features {tree.features.name!r} do not suit the emission: {error}"
        ) from error


def learn_trees(
    trees: Sequence[TreeModel], scenes: Sequence[Scene], max_nodes: int, rng: Rng
) -> tuple[TreeModel, ...]:
    """Each tree, fitted to about `max_nodes` nodes of the scenes."""
    chosen = rng.permutation(len(scenes))[:MAX_PICTURES].tolist()
    pairs = zip(trees, sample_trees(trees, scenes, chosen, max_nodes, rng), strict=True)
    return tuple(_learn(tree, Dataset([sample]), rng) for tree, sample in pairs)


def _vocabulary(features: FeatureTransform) -> Array | None:
    """Every word, (V, 1), if the features give words."""
    if isinstance(features, WordTransform) and features.n_words:
        return np.arange(features.n_words)[:, None]
    return None


def _learn(tree: TreeModel, data: Dataset, rng: Rng) -> TreeModel:
    # A sample may lack a word that later pictures have.
    vocabulary = _vocabulary(tree.features)
    emission = tree.emission.bind(data.some_values(rng) if vocabulary is None else vocabulary)
    problem = Problem(data, emission)
    fit = run_chains(tree.sampler, problem, rng, word_start(tree, problem, rng))
    return attrs.evolve(tree, emission=emission, fit=fit)
