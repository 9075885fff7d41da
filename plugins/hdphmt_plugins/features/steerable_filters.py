"""pyrtools, which takes two seconds to import, and has no wheel for Linux on ARM."""

from importlib import import_module
from typing import Any

from hdphmt_core import ConfigError


def pyramids() -> Any:
    try:
        return import_module("pyrtools.pyramids")
    except ImportError as error:
        raise ConfigError(
            "steerable pyramids need pyrtools. `pip install pyrtools` builds it, with a C compiler."
        ) from error
