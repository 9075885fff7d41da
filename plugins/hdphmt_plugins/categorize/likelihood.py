"""The papers' classifier: a model for each category, and the likeliest wins (journal 4.3)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Dataset,
    Fit,
    Head,
    Inference,
    Observed,
    Problem,
    Rng,
    Scene,
    TreeModel,
    distribute,
    fitted,
    progress,
    run_chains,
    sample_trees,
    within,
    word_start,
)
from hdphmt_plugins.categorize.calibration import confusion_counts, fit_sharpness
from hdphmt_plugins.categorize.trees import posterior_means
from hdphmt_plugins.features.pictures import PICTURES_PER_TASK

# At most this share of a category is held out.
HELD_OUT_SHARE = 0.2
# Nodes are far from independent, so a lead of many nats is worth less than it seems, and the more
# so the longer it is. Log-odds are a multiple of the lead raised to one of these.
POWERS = (0.5, 0.7, 1.0)

# A category's nodes, by part of its pictures and then by tree, and its random stream.
_Job = tuple[list[list[Observed]], Rng]


@attrs.frozen(kw_only=True, eq=False)
class LikelihoodHead(Head):
    """Runs `sweeps` more of each tree's sampler on at most `max_nodes` nodes of each category.

    A category's chain continues from the model of all categories or, if `independent`, starts
    afresh as in the papers. Several trees are taken as independent given the category.
    `smooth` scores with posterior means in place of draws. About `held_out` pictures calibrate
    the probabilities, and join only one last sweep; with 0, the likelihoods are taken as they are.
    """

    name: ClassVar[str] = "likelihood"

    sweeps: int = attrs.field(default=4, validator=within(1))
    max_nodes: int = attrs.field(default=1_200_000, validator=within(1))
    independent: bool = False
    smooth: bool = True
    held_out: int = attrs.field(default=120, validator=within(0))
    models: tuple[tuple[Fit, ...], ...] = fitted(
        (), stored_as="models"
    )  # by category, then by tree
    sharpness: float = fitted(stored_as="sharpness")
    power: float = fitted(stored_as="power")
    confusion: Array | None = fitted(stored_as="confusion")  # of the held-out pictures

    def ignored_settings(self, use: str) -> dict[str, str]:
        reason = "each category's chain starts afresh, on head.max_nodes nodes."
        return dict.fromkeys(["/max_nodes", "/start"], reason) if self.independent else {}

    def fit(
        self, trees: Sequence[TreeModel], scenes: Sequence[Scene], categories: Array, rng: Rng
    ) -> Self:
        n_categories = int(categories.max()) + 1
        groups = [
            self._hold_out(
                rng.permutation(np.flatnonzero(categories == number)).tolist(), n_categories
            )
            for number in range(n_categories)
        ]

        def job(parts: list[list[int]], stream: Rng) -> _Job:
            each = self.max_nodes / sum(map(len, parts))
            samples = [
                sample_trees(trees, scenes, part, each * len(part), stream) for part in parts
            ]
            return samples, stream

        jobs = map(job, groups, rng.spawn(n_categories))
        learned = distribute(partial(self._learn_category, trees), jobs)
        early, final = zip(*progress(learned, "Categories", n_categories), strict=True)
        if not self.held_out:
            return attrs.evolve(self, models=final, sharpness=1.0, power=1.0)
        held_out = [index for parts in groups for index in parts[-1]]
        measure = _gaps(trees, early)
        rows = distribute(lambda index: measure(scenes[index]), held_out, PICTURES_PER_TASK)
        gaps = np.array(list(progress(rows, "Calibrating", len(held_out))))
        fits = {power: fit_sharpness(-(gaps**power), categories[held_out]) for power in POWERS}
        power = min(fits, key=lambda power: fits[power][1])
        confusion = confusion_counts(gaps.argmin(axis=1), categories[held_out], n_categories)
        confusion[[len(parts) == 1 for parts in groups]] = 0  # a lone picture was learned from
        return attrs.evolve(
            self, models=tuple(final), sharpness=fits[power][0], power=power, confusion=confusion
        )

    def scorer(self, trees: Sequence[TreeModel]) -> Callable[[Scene], Array]:
        measure = _gaps(trees, self.models)
        return lambda scene: -self.sharpness * measure(scene) ** self.power

    def trees_for(self, category: int, trees: Sequence[TreeModel]) -> Sequence[TreeModel]:
        pairs = zip(trees, self.models[category], strict=True)
        return [attrs.evolve(tree, fit=fit) for tree, fit in pairs]

    def held_out_confusion(self) -> Array | None:
        return self.confusion

    def _hold_out(self, members: list[int], n_categories: int) -> list[list[int]]:
        """The pictures to learn from first, then any held out. A lone picture serves as both."""
        if len(members) == 1 or not self.held_out:
            return [members]
        fair_share = -(-self.held_out // n_categories)
        count = max(1, min(fair_share, int(HELD_OUT_SHARE * len(members))))
        return [members[count:], members[:count]]

    def _learn_category(
        self, trees: Sequence[TreeModel], job: _Job
    ) -> tuple[tuple[Fit, ...], tuple[Fit, ...]]:
        samples, rng = job
        fits = [self._learn(tree, parts, rng) for tree, *parts in zip(trees, *samples, strict=True)]
        early, final = zip(*fits, strict=True)
        return early, final

    def _learn(self, tree: TreeModel, parts: Sequence[Observed], rng: Rng) -> tuple[Fit, Fit]:
        """The draws kept on the first part of the data, and each after one more sweep on all."""
        assert tree.fit is not None
        problem = Problem(Dataset(parts[:1]), tree.emission)
        start = word_start(tree, problem, rng) if self.independent else tree.fit.draws[-1]
        sampler = attrs.evolve(tree.sampler, sweeps=self.sweeps, burn_in=None)
        before = run_chains(sampler, problem, rng, start)
        if len(parts) == 1:
            return (self._for_scoring(before, tree),) * 2
        once = attrs.evolve(sampler, sweeps=1, n_chains=1, draws=1)
        whole = Problem(Dataset(parts), tree.emission)
        draws = [run_chains(once, whole, rng, draw).draws[-1] for draw in before.draws]
        after = attrs.evolve(before, draws=tuple(draws))
        return self._for_scoring(before, tree), self._for_scoring(after, tree)

    def _for_scoring(self, fit: Fit, tree: TreeModel) -> Fit:
        draws = (
            posterior_means(draw, tree.emission) if self.smooth else draw for draw in fit.draws
        )
        return attrs.evolve(fit, draws=tuple(attrs.evolve(draw, counts=None) for draw in draws))


def _gaps(trees: Sequence[TreeModel], models: Sequence[Sequence[Fit]]) -> Callable[[Scene], Array]:
    """A function from a scene to how far each category's log-likelihood is below the best, (C,)."""
    prepared = [
        [[Inference(tree.emission, draw) for draw in model[number].draws] for model in models]
        for number, tree in enumerate(trees)
    ]

    def measure(scene: Scene) -> Array:
        total = np.zeros(len(models))
        for tree, pyramid, by_category in zip(trees, scene, prepared, strict=True):
            data = Dataset([tree.topology.observe(pyramid)])
            for category, draws in enumerate(by_category):
                each = [sum(map(draw.log_likelihood, data.batches)) for draw in draws]
                total[category] += np.logaddexp.reduce(each) - np.log(len(each))
        gaps: Array = total.max() - total
        return gaps

    return measure
