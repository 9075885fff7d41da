"""Learn a patch prior from clean pictures, with the model's own emission and sampler."""

from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConjugateEmission,
    Counts,
    Dataset,
    Fit,
    Franchise,
    Inference,
    Observed,
    Parameters,
    Problem,
    Rng,
    Transitions,
    TreeModel,
    parallel_map,
    require,
    run_chains,
)
from hdphmt_plugins.features.dct import AREA, EVIDENCE_MASK, N_SYMMETRIES, SIDE, SYMMETRY_MATRICES
from hdphmt_plugins.features.patch_grid import N_LEVELS, pad_to_one_tree
from hdphmt_plugins.restore.patch_tree.prior import PatchPrior, sum_over_symmetries

CROP_SIDE = 160
# Crops cover the pictures this many times over, up to a number that suffices for 256 states.
COVERAGE = 10
MAX_CROPS = 1200
# Each crop's contrast is scaled by a factor from this range, since a picture's own is uncertain.
CONTRAST_RANGE = (0.65, 1.15)
# The rarest family gives way to one that is this wide in every direction, and this rare. It lets
# hot pixels and bright spots through, where the states of photographs would smear them.
OUTLIER_DEVIATION = 500.0
OUTLIER_PROBABILITY = 1e-6

# Where tuning starts, and what an untuned prior keeps. Coarse patches cover the same pixels as
# fine ones, so their evidence is tempered. A patch is trusted less towards its border.
TEMPERATURES = (1.0, 0.35, 0.3)
FUSION = ((0.1, 0.8, 0.0), (0.1, 0.4, 0.45))
WINDOW_WIDTH = 2.0


def random_crops(pictures: Sequence[Array], count: int, rng: Rng) -> Iterator[Array]:
    """Crops from all over the pictures. Their sides halve evenly at every level."""
    areas = np.array([picture.size for picture in pictures])
    for chosen in rng.choice(len(pictures), count, p=areas / areas.sum()):
        picture = pictures[chosen]
        if min(picture.shape) < CROP_SIDE:
            picture = pad_to_one_tree(picture)
        height, width = (min(side, CROP_SIDE) // 4 * 4 for side in picture.shape)
        top, left = rng.integers(np.subtract(picture.shape, (height, width)) + 1)
        yield picture[top : top + height, left : left + width] * rng.uniform(*CONTRAST_RANGE)


def learn_prior(
    model: TreeModel, pictures: Sequence[Array], rng: Rng
) -> tuple[PatchPrior, TreeModel]:
    """Find the states on trees that have contrast, then count them on all trees, without dither.

    The model's fit is a summary to look at, with one state for each family.
    """
    n_crops = min(MAX_CROPS, 1 + COVERAGE * sum(p.size for p in pictures) // CROP_SIDE**2)
    crops = random_crops(pictures, n_crops, rng)
    clean = [model.topology.observe(model.features.forward(crop)) for crop in crops]
    dithered = [
        attrs.evolve(o, values=o.values + DITHER * rng.standard_normal(o.values.shape, np.float32))
        for o in clean
    ]
    data = Dataset(_favour_contrast(dithered, rng))
    family = model.emission.bind(data.some_values(rng))
    emission = Symmetric(family=require(family, ConjugateEmission, "a patch tree"))
    fit = run_chains(model.sampler, Problem(data, emission), rng)
    draw = fit.draws[-1]
    inference = Inference(emission, draw)

    def count(pair: tuple[Observed, Observed]) -> Counts:
        # A crop is smaller than a batch.
        (truth,), (seen,) = (Dataset([observed]).batches for observed in pair)
        found = inference.marginals(seen, counts=True)
        assert found.root_counts is not None and found.child_counts is not None
        statistics = emission.statistics(truth.values, found.probabilities)
        return Counts(found.root_counts, found.child_counts, statistics)

    counted = parallel_map(count, zip(clean, dithered, strict=True))
    counts = sum(counted, next(counted))
    parameters = emission.family.mean_parameters(family_statistics(counts.statistics))
    root, child = sum_over_symmetries(model.topology, counts.root, counts.child)
    weights = draw.state_weights.reshape(N_SYMMETRIES, -1).mean(axis=0)
    franchise = Franchise(np.tile(weights, N_SYMMETRIES), draw.alpha, draw.gamma)
    transitions = franchise.mean_transitions(Counts(root, child, counts.statistics))
    rarest = int(counts.occupancy.reshape(N_SYMMETRIES, -1).sum(axis=0).argmin())
    summary = attrs.evolve(
        draw,
        transitions=_between_families(transitions),
        parameters={name: values.astype(np.float32) for name, values in parameters.items()},
        state_weights=weights * N_SYMMETRIES,
        counts=None,
    )
    learned = attrs.evolve(model, emission=family, fit=Fit((summary,), fit.trace))
    return _untuned_prior(parameters, transitions, rarest), learned


def _between_families(transitions: Transitions) -> Transitions:
    """From an upright state of each family to any state of each."""
    n_families = transitions.n_states // N_SYMMETRIES
    parts = transitions.root, transitions.child[:, :n_families]
    return Transitions(*(np.sum(np.split(part, N_SYMMETRIES, axis=-1), axis=0) for part in parts))


def _untuned_prior(parameters: Parameters, transitions: Transitions, outlier: int) -> PatchPrior:
    n_families = transitions.n_states // N_SYMMETRIES
    full = np.zeros((n_families, AREA, AREA), np.float32)
    rows = [transitions.root.astype(np.float32), transitions.child.astype(np.float32)]
    if is_covariance(parameters):
        full[:, 1:, 1:] = parameters["covariance"]
        full[outlier, 1:, 1:] = OUTLIER_DEVIATION**2 * np.eye(AREA - 1)
        for part in rows:
            part[..., outlier::n_families] = OUTLIER_PROBABILITY
            part /= part.sum(axis=-1, keepdims=True)
    squares = (np.arange(SIDE) - (SIDE - 1) / 2) ** 2 / (2 * WINDOW_WIDTH**2)
    variance_scales = np.add.outer(squares, squares).astype(np.float32).ravel()
    return PatchPrior(
        transitions=Transitions(*rows),
        covariances=np.tile(full, (N_LEVELS, 1, 1, 1)),
        evidence_covariances=np.tile(full * EVIDENCE_MASK, (N_LEVELS, 1, 1, 1)),
        temperatures=np.array(TEMPERATURES),
        log_variance_scales=np.tile(variance_scales, (N_LEVELS, n_families, 1)),
        fusion=np.array(FUSION),
        parameters=None if is_covariance(parameters) else parameters,
    )


def _favour_contrast(observed: Sequence[Observed], rng: Rng) -> Iterator[Observed]:
    """Keep each tree with a chance in proportion to its contrast, which is where errors lie."""
    contrasts = []
    for item in observed:
        tree = item.forest.ancestry()[0]
        contrasts.append(
            np.sqrt(np.bincount(tree, (item.values**2).sum(axis=1)) / np.bincount(tree))
        )
    high = np.quantile(np.concatenate(contrasts), 0.9)
    for item, contrast in zip(observed, contrasts, strict=True):
        kept = np.flatnonzero(high * rng.random(len(contrast)) <= contrast)
        if kept.size:
            forest, rows = item.forest.subforest(kept)
            yield Observed(forest, item.values[rows], item.group[rows])


# States are told apart through noise of this deviation, in grey levels, so that none is spent on
# differences that any real noise would hide.
DITHER = 5.0
# A new family starts from this share of the patches: those most like one random patch.
SEED_SHARE = 0.01


@attrs.frozen(kw_only=True, eq=False)
class Symmetric(ConjugateEmission):
    """Ties the states of `family` in eights, one for each way to turn a patch.

    Parameters are those of the B families. Each state's statistics are its family's.
    """

    family: ConjugateEmission

    @property
    def name(self) -> str:  # type: ignore[override]  # not a constant, so not offered as a plugin
        return f"symmetric {self.family.name}"

    def evidence(self, parameters: Parameters) -> Callable[[Array], Array]:
        upright = self.family.evidence(parameters)
        return lambda values: np.hstack([np.asarray(upright(view)) for view in _upright(values)])

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        return self.evidence(parameters)(values)

    def statistics(self, values: Array, weights: Array) -> Array:
        """Gives each value wholly to its likeliest state: in 63 dimensions little is lost."""
        return self.hard_statistics(values, weights.argmax(axis=1), weights.shape[1])

    def hard_statistics(self, values: Array, states: Array, n_states: int) -> Array:
        n_families = n_states // N_SYMMETRIES
        symmetries, families = np.divmod(states, n_families)
        upright = np.array(_upright(values))[symmetries, np.arange(len(values))]
        return np.tile(
            self.family.hard_statistics(upright, families, n_families), (N_SYMMETRIES, 1)
        )

    def sample_posterior(self, statistics: Array, rng: Rng) -> Parameters:
        return self.family.sample_posterior(family_statistics(statistics), rng)

    def mean_parameters(self, statistics: Array) -> Parameters:
        """No variance is under the dither's. A family with few patches would else lose them all."""
        parameters = self.family.mean_parameters(family_statistics(statistics))
        if not is_covariance(parameters):
            return parameters
        variances, axes = np.linalg.eigh(parameters["covariance"])
        return {"covariance": (axes * np.maximum(variances, DITHER**2)[:, None]) @ axes.mT}

    def log_marginal(self, statistics: Array) -> Array:
        shared = self.family.log_marginal(family_statistics(statistics)) / N_SYMMETRIES
        return np.tile(shared, N_SYMMETRIES)

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        symmetries, families = np.divmod(states, len(next(iter(parameters.values()))))
        upright = self.family.simulate(parameters, families, rng)
        turned: Array = np.einsum("nij,nj->ni", SYMMETRY_MATRICES[symmetries, 1:, 1:], upright)
        return turned

    def initial_parameters(self, values: Array, n_states: int, rng: Rng) -> Parameters:
        """Seed the families over the range of contrast, more of them where it is high."""
        lengths = np.linalg.norm(values, axis=1) + np.finfo(np.float32).eps
        n_families = n_states // N_SYMMETRIES
        ranks = np.sqrt((np.arange(n_families) + rng.random(n_families)) / n_families) * len(values)
        seeds = np.argsort(lengths)[ranks.astype(int)]
        likeness = np.abs(values @ values[seeds].T) / np.outer(lengths, lengths[seeds])
        likeness -= np.abs(np.log(lengths[:, None] / lengths[seeds]))
        members = likeness >= np.quantile(likeness, 1 - SEED_SHARE, axis=0)
        statistics = [
            self.family.hard_statistics(values[chosen], np.zeros(chosen.sum(), int), 1)
            for chosen in members.T
        ]
        return self.mean_parameters(np.vstack(statistics * N_SYMMETRIES))


def _upright(values: Array) -> list[Array]:
    """DCT coefficients (n, 63) with each symmetry undone."""
    return [values @ turn[1:, 1:] for turn in SYMMETRY_MATRICES]


def is_covariance(parameters: Parameters) -> bool:
    """Whether they are one full covariance for each family, which a prior can widen and tune."""
    return list(parameters) == ["covariance"] and parameters["covariance"].ndim == 3


def family_statistics(statistics: Array) -> Array:
    return statistics[: len(statistics) // N_SYMMETRIES]
