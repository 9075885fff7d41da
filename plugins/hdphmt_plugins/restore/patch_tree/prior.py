"""What the patch tree knows about clean pictures."""

import attrs
import numpy as np

from hdphmt_core import Array, Parameters, Topology, Transitions, storable
from hdphmt_plugins.features.dct import AREA, N_SYMMETRIES, apply_symmetry, state_permutation
from hdphmt_plugins.features.patch_grid import N_LEVELS

# Added to the finest states' variances: that of rounding to whole grey levels. Tuning never sees
# noise so slight, and may leave directions with no variance, from which detail would be wiped.
ROUNDING_VARIANCE = 1 / 12


@storable("patch-tree-prior")
@attrs.frozen(eq=False, kw_only=True)
class PatchPrior:
    """B families of states, each in eight symmetries. A first axis of 3 is the level, finest first.

    `covariances` (3, B, 64, 64) of the DCT give the Wiener filters, and `evidence_covariances`
    the evidence, whose log is multiplied by `temperatures` (3,); the two differ only by tuning.
    Where patches overlap, a pixel's weight is the inverse of its posterior variance times
    exp(`log_variance_scales`) (3, B, 64). `fusion` (2, widths) weights the blurs through which a
    level corrects the next finer one. `calibration` maps posterior variances to observed errors.
    An emission whose parameters are not a `covariance` has them in `parameters`, for all levels.
    """

    transitions: Transitions
    covariances: Array
    evidence_covariances: Array
    temperatures: Array
    log_variance_scales: Array
    fusion: Array
    calibration: Array = attrs.Factory(lambda: np.zeros(6))
    parameters: Parameters | None = None

    @property
    def n_families(self) -> int:
        return int(self.covariances.shape[1])

    def family_parameters(self, level: int) -> tuple[Parameters, Parameters]:
        """As the emission takes them: those for the evidence, and those for the estimates."""
        if self.parameters is not None:
            return self.parameters, self.parameters
        rounding = ROUNDING_VARIANCE / 4**level * np.eye(AREA - 1)
        return (
            {"covariance": self.evidence_covariances[level, :, 1:, 1:] + rounding},
            {"covariance": self.covariances[level, :, 1:, 1:] + rounding},
        )


def sum_over_symmetries(topology: Topology, root: Array, child: Array) -> tuple[Array, Array]:
    """Add up arrays shaped as the transitions over the eight ways to turn the picture."""
    sides = [2**depth for depth in range(N_LEVELS)]
    tree = topology.build(tuple((side, side) for side in sides))
    grids = np.split(np.arange(len(tree)), np.cumsum(np.square(sides))[:-1])
    is_root = tree.parent < 0
    root_sum, child_sum = np.zeros_like(root), np.zeros_like(child)
    for symmetry in range(N_SYMMETRIES):
        states = state_permutation(symmetry, root.shape[1] // N_SYMMETRIES)
        came_from = np.concatenate(
            [
                apply_symmetry(nodes.reshape(side, side), symmetry).ravel()
                for nodes, side in zip(grids, sides, strict=True)
            ]
        )
        root_labels, child_labels = np.arange(len(root)), np.arange(len(child))
        root_labels[tree.label[came_from][is_root]] = tree.label[is_root]
        child_labels[tree.label[came_from][~is_root]] = tree.label[~is_root]
        root_sum += root[root_labels][:, states]
        child_sum += child[child_labels].take(states, axis=1).take(states, axis=2)
    return root_sum, child_sum
