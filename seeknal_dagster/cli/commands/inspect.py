"""The `inspect` command."""

import click

from seeknal_dagster.cli.arguments import open_project, project_options
from seeknal_dagster.cli.output import format_count, print_data
from seeknal_dagster.cli.tables import print_table
from seeknal_dagster.graph.nodes import Output
from seeknal_dagster.graph.project import Project
from seeknal_dagster.services.inspect import inspect_output, inspect_rejected_rows, list_outputs


@click.command("inspect")
@click.argument("name", required=False)
@click.option("-l", "--limit", type=click.IntRange(0), default=10, help="How many rows to show.")
@click.option("-s", "--schema", is_flag=True, help="Show the columns and their types.")
@click.option("--list", "list_all", is_flag=True, help="List the stored outputs.")
@click.option("--partition", metavar="KEY", help="Show one partition.")
@click.option("--rejected", is_flag=True, help="Show the rows that failed the output's checks.")
@project_options
def inspect_command(
    name: str | None,
    limit: int,
    schema: bool,
    list_all: bool,
    partition: str | None,
    rejected: bool,
) -> None:
    """Show a stored output's rows or columns. Without NAME, list the outputs."""
    project = open_project()
    if list_all or name is None:
        _print_outputs(project)
        return
    output = project.graph.find_output(name)
    if rejected:
        _print_rejected_rows(project, output, partition, limit)
        return
    sample = inspect_output(project, output, partition, None if schema else limit)
    if first_rows := sample.first_rows:
        print_table(first_rows.column_names, first_rows.rows)
        print_data(f"{len(first_rows.rows):,} of {sample.row_count:,} rows")
    else:
        print_table(["column", "type"], sample.columns)


def _print_outputs(project: Project) -> None:
    rows = []
    for summary in list_outputs(project):
        row_count = "not stored" if summary.row_count is None else summary.row_count
        rows.append([summary.output.id, summary.output.table_name, summary.store, row_count])
    print_table(["output", "table", "store", "rows"], rows)


def _print_rejected_rows(
    project: Project, output: Output, partition_key: str | None, limit: int
) -> None:
    rejections = inspect_rejected_rows(project, output, partition_key, limit)
    for rejection in rejections:
        row_count = format_count(rejection.sample.row_count, "row")
        print_data(f"{rejection.check_name}: {row_count}, in {rejection.path}")
        if first_rows := rejection.sample.first_rows:
            print_table(first_rows.column_names, first_rows.rows)
    if not rejections:
        print_data(f"No rows of {output.id} were rejected in its last run.")
