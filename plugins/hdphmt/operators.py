"""The built-in operators, to pass to `Denoiser.restore` as `operator=`."""

from hdphmt_plugins.operators.convolution import Convolution, Subsampling
from hdphmt_plugins.operators.mask import Mask

__all__ = ["Convolution", "Mask", "Subsampling"]
