"""Transactional writes to a MySQL table. An existing table is altered rather than dropped."""

import uuid
from collections.abc import Mapping
from dataclasses import replace

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.connectors.base.bounds import build_conditions, build_where_clause
from seeknal_dagster.connectors.base.database import WriteRequest, create_missing_table_error
from seeknal_dagster.connectors.base.identifiers import resolve_name
from seeknal_dagster.connectors.base.rows import Rows
from seeknal_dagster.connectors.mysql import types
from seeknal_dagster.connectors.mysql.connection import MySQLConnection
from seeknal_dagster.connectors.mysql.foreign_keys import delete_removed_keys, list_foreign_keys
from seeknal_dagster.connectors.mysql.queries import quote_name
from seeknal_dagster.connectors.mysql.schema import (
    Column,
    list_columns,
    list_retyped_columns,
    plan_new_columns,
    plan_widening,
    select_values,
)
from seeknal_dagster.sql.data_types import parse_type

_UNKNOWN_DATABASE, _UNKNOWN_TABLE, _NOT_SUPPORTED = 1049, 1146, 1235
# A waiting ALTER TABLE blocks every new reader, and the server's default is a day or more.
_METADATA_LOCK_TIMEOUT_SECONDS = 30


def write_table(database: MySQLConnection, request: WriteRequest) -> None:
    """Apply `request` and commit, creating or altering the table if that is allowed."""
    schema, table = database.split_name(request.table)
    target = quote_name(schema, table)
    _acquire_write_lock(database, target)
    try:
        # The server resolves the name, so `lower_case_table_names` applies.
        columns = list_columns(database, target)
    except database.client_errors as error:
        if error.args[0] not in (_UNKNOWN_DATABASE, _UNKNOWN_TABLE):
            raise
        _create_table(database, schema, target, request)
        return
    rows = request.rows.match_column_case(list(columns))
    new_names = [name for name in rows.types if name not in columns]
    if not request.create_table:
        rows.require_known_columns(list(columns), request.table)
    _require_transactions(database, schema, table, request)
    retyped = list_retyped_columns(database, target, rows, columns) if request.create_table else []
    typed = {name: column for name, column in columns.items() if name not in retyped}
    try:
        _require_values(rows, columns, request.table)
        changes = plan_widening(database, schema, target, replace(request, rows=rows), typed)
    except NodeError:
        may_recreate = request.cascade and request.replaces_all_rows and request.create_table
        # A rename would also move the foreign keys that reference the table.
        if (
            not may_recreate
            or request.commit_statements
            or list_foreign_keys(database, schema, table)
        ):
            raise
        _create_table(database, schema, target, request, replaces_table=True)
        return
    changes += [f"MODIFY {column}" for column in plan_new_columns(database, rows, retyped)]
    changes += [f"ADD {column}" for column in plan_new_columns(database, rows, new_names)]
    condition = _build_window_condition(database, target, request)
    if changes:
        # ALTER TABLE commits by itself, so it comes after the checks and before any row changes.
        database.run_query(f"SET lock_wait_timeout = {_METADATA_LOCK_TIMEOUT_SECONDS}")
        database.run_query(f"ALTER TABLE {target} {', '.join(changes)}")
    try:
        database.run_query("BEGIN")
        if request.mode == "replace":
            _replace_rows(database, schema, table, condition, rows)
        else:
            _insert_rows(database, target, rows)
        for statement in request.commit_statements:
            database.run_query(statement)
    except BaseException:
        if new_names:
            drops = ", ".join(f"DROP {quote_name(name)}" for name in new_names)
            database.run_cleanup("ROLLBACK", f"ALTER TABLE {target} {drops}")
        raise
    database.run_query("COMMIT")


def _acquire_write_lock(database: MySQLConnection, target: str) -> None:
    """Serialize this package's writers of `target`, whose range locks would deadlock."""
    name = database.format_value(f"seeknal_{compute_digest(target.lower())}"[:64])
    try:
        while database.run_query(f"SELECT GET_LOCK({name}, 1)") == [("0",)]:
            pass
    except database.client_errors as error:
        if error.args[0] != _NOT_SUPPORTED:  # some Galera clusters have no named locks
            raise


def _create_table(
    database: MySQLConnection,
    schema: str,
    target: str,
    request: WriteRequest,
    replaces_table: bool = False,
) -> None:
    if not request.create_table:
        raise create_missing_table_error(request.table)
    definitions = ", ".join(plan_new_columns(database, request.rows, list(request.rows.types)))
    # CREATE commits by itself, so the table is filled under another name and then renamed.
    staging, previous = (f"{quote_name(schema)}.seeknal_{uuid.uuid4().hex}" for _ in range(2))
    renames = f"{target} TO {previous}, " * replaces_table + f"{staging} TO {target}"
    create = f"CREATE TABLE {staging} ({definitions}) ENGINE=InnoDB CHARACTER SET utf8mb4"
    try:
        database.run_query(create)
    except database.client_errors as error:
        if error.args[0] != _UNKNOWN_DATABASE:
            raise
        database.run_query(f"CREATE DATABASE IF NOT EXISTS {quote_name(schema)}")
        database.run_query(create)
    try:
        _build_window_condition(database, staging, request)
        if request.commit_statements:
            # They must commit with the rows and in the final table, which is empty until then.
            database.run_query(f"RENAME TABLE {renames}")
        database.run_query("BEGIN")
        _insert_rows(database, target if request.commit_statements else staging, request.rows)
        for statement in request.commit_statements:
            database.run_query(statement)
        database.run_query("COMMIT")
        if not request.commit_statements:
            database.run_query(f"RENAME TABLE {renames}")
    finally:
        database.run_cleanup("ROLLBACK", f"DROP TABLE IF EXISTS {staging}, {previous}")


def _require_transactions(
    database: MySQLConnection, schema: str, table: str, request: WriteRequest
) -> None:
    schema_sql, table_sql = map(database.format_value, (schema, table))
    engine_rows = database.run_text_query(
        "SELECT t.table_name, t.engine, e.transactions FROM information_schema.tables AS t "
        "LEFT JOIN information_schema.engines AS e ON e.engine = t.engine "
        f"WHERE t.table_schema = {schema_sql} AND t.table_name = {table_sql}"
    )
    engines = {name: (engine, transactions) for name, engine, transactions in engine_rows}
    engine, transactions = engines.get(resolve_name(engines, table), (None, None))
    if engine is None and request.mode == "replace":
        raise NodeError(
            f"{request.table} is a view, so the effect of deleting its rows cannot be checked. "
            "Set `table` to its base table."
        )
    if engine is not None and transactions != "YES":
        raise NodeError(
            f"The table {request.table} uses the {engine} engine, which cannot roll back a failed "
            f"write. Convert it with ALTER TABLE {request.table} ENGINE=InnoDB."
        )


def _require_values(rows: Rows, columns: Mapping[str, Column], table: str) -> None:
    """Check NOT NULL first: some servers replace a NULL timestamp with the current time."""
    for name, column in columns.items():
        if name in rows.types:
            if column.rejects_null and rows.find_columns_where([name], "{} IS NULL"):
                raise NodeError(
                    f"The column {name} has a NULL, and is NOT NULL in {table}. Fill it in the "
                    "node, or make the table's column nullable."
                )
        elif not column.has_default and rows.row_count:
            raise NodeError(
                f"The output has no column {name}, which is NOT NULL with no default in {table}. "
                "Return it, or give it a default or drop it in the table."
            )


def _build_window_condition(database: MySQLConnection, target: str, request: WriteRequest) -> str:
    if request.mode != "replace" or not request.window:
        return ""
    zoned = {
        name.lower()
        for name, data_type in request.rows.types.items()
        if parse_type(data_type).is_zoned_timestamp
    }
    columns = {}
    for field in database.get_fields(target):
        sql, category = quote_name(field.name), types.get_category(field)
        if category == "text":
            # The default collations equate keys that differ in letter case, accents or padding.
            sql = f"CAST(CONVERT({sql} USING utf8mb4) AS BINARY)"
        elif category in ("naive", "zoned"):
            # Either column type holds what was sent: UTC for instants, else the wall-clock time.
            category = "zoned" if field.name.lower() in zoned else "naive"
        columns[field.name] = (sql, category)
    conditions = build_conditions(request.window, columns, database.format_value)
    if len(conditions) < len(request.window):
        raise request.window[0].create_type_error()
    return build_where_clause(conditions)


def _replace_rows(
    database: MySQLConnection, schema: str, table: str, condition: str, rows: Rows
) -> None:
    target = quote_name(schema, table)
    foreign_keys = list_foreign_keys(database, schema, table)
    orphan_counts = [key.count_orphans(database) for key in foreign_keys]
    if foreign_keys or delete_removed_keys(database, target, condition, rows):
        # MySQL cannot defer a constraint. This also keeps ON DELETE actions from running.
        database.run_query("SET foreign_key_checks = 0")
    # Unlike TRUNCATE, DELETE can be rolled back and does not affect open snapshots.
    database.run_query(f"DELETE FROM {target}{condition}")
    if not foreign_keys:
        database.run_query("SET foreign_key_checks = 1")
    _insert_rows(database, target, rows)
    for key, previous_count in zip(foreign_keys, orphan_counts, strict=True):
        if (count := key.count_orphans(database) - previous_count) > 0:
            raise NodeError(
                f"The write would break the foreign key {key.name}: {count} rows of {key.child} "
                f"would have no row in {key.parent}. Nothing was written. Keep the referenced "
                "rows in the output, or delete the rows that reference them."
            )


def _insert_rows(database: MySQLConnection, target: str, rows: Rows) -> None:
    columns = list_columns(database, target)
    statement = f"INSERT INTO {target} ({', '.join(map(quote_name, rows.types))})"
    for batch in select_values(rows, [columns[name] for name in rows.types]).iter_batches():
        database.insert_rows(statement, batch)
