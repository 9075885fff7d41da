"""What a stored model is made of, in words."""

import json
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from hdphmt._diagnostics import diagnose
from hdphmt_core import Fit, describe
from hdphmt_core.interfaces.part import Part
from hdphmt_core.runtime.registry import registry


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


def description(content: Any) -> Iterator[str]:
    seen = set()
    for place, record in records_in(content):
        if isinstance(record, Fit):
            yield f"{place}: {_fit_summary(record)}"
        elif (line := _part_summary(record)) not in seen:
            seen.add(line)
            yield f"{place}: {line}"


def _part_summary(part: Part) -> str:
    nested = {place.split(".")[0] for place, _ in records_in(part)}
    settings = "".join(
        f"\n    {key} = {json.dumps(value, default=str)}"
        for key, value in describe(part).items()
        if key != "name" and key not in nested and value is not None
    )
    return (
        f"{part.kind} {part.name!r} from {registry().find(part.kind, part.name).origin}{settings}"
    )


def _fit_summary(fit: Fit) -> str:
    last = fit.draws[-1]
    lines = [f"{len(fit.draws)} draw(s) of {last.transitions.n_states} states"]
    if last.counts:
        occupancy = last.counts.occupancy
        lines.append(f"{np.count_nonzero(occupancy)} are occupied, by {occupancy.sum():,.0f} nodes")
    if fit.trace:
        chains, sweeps = next(iter(fit.trace.values())).shape
        lines.append(f"{chains} chain(s) of {sweeps} sweeps; over their second half:")
        for name, found in diagnose(fit, sweeps // 2).items():
            figures = {"mean": fit.trace[name][:, sweeps // 2 :].mean()}
            figures |= {"R-hat": found["r_hat"], "effective sample size": found["ess"]}
            known = [f"{key} {value:.4g}" for key, value in figures.items() if np.isfinite(value)]
            lines.append(f"{name}: {', '.join(known)}")
    return "\n    ".join(lines)
