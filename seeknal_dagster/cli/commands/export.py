"""The `export` command."""

from pathlib import Path

import click

from seeknal_dagster.cli.arguments import directory_option, get_project_directory
from seeknal_dagster.cli.output import format_count, print_message
from seeknal_dagster.cli.sharing import not_secret_option, print_project_errors
from seeknal_dagster.services.export import export_project


@click.command("export")
@click.argument("archive", required=False, type=click.Path(dir_okay=False, path_type=Path))
@click.option("-f", "--force", is_flag=True, help="Replace ARCHIVE if it exists.")
@not_secret_option
@directory_option
def export_command(archive: Path | None, force: bool, not_secret: tuple[str, ...]) -> None:
    """Pack the project's definitions into a ZIP file, by default target/NAME.zip.

    History, data, results, .env and profiles are excluded.
    """
    result = export_project(get_project_directory(), archive, force=force, not_secret=not_secret)
    print_project_errors(result.errors)
    print_message(f"Exported {format_count(result.file_count, 'file')} to {result.archive}.")
