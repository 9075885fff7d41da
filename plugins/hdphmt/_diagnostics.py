"""What every estimator that runs chains shows of them."""

import numpy as np
import pandas as pd

from hdphmt_core import Array, Draw, Fit


class ShowsChains:
    """For an estimator whose `_fit` is its chains' result."""

    @property
    def _fit(self) -> Fit:
        raise NotImplementedError

    @property
    def draws_(self) -> tuple[Draw, ...]:
        """The kept draws, chain after chain."""
        return self._fit.draws

    @property
    def trace_(self) -> dict[str, Array]:
        """Each traced quantity, (chains, sweeps), with the burn-in."""
        return self._fit.trace

    @property
    def diagnostics_(self) -> dict[str, dict[str, float]]:
        """`r_hat` (of two chains or more) and `ess` of each traced quantity after burn-in."""
        return self._fit.diagnostics()

    @property
    def n_states_posterior_(self) -> pd.Series:
        """The probability of each number of states that hold a node, however few."""
        numbers, counts = np.unique(self._fit.settled("n_states"), return_counts=True)
        index = pd.Index(numbers.astype(int), name="n_states")
        return pd.Series(counts / counts.sum(), index, name="probability")
