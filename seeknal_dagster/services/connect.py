"""A read-only DuckDB connection to a project's stored tables, for notebooks and scripts."""

import os
import weakref
from contextlib import ExitStack
from typing import TYPE_CHECKING

from seeknal_dagster.engine.execution.query_session import ReadOnlyQuerySession
from seeknal_dagster.engine.versions.forks import require_environment
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.graph.project import DEFAULT_ENV
from seeknal_dagster.services.selection import select_nodes
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.storage.session import open_session
from seeknal_dagster.storage.warehouse import Warehouse

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def connect(
    path: str | os.PathLike[str], env: str = DEFAULT_ENV, *, select: str | None = None
) -> "DuckDBPyConnection":
    """Return a read-only DuckDB connection with a view of each stored table, named as in `repl`.

    The views show the versions that are current at the call. They neither block nor see later runs.

    Args:
        path: The project directory.
        env: The environment to read.
        select: A selection in Dagster's syntax, such as "tag:finance". Tables in the DuckDB store
            or on S3 are copied to the local disk, so select only those that you need.

    Raises:
        ProjectError: If one of the project's files is invalid.
        SeeknalDagsterError: If the environment does not exist, or the store cannot be read.

    Example:
        connect("pipelines/shop").sql("FROM transform_paid").df()
    """
    project = load_project(path, env)
    node_ids = {node.id for node in select_nodes(project, (), [select] if select else ())}
    with ExitStack() as stack:
        warehouse = stack.enter_context(Warehouse(project))
        require_environment(warehouse, env)
        views, database_path = ReadOnlyQuerySession(warehouse), warehouse.scratch.create_path(".db")
        with warehouse.batch_reads():
            tables = {
                output: warehouse.read_output(output)
                for output in dict.fromkeys(views.views.values())
                if output.node.id in node_ids
            }
        views.session.execute(f"ATTACH {format_literal(str(database_path))} AS views; BEGIN")
        for name, output in views.views.items():
            if table := tables.get(output):
                views.session.execute(f"CREATE VIEW views.{quote_identifier(name)} AS {table.sql}")
        views.session.execute("COMMIT; DETACH views")
        warehouse.stores.close()
        spill_directory = warehouse.scratch.create_path(".spill")
        connection = open_session(warehouse.limits, spill_directory, read_only_path=database_path)
        # The views read the scratch directory, which is deleted with the connection.
        weakref.finalize(connection, stack.pop_all().close)
    return connection
