"""The `restore` command."""

import click

from seeknal_dagster.cli.arguments import (
    node_list_option,
    open_project,
    project_options,
    select_option,
)
from seeknal_dagster.cli.confirmation import confirm_if_attended
from seeknal_dagster.cli.listener import TerminalListener
from seeknal_dagster.cli.output import format_count, print_data, print_message
from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.services import restore
from seeknal_dagster.services.history import HistoryEntry
from seeknal_dagster.services.selection import select_nodes


@click.command("restore")
@node_list_option("The nodes to restore, without their descendants.")
@select_option
@click.option("--version", "number", type=click.IntRange(1), help="A version from `history`.")
@click.option("--partition", metavar="KEY", help="The partition that --version refers to.")
@click.option("--before-run", metavar="RUN_ID", help="Undo what this run changed.")
@click.option("--dry-run", is_flag=True, help="Show what would change, and stop.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
@project_options
def restore_command(
    nodes: tuple[str, ...],
    select: tuple[str, ...],
    number: int | None,
    partition: str | None,
    before_run: str | None,
    dry_run: bool,
    yes: bool,
) -> None:
    """Return rows, state and watermarks to an earlier version, which becomes a new one."""
    if (number is None) == (before_run is None):
        raise UsageError("Pass either `--nodes NODE --version N` or `--before-run RUN_ID`.")
    if number is not None and not (nodes or select):
        raise UsageError("--version needs the node. Add `--nodes NODE`.")
    if before_run is not None and partition is not None:
        raise UsageError("--before-run restores every partition of the run. Remove --partition.")
    project = open_project()
    selected = select_nodes(project, nodes, select)
    if number is None:
        plan = restore.plan_run_restore(project, selected, before_run or "")
    else:
        plan = restore.plan_version_restore(project, selected, number, partition)
    change_count = _print_plan(plan)
    if dry_run:
        return
    if change_count and not yes:
        confirm_if_attended("Restore them?")
    restore.restore_nodes(project, plan, TerminalListener())
    if change_count:
        print_data(
            f"Restored {format_count(change_count, 'result')}. Correct the cause before the next "
            "run, which reads the current sources again."
        )


def _print_plan(plan: restore.RestorePlan) -> int:
    changes = plan.list_changes()
    for node, current, earlier in changes:
        partition = f" [{current.partition}]" if current.partition else ""
        print_data(
            f"{node.id}{partition}: {_format_version(current)} -> {_format_version(earlier)}"
        )
    if not changes:
        print_data("Nothing to restore: the tables have these versions already.")
    for destination in plan.destinations:
        print_message(f"Cannot be undone: {destination} keeps what it was sent.")
    for node_id in plan.accumulating_readers:
        print_data(
            f"Not restored: {node_id} keeps the rows that it has accumulated, and its next run "
            "takes the restored rows as a new batch. --before-run restores both."
        )
    for node in {node.id: node for node, *_ in changes}.values():
        if node.partitions and node.partitions.keep:
            print_data(f"Cannot be undone: partitions of {node.id} that `keep` has deleted.")
    return len(changes)


def _format_version(entry: HistoryEntry | None) -> str:
    if entry is None:
        return "not stored"
    rows = "no table" if entry.row_count is None else format_count(entry.row_count, "row")
    return f"version {entry.number} ({rows}, {entry.time:%Y-%m-%d %H:%M:%S} UTC)"
