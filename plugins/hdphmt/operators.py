"""The built-in operators, to pass to `Denoiser.restore` as `operator=`."""

from hdphmt_plugins.restore.operators import Convolution, Mask, Subsampling

__all__ = ["Convolution", "Mask", "Subsampling"]
