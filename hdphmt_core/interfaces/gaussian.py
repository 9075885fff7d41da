"""The capability of an emission whose states are zero-mean Gaussians."""

from abc import abstractmethod

from hdphmt_core.arrays import Array, Parameters
from hdphmt_core.interfaces.emission import NoisyEmission


class WienerEmission(NoisyEmission):
    """A noisy family whose evidence and estimates follow from one covariance for each state.

    A stage may then use compiled Wiener filters in place of `noisy_evidence` and `clean_moments`.
    A subclass that overrides either of those, and not `state_covariances`, loses the capability.

    Examples
    --------
    >>> from hdphmt_core import Emission, WienerEmission, resolve
    >>> WienerEmission.holds_for(resolve(Emission, "zero-mean-gaussian"))
    True
    """

    @abstractmethod
    def state_covariances(self, parameters: Parameters) -> Array:
        """The covariance of a clean value in each state, (K, D, D)."""

    @staticmethod
    def holds_for(emission: object) -> bool:
        """Whether `emission` has the capability, with nothing overridden that it stands for."""
        for family in type(emission).__mro__:
            if "state_covariances" in vars(family):
                return isinstance(emission, WienerEmission)
            if vars(family).keys() & {"noisy_evidence", "clean_moments"}:
                break
        return False
