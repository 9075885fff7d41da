"""`hdphmt.load`."""

import os
from typing import Any

import hdphmt
from hdphmt_core import load_model
from hdphmt_core.errors import ModelFileError

_ESTIMATORS = {
    "denoiser": "Denoiser",
    "categorizer": "Categorizer",
    "segmenter": "HDPHMT",
    "image-model": "ImageModel",
}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that was saved.

    Parameters
    ----------
    path : str or path
        A file from any release's `save`, or from `hdphmt train`.

    Returns
    -------
    Denoiser, Categorizer, HDPHMT or ImageModel
        Whichever the file holds.

    Examples
    --------
    >>> import hdphmt
    >>> hdphmt.Denoiser("haar").save("model.npz")
    >>> type(hdphmt.load("model.npz")).__name__
    'Denoiser'
    """
    return load_as(path, None)


def load_as(path: str | os.PathLike[str], wanted: str | None) -> Any:
    """`load`, refusing a file that is not of the `wanted` kind."""
    kind, content = load_model(path, wanted)
    if kind not in _ESTIMATORS:
        raise ModelFileError(f"{path} holds a {kind}, not a finished model.")
    return getattr(hdphmt, _ESTIMATORS[kind])._from_stored(content)
