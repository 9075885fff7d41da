"""Time and memory of the categorizer's commands: python benchmarks/categorization_speed.py DATA"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scene_splits import EIGHT, split


def timed(*arguments: str | Path) -> tuple[float, str]:
    """Run hdphmt in a new process. Returns its wall seconds, and all its costs in words."""
    command = [sys.executable, "-c", "from hdphmt.cli import main; main()", *arguments]
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        if status:
            log.seek(0)
            sys.exit(log.read())
    cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9  # KiB on Linux
    return wall, f"{wall:.1f} s, {cpu:.1f} CPU s, {peak:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds scenes/")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--jobs", default="2")
    arguments = parser.parse_args()
    (train, _), (test, _) = split(arguments.data / "scenes", EIGHT, 100, 75, seed=0)
    with tempfile.TemporaryDirectory() as scratch:
        folder, model = Path(scratch, "scenes"), Path(scratch, "model.npz")
        for path in train:
            (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / path.parent.name)
        jobs = "--jobs", arguments.jobs
        _, costs = timed(
            "train", "categorizer", folder, "-o", model, "--preset", arguments.preset, *jobs
        )
        print(f"train on {len(train)}: {costs}; model {model.stat().st_size / 1e6:.1f} MB")
        wall, costs = timed("categorize", model, *test, *jobs)
        print(f"label {len(test)}: {costs}; {len(test) / wall:.0f} a second, start-up included")


if __name__ == "__main__":
    main()
