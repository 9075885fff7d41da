"""The command line. A command's module is imported when it runs or is listed, so each keeps its
heavy imports inside its function."""

import logging
import signal
import sys
import threading
import warnings
from functools import partial
from importlib import import_module
from typing import Any

import click

import hdphmt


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
    """A group whose commands are in this package: `modules` gives each one's module."""

    def __init__(self, name: str, modules: dict[str, str], **options: Any) -> None:
        super().__init__(name, **options)
        self.modules = modules

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.modules, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.modules:
            return self.commands.get(cmd_name)
        module = import_module(f"hdphmt.cli.{self.modules[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        for one in command.commands.values() if isinstance(command, click.Group) else [command]:
            one.params += [_QUIET] * (_QUIET not in one.params)
        return command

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


_NOTES = _Notes()


def _unwind(number: int, _frame: Any) -> None:
    """Leave by an exception, which removes temporary files on its way out."""
    # A closing terminal may send its signal twice. A second `kill` is meant to end the wait.
    signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
    sys.exit(128 + number)


@click.pass_context
def _start(context: click.Context, plugins: tuple[str, ...]) -> None:
    """Report to standard error, end cleanly on a signal, and load the plugin files."""
    logger = logging.getLogger("hdphmt")
    logger.addHandler(_NOTES)
    logger.setLevel(logging.INFO)
    context.call_on_close(lambda: logger.removeHandler(_NOTES))
    context.with_resource(warnings.catch_warnings())
    warnings.showwarning = lambda message, *_, **__: logger.warning("Warning: %s", message)
    for number in (item for item in signal.Signals if item.name in ("SIGTERM", "SIGHUP")):
        is_free = signal.getsignal(number) is signal.SIG_DFL  # `nohup` has it ignored
        if is_free and threading.current_thread() is threading.main_thread():
            context.call_on_close(partial(signal.signal, number, signal.signal(number, _unwind)))
    for file in plugins:
        from hdphmt_core.runtime.plugin_files import load_plugin_file

        load_plugin_file(file)


main = _Commands(
    "hdphmt",
    {"demo": "demo"}
    | dict.fromkeys(("denoise", "deblur", "inpaint", "calibrate"), "restore")
    | dict.fromkeys(("categorize", "score"), "judge")
    | {name: name for name in ("segment", "train", "run", "inspect", "plugins")},
    callback=_start,
    params=[
        click.Option(
            ["--plugin", "plugins"],
            multiple=True,
            metavar="FILE.py",
            help="Run this file and register its parts. It may be given several times.",
        )
    ],
    help="Denoise pictures, categorize scenes and segment sequences with hidden Markov trees.",
    context_settings={"help_option_names": ["-h", "--help"]},
)
click.version_option(package_name="hdphmt")(main)
