"""The time and peak memory of one `hdphmt` command."""

import resource
import subprocess
import sys
import time


def run_measured(*words: object) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and megabytes."""
    # A child reports at least its parent's memory, so a small process stands between.
    line = [sys.executable, __file__, *map(str, words)]
    said = subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout
    wall, cpu, megabytes = map(float, said.split()[-3:])
    return wall, cpu, megabytes


if __name__ == "__main__":
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "hdphmt", *sys.argv[1:]], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
