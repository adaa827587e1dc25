"""The `draft` command."""

import re

import click

from seeknal_dagster.cli.arguments import get_project_directory, get_shared_option, project_options
from seeknal_dagster.cli.output import print_error, print_message
from seeknal_dagster.services.draft import create_draft

# In pandas>=2,<4 and dask[array,dataframe], the comma is not a separator.
_PACKAGE_SEPARATOR = re.compile(r",\s*(?=\w)(?![^[]*\])")


@click.command("draft")
@project_options
@click.argument("kind")
@click.argument("name")
@click.option("-d", "--description")
@click.option("-f", "--force", is_flag=True, help="Replace an earlier draft.")
@click.option("-py", "--python", is_flag=True, help="Write a decorated function, not YAML.")
@click.option("--deps", multiple=True, metavar="A,B", help="Packages for the file's header.")
@click.option("-i", "--input", "ref", metavar="NODE", help="What it reads. By default, a source.")
def draft_command(
    kind: str,
    name: str,
    description: str | None,
    force: bool,
    python: bool,
    deps: tuple[str, ...],
    ref: str | None,
) -> None:
    """Write a first version of a node, to edit, dry-run and apply.

    KIND is source, transform, template, code, script, feature-group, rule, profile, exposure,
    aggregation, second-order-aggregation, semantic-model, metric, model, common-source,
    common-rule or common-transformation.
    """
    packages = [part.strip() for text in deps for part in _PACKAGE_SEPARATOR.split(text) if part]
    result = create_draft(
        get_project_directory(),
        kind,
        name,
        description=description,
        is_python=python,
        dependencies=packages,
        input_ref=ref,
        force=force,
        env=get_shared_option("env"),
    )
    if result.has_guessed_columns:
        print_error(f"{result.input_id} has not run, so check the draft's column names.")
    print_message(f"Wrote {' and '.join(map(str, result.files))}. Edit it, then:")
    for next_command in ("dry-run", "apply"):
        print_message(f"  seeknal-dagster {next_command} {result.files[0]}")
