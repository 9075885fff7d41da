"""`hdphmt plugins`."""

import json
from itertools import groupby

import click


@click.command()
@click.option("--check", "names", multiple=True, metavar="NAME", help="Run this part's checks.")
def plugins(names: tuple[str, ...]) -> None:
    """List the installed parts, with their origins and default settings.

    A plugin that is broken, or whose name is taken, is reported and passed over. With --check, the
    exit status is 1 if a part fails.
    """
    if names:
        _check(names)
    else:
        _list()


def _list() -> None:
    import attrs

    from hdphmt_core import describe
    from hdphmt_core.interfaces.part import setting_fields
    from hdphmt_core.runtime.registry import registry

    def default(field: "attrs.Attribute[object]") -> str:
        if field.default is attrs.NOTHING or field.default is None:
            return field.name
        factory = getattr(field.default, "factory", None)
        value = describe(factory() if factory else field.default)
        shown = value.get("name", value) if isinstance(value, dict) else value
        return f"{field.name}={json.dumps(shown, separators=(',', ':'), default=str)}"

    for kind, entries in groupby(sorted(registry().entries.items()), lambda item: item[0][0]):
        click.echo(kind)
        for (_, name), entry in entries:
            click.echo(f"  {name}  ({entry.origin})")
            try:
                settings = ", ".join(map(default, setting_fields(entry.part).values()))
            except Exception as error:  # one plugin's fault must not hide the others
                settings = f"its settings cannot be read: {type(error).__name__}: {error}"
            if settings:
                click.echo(click.wrap_text(settings, 100, " " * 6, " " * 6))
    if problems := registry().problems:
        click.echo("\n  ".join(["problems", *problems]))


def _check(names: tuple[str, ...]) -> None:
    from hdphmt.testing.conformance import check, classes_named
    from hdphmt_core.errors import Error

    parts, failures = [part for name in names for part in classes_named(name)], 0
    for part in parts:
        try:
            click.echo("\n  ".join([f"The {part.kind} {part.name!r} passes:", *check(part)]))
        except Error as error:
            click.echo(str(error), err=True)
            failures += 1
    if failures:
        raise click.ClickException(f"{failures} of {len(parts)} parts failed.")
