"""Write to a PostgreSQL table in one transaction, matching columns by name."""

from collections.abc import Mapping, Sequence

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.database import WriteRequest, create_missing_table_error
from seeknal_dagster.connectors.base.identifiers import resolve_name
from seeknal_dagster.connectors.base.rows import Rows
from seeknal_dagster.connectors.postgresql import catalog
from seeknal_dagster.connectors.postgresql.columns import (
    ColumnAdapter,
    SnapshotTimeoutError,
    create_table,
)
from seeknal_dagster.connectors.postgresql.connection import PostgreSQLConnection
from seeknal_dagster.connectors.postgresql.rows import TableRows
from seeknal_dagster.connectors.postgresql.staging import StagingTable, plan_upload, upload_rows
from seeknal_dagster.sql.text import format_literal, quote_identifier

_MAX_NAME_BYTES = 63


def write_table(database: PostgreSQLConnection, request: WriteRequest) -> None:
    """Apply `request` and commit, creating or altering the table if that is allowed."""
    database.run_statements("SET LOCAL TimeZone = 'UTC'; SET LOCAL IntervalStyle = postgres")
    schema, table, exists = _lock_table_name(database, request)
    for name in (schema, table, *request.rows.types):
        if len(name.encode()) > _MAX_NAME_BYTES:
            raise NodeError(
                f"PostgreSQL limits names to {_MAX_NAME_BYTES} bytes. Shorten '{name}'."
            )
    writer = _TableWriter(database, request, schema, table)
    if exists:
        writer.write_existing_table()
    else:
        writer.write_new_table()
    for statement in request.commit_statements:
        database.run_statements(statement)
    request.before_commit()
    database.commit_transaction()


def _lock_table_name(
    database: PostgreSQLConnection, request: WriteRequest
) -> tuple[str, str, bool]:
    """Lock the table name, and create its schema. Return the schema, table and whether it
    exists.
    """

    def acquire_lock(name: str) -> None:
        database.run_statements(
            f"SELECT pg_advisory_xact_lock(hashtext({format_literal(name.lower())}))"
        )

    schema, table, _ = database.resolve_table(request.table)
    acquire_lock(f"{schema}.{table}")
    schema, table, tables = database.resolve_table(request.table)
    exists = table in (tables or [])
    if not (exists or request.create_table):
        raise create_missing_table_error(f"{schema}.{table}")
    if tables is None:
        acquire_lock(schema)
        database.run_statements(f"CREATE SCHEMA IF NOT EXISTS {quote_identifier(schema)}")
    return schema, table, exists


class _TableWriter:
    def __init__(
        self, database: PostgreSQLConnection, request: WriteRequest, schema: str, name: str
    ) -> None:
        self._database, self._request, self._schema, self._name = database, request, schema, name
        self._table = f"{quote_identifier(schema)}.{quote_identifier(name)}"

    def write_new_table(self) -> None:
        database, rows = self._database, self._request.rows
        uploads = plan_upload(rows, {})
        create_table(database, self._table, rows, uploads)
        if all(upload.is_binary for upload in uploads.values()):
            upload_rows(database, rows, uploads, self._schema, self._name)
            return
        staging = StagingTable(database, rows, uploads)
        casts = ", ".join(
            f"{quote_identifier(name)}::{upload.data_type}" for name, upload in uploads.items()
        )
        database.run_statements(f"INSERT INTO {self._table} SELECT {casts} FROM {staging.name}")

    def write_existing_table(self) -> None:
        database, request, table = self._database, self._request, self._table
        relation = catalog.read_relation(database, table)
        if relation.kind == "m":
            raise NodeError(f"{table} is a materialized view, which is read-only. Name a table.")
        if relation.is_table and request.mode != "append":
            # This excludes writers that use another name for the rows, and blocks no reader.
            database.run_statements(f"LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE")
        columns = catalog.read_columns(database, table)
        rows = (request.added or request.rows).match_column_case(list(columns))
        if not (request.create_table and relation.is_table):
            rows.require_known_columns(list(columns), request.table)
        target = TableRows(database, table, relation)
        self._require_match_columns(target, list(columns))
        uploads = plan_upload(rows, columns)

        can_copy = relation.is_table and not (relation.has_row_security or relation.has_rules)
        has_same_columns = list(uploads) == list(columns) and all(
            upload.is_binary
            and upload.data_type == columns[name].data_type
            and not columns[name].is_provisional
            for name, upload in uploads.items()
        )
        is_plain = request.mode == "append" or (
            request.mode == "replace" and not target.foreign_keys
        )
        if can_copy and has_same_columns and is_plain:
            if request.mode == "replace":
                target.delete_rows(target.build_window_condition(request.window))
            upload_rows(database, rows, uploads, self._schema, self._name)
            return

        staging = StagingTable(database, rows, uploads)
        adapter = ColumnAdapter(database, request, table, relation, columns, rows, uploads, staging)
        try:
            casts = adapter.adapt_columns()
        except SnapshotTimeoutError:
            raise
        except NodeError:
            if not (request.cascade and request.create_table and request.replaces_all_rows):
                raise
            database.run_statements(f"DROP TABLE {table} CASCADE")
            self.write_new_table()
            return
        source = _build_source(staging, casts)
        if request.mode == "append":
            target.insert_rows(source, list(casts))
            return
        database.run_statements(f"ANALYZE {staging.name}")
        if request.mode == "upsert":
            self._upsert_rows(target, rows, source)
        else:
            self._replace_rows(target, rows, source)

    def _require_match_columns(self, target: TableRows, names: Sequence[str]) -> None:
        for name in self._request.match_columns:
            if not resolve_name(names, name) and target.has_rows():
                raise NodeError(
                    f"The table has no column '{name}' to match rows on. Add it first, with a "
                    "value in each row."
                )

    def _replace_rows(self, target: TableRows, rows: Rows, source: str) -> None:
        request, names = self._request, list(rows.types)
        scope = target.build_window_condition(request.window)
        if request.mode == "replace_span":
            scope += f" AND {self._build_span_condition(target, rows, source)}"
        if not (keys := target.find_referenced_key(names)):
            target.delete_rows(scope)
            target.insert_rows(source, names)
            return
        # Rows that other tables reference are updated instead of deleted and inserted.
        has_key = " AND ".join(f"{quote_identifier(key)} IS NOT NULL" for key in keys)
        rows.with_query(f"FROM ({rows.sql}) WHERE {has_key}").require_unique_keys(keys)
        target.require_visible_rows("w")
        match = target.build_key_condition(keys)
        target.delete_rows(f"{scope} AND NOT EXISTS (SELECT FROM {source} AS new WHERE {match})")
        values = {name: f"new.{quote_identifier(name)}" for name in names if name not in keys}
        values |= {
            name: f"NULL::{column.data_type}"
            for name, column in target.columns.items()
            if name not in names and not (column.has_default or column.is_not_null)
        }
        target.merge_rows(source, names, values, f"{match} AND {scope}", "true")

    def _build_span_condition(self, target: TableRows, rows: Rows, source: str) -> str:
        name = rows.require_column(self._request.time_column, "`time_column`")
        column = quote_identifier(name)
        times = f"SELECT {column} FROM {source} AS new"
        if obsolete := self._stage_obsolete_rows(target, [name]):
            times += f" UNION ALL SELECT {column} FROM {obsolete[1]} AS new"
        ((start, end, has_null),) = self._database.fetch_rows(
            f"SELECT min({column})::text, max({column})::text, bool_or({column} IS NULL) "
            f"FROM ({times}) AS times"
        )
        span = "false"
        if start is not None:
            span = f"old.{column} BETWEEN {format_literal(start)} AND {format_literal(end)}"
        return f"({span} OR old.{column} IS NULL)" if has_null else span

    def _upsert_rows(self, target: TableRows, rows: Rows, source: str) -> None:
        request, names = self._request, list(rows.types)
        keys = [rows.require_column(key, "key") for key in request.keys]
        # With a unique index, a row that a policy hides makes the INSERT fail instead.
        if target.relation.has_row_security and not any(
            unique <= set(keys) for unique in catalog.read_unique_keys(self._database, self._table)
        ):
            target.require_visible_rows("w")
        if obsolete := self._stage_obsolete_rows(target, keys):
            match = target.build_key_condition(
                keys, obsolete[0].find_columns_where(keys, "{} IS NULL")
            )
            scope = target.build_window_condition(request.window)
            target.delete_rows(f"{scope} AND EXISTS (SELECT FROM {obsolete[1]} new WHERE {match})")
        update_if = "true"
        if request.later_window:
            update_if = f"({target.build_window_condition(request.later_window)}) IS NOT TRUE"
        # An update keeps the table's other columns, and the rows elsewhere that reference it.
        values = {name: f"new.{quote_identifier(name)}" for name in names if name not in keys}
        match = target.build_key_condition(keys, rows.find_columns_where(keys, "{} IS NULL"))
        target.merge_rows(source, names, values, match, update_if)

    def _stage_obsolete_rows(
        self, target: TableRows, names: Sequence[str]
    ) -> tuple[Rows, str] | None:
        """Return the distinct `names` of `request.obsolete`, as rows and as a server-side query."""
        obsolete = self._request.obsolete
        if not (obsolete and obsolete.row_count):
            return None
        column_list = ", ".join(map(quote_identifier, names))
        rows = obsolete.with_query(
            f"SELECT DISTINCT {column_list} FROM ({obsolete.sql})"
        ).match_column_case(names)
        staging = StagingTable(self._database, rows, plan_upload(rows, target.columns))
        casts = {}
        for name in names:
            casts[name], error = staging.convert_column(name, target.columns[name])
            if error:
                raise error
        return rows, _build_source(staging, casts)


def _build_source(staging: StagingTable, casts: Mapping[str, str]) -> str:
    selected = ", ".join(f"{cast} AS {quote_identifier(name)}" for name, cast in casts.items())
    return f"(SELECT {selected} FROM {staging.name})"
