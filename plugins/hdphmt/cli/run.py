"""`hdphmt run`."""

import logging
from pathlib import Path
from typing import Any

import click

from hdphmt.cli import options


@click.command("run")
@click.argument("config", type=click.Path(path_type=Path))
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), required=True, help="Result folder."
)
@click.option(
    "--data",
    type=click.Path(path_type=Path),
    help="The folder from which data paths start.  [default: the config's]",
)
@click.option("--reduced", is_flag=True, help="Apply the config's [reduced] table.")
@options.settings
@click.option(
    "--workers", type=click.IntRange(1), default=1, help="Local processes, a cell to each."
)
@options.scheduler
@options.jobs
@options.backend
def run(config: Path, output: Path, jobs: int | None, **choices: Any) -> None:
    """Run an experiment. Run again, it does only what is missing."""
    import hdphmt

    with hdphmt.runtime(progress=True):
        hdphmt.run(config, output, n_jobs=jobs, **choices)
    click.echo((output / "summary.md").read_bytes(), nl=False)
    logging.getLogger("hdphmt").info("Wrote %s", output / "report.html")
