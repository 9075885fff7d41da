"""The command line. Commands keep their heavy imports inside, so that --help is quick."""

import logging
import signal
import sys
import threading
import warnings
from functools import partial
from typing import Any

import click

import hdphmt
from hdphmt.cli import experiments, inspection, models, restore, segment


def _be_quiet(context: click.Context, _option: Any, is_given: bool) -> None:
    if is_given:
        logging.getLogger("hdphmt").setLevel(logging.WARNING)
        bars = logging.getLogger("hdphmt.progress")
        bars.disabled = True
        context.call_on_close(lambda: setattr(bars, "disabled", False))


_QUIET = click.Option(
    ["-q", "--quiet"],
    is_flag=True,
    expose_value=False,
    callback=_be_quiet,
    help="Print no progress and no notes; only results, warnings and errors.",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in our order, not the alphabet's

    def main(self, *arguments: Any, **options: Any) -> Any:
        # On Windows, click would make file names of --dataset "*". Inputs expand themselves.
        return super().main(*arguments, windows_expand_args=False, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except hdphmt.Error as error:
            raise click.ClickException(str(error)) from error


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        with tqdm.external_write_mode():  # keeps clear of a progress bar
            click.echo(record.getMessage(), err=True)


def _unwind(number: int, _frame: Any) -> None:
    """Leave by an exception, which removes temporary files on its way out."""
    # A closing terminal may send its signal twice. A second `kill` is meant to end the wait.
    signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
    sys.exit(128 + number)


@click.group("hdphmt", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--plugin",
    "plugins",
    multiple=True,
    metavar="FILE.py",
    help="Run this file and register its parts. It may be given several times.",
)
@click.version_option(package_name="hdphmt")
@click.pass_context
def main(context: click.Context, plugins: tuple[str, ...]) -> None:
    """Denoise pictures, categorize scenes and segment sequences with hidden Markov trees."""
    logger = logging.getLogger("hdphmt")
    logger.addHandler(notes := _Notes())
    logger.setLevel(logging.INFO)
    context.call_on_close(lambda: logger.removeHandler(notes))
    context.with_resource(warnings.catch_warnings())
    warnings.showwarning = lambda message, *_, **__: logger.warning("Warning: %s", message)
    for number in (item for item in signal.Signals if item.name in ("SIGTERM", "SIGHUP")):
        is_free = signal.getsignal(number) is signal.SIG_DFL  # `nohup` has it ignored
        if is_free and threading.current_thread() is threading.main_thread():
            context.call_on_close(partial(signal.signal, number, signal.signal(number, _unwind)))
    for file in plugins:
        from hdphmt_core.runtime.registry import load_plugin_file

        load_plugin_file(file)


for _command in (
    experiments.demo,
    restore.denoise,
    restore.deblur,
    restore.inpaint,
    restore.calibrate,
    models.categorize,
    models.score,
    segment.segment,
    models.train,
    experiments.run,
    inspection.inspect,
    inspection.plugins,
):
    main.add_command(_command)
    for _one in _command.commands.values() if isinstance(_command, click.Group) else [_command]:
        _one.params.append(_QUIET)
