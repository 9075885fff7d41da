"""The built-in operators, to pass to `Denoiser.restore` as `operator=`."""

from hdphmt_plugins.restore.operators.convolution import Convolution, Subsampling
from hdphmt_plugins.restore.operators.mask import Mask

__all__ = ["Convolution", "Mask", "Subsampling"]
