"""Conversion of DuckDB values for SQLite, whose column affinities may change them."""

import re
import sqlite3
from contextlib import closing
from functools import partial
from typing import Any

from seeknal_dagster.connectors.base.round_trip import find_inexact_value
from seeknal_dagster.connectors.base.rows import Rows, build_text_cast
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import quote_identifier

NATIVE_TYPES = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "BIGINT"), "INTEGER"),
    **dict.fromkeys(("UTINYINT", "USMALLINT", "UINTEGER"), "INTEGER"),
    **dict.fromkeys(("FLOAT", "DOUBLE"), "REAL"),
    **{name: name for name in ("BOOLEAN", "BLOB")},
}
"""The SQLite type of each DuckDB type that is bound directly. Other values are bound as text."""
NEW_COLUMN_TYPES = NATIVE_TYPES | {"DATE": "DATE", "TIMESTAMP": "TIMESTAMP"}
"""The declared type of a new column, by DuckDB type. The default is TEXT."""


def get_affinity(declared_type: str) -> str:
    """Return the affinity of the upper-case `declared_type`, by SQLite's ordered rules."""
    rules = {
        "INTEGER": "INT",
        "TEXT": "CHAR|CLOB|TEXT",
        "BLOB": "BLOB|^$",
        "REAL": "REAL|FLOA|DOUB",
    }
    return next((name for name, rule in rules.items() if re.search(rule, declared_type)), "NUMERIC")


def build_upload_sql(name: str, source_type: str, declared_type: str) -> str:
    """Return DuckDB SQL that converts the column `name` for a column of `declared_type`."""
    # SQLite would print a REAL with 15 digits.
    is_printed = parse_type(source_type).is_float and get_affinity(declared_type) == "TEXT"
    is_native = source_type in NATIVE_TYPES and not is_printed
    return quote_identifier(name) if is_native else build_text_cast(name, source_type)


def find_changed_value(rows: Rows, name: str, declared_type: str) -> str | None:
    """Return a value of the column `name` that a column of `declared_type` would change, if any."""
    source_type, affinity = rows.types[name], get_affinity(declared_type)
    if affinity in ("TEXT", "BLOB") or NEW_COLUMN_TYPES.get(source_type) == declared_type:
        return None  # the value is stored unchanged
    with closing(sqlite3.connect(":memory:")) as probe:
        probe.execute(f"CREATE TABLE probe (value {affinity})")
        values = rows.select_columns(build_upload_sql(name, source_type, declared_type))
        return find_inexact_value(values, source_type, "float64", partial(_store_and_read, probe))


def _store_and_read(probe: sqlite3.Connection, values: list[Any]) -> list[Any]:
    probe.execute("DELETE FROM probe")
    probe.executemany("INSERT INTO probe VALUES (?)", ([value] for value in values))
    return [value for (value,) in probe.execute("SELECT value FROM probe ORDER BY rowid")]
