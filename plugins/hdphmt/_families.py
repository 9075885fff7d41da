"""A family for each column of a table, and the emission that joins them."""

import logging
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from hdphmt_core import (
    Array,
    ConfigError,
    ConjugateEmission,
    Emission,
    InputError,
    resolve,
    unknown,
)
from hdphmt_plugins.emissions.product import GeneralProduct, Product

Families: TypeAlias = str | Sequence[str | Emission] | Mapping[str, str | Emission] | None

# Between neighbouring rows, (a - b)^2 / (a + b) averages 1 for Poisson counts of one rate.
POISSON_DISPERSIONS = (0.5, 2.5)
# An angle's family matters only if this share of the values lies on each side of the wrap.
MIN_WRAP_SHARE = 0.01
# Where neighbours usually differ by this share of their sum, a Gaussian would reach below 0.
MIN_RELATIVE_CHANGE = 0.25
MIN_SKEWNESS = 1.0

logger = logging.getLogger("hdphmt")


def family_of(values: Array, parent: Array) -> str:
    """The family that suits one column (N,), by its support and its changes from row to row."""
    given = values[~np.isnan(values)]
    if not len(given) or np.ptp(given) == 0:
        return "gaussian"
    if np.isin(given, (0, 1)).all():
        return "bernoulli"
    if _wraps(given):
        return "von-mises"
    if given.min() < 0:
        return "gaussian"
    now, before = values[parent >= 0], values[parent[parent >= 0]]
    now, before = (now, before) if len(now) else (values[1:], values[:-1])
    changes, sums = (one[now + before > 0] for one in (np.abs(now - before), now + before))
    if not len(sums):
        return "gaussian"
    # Less the largest, which are the changes of state.
    dispersions = changes**2 / sums
    dispersion = dispersions.clip(max=np.quantile(dispersions, 0.9)).mean()
    least, most = POISSON_DISPERSIONS
    if (given == given.round()).all() and least < dispersion < most:
        return "poisson"
    is_skewed = np.mean((given - given.mean()) ** 3) > MIN_SKEWNESS * given.std() ** 3
    if is_skewed and np.median(changes / sums) > MIN_RELATIVE_CHANGE:
        return "gamma" if given.min() > 0 else "zero-inflated-gamma"
    return "gaussian"


def _wraps(given: Array) -> bool:
    for period in (2 * np.pi, 360):
        turns = given / period + (0.5 if given.min() < 0 else 0)
        is_near = (turns < 0.04).mean() > MIN_WRAP_SHARE < (turns > 0.96).mean()
        if is_near and turns.min() > -1e-3 and turns.max() < 1 + 1e-3:
            return True
    return False


def chosen_families(
    families: Families,
    names: Sequence[str],
    values: Array,
    parent: Array,
    words: Mapping[str, object],
    usual: Emission,
) -> list[Emission]:
    """One for each column. `usual` is the preset's: it stands for its own name, and unless it is
    the Gaussian it takes every column that is not given a family."""
    given: list[str | Emission]
    if isinstance(families, Mapping):
        for name in families.keys() - set(names):
            raise InputError(f"families: {unknown('column', str(name), names)}")
        given = [families.get(name, "auto") for name in names]
    elif families is None or isinstance(families, str):
        given = [families or usual] * len(names)
    elif isinstance(families, Sequence | np.ndarray):
        given = list(families)
    else:
        raise ConfigError(f'families must be "auto", a list or a dict, not {families!r}.')
    if len(given) != len(names):
        raise InputError(f"there are {len(given)} families for {len(names)} columns.")
    made, found = {usual.name: usual}, []
    for name, column, family in zip(names, values.T, given, strict=True):
        if family == "auto":
            family = usual.name if usual.name != "gaussian" else family_of(column, parent)
            family = "categorical" if name in words else family
        if family == "gamma" and (column == 0).any():  # as an animal's steps, when it rests
            logger.info("%s has zeros, which are given a probability of their own.", name)
            family = "zero-inflated-gamma"
        if isinstance(family, str):
            family = made.setdefault(family, made.get(family) or resolve(Emission, family))
        if name in words and family.name not in ("categorical", "bernoulli", "multinomial"):
            raise InputError(f"the column {name!r} holds words, so its family is 'categorical'.")
        found.append(family)
    return found


def joined(families: Sequence[Emission], is_censored: Array) -> Emission:
    """Columns of one family share a part, but a censored column has its own."""
    groups: dict[tuple[int, int], list[int]] = {}
    for at, family in enumerate(families):
        groups.setdefault((id(family), at if is_censored[at] else -1), []).append(at)
    parts = [families[own[0]] for own in groups.values()]
    if len(parts) == 1:
        return parts[0]
    kind = Product if all(isinstance(p, ConjugateEmission) for p in parts) else GeneralProduct
    return kind(parts=parts, columns=tuple(map(tuple, groups.values())))
