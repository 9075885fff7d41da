"""The papers' emission for visual words, and for any other symbols."""

from collections.abc import Callable
from typing import ClassVar, Self

import attrs
import numpy as np
from scipy.special import gammaln

from hdphmt_core import (
    Array,
    CompiledPredictive,
    InputError,
    LogPredictive,
    Lookup,
    Parameters,
    Rng,
    Update,
    compiled,
    fitted,
    positive,
    sample_dirichlet,
    within,
)

MAX_WORDS = 100_000


@attrs.frozen(kw_only=True, eq=False)
class Multinomial(CompiledPredictive):
    """One word per node, from 0 to V - 1, whose `probabilities` (K, V) have a Dirichlet prior.

    V is `words`, or by default one more than the largest word bound. Statistics count the words.
    """

    name: ClassVar[str] = "multinomial"

    concentration: float = attrs.field(default=0.1, validator=positive)
    words: int | None = attrs.field(default=None, validator=within(1, MAX_WORDS))
    n_words: int = fitted()

    def bind(self, values: Array) -> Self:
        largest = int(_words(values, self.words or MAX_WORDS).max())
        return attrs.evolve(self, n_words=self.words or largest + 1)

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        table: Array = np.log(parameters["probabilities"].T[_words(values, self.n_words)])
        return table

    def evidence(self, parameters: Parameters) -> Callable[[Array], Lookup]:
        table = np.log(parameters["probabilities"].T.astype(np.float32, order="C"))
        return lambda values: Lookup(table, _words(values, self.n_words))

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        words = np.empty((len(states), 1), np.int64)
        for state in np.unique(states):
            row, members = parameters["probabilities"][state], states == state
            words[members, 0] = rng.choice(len(row), members.sum(), p=row / row.sum())
        return words

    def statistics(self, values: Array, weights: Array) -> Array:
        counts = np.zeros((self.n_words, weights.shape[1]))
        np.add.at(counts, _words(values, self.n_words), weights)
        return counts.T

    def hard_statistics(self, values: Array, states: Array, n_states: int) -> Array:
        cells = states.astype(np.int64) * self.n_words + _words(values, self.n_words)
        counts = np.bincount(cells, np.ones(len(cells)), n_states * self.n_words)
        return counts.reshape(n_states, self.n_words)

    def sample_posterior(self, statistics: Array, rng: Rng) -> Parameters:
        return {"probabilities": sample_dirichlet(statistics + self.concentration, rng)}

    def mean_parameters(self, statistics: Array) -> Parameters:
        total = statistics + self.concentration
        return {"probabilities": total / total.sum(axis=1, keepdims=True)}

    def log_marginal(self, statistics: Array) -> Array:
        prior, mass = self.concentration, self.concentration * self.n_words
        by_word = (gammaln(statistics + prior) - gammaln(prior)).sum(axis=1)
        marginal: Array = by_word + gammaln(mass) - gammaln(mass + statistics.sum(axis=1))
        return marginal

    def predictive_rows(self, statistics: Array) -> Array:
        """Each word's count with its prior, then their total."""
        counts = statistics + self.concentration
        return np.column_stack([counts, counts.sum(axis=1)])

    def predictive_kernels(self) -> tuple[Update, LogPredictive]:
        return word_update, word_log_predictive


@compiled
def word_update(row: Array, value: Array, sign: float) -> None:
    row[int(value[0])] += sign
    row[-1] += sign


@compiled
def word_log_predictive(rows: Array, value: Array, out: Array) -> None:
    for state in range(len(rows)):
        out[state] = np.log(rows[state, int(value[0])] / rows[state, -1])


def _words(values: Array, n_words: int) -> Array:
    if values.shape[1] != 1:
        raise InputError(
            f"the emission 'multinomial' takes one column of words, not {values.shape[1]} columns."
        )
    column = values[:, 0]
    valid = (column >= 0) & (column < n_words)
    if column.dtype.kind == "f":
        valid &= column == np.floor(column)
    if not valid.all():
        raise InputError(
            f"the emission 'multinomial' takes whole numbers from 0 to {n_words - 1}, "
            f"not {column[~valid][0]}. Its setting `words` fixes that range."
        )
    return column.astype(np.int64)
