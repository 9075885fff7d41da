"""Student's t for wavelet coefficients: a Gaussian scale mixture (Wainwright and Simoncelli 2000).

It has no conjugate prior and no closed form under noise, so it denoises through the fallback.
"""

from typing import ClassVar, Self

import attrs
import numpy as np
from scipy.special import gammaln

from hdphmt_core import Array, Emission, Parameters, Rng, fitted, positive, within
from hdphmt_plugins.emissions.zero_mean_gaussian import ZeroMeanGaussian


@attrs.frozen(kw_only=True, eq=False)
class ZeroMeanStudent(Emission):
    """Multivariate t with `tail_index` degrees of freedom, and a `scale_matrix` (K, D, D).

    `degrees_of_freedom` and `scale` set that matrix's prior, as for "zero-mean-gaussian".
    """

    name: ClassVar[str] = "zero-mean-student"

    tail_index: float = attrs.field(default=8.0, validator=within(1, 1000))
    degrees_of_freedom: float | None = attrs.field(default=None, validator=positive)
    scale: float | None = attrs.field(default=None, validator=positive)
    gaussian: ZeroMeanGaussian = fitted()  # of a value, given its precision

    def bind(self, values: Array) -> Self:
        gaussian = ZeroMeanGaussian(degrees_of_freedom=self.degrees_of_freedom, scale=self.scale)
        return attrs.evolve(self, gaussian=gaussian.bind(values))

    def initial_parameters(self, values: Array, n_states: int, rng: Rng) -> Parameters:
        start = self.gaussian.initial_parameters(values, n_states, rng)
        return {"scale_matrix": start["covariance"]}

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        tail, dimension = self.tail_index, values.shape[1]
        whiteners = _whiteners(parameters)
        peak = gammaln((tail + dimension) / 2) - gammaln(tail / 2)
        peak += np.linalg.slogdet(whiteners)[1] - dimension / 2 * np.log(np.pi * tail)
        distances = np.column_stack([np.square(values @ each.T).sum(axis=1) for each in whiteners])
        table: Array = peak - (tail + dimension) / 2 * np.log1p(distances / tail)
        return table

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        values = self.gaussian.simulate({"covariance": parameters["scale_matrix"]}, states, rng)
        precisions = rng.chisquare(self.tail_index, len(states)) / self.tail_index
        return values / np.sqrt(precisions)[:, None]

    def sample_parameters(
        self, values: Array, states: Array, n_states: int, rng: Rng, current: Parameters | None
    ) -> Parameters:
        """A Gibbs step through each value's latent precision."""
        if current is not None:
            white = np.einsum("nij,nj->ni", _whiteners(current)[states], values)
            squares = rng.chisquare(self.tail_index + values.shape[1], len(values))
            precisions = squares / (self.tail_index + np.square(white).sum(axis=1))
            values = values * np.sqrt(precisions)[:, None]
        drawn = self.gaussian.sample_parameters(values, states, n_states, rng, None)
        return {"scale_matrix": drawn["covariance"]}


def _whiteners(parameters: Parameters) -> Array:
    return np.linalg.inv(np.linalg.cholesky(parameters["scale_matrix"]))
