"""The `history` command."""

import json

import click

from seeknal_dagster.cli.arguments import open_project, project_options
from seeknal_dagster.cli.output import print_data
from seeknal_dagster.cli.tables import print_table
from seeknal_dagster.services.history import HistoryEntry, list_history


@click.command("history")
@click.argument("node")
@click.option("--partition", metavar="KEY", help="Only the versions of this partition.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
@project_options
def history_command(node: str, partition: str | None, as_json: bool) -> None:
    """List the stored versions of NODE, newest first."""
    entries = list_history(open_project(), node, partition)
    if as_json:
        print_data(json.dumps([entry.to_json() for entry in entries], indent=2))
    elif not entries:
        print_data(f"{node} has no stored version. Compute it with `seeknal-dagster run`.")
    else:
        start = 0 if entries[0].partition else 1
        header = ["partition", "version", "time (UTC)", "rows", "run", "note"]
        print_table(header[start:], [_format_entry(entry)[start:] for entry in entries])


def _format_entry(entry: HistoryEntry) -> list[object]:
    notes = ["current"] if entry.is_current else []
    if (number := entry.restored_number) is not None:
        notes.append(f"restored from version {number}" if number else "restored to no data")
    row_count = "" if entry.row_count is None else entry.row_count
    time = f"{entry.time:%Y-%m-%d %H:%M:%S}"
    return [entry.partition, entry.number, time, row_count, entry.run_id or "", ", ".join(notes)]
