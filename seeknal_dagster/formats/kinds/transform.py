"""`kind: transform` and `@transform`."""

from typing import TYPE_CHECKING

from pydantic import Field

from seeknal_dagster.formats.config.node import NodeConfig
from seeknal_dagster.formats.config.sql_validation import validate_sql
from seeknal_dagster.formats.config.validation import read_config
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.tasks import SqlTask

if TYPE_CHECKING:
    from seeknal_dagster.formats.decorated.call import DecoratorCall


class TransformConfig(NodeConfig):
    """The keys of a SQL transform."""

    transform: str = Field(description="DuckDB SQL. Its last query is the output.")

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        """Return the node, and report the invalid refs and placeholders in its SQL."""
        task = SqlTask(sql=self.transform, position=document.get_position("transform", ""))
        node = self.assemble_node(document, load_context, task)
        validate_sql(node, task, load_context)
        return node


def read_decorator(call: "DecoratorCall", load_context: LoadContext) -> Node:
    """Return the node that a `@transform` call declares."""
    document = call.build_document(
        NodeConfig, positional=("name", "sql", "inputs", "tags", "materialization")
    )
    config = read_config(NodeConfig, document, load_context.diagnostics)
    task, inputs = call.build_task_and_inputs(config.get_edges(document))
    return config.assemble_node(document, load_context, task, inputs=inputs)
