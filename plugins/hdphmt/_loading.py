"""`hdphmt.load`."""

import os
from typing import Any

import hdphmt
from hdphmt_core import load_model
from hdphmt_core.errors import ModelFileError

_ESTIMATORS = {"denoiser": "Denoiser", "categorizer": "Categorizer", "segmenter": "HDPHMT"}


def load(path: str | os.PathLike[str]) -> Any:
    """Open the `Denoiser`, `Categorizer` or `HDPHMT` that its `save` wrote to `path`."""
    return load_as(path, None)


def load_as(path: str | os.PathLike[str], wanted: str | None) -> Any:
    """`load`, refusing a file that is not of the `wanted` kind."""
    kind, content = load_model(path, wanted)
    if kind not in _ESTIMATORS:
        raise ModelFileError(f"{path} holds a {kind}, not a finished model.")
    return getattr(hdphmt, _ESTIMATORS[kind])._from_stored(content)
