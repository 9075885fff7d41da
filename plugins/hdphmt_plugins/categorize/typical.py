"""How far some statistics are from those of the training pictures.

Likelihood alone cannot tell: a blank picture is likelier than any real one. What is unlike the
training set is what is atypical, in either direction.
"""

from typing import Self

import attrs
import numpy as np

from hdphmt_core import Array, storable


@storable("typical")
@attrs.frozen(eq=False)
class Typical:
    """Gaussians with one covariance: a `whitener` (F, F), and the groups' `centres` (G, F)."""

    centres: Array
    whitener: Array

    @classmethod
    def fit(cls, rows: Array, groups: Array, shrinkage: float, floor: float) -> Self:
        """Each variance grows by the share `shrinkage`, and by the square of `floor`."""
        centres = np.array([rows[groups == group].mean(axis=0) for group in np.unique(groups)])
        residuals = rows - centres[np.unique(groups, return_inverse=True)[1]]
        covariance = residuals.T.astype(float) @ residuals / max(len(rows) - len(centres), 1)
        covariance += np.diag(shrinkage * np.diag(covariance) + floor**2)
        return cls(centres, np.linalg.inv(np.linalg.cholesky(covariance)).T)

    def distance(self, rows: Array) -> Array:
        """Mahalanobis distances of `rows` (..., F) to the nearest centre; a typical one is 1."""
        each = [np.square((rows - centre) @ self.whitener).mean(-1) for centre in self.centres]
        distances: Array = np.sqrt(np.min(each, axis=0))
        return distances
