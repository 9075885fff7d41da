"""Names for the array types that cross interfaces. Docstrings give the shapes."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Rng: TypeAlias = np.random.Generator
# An emission's parameters by name. Every array has the state as its first axis.
Parameters: TypeAlias = dict[str, Array]
