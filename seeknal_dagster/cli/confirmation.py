"""Asks for confirmation where someone can answer."""

import sys

import click

from seeknal_dagster.cli.output import print_error


def confirm_if_attended(question: str) -> None:
    """Abort unless the answer is yes. A script whose standard input is empty is not stopped."""
    if sys.stdin.isatty():
        click.confirm(question, abort=True, err=True)
        return
    print_error(f"{question} [y/n; yes if standard input is empty]")
    if (answer := sys.stdin.readline()) and answer.strip().lower() not in ("y", "yes"):
        raise click.Abort
