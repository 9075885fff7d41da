"""The one way that code is compiled, and its cache on disk, which never stops a command.

numba watches only a kernel's own file, although it compiles in the helpers and the constants that
the kernel takes from other modules. This cache notices them all.
"""

import hashlib
import logging
import pickle
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.types import unliteral

Function = TypeVar("Function", bound=Callable[..., Any])

# All of fastmath but "ninf": evidence of minus infinity is legal. NaN is refused before a kernel.
_FASTMATH = ("nnan", "nsz", "arcp", "contract", "reassoc")


def jit(function: Function, signature: Any = None) -> Function:
    """Compile a serial function that releases the GIL. It may assume that no value is NaN.

    With a numba `signature`, it is compiled at once and for those types alone.
    """
    dispatcher = numba.njit(nogil=True, fastmath=set(_FASTMATH), error_model="numpy")(function)
    if dispatcher is function:  # NUMBA_DISABLE_JIT
        return function
    # Called from a kernel, it would be compiled again for each constant argument.
    typing = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, named: typing(list(map(unliteral, kinds)), named)
    with suppress(RuntimeError):  # numba found nowhere to write its cache
        dispatcher._cache = KernelCache(function, " ".join(_FASTMATH))
    if signature is not None:
        dispatcher.compile(signature)
        dispatcher.disable_compile()
    return cast(Function, dispatcher)


class _Notice(event.Listener):  # type: ignore[misc]
    """Explains the wait the first time that one of our kernels is not in numba's cache."""

    given = False

    def on_start(self, started: Any) -> None:
        dispatcher, logger = started.data["dispatcher"], logging.getLogger("hdphmt")
        if self.given or not dispatcher.py_func.__module__.startswith("hdphmt"):
            return
        self.given = True
        if dispatcher.stats.cache_path:
            logger.info("Compiling for this machine. Later runs skip this.")
        else:
            logger.warning(
                "Compiling for this machine, with nowhere to keep the result. "
                "Set NUMBA_CACHE_DIR to a writable folder, so that later runs skip this."
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())


# Their code changes only with numba's version, which the cache checks itself.
_LIBRARIES = {"llvmlite", "numba", "numpy", "scipy", *sys.stdlib_module_names}


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Raises a `RuntimeError` if there is no folder to write to."""

    def __init__(self, function: Any, options: str) -> None:
        super().__init__(function)
        self._options = options
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling damaged bytes can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except Exception as error:
            _warn_once(getattr(error, "strerror", None) or "the cache is damaged")

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        sources = hashlib.sha256(b"\0".join(_sources(self._py_func, set()))).hexdigest()
        return super()._index_key(signature, codegen), self._options, sources


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Code is stored with its key and checksum. numba writes the index first and reuses file
    names, so after a failed write or a race the index may point at other code."""

    def save(self, key: Any, data: Any) -> None:
        packed = self._dump(data)
        super().save(key, (key, zlib.crc32(packed), packed))

    def load(self, key: Any) -> Any:
        stored = super().load(key)
        if stored is None or stored[:2] != (key, zlib.crc32(stored[2])):
            return None
        return pickle.loads(stored[2])


def _sources(value: Any, seen: set[Any], names: tuple[str, ...] = ()) -> Iterator[bytes]:
    """The code and constants that `value` brings into a kernel. Of a module, only its `names`."""
    for wrapped in ("py_func", "_defn", "__wrapped__"):  # of a dispatcher, intrinsic or `compiled`
        value = getattr(value, "__dict__", {}).get(wrapped, value)
    if isinstance(value, bool | int | float | complex | str | np.generic):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode() + value.tobytes()
    elif isinstance(value, tuple):
        for item in value:
            yield from _sources(item, seen, names)
    elif isinstance(value, CodeType):
        yield value.co_code
        yield from _sources(value.co_consts, seen)
    elif isinstance(value, ModuleType) and _is_new(value.__name__, (value, names), seen):
        yield from _sources(tuple(map(vars(value).get, names)), seen, names)
    elif isinstance(value, FunctionType) and _is_new(value.__module__ or "", value, seen):
        code, names = value.__code__, _names(value.__code__)
        yield _file_hash(code.co_filename)
        cells = (cell.cell_contents for cell in value.__closure__ or ())
        used = code, value.__defaults__, *cells, *map(value.__globals__.get, names)
        yield from _sources(used, seen, names)


def _is_new(module: str, key: Any, seen: set[Any]) -> bool:
    is_new = key not in seen and module.partition(".")[0] not in _LIBRARIES
    seen.add(key)
    return is_new


def _names(code: CodeType) -> tuple[str, ...]:
    inner = (_names(item) for item in code.co_consts if isinstance(item, CodeType))
    return sum(inner, code.co_names)


@cache
def _file_hash(name: str) -> bytes:
    with suppress(OSError):
        return hashlib.sha256(Path(name).read_bytes()).digest()
    return b""


@cache
def _warn_once(cause: str) -> None:
    logging.getLogger("hdphmt").warning(
        "Compiled code could not be kept (%s), so the next run compiles it again. "
        "Set NUMBA_CACHE_DIR to a writable folder with room.",
        cause,
    )
