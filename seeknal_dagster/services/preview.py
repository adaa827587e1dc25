"""Computes a draft's nodes for `dry-run`, without publishing or delivering anything."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seeknal_dagster.editing.drafts.snippets import SnippetDraft
from seeknal_dagster.editing.drafts.validation import NodeDraft, validate_draft
from seeknal_dagster.engine.context.execution_context import NodeLog, Stream
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.results import CheckResult, ChecksFailedError
from seeknal_dagster.engine.execution.dry_run import DryRun, open_dry_run
from seeknal_dagster.engine.planning.selection import PartitionSelection
from seeknal_dagster.formats.loader import find_project_root
from seeknal_dagster.graph.nodes import Node, Output
from seeknal_dagster.graph.project import Project
from seeknal_dagster.services.listener import Listener
from seeknal_dagster.services.samples import TableSample, sample_table

__all__ = [
    "CheckResult",
    "NodePreview",
    "PreviewListener",
    "SnippetDraft",
    "preview_nodes",
    "validate_draft_file",
]


@dataclass(frozen=True)
class NodePreview:
    """The tables that a node would publish."""

    node: Node
    is_export: bool
    """Whether the node only delivers rows. `tables` then holds its inputs."""
    tables: Mapping[str, TableSample]
    """By output id."""


class PreviewListener(Listener):
    """Receives the progress of `preview_nodes`."""

    def on_node_skipped(self, node: Node) -> None:
        """Handle a node that is skipped because one of its inputs was not emitted."""

    def on_check_result(self, result: CheckResult) -> None:
        """Handle a check of a previewed node, or of an ancestor whose blocking check failed."""


class _ListenerLog(NodeLog):
    def __init__(self, node: Node, listener: Listener) -> None:
        self._node, self._listener = node, listener

    def write_output(self, lines: str, stream: Stream = "stdout") -> None:
        self._listener.on_node_output(self._node, lines)

    def log_warning(self, message: str) -> None:
        self.write_output(f"warning: {message}")


def validate_draft_file(
    directory: Path, path: Path, env: str | None = None, profile: Path | None = None
) -> SnippetDraft | NodeDraft:
    """Validate the project at `directory` with the draft at `path` overlaid on its files.

    Raises:
        UsageError: If `path` is not a draft.
        ProjectError: If the project would be invalid with the draft.
    """
    return validate_draft(path.resolve(), find_project_root(directory), env, profile)


def preview_nodes(
    project: Project,
    node_ids: Collection[str],
    listener: PreviewListener | None = None,
    *,
    limit: int = 10,
    timeout: float | None = None,
    params: Mapping[str, Any] | None = None,
    date: str | None = None,
    partition_key: str | None = None,
) -> list[NodePreview]:
    """Compute nodes and their stale ancestors in a temporary store, and sample their tables.

    Args:
        project: The project, usually loaded with a draft overlaid.
        node_ids: The nodes to preview. The id of a rule selects the node that it checks.
        listener: Receives the nodes' output and check results.
        limit: The maximum number of rows to fetch from each table.
        timeout: The seconds that each node may take. None uses the node's own timeout.
        params: As for a run.
        date: As for a run. It also selects the partition, unless `partition_key` is set.
        partition_key: The partition to compute. None selects the newest.

    Raises:
        NodeError: If a node or a blocking check fails.
    """
    listener = listener or PreviewListener()
    nodes = [
        node
        for node in project.graph
        if node.id in node_ids or any(check.origin in node_ids for check in node.checks)
    ]
    options = RunOptions(params=params or {}, date=date)
    day = date if any(node.partitions for node in nodes) else None
    selection = (
        PartitionSelection(partition_key)
        if partition_key
        else PartitionSelection(start=day, end=day, is_latest=day is None)
    )
    with open_dry_run(project, nodes, options, selection) as dry_run:
        for entry in dry_run.entries:
            try:
                results = dry_run.compute_entry(entry, _ListenerLog(entry.node, listener), timeout)
            except ChecksFailedError as error:
                for check in error.results:
                    listener.on_check_result(check)
                raise
            if any(result.status == "skipped" for result in results):
                listener.on_node_skipped(entry.node)
            elif entry.node in nodes:
                for check in (check for result in results for check in result.checks):
                    listener.on_check_result(check)
        return [_sample_node(dry_run, node, limit) for node in nodes]


def _sample_node(dry_run: DryRun, node: Node, limit: int) -> NodePreview:
    warehouse, is_export = dry_run.warehouse, node.task.is_export
    outputs: Sequence[Output] = node.outputs
    if is_export:
        all_outputs = warehouse.project.graph.outputs
        outputs = [all_outputs[edge.ref] for edge in node.inputs if edge.ref in all_outputs]
    entry = next((entry for entry in dry_run.entries if entry.node.id == node.id), None)
    tables = {}
    for output in outputs:
        table = warehouse.read_output(output, (entry.partitions or None) if entry else None)
        if table is None or (output.port.name and not table.row_count and node.kind == "script"):
            continue
        tables[output.id] = sample_table(
            warehouse, table, limit if limit and table.row_count else None
        )
    return NodePreview(node, is_export, tables)
