"""Slow, plain NumPy twins of everything compiled, written to be read beside the journal paper.

A function here that has the name of a compiled kernel replaces it under `backend="reference"`.
"""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
