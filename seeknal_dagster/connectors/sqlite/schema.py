"""The definition of a SQLite table, and the changes that it needs to hold an output exactly."""

import re
import sqlite3
from collections.abc import Mapping
from functools import partial

from seeknal_dagster.connectors.base.database import WriteRequest
from seeknal_dagster.connectors.base.provisional_columns import list_columns_to_retype
from seeknal_dagster.connectors.base.rows import Rows, build_inexact_error
from seeknal_dagster.connectors.sqlite.types import NEW_COLUMN_TYPES, find_changed_value
from seeknal_dagster.sql.text import quote_identifier

_STRICT_TYPES = {"BOOLEAN": "INTEGER", "DATE": "TEXT", "TIMESTAMP": "TEXT"}
"""Substitutes for a STRICT table, which accepts only storage classes as types."""


def get_declared_types(connection: sqlite3.Connection, table: str) -> dict[str, str]:
    """Return the upper-case declared type of each column, or nothing if `table` is missing."""
    query = "SELECT name, upper(type) FROM pragma_table_xinfo(?) WHERE hidden != 1"
    return dict(connection.execute(query, [table]))


def get_definition(connection: sqlite3.Connection, table: str) -> str:
    """Return the CREATE TABLE statement of `table`, or an empty string if it is missing."""
    query = "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE"
    return "".join(sql for (sql,) in connection.execute(query, [table]))


def build_create_statement(table: str, column_types: Mapping[str, str]) -> str:
    """Return the CREATE TABLE statement for `table`, with no constraints."""
    columns = ", ".join(
        f"{quote_identifier(name)} {data_type}" for name, data_type in column_types.items()
    )
    return f"CREATE TABLE {quote_identifier(table)} ({columns})"


def alter_table(
    connection: sqlite3.Connection,
    table: str,
    rows: Rows,
    new_types: Mapping[str, str],
    request: WriteRequest,
) -> dict[str, str]:
    """Alter `table` so that it holds `rows` exactly, and return its declared types.

    `new_types` has the type that each column of `rows` would get in a new table.

    Raises:
        NodeError: A column would change a value, and `request` does not allow retyping it.
    """
    declared = get_declared_types(connection, table)
    definition = get_definition(connection, table)
    is_strict = bool(re.search(r"\bSTRICT\b", definition.rpartition(")")[2], re.IGNORECASE))
    shared = [name for name in rows.types if name in declared]
    # This definition has no constraint, default or type that the user chose.
    is_generated = definition == build_create_statement(table, declared) and (
        set(declared.values()) <= {"TEXT", *NEW_COLUMN_TYPES.values()}
    )
    if is_generated and request.create_table and not request.replaces_all_rows:
        names = [name for name in shared if declared[name] == "TEXT" != new_types[name]]
        if untyped := list_columns_to_retype(rows, names, partial(_has_values, connection, table)):
            declared |= {name: new_types[name] for name in untyped}
            _change_column_types(connection, table, declared, keeps_rows=True)
    inexact = {
        name: value
        for name in shared
        if not (is_strict and declared[name] == "ANY")
        and (value := find_changed_value(rows, name, declared[name])) is not None
    }
    if request.replaces_all_rows and request.create_table:
        empty = rows.find_empty_columns()
        retyped = {
            name: new_types[name]
            for name in shared
            if new_types[name] != declared[name] and name not in empty
            if name in inexact or new_types[name] != "TEXT" or rows.types[name] == "VARCHAR"
        }
        query = 'SELECT name FROM pragma_table_info(?) WHERE "notnull" AND dflt_value IS NULL'
        lacks_required = any(n not in rows.types for (n,) in connection.execute(query, [table]))
        if retyped and is_generated:
            _change_column_types(
                connection, table, declared := declared | retyped, keeps_rows=False
            )
            inexact = {}
        elif (inexact or lacks_required) and request.cascade:
            connection.execute(f"DROP TABLE {quote_identifier(table)}")
            connection.execute(build_create_statement(table, new_types))
            return dict(new_types)
    for name, value in inexact.items():
        raise build_inexact_error(name, value, declared[name])
    for name, data_type in new_types.items():
        if name not in declared:
            if is_strict:
                data_type = _STRICT_TYPES.get(data_type, data_type)
            connection.execute(
                f"ALTER TABLE {quote_identifier(table)} ADD {quote_identifier(name)} {data_type}"
            )
            declared[name] = data_type
    return declared


def _change_column_types(
    connection: sqlite3.Connection, table: str, column_types: Mapping[str, str], keeps_rows: bool
) -> None:
    """SQLite has no ALTER COLUMN, so redefine the table with its indexes and triggers."""
    dependents = connection.execute(
        "SELECT sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE "
        "AND type IN ('index', 'trigger') ORDER BY rowid",
        [table],
    ).fetchall()
    target = quote_identifier(table)
    if keeps_rows:
        connection.execute(f"CREATE TEMP TABLE seeknal_rows AS SELECT * FROM {target}")
    else:
        connection.execute(f"DELETE FROM {target}")  # DROP TABLE fires no trigger
    connection.execute(f"DROP TABLE {target}")
    connection.execute(build_create_statement(table, column_types))
    if keeps_rows:
        connection.execute(f"INSERT INTO {target} SELECT * FROM temp.seeknal_rows")
        connection.execute("DROP TABLE temp.seeknal_rows")
    for (statement,) in dependents:
        connection.execute(statement)


def _has_values(connection: sqlite3.Connection, table: str, column: str) -> bool:
    query = f"SELECT 1 FROM {quote_identifier(table)} WHERE {quote_identifier(column)} IS NOT NULL"
    return bool(connection.execute(f"{query} LIMIT 1").fetchall())
