"""What the patch tree knows about clean pictures."""

import attrs
import numpy as np

from hdphmt_core import Array, Topology, Transitions, storable
from hdphmt_plugins.patches.basis import N_SYMMETRIES, turn_states, turned
from hdphmt_plugins.patches.pyramid import N_LEVELS


@storable("patch-prior")
@attrs.frozen(eq=False, kw_only=True)
class PatchPrior:
    """B families of states, each in eight symmetries. A first axis of 3 is the level, finest first.

    `covariances` (3, B, 64, 64) of the cosines give the Wiener filters, and `evidence_covariances`
    the evidence, whose log is multiplied by `temperatures` (3,); the two differ only by tuning.
    Where patches overlap, a pixel's weight is the inverse of its posterior variance times
    exp(`log_distrust`) (3, B, 64). `fusion` (2, widths) weights the blurs through which a level
    corrects the next finer one. `calibration` maps posterior variances to observed errors.
    """

    transitions: Transitions
    covariances: Array
    evidence_covariances: Array
    temperatures: Array
    log_distrust: Array
    fusion: Array
    calibration: Array = attrs.Factory(lambda: np.zeros(6))

    @property
    def n_families(self) -> int:
        return int(self.covariances.shape[1])


def sum_over_symmetries(topology: Topology, root: Array, child: Array) -> tuple[Array, Array]:
    """Add up arrays shaped as the transitions over the eight ways to turn the picture."""
    sides = [2**depth for depth in range(N_LEVELS)]
    tree = topology.build(tuple((side, side) for side in sides))
    grids = np.split(np.arange(len(tree)), np.cumsum(np.square(sides))[:-1])
    is_root = tree.parent < 0
    root_sum, child_sum = np.zeros_like(root), np.zeros_like(child)
    for symmetry in range(N_SYMMETRIES):
        states = turn_states(symmetry, root.shape[1] // N_SYMMETRIES)
        came_from = np.concatenate(
            [
                turned(nodes.reshape(side, side), symmetry).ravel()
                for nodes, side in zip(grids, sides, strict=True)
            ]
        )
        root_labels, child_labels = np.arange(len(root)), np.arange(len(child))
        root_labels[tree.label[came_from][is_root]] = tree.label[is_root]
        child_labels[tree.label[came_from][~is_root]] = tree.label[~is_root]
        root_sum += root[root_labels][:, states]
        child_sum += child[child_labels].take(states, axis=1).take(states, axis=2)
    return root_sum, child_sum
