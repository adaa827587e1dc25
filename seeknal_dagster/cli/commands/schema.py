"""The `schema` command."""

import click

from seeknal_dagster.cli.arguments import directory_option, get_project_directory
from seeknal_dagster.cli.output import print_data, print_message
from seeknal_dagster.formats.json_schemas import SCHEMA_DIRECTORY, SCHEMA_NAMES, build_schema_text
from seeknal_dagster.services.schema import write_schemas


@click.command("schema")
@directory_option
@click.argument("name", type=click.Choice(SCHEMA_NAMES), default="node")
@click.option(
    "--write", is_flag=True, help=f"Save all of them in the project's {SCHEMA_DIRECTORY}/."
)
def schema_command(name: str, write: bool) -> None:
    """Print the JSON Schema of a YAML file, for editors."""
    if write:
        for file in write_schemas(get_project_directory()).files:
            print_message(f"Wrote {file}")
    else:
        print_data(build_schema_text(name), newline=False)
