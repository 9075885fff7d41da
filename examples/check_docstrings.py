"""Validate the public names' docstrings with numpydoc, and run their examples."""

import contextlib
import doctest
import inspect
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from numpydoc.validate import validate

MODULES = "hdphmt", "hdphmt.noise", "hdphmt.operators", "hdphmt.plots", "hdphmt.testing"
# Our summaries start on the quotes' line, and may stand alone, without "See Also". Keywords that
# a user sets come before those that estimation does, whatever the signature's order.
WAIVED = {"GL01", "GL02", "ES01", "SA01", "PR03"}
# The core's signatures are typed, and a record's learned fields are not for its callers to give.
SECTIONS = {"PR01", "RT01", "YD01"}


def public() -> Iterator[tuple[str, Any, bool]]:
    """Each name, its object, and whether it must have an example: all that users call do."""
    for module in map(import_module, (*MODULES, "hdphmt_core")):
        for name in module.__all__:
            thing, title = getattr(module, name), f"{module.__name__}.{name}"
            is_defined = inspect.isclass(thing) or inspect.isfunction(thing)
            if not is_defined or not thing.__module__.startswith("hdphmt"):
                continue  # a type alias
            yield title, thing, module.__name__ in MODULES and name != "Error"
            if inspect.isclass(thing) and module.__name__ == "hdphmt":
                for key, member in vars(thing).items():
                    is_own = inspect.isfunction(member) or isinstance(member, property)
                    if is_own and not key.startswith("_"):
                        yield f"{title}.{key}", member, False


def main() -> int:
    runner, faults = doctest.DocTestRunner(), 0
    for title, thing, needs_example in public():
        for code, message in validate(title)["errors"]:
            is_typed = title.startswith(("hdphmt_core", "hdphmt.noise"))
            if code not in WAIVED | (SECTIONS if is_typed else set()) and (
                code != "EX01" or needs_example
            ):
                print(f"{title}: {code} {message}")
                faults += 1
        names = vars(inspect.getmodule(thing) or doctest).copy()
        runner.run(
            doctest.DocTestParser().get_doctest(inspect.getdoc(thing) or "", names, title, None, 0)
        )
    print(f"{runner.tries} examples ran; {runner.failures} failed; {faults} other faults")
    return int(bool(faults or runner.failures))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        sys.exit(main())
