"""Entry points that trace a project before a run, and an output after one."""

from collections.abc import Mapping
from datetime import date

from seeknal_dagster.analysis.lineage.outputs import Lineage, OutputTracer
from seeknal_dagster.analysis.lineage.project import ProjectLineage
from seeknal_dagster.analysis.lineage.schemas import Schema
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.lineage.rendering import RequestRenderer
from seeknal_dagster.engine.runners.entity_keys import get_input_entities
from seeknal_dagster.graph.nodes import Node, Output
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.graph.project import Project
from seeknal_dagster.graph.tasks import TaskKind
from seeknal_dagster.storage.commits import Commit
from seeknal_dagster.storage.warehouse import Warehouse


def trace_declared_lineage(project: Project) -> ProjectLineage:
    """Trace `project` from its definitions alone, without opening a store or a data file."""
    with Warehouse(project) as warehouse:
        return trace_project(warehouse)


def trace_project(
    warehouse: Warehouse, observed: Mapping[str, Schema] | None = None
) -> ProjectLineage:
    """Trace the project of `warehouse`, given the `observed` schemas by output id."""

    def create_renderer(node: Node) -> RequestRenderer:
        return RequestRenderer(_create_sample_request(warehouse, node))

    return ProjectLineage(warehouse.project, create_renderer, observed)


def trace_commit(output: Output, request: NodeRequest, commit: Commit) -> Lineage:
    """Trace `output` with the inputs and params that `request` used to produce `commit`.

    No store is read: the schemas come from the commits that `request` already holds.
    """
    edges = {edge.ref: edge for edge in request.node.inputs}

    def get_schema(ref: str) -> Schema:
        if ref in edges:
            upstream = request.resolve_input(edges[ref])
            return Schema.from_commits(upstream.table, upstream.commits)
        return Schema.from_commits(
            request.project.graph.outputs[ref].table_name, [(request.commit_key, commit)]
        )

    entities = get_input_entities(request) if request.node.task.kind is TaskKind.ENTITY else {}
    tracer = OutputTracer(request.project, RequestRenderer(request), get_schema, entities, "run")
    return tracer.trace_output(output).align_columns(get_schema(output.id).names)


def _create_sample_request(warehouse: Warehouse, node: Node) -> NodeRequest:
    """Create a request with arbitrary dates and partition, which select rows but not columns."""
    start, end = (
        None if name in node.params else str(date.min) for name in ("start_date", "end_date")
    )
    partition = None
    if scheme := node.partitions:
        first = scheme.start and scheme.get_first_start()
        partition = Partition(str(first.date()) if first else scheme.values[0], first, first)
    return NodeRequest(warehouse, node, RunOptions(start_date=start, end_date=end), partition)
