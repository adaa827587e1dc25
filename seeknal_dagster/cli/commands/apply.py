"""The `apply` command."""

from pathlib import Path

import click

from seeknal_dagster.cli.arguments import (
    get_profile_path,
    get_project_directory,
    get_shared_option,
    project_options,
    resolve_path_argument,
)
from seeknal_dagster.cli.output import print_error, print_message
from seeknal_dagster.services.apply import apply_draft


@click.command("apply")
@project_options
@click.argument("file", type=click.Path(path_type=Path))
@click.option("-f", "--force", is_flag=True, help="Replace the node that has the same id.")
@click.option("--no-parse", is_flag=True, hidden=True, expose_value=False)
def apply_command(file: Path, force: bool) -> None:
    """Move a draft into the project, if the project is valid with it."""
    result = apply_draft(
        get_project_directory(),
        resolve_path_argument(file),
        force=force,
        env=get_shared_option("env"),
        profile=get_profile_path(),
    )
    for warning in result.warnings:
        print_error(str(warning))
    for changed in result.files:
        print_message(f"{'Removed' if changed.is_removed else 'Wrote'} {changed.path}")
