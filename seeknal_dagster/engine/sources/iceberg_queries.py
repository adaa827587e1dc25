"""Run DuckDB SQL over the Iceberg tables that it names as catalog.namespace.table."""

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.sources import databases
from seeknal_dagster.engine.sources.databases import Settings
from seeknal_dagster.engine.sources.query_bounds import find_bounds
from seeknal_dagster.sql.table_references import find_tables
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.sql.tokens import SqlValidationError
from seeknal_dagster.storage.tables import Table


def run_query(execution: ExecutionContext, settings: Settings, query: str) -> Table:
    """Fetch each table that `query` names, and run it over the copies."""
    query = databases.require_single_query(query, mysql=False)
    session, bounds = execution.open_private_session(), find_bounds(query)
    for catalog, namespace, table_name in _find_iceberg_tables(query):
        name = f"{catalog}.{namespace}.{table_name}"
        table = databases.fetch_rows(execution, settings, table=name, bounds=bounds)
        session.execute(
            f"ATTACH IF NOT EXISTS ':memory:' AS {catalog};"
            f"CREATE SCHEMA IF NOT EXISTS {catalog}.{namespace};"
            f"CREATE OR REPLACE VIEW {name} AS {table.sql}"
        )
    return execution.write_table(query, session)


def list_query_tables(query: str) -> list[str]:
    """Return the sorted, quoted names of the Iceberg tables in `query`."""
    query = databases.require_single_query(query, mysql=False)
    return [".".join(parts) for parts in _find_iceberg_tables(query)]


def _find_iceberg_tables(query: str) -> list[tuple[str, ...]]:
    try:
        names = {parts for parts in find_tables(query) if len(parts) == 3}
    except SqlValidationError as error:
        raise NodeError(f"`query` cannot be parsed. {error}") from None
    if not names:
        raise NodeError("`query` names no Iceberg table. Write each as catalog.namespace.table.")
    return [tuple(map(quote_identifier, parts)) for parts in sorted(names)]
