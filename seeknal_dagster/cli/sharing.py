"""Options and output shared by the commands that edit, compare and export a project's files."""

from collections.abc import Sequence

import click

from seeknal_dagster.cli.output import print_error
from seeknal_dagster.common.errors import Diagnostic

not_secret_option = click.option(
    "--not-secret",
    multiple=True,
    metavar="FILE[:LINE]",
    help="A location that is wrongly reported as a credential. May be repeated.",
)


def print_project_errors(errors: Sequence[Diagnostic]) -> None:
    """Print `errors`, which prevent a run but did not stop the current command."""
    if errors:
        heading = "The project cannot run until these errors are fixed:"
        print_error("\n".join([heading, *map(str, errors)]))
