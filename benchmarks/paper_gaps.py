"""What decides the wavelet classifiers' accuracy: python benchmarks/paper_gaps.py DATA

Small models of the eight scenes learn from 100 pictures each, and label the next 100. The journal's
protocol trains on all of those, so none of its test pictures is seen here.
"""

from pathlib import Path

from parts import run_parts
from scene_splits import EIGHT, shuffled

import hdphmt

SMALL = {
    "topology.transitions": "direction",
    "max_nodes": 50_000,
    "sampler.sweeps": 1,
    "head": {"independent": True, "sweeps": 25, "max_nodes": 400_000, "held_out": 0},
}
FEATURES = (
    {"orientations": 8, "dither": 0, "border": "wrap"},
    {"orientations": 8, "dither": 0, "border": "mirror"},
    {"orientations": 6, "dither": 0},
    {"orientations": 6, "dither": 1},
)


def orientations(data: Path) -> None:
    orders = [shuffled(data / "scenes" / name, 0) for name in EIGHT]
    train, test = ([path for order in orders for path in order[at : at + 100]] for at in (0, 100))
    labels = [path.parent.name for path in train]
    for features in FEATURES:
        model = hdphmt.Categorizer("steerable-hmt", settings=SMALL | {"features": features})
        print(f"{features}: {model.fit(train, labels).score(test, labels):.1%}", flush=True)


if __name__ == "__main__":
    run_parts([orientations])
