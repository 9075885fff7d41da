"""The command line. A command's module is imported when it runs or is listed, so each keeps its
heavy imports inside its function."""

import logging
import warnings
from importlib import import_module
from typing import Any

import click

import hdphmt


class _Commands(click.Group):
    """A group whose commands are `command` in the given modules of this package."""

    def __init__(self, name: str, modules: dict[str, str], **options: Any) -> None:
        super().__init__(name, **options)
        self.modules = modules

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.modules, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.modules:
            return self.commands.get(cmd_name)
        command: click.Command = import_module(f"hdphmt.cli.{self.modules[cmd_name]}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except hdphmt.Error as error:
            raise click.ClickException(str(error)) from error


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        with tqdm.external_write_mode():  # keeps clear of a progress bar
            click.echo(record.getMessage(), err=True)


_NOTES = _Notes()


@click.pass_context
def _report_to_standard_error(context: click.Context) -> None:
    logger = logging.getLogger("hdphmt")
    logger.addHandler(_NOTES)
    logger.setLevel(logging.INFO)
    context.call_on_close(lambda: logger.removeHandler(_NOTES))
    context.with_resource(warnings.catch_warnings())
    warnings.showwarning = lambda message, *_, **__: logger.warning("Warning: %s", message)


main = _Commands(
    "hdphmt",
    {
        name: name
        for name in ("demo", "denoise", "categorize", "segment", "run", "inspect", "plugins")
    },
    callback=_report_to_standard_error,
    help="Denoise pictures, categorize scenes and segment sequences with hidden Markov trees.",
    context_settings={"help_option_names": ["-h", "--help"]},
)
main.add_command(
    _Commands(
        "train",
        {"denoiser": "train_denoiser", "categorizer": "train_categorizer"},
        help="Learn a model from a folder of pictures.",
    )
)
click.version_option(package_name="hdphmt")(main)
