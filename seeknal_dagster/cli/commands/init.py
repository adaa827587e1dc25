"""The `init` command."""

from pathlib import Path

import click

from seeknal_dagster.cli.arguments import directory_option, get_project_directory
from seeknal_dagster.cli.output import print_message
from seeknal_dagster.services.init import init_project


@click.command("init")
@directory_option
@click.option("-n", "--name", help="The project name. By default, the directory name.")
@click.option("-d", "--description")
@click.option(
    "-p", "--path", type=click.Path(path_type=Path), help="The directory to create or use."
)
@click.option("-f", "--force", is_flag=True, help="Replace seeknal_project.yml if it exists.")
def init_command(name: str | None, description: str | None, path: Path | None, force: bool) -> None:
    """Create a runnable example project."""
    result = init_project(
        get_project_directory() / (path or "."), name=name, description=description, force=force
    )
    print_message(f"Started {result.name} in {result.root}:")
    for file in result.files:
        print_message(f"  {file}")
    print_message("Next, in that directory: seeknal-dagster run")
