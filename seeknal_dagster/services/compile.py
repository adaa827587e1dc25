"""Renders a node's SQL without running it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from seeknal_dagster.common.errors import NodeError, UsageError
from seeknal_dagster.compiler.template_sql import get_port_table_name
from seeknal_dagster.engine.context.error_translation import translate_errors
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.statement_log import format_statement
from seeknal_dagster.engine.runners.sql import render_sql
from seeknal_dagster.engine.templates.compiled import CompiledTemplate
from seeknal_dagster.graph.graph import Graph
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.graph.project import Project
from seeknal_dagster.graph.tasks import TemplateTask
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.warehouse import Warehouse


@dataclass(frozen=True)
class CompiledStatement:
    """Rendered SQL, which may contain secrets."""

    sql: str
    origin: str | None = None
    """The role, name and position of the template block that it comes from."""


@dataclass(frozen=True)
class CompiledNode:
    """The SQL that a node would run."""

    node: Node
    inputs: Sequence[tuple[str, str]]
    """Each input's table name in the SQL, and its ref."""
    statements: Sequence[CompiledStatement]


def compile_nodes(
    project: Project,
    name: str,
    *,
    params: Mapping[str, Any] | None = None,
    date: str | None = None,
    partition_key: str | None = None,
) -> list[CompiledNode]:
    """Render the node `name`, or every node of the component instance `name`.

    `params` and `date` are as for a run. `partition_key` defaults to the newest partition.

    Raises:
        UsageError: If `name` or `partition_key` is unknown, or a node has no SQL.
        NodeError: If a node's SQL cannot be rendered.
    """
    nodes = _find_nodes(project.graph, name)
    if partition_key is not None and not any(node.partitions for node in nodes):
        raise UsageError(f"'{name}' has no `partitions:`. Omit --partition.")
    options = RunOptions(params=params or {}, date=date)
    with Warehouse(project) as warehouse:
        return [
            _compile_node(
                NodeRequest(warehouse, node, options, _get_partition(node, partition_key))
            )
            for node in nodes
        ]


def _find_nodes(graph: Graph, name: str) -> list[Node]:
    prefix = f"flow.{name.removeprefix('flow.')}::"
    return [node for node in graph if node.id.startswith(prefix)] or [graph.find_node(name)]


def _get_partition(node: Node, key: str | None) -> Partition | None:
    if node.partitions is None:
        return None
    if (
        partition := node.partitions.get_latest()
        if key is None
        else node.partitions.get_partition(key)
    ):
        return partition
    raise UsageError(f"No partition of {node.id} has ended yet. Check its `start`.")


def _compile_node(request: NodeRequest) -> CompiledNode:
    node = request.node
    with translate_errors(node):
        if unsupported := node.task.as_unsupported:
            raise NodeError(unsupported.reason)
        if sql_task := node.task.as_sql:
            inputs = [(f"input_{index}", edge.ref) for index, edge in enumerate(node.inputs)]
            statement = CompiledStatement(render_sql(sql_task, request).strip())
            return CompiledNode(node, inputs, [statement])
        if template_task := node.task.as_template:
            inputs = [
                (quote_identifier(get_port_table_name(edge.alias or "")), edge.ref)
                for edge in node.inputs
            ]
            return CompiledNode(node, inputs, list(_compile_template(template_task, request)))
    raise UsageError(f"{node.id} has no SQL. Name a SQL transform or a template node.")


def _compile_template(task: TemplateTask, request: NodeRequest) -> Iterator[CompiledStatement]:
    compiled = CompiledTemplate(task, request)
    for statement, _ in compiled.statements:
        block = statement.block
        label = f"{block.role} {block.name}".rstrip()
        sql = format_statement(statement.render_sql(compiled.resources), statement.bindings)
        yield CompiledStatement(sql, f"{label} ({block.position})")
