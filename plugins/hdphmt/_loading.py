"""`hdphmt.load`, and the parts of what is loaded."""

import os
from collections.abc import Iterator
from typing import Any

import attrs

import hdphmt
from hdphmt_core import Fit, load_model
from hdphmt_core.errors import ModelFileError
from hdphmt_core.interfaces.part import Part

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


def records_in(content: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """Every part and fit inside a model file's content, with its dotted place."""
    if isinstance(content, Part | Fit):
        yield place, content
    if isinstance(content, dict):
        members = content
    elif isinstance(content, tuple):
        members = dict(enumerate(content))
    elif attrs.has(type(content)) and not isinstance(content, Fit):
        members = attrs.asdict(content, recurse=False)
    else:
        return
    for key, member in members.items():
        yield from records_in(member, f"{place}.{key}".lstrip("."))
