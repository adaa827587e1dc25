"""The `import` command."""

from pathlib import Path

import click

from seeknal_dagster.cli.arguments import (
    directory_option,
    get_project_directory,
    resolve_path_argument,
)
from seeknal_dagster.cli.output import format_count, print_error, print_message
from seeknal_dagster.cli.sharing import print_project_errors
from seeknal_dagster.services.import_ import import_project

_MAX_LISTED_NAMES = 10


@click.command("import")
@click.argument("archive", type=click.Path(path_type=Path))
@click.argument(
    "output_directory",
    metavar="[DIRECTORY]",
    required=False,
    type=click.Path(file_okay=False, path_type=Path),
)
@directory_option
def import_command(archive: Path, output_directory: Path | None) -> None:
    """Unpack a project's ZIP file into a new or empty directory, by default one named after it.

    Only definitions are extracted, and none of them is run.
    """
    result = import_project(
        resolve_path_argument(archive), get_project_directory() / (output_directory or archive.stem)
    )
    if result.skipped_names:
        names = ", ".join(result.skipped_names[:_MAX_LISTED_NAMES])
        omitted_count = len(result.skipped_names) - _MAX_LISTED_NAMES
        suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        print_error(f"Skipped entries that are not definitions: {names}{suffix}.")
    print_project_errors(result.errors)
    files, nodes = format_count(result.file_count, "file"), format_count(result.node_count, "node")
    print_message(f"Imported {files} with {nodes} into {result.root}.")
