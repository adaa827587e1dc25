"""Make a SQL node's inputs available under the names that its SQL uses."""

import re
import uuid
from typing import TYPE_CHECKING

from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.graph.nodes import Input, find_input
from seeknal_dagster.sql.text import blank_comments, quote_identifier

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_CREATED_RELATION = re.compile(
    r"\b(?:create\s+(?:or\s+replace\s+)?(?:temp\w*\s+)?(?:table|view)(?:\s+if\s+not\s+exists)?"
    r'|rename\s+to)\s+(?:main\.)?(\w+|"[^"]+")'
)


def define_inputs(
    execution: ExecutionContext, session: "DuckDBPyConnection", sql: str, is_shared: bool
) -> str:
    """Create a view in `session` for each name of an input that occurs in `sql`.

    Args:
        is_shared: Whether `sql` is a single SELECT on the run's shared DuckDB instance.

    Returns:
        A WITH clause to prepend where that can replace the views, which is much cheaper.
        Otherwise an empty string.
    """
    code = blank_comments(sql).lower()
    views: dict[str, tuple[str, Input]] = {}
    schemas = set()
    # A view would shadow a table of the same name that the SQL creates.
    created_names = set() if is_shared else _find_created_names(code)
    for index, edge in enumerate(execution.node.inputs):
        output = execution.request.project.graph.outputs.get(edge.ref)
        if find_input(execution.node.inputs, edge.ref) != edge:
            output = None  # the output's own names refer to another window of it
        for name in (output and output.table_name, edge.alias, f"input_{index}"):
            if name and name.lower() in code and name.lower() not in created_names:
                views[name.lower()] = f"TEMP VIEW {quote_identifier(name)}", edge
        kind, _, name = edge.ref.partition(".")
        if output and re.search(rf'{kind}"?\s*\.\s*"?{re.escape(name.lower())}', code):
            schemas.add(kind)
            views[edge.ref] = f"VIEW {quote_identifier(kind)}.{quote_identifier(name)}", edge
    if not is_shared and not re.search(r"\bcreate\s+schema\b", code):
        schemas |= created_names & {"source", "transform"}  # as in CREATE VIEW transform.scratch
    if is_shared and views and not schemas:
        return "WITH " + ", ".join(
            f"{quote_identifier(name)} AS NOT MATERIALIZED ({execution.query_input(edge)})"
            for name, (_, edge) in views.items()
        )
    setup = [f"CREATE SCHEMA {quote_identifier(kind)}" for kind in schemas]
    if schemas and is_shared:
        # A schema cannot be TEMP, so it goes in a catalog that no other execution uses.
        catalog = f"step_{uuid.uuid4().hex}"
        session.execute(f"ATTACH ':memory:' AS {catalog}; USE {catalog}")
        execution.cleanup.callback(session.execute, f"USE memory; DETACH {catalog}")
    # A TEMP view exists if the engine retries the node with retyped inputs.
    setup += [
        f"CREATE OR REPLACE {view} AS {execution.query_input(edge)}"
        for view, edge in views.values()
    ]
    if setup:
        session.execute(";".join(setup))
    return ""


def _find_created_names(code: str) -> set[str]:
    return {name.strip('"') for name in _CREATED_RELATION.findall(code)}
