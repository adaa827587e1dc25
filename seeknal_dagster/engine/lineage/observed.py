"""Traces a project using the schemas of its stored tables and local source files."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from seeknal_dagster.analysis.lineage.project import ProjectLineage
from seeknal_dagster.analysis.lineage.schemas import Schema
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.listing import list_files
from seeknal_dagster.connectors.s3.client import is_s3_url
from seeknal_dagster.engine.context.error_translation import translate_errors
from seeknal_dagster.engine.context.execution_context import NodeLog
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.execution.compute import compute_node
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.engine.lineage.staleness import is_schema_stale
from seeknal_dagster.engine.lineage.tracing import trace_project
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.project import Project
from seeknal_dagster.graph.tasks import FileSourceTask
from seeknal_dagster.storage.assets import find_asset
from seeknal_dagster.storage.warehouse import Warehouse

_MAX_SOURCE_BYTES = 32 << 20


def trace_observed_lineage(project: Project) -> ProjectLineage:
    """Trace `project` without running user code, connecting to a database or storing a table."""
    with Warehouse(project) as warehouse, warehouse.batch_reads():
        observed = dict(_iter_stored_schemas(warehouse))
        stale_ids = {
            node.id
            for node in project.graph
            if (stored := warehouse.list_commits(node)) and is_schema_stale(warehouse, node, stored)
        }
    with (
        tempfile.TemporaryDirectory() as directory,
        Engine(Warehouse(project, Path(directory))) as engine,
    ):
        changed_ids: set[str] = set()
        for node in project.graph:
            if task := node.task.as_file_source:
                previous = observed[node.id]
                # A partition that has not run yet has a file that no fingerprint covers.
                if node.id in stale_ids or node.partitions or not previous.is_complete:
                    observed[node.id] = _refresh_source_schema(
                        node, task, engine, previous, node.id in stale_ids
                    )
                if observed[node.id].names != previous.names:
                    changed_ids.add(node.id)
            elif node.id in stale_ids or not changed_ids.isdisjoint(project.graph.parents[node.id]):
                changed_ids.add(node.id)
                observed |= {output.id: Schema() for output in node.outputs}
        return trace_project(engine.warehouse, observed)


def _iter_stored_schemas(warehouse: Warehouse) -> Iterator[tuple[str, Schema]]:
    for node in warehouse.project.graph:
        stored = warehouse.list_commits(node)
        for output in node.outputs:
            yield output.id, Schema.from_commits(output.table_name, stored)
        for ref in (edge.ref for edge in node.inputs if edge.is_asset):
            _, table, commits = find_asset(warehouse, ref)
            yield ref, Schema.from_commits(table, commits)


def _refresh_source_schema(
    node: Node, task: FileSourceTask, engine: Engine, stored: Schema, has_changed: bool
) -> Schema:
    """Return the columns that the source will have after its next run, as far as is known."""
    current = Schema()
    with suppress(NodeError), translate_errors(node):  # a run reports the error
        current = _read_source_schema(node, task, engine)
    if not (current.is_complete or has_changed):
        return stored
    if node.mode == "replace" and not node.partitions:
        return current
    # Stored batches and partitions keep their columns.
    names = {name.lower() for name in stored.names}
    added = (column for column in current.columns if column.name.lower() not in names)
    return Schema((*stored.columns, *added), current.is_complete)


def _read_source_schema(node: Node, task: FileSourceTask, engine: Engine) -> Schema:
    """Read the file with the source's runner, so that the names are those of a run."""
    latest = node.partitions.get_latest() if node.partitions else None
    request = NodeRequest(engine.warehouse, node, RunOptions(), latest)
    table = request.scope.render_text(task.table)
    files = [] if is_s3_url(table) else list_files(engine.project.root, table, task.type)
    if not files or sum(file.path.stat().st_size for file in files) > _MAX_SOURCE_BYTES:
        return Schema()
    with engine.open_execution(request, NodeLog()) as execution:
        return Schema(compute_node(execution).tables[None].columns, is_complete=True)
