"""A least-squares classifier, whose leave-one-out scores come free and so can calibrate it.

scikit-learn's would copy the vectors, which are most of the memory that training takes.
"""

import numpy as np

from hdphmt_core import Array


def fit_ridge(vectors: Array, categories: Array, penalty: float) -> tuple[Array, Array, Array]:
    """Regress each category's indicator on `vectors` (N, F), which are centred in place.

    Categories count equally, whatever their sizes. Returns the weights (C, F), the offsets (C,),
    and each picture's scores (N, C) under the fit that leaves it out.
    """
    from scipy.linalg import inv

    sizes = np.bincount(categories)
    centre = vectors.mean(axis=0)
    vectors -= centre
    system = (vectors @ vectors.T).astype(float)
    ridge = penalty * (float(np.trace(system)) / len(system) or 1.0)
    system[np.diag_indices_from(system)] += ridge * sizes[categories] / sizes.mean()
    inverse = inv(system, overwrite_a=True, check_finite=False)
    targets = (categories[:, None] == np.arange(len(sizes))).astype(float)
    # The offsets are not penalised, which confines the coefficients to sums of zero.
    constant = inverse.sum(axis=1)
    offset = constant @ targets / constant.sum()
    coefficients = inverse @ (targets - offset)
    leverage = np.diag(inverse) - constant**2 / constant.sum()
    weights = coefficients.T.astype(vectors.dtype) @ vectors
    return weights, offset - weights @ centre, targets - coefficients / leverage[:, None]
