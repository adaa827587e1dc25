"""The `validate` command."""

import click

from seeknal_dagster.cli.arguments import project_options, validate_current_project
from seeknal_dagster.cli.output import print_data


@click.command("validate")
@project_options
def validate_command() -> None:
    """Check the project's files, without running anything."""
    result = validate_current_project()
    noun = "node" if result.node_count == 1 else "nodes"
    print_data(f"{result.project.settings.name} is valid: {result.node_count} {noun}.")
