"""The command line of a benchmark that has several parts: DATA [PART...] [--jobs N]."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import hdphmt


def run_parts(parts: Sequence[Callable[..., None]], bench: type | None = None) -> None:
    """Each part takes the data folder, or else a `bench` made from that and --preset."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(named)}; default all")
    parser.add_argument("--jobs", type=int)
    if bench:
        parser.add_argument("--preset", default="default")
    given = parser.parse_args()
    with hdphmt.runtime(n_jobs=given.jobs):
        for name in given.parts or named:
            named[name](bench(given.data, given.preset) if bench else given.data)
