"""The `clean` command."""

import click

from seeknal_dagster.cli.arguments import (
    node_list_option,
    open_project,
    project_options,
    select_option,
)
from seeknal_dagster.cli.output import format_count, print_data
from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.services.clean import clean_nodes, plan_clean
from seeknal_dagster.services.selection import select_nodes


@click.command("clean")
@node_list_option("The nodes to clean, without their descendants.")
@select_option
@click.option("--orphans", is_flag=True, help="The data of nodes that are no longer defined.")
@click.option("--before", metavar="DATE", help="Only the partitions that end by this date.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
@project_options
def clean_command(
    nodes: tuple[str, ...], select: tuple[str, ...], orphans: bool, before: str | None, yes: bool
) -> None:
    """Delete a node's stored tables, state and earlier versions, or its old partitions."""
    if not (nodes or select or orphans):
        raise UsageError("Nothing is selected. Pass --nodes, --select or --orphans.")
    if orphans and before is not None:
        raise UsageError("--orphans deletes whole nodes, so it conflicts with --before.")
    project = open_project()
    selected = [project.graph.find_node(name) for name in nodes]
    selected += select_nodes(project, (), select) if select else []
    deletions = plan_clean(project, {node.id: node for node in selected}.values(), before, orphans)
    for deletion in deletions:
        noun = "stored partition" if deletion.is_partitioned else "stored result"
        print_data(f"{deletion.node_id}: {format_count(deletion.result_count, noun)}")
    if not deletions:
        print_data("Nothing to delete.")
    if any(deletion.commit_keys for deletion in deletions) and not yes:
        click.confirm("Delete them? Appended rows cannot be rebuilt", abort=True, err=True)
    clean_nodes(project, deletions)
