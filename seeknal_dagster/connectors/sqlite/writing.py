"""Transactional writes to a SQLite table, keeping its indexes, triggers and constraints."""

import re
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.bounds import Bound, build_where_clause
from seeknal_dagster.connectors.base.database import WriteRequest, create_missing_table_error
from seeknal_dagster.connectors.base.rows import Rows
from seeknal_dagster.connectors.sqlite.foreign_keys import ForeignKeyCheck
from seeknal_dagster.connectors.sqlite.schema import (
    alter_table,
    build_create_statement,
    get_declared_types,
    get_definition,
)
from seeknal_dagster.connectors.sqlite.types import (
    NATIVE_TYPES,
    NEW_COLUMN_TYPES,
    build_upload_sql,
    get_affinity,
)
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import format_literal, quote_identifier


def write_table(
    connection: sqlite3.Connection,
    table: str,
    request: WriteRequest,
    check_cancelled: Callable[[], None],
) -> None:
    """Apply `request` to `table` in the open transaction of `connection`, without committing."""
    target, declared = quote_identifier(table), get_declared_types(connection, table)
    if not (declared or request.create_table):
        raise create_missing_table_error(table)
    rows = request.rows.match_column_case(list(declared))
    if not request.create_table:
        rows.require_known_columns(list(declared), request.table)
    _reject_nan(rows)
    foreign_keys = ForeignKeyCheck(connection, table)
    new_types = {
        name: NEW_COLUMN_TYPES.get(data_type, "TEXT") for name, data_type in rows.types.items()
    }
    if declared:
        declared = alter_table(connection, table, rows, new_types, request)
    else:
        connection.execute(build_create_statement(table, declared := new_types))
    if request.mode == "replace":
        condition = _build_window_condition(connection, request.window, declared, rows)
        connection.execute(f"DELETE FROM {target}{condition}")
        foreign_keys.require_stable_keys(list(rows.types))
    # A constraint's ON CONFLICT clause would drop rows silently. OR ABORT is not used otherwise,
    # because it also overrides the conflict clauses of statements in triggers.
    has_conflict_clause = re.search(
        r"\bON\s+CONFLICT\b", get_definition(connection, table), re.IGNORECASE
    )
    statement = (
        f"INSERT {'OR ABORT ' if has_conflict_clause else ''}INTO {target} "
        f"({', '.join(map(quote_identifier, rows.types))}) "
        f"VALUES ({', '.join('?' * len(rows.types))})"
    )
    values = (
        build_upload_sql(name, data_type, declared[name]) for name, data_type in rows.types.items()
    )
    for batch in rows.select_columns(*values).iter_batches():
        check_cancelled()
        connection.executemany(statement, batch)
    foreign_keys.require_no_new_orphans()


def _reject_nan(rows: Rows) -> None:
    floats = [name for name, data_type in rows.types.items() if parse_type(data_type).is_float]
    for name in rows.find_columns_where(floats, "isnan({})"):
        raise NodeError(
            f"The column {name} has the value NaN, which SQLite would store as NULL. Use "
            f"nullif({name}, 'NaN') in the node, or cast the column to text."
        )


def _build_window_condition(
    connection: sqlite3.Connection, window: Sequence[Bound], declared: Mapping[str, str], rows: Rows
) -> str:
    conditions = []
    for index, bound in enumerate(window):
        column = quote_identifier(name := rows.require_column(bound.column, "partition column"))
        if isinstance(bound.value, datetime):
            if rows.types[name] in NATIVE_TYPES and rows.row_count:
                raise bound.create_type_error()
            function = f"seeknal_bound_{index}"
            connection.create_function(function, 1, partial(_is_within_bound, bound))
            # Comparing the date's text first lets SQLite use an index. No offset spans two days.
            margin = timedelta(days=3 if bound.operator == "<" else -2)
            day = format_literal((bound.value + margin).date().isoformat())
            conditions.append(f"{column} {bound.operator} {day} AND {function}({column})")
        else:
            # Cast the key to the column's type, since it may be a number, a date or a boolean.
            key = f"TRY_CAST({format_literal(str(bound.value))} AS {rows.types[name]}) AS key"
            value = build_upload_sql("key", rows.types[name], declared[name])
            (stored_key,) = rows.with_query(f"SELECT {key}").fetch_aggregates(value)
            # The type of a column with no rows is only a placeholder.
            if stored_key is None or (
                not rows.row_count and get_affinity(declared[name]) == "TEXT"
            ):
                stored_key = str(bound.value)
            (key_sql,) = connection.execute("SELECT quote(?)", [stored_key]).fetchone()
            conditions.append(f"{column} = {key_sql} COLLATE BINARY")
    return build_where_clause(conditions)


def _is_within_bound(bound: Bound, text: object) -> bool:
    """Compare exactly: SQLite's date functions round to milliseconds and assume UTC."""
    assert isinstance(bound.value, datetime)
    try:
        timestamp = datetime.fromisoformat(str(text))
    except ValueError:
        return False
    if len(str(text)) == len("2026-01-01"):
        day = bound.convert_value("date")
        is_before = str(text) < str(day)
    else:
        is_before = timestamp.replace(tzinfo=timestamp.tzinfo or bound.value.tzinfo) < bound.value
    return is_before == (bound.operator == "<")
