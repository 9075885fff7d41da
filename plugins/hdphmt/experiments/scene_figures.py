"""What a category's model has learned, shown on pictures that it has not seen (journal 4.2)."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import hdphmt
from hdphmt._scenes import read_picture
from hdphmt_core import (
    Array,
    ConfigError,
    Dataset,
    Draw,
    FeatureTransform,
    Inference,
    InvertibleTransform,
    Rng,
    TreeModel,
    WordTransform,
    require,
    simulate_states,
    split_levels,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HISTOGRAM_PICTURES = 10


def check(features: FeatureTransform, figures: Sequence[str]) -> None:
    if "sampled-scenes" in figures:
        require(features, InvertibleTransform, "the figure 'sampled-scenes'")
    if (
        "pairwise-histograms" in figures
        and isinstance(features, WordTransform)
        and features.n_words
    ):
        raise ConfigError("the figure 'pairwise-histograms' needs coefficients, not words.")


def _last_draw(tree: TreeModel) -> Draw:
    assert tree.fit is not None
    return tree.fit.draws[-1]


def _most_likely(tree: TreeModel, levels: list[Array]) -> Array:
    data = Dataset([tree.topology.observe(levels)])
    return data.per_node(Inference(tree.emission, _last_draw(tree)).most_likely)


def _pairwise_histograms(tree: TreeModel, paths: Sequence[Path], rng: Rng) -> "Figure":
    draw = _last_draw(tree)
    real = [tree.features.forward(read_picture(path)) for path in paths[:HISTOGRAM_PICTURES]]
    simulated = []
    for levels in real:
        states = simulate_states(tree.topology.observe(levels).forest, draw.transitions, rng)
        simulated.append(split_levels(tree.emission.simulate(draw.parameters, states, rng), levels))
    figure: Figure = hdphmt.plots.pairwise_histograms({"pictures": real, "model": simulated})
    return figure


def _state_maps(tree: TreeModel, paths: Sequence[Path], rng: Rng) -> "Figure":
    picture = read_picture(paths[0])
    levels = tree.features.forward(picture)
    states, parameters = _most_likely(tree, levels), _last_draw(tree).parameters
    if "covariance" in parameters:
        states = np.linalg.slogdet(parameters["covariance"])[1].argsort().argsort()[states]
    figure: Figure = hdphmt.plots.state_maps(picture, split_levels(states, levels))
    return figure


def _sampled_scenes(tree: TreeModel, paths: Sequence[Path], rng: Rng) -> "Figure":
    features = require(tree.features, InvertibleTransform, "the figure 'sampled-scenes'")
    picture = read_picture(paths[0])
    levels = features.forward(picture)
    values = tree.emission.simulate(_last_draw(tree).parameters, _most_likely(tree, levels), rng)
    within_picture = np.s_[: picture.shape[0], : picture.shape[1]]
    low_pass = picture - features.inverse(levels)[within_picture]
    sampled = low_pass + features.inverse(split_levels(values, levels))[within_picture]
    shown = {
        "picture": picture,
        "its low-pass": low_pass,
        "details drawn given its states": sampled,
    }
    figure: Figure = hdphmt.plots.pictures(shown)
    return figure


FIGURES: dict[str, Callable[[TreeModel, Sequence[Path], Rng], "Figure"]] = {
    "pairwise-histograms": _pairwise_histograms,
    "state-maps": _state_maps,
    "sampled-scenes": _sampled_scenes,
}
