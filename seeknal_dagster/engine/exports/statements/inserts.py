"""Execute an export template's INSERT."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.compiler.template_access import Insert
from seeknal_dagster.compiler.template_sql import Statement
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.exports.appends.deduplication import append_once
from seeknal_dagster.engine.exports.destinations.upstream_sources import require_unread_table
from seeknal_dagster.engine.exports.statements import duckdb_inserts
from seeknal_dagster.engine.exports.statements.append_batches import build_append_batch
from seeknal_dagster.engine.exports.statements.connections import (
    get_declared_name,
    require_database_settings,
    resolve_database_file,
)
from seeknal_dagster.engine.exports.statements.duckdb_inserts import DuckDBAppendTarget
from seeknal_dagster.engine.exports.statements.template_destinations import resolve_insert_table
from seeknal_dagster.engine.exports.tables.delivery import deliver_table
from seeknal_dagster.engine.sources import databases
from seeknal_dagster.engine.sources.databases import Settings
from seeknal_dagster.engine.templates.compiled import CompiledTemplate
from seeknal_dagster.engine.templates.restricted_session import RestrictedSession
from seeknal_dagster.sql.tokens import Token
from seeknal_dagster.storage.tables import Table


def execute_insert(
    execution: ExecutionContext,
    result: RunnerResult,
    compiled: CompiledTemplate,
    session: RestrictedSession,
) -> None:
    """Append the rows of the template's last statement to its table, once per batch."""
    statement, access = compiled.statements[-1]
    insert = access.write
    assert isinstance(insert, Insert)
    connection, *parts = insert.target
    database = resolve_database_file(compiled, connection.text)
    if database is None:
        table = _query_connector_rows(execution, compiled, session, statement, insert)
        destination = resolve_insert_table(compiled, statement, insert)
        build_batch = partial(build_append_batch, compiled, execution, table)
        deliver_table(execution, result, table, destination, build_batch)
    elif database.redirect_path:  # a new copy of the file, which has none of the batch's rows
        duckdb_inserts.execute_sql(statement, statement.render_sql(compiled.resources), session)
    else:
        name = get_declared_name(statement, parts)
        require_unread_table(execution.request, compiled.get_connection(connection.text), name)
        target = DuckDBAppendTarget(statement, insert, compiled.resources, session, execution)
        batch = build_append_batch(compiled, execution, target.query_batch())
        if target.resolves_conflicts:
            batch = replace(batch, allows_duplicates=True)
        append_once(execution, result, target, batch)


def _query_connector_rows(
    execution: ExecutionContext,
    compiled: CompiledTemplate,
    session: RestrictedSession,
    statement: Statement,
    insert: Insert,
) -> Table:
    """Return the rows of `insert`, under the names of their columns in the destination."""
    connection, *parts = insert.target
    settings = require_database_settings(compiled, connection.text)
    has_clauses = any(token.key in ("conflict", "returning", "default") for token in insert.query)
    if len(insert.verb) > 2 or not insert.query or has_clauses:
        raise NodeError(
            f"A {settings['type']} connection supports only a plain INSERT of a query. To replace "
            "rows by key, use `materializations:` with `mode: upsert_by_key` on a YAML node."
        )
    rows = duckdb_inserts.select_inserted_rows(statement, insert, compiled.resources, session)
    names = rows.column_names if insert.by_name else insert.columns
    names = names or _fetch_column_names(execution, settings, statement, parts)
    return duckdb_inserts.rename_columns(
        execution, rows, names, get_declared_name(statement, parts)
    )


def _fetch_column_names(
    execution: ExecutionContext, settings: Settings, statement: Statement, parts: Sequence[Token]
) -> list[str]:
    if settings["type"] == "iceberg":
        raise NodeError("An INSERT into Iceberg needs a list of columns, or BY NAME.")
    name = ".".join(
        databases.quote_name(settings, part.text)
        if part.kind == "identifier"
        else get_declared_name(statement, [part])
        for part in parts
    )
    query = f"SELECT * FROM {name} WHERE 1 = 0"
    return databases.fetch_rows(execution, settings, query=query).column_names
