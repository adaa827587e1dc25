"""The `dry-run` command."""

from pathlib import Path
from typing import Any

import click

from seeknal_dagster.cli.arguments import (
    get_profile_path,
    get_project_directory,
    get_shared_option,
    project_options,
    resolve_path_argument,
)
from seeknal_dagster.cli.listener import TerminalListener
from seeknal_dagster.cli.output import format_count, print_data, print_error, print_message
from seeknal_dagster.cli.run_options import single_node_options
from seeknal_dagster.cli.tables import print_table
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.services.preview import (
    CheckResult,
    NodePreview,
    PreviewListener,
    SnippetDraft,
    preview_nodes,
    validate_draft_file,
)


class _PreviewDisplay(TerminalListener, PreviewListener):
    def on_node_skipped(self, node: Node) -> None:
        print_error(f"{node.id} is skipped, since an input did not fire.")

    def on_check_result(self, result: CheckResult) -> None:
        status = "passed" if result.passed else "FAILED" if result.blocking else "warns"
        print_message(f"Check {result.name} {status}. {result.message}".rstrip())
        if result.sample:
            print_table(result.sample_columns, result.sample, is_masked=True)


@click.command("dry-run")
@project_options
@click.argument("file", type=click.Path(path_type=Path))
@click.option("-l", "--limit", type=click.IntRange(0), default=10, help="How many rows to show.")
@click.option("-t", "--timeout", type=click.FloatRange(0), help="Seconds that each node may take.")
@click.option("-s", "--schema-only", is_flag=True, help="Only validate, and compute nothing.")
@single_node_options
def dry_run_command(
    file: Path,
    limit: int,
    timeout: float | None,
    schema_only: bool,
    params: dict[str, Any],
    date: str | None,
    partition: str | None,
) -> None:
    """Validate a node's file and preview its rows. Nothing is published or delivered."""
    draft = validate_draft_file(
        get_project_directory(),
        resolve_path_argument(file),
        get_shared_option("env"),
        get_profile_path(),
    )
    if isinstance(draft, SnippetDraft):
        print_data(f"{file} is valid: '{draft.entry['id']}' for the common {draft.section}.")
        return
    for warning in draft.project.warnings:
        print_error(str(warning))
    print_data(f"{file} is valid: {', '.join(draft.node_ids)}.")
    if schema_only:
        return
    previews = preview_nodes(
        draft.project,
        draft.node_ids,
        _PreviewDisplay(),
        limit=limit,
        timeout=timeout,
        params=params,
        date=date,
        partition_key=partition,
    )
    for preview in previews:
        _print_preview(preview)


def _print_preview(preview: NodePreview) -> None:
    if preview.is_export:
        print_data(f"\n{preview.node.id} delivers nothing in a dry run. Its inputs follow.")
    for output_id, sample in preview.tables.items():
        print_data(f"\n{output_id}: {format_count(sample.row_count, 'row')}\n")
        print_table(("column", "type"), sample.columns, is_masked=True)
        if first_rows := sample.first_rows:
            print_data("")
            print_table(first_rows.column_names, first_rows.rows, is_masked=True)
