"""The one family of expected failures."""

from collections.abc import Iterable
from difflib import get_close_matches


class Error(Exception):
    """An expected failure, whose message gives the cause and the remedy."""


class InputError(Error, ValueError):
    """A bad argument, array or file."""


class ConfigError(InputError):
    """A bad preset, experiment or setting, or parts that cannot work together."""


class ModelFileError(InputError):
    """A model file that cannot be opened, or is not the kind of model wanted."""


class PluginError(Error):
    """A plugin that cannot be registered, or that breaks its contract."""


def unknown(what: str, name: object, choices: Iterable[str]) -> str:
    """Word the refusal of `name`, with the nearest valid choice.

    Parameters
    ----------
    what : str
        The kind of thing, such as "column".
    name : str
        What was asked for.
    choices : iterable of str
        What there is.

    Returns
    -------
    str
        A sentence for an error.
    """
    valid = sorted(choices)
    nearest = get_close_matches(str(name), valid, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"unknown {what} {name!r}.{hint} Choices: {', '.join(valid) or 'none'}."
