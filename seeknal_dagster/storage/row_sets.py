"""Compare the rows or keys of two tables, after giving both the same column types."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from seeknal_dagster.common.errors import NodeError, suggest_name
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.commits import StoredTable
from seeknal_dagster.storage.tables import Column, Table
from seeknal_dagster.storage.unions import select_columns, unify_columns

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

ROW_NUMBER = quote_identifier("\x1frow")


@dataclass(frozen=True)
class AlignedTables:
    """Queries for a stored table and a new one that give the same columns and types."""

    columns: tuple[Column, ...]
    stored: str
    new: str


def align_tables(
    session: "DuckDBPyConnection", stored: Table, new: Table, is_checked: bool = True
) -> AlignedTables:
    """With `is_checked`, raises TypeConflictError if a value or its source text would change."""
    columns = unify_columns(session, [stored, new], is_checked)
    queries = (select_columns(f"({table.sql})", table.columns, columns) for table in (stored, new))
    return AlignedTables(columns, *queries)


def add_row_numbers(query: str) -> str:
    """Add the column ROW_NUMBER, which restores the row order after a join or window."""
    return f"SELECT *, row_number() OVER () AS {ROW_NUMBER} FROM ({query})"


def match_columns(names: Sequence[str], left: str, right: str) -> str:
    """Return a join condition under which NULL equals NULL."""
    quoted = map(quote_identifier, names)
    return " AND ".join(f"{left}.{name} IS NOT DISTINCT FROM {right}.{name}" for name in quoted)


def exclude_keys(query: str, other: str, keys: Sequence[str]) -> str:
    """Return the rows of `query` whose `keys` are not in `other`, in order."""
    return (
        f"SELECT * EXCLUDE ({ROW_NUMBER}) FROM ({add_row_numbers(query)}) AS own "
        f"ANTI JOIN ({other}) AS other ON {match_columns(keys, 'own', 'other')} "
        f"ORDER BY {ROW_NUMBER}"
    )


def has_shared_key(
    session: "DuckDBPyConnection", query: str, other: str, keys: Sequence[str]
) -> bool:
    """Return whether a row of `query` has the `keys` of a row of `other`."""
    match = match_columns(keys, "own", "other")
    rows = f"FROM ({query}) AS own SEMI JOIN ({other}) AS other ON {match}"
    return bool(session.execute(f"SELECT 1 {rows} LIMIT 1").fetchall())


def exclude_rows(query: str, other: str, names: Sequence[str]) -> str:
    """Return `query` EXCEPT ALL `other`, comparing only the columns `names`, in order."""
    column_list = ", ".join(map(quote_identifier, names))
    occurrence = quote_identifier("\x1fcopy")
    window = f"PARTITION BY {column_list} ORDER BY {ROW_NUMBER}"
    return f"""
        SELECT own.* EXCLUDE ({ROW_NUMBER}, {occurrence}) FROM (
            SELECT *, row_number() OVER ({window}) AS {occurrence}
            FROM ({add_row_numbers(query)})
        ) AS own LEFT JOIN (
            SELECT {column_list}, count(*) AS {occurrence} FROM ({other}) GROUP BY ALL
        ) AS other ON {match_columns(names, "own", "other")}
        WHERE own.{occurrence} > coalesce(other.{occurrence}, 0) ORDER BY {ROW_NUMBER}
    """


def count_shared_rows(
    session: "DuckDBPyConnection", tables: AlignedTables, names: Sequence[str]
) -> int:
    """Return the size of the multiset intersection of both tables over the columns `names`."""
    column_list = ", ".join(map(quote_identifier, names))
    intersection = (
        f"SELECT {column_list} FROM ({tables.stored}) "
        f"INTERSECT ALL SELECT {column_list} FROM ({tables.new})"
    )
    return int(session.execute(f"SELECT count(*) FROM ({intersection})").fetchall()[0][0])


def find_duplicate_key(
    session: "DuckDBPyConnection", query: str, keys: Sequence[str]
) -> str | None:
    """Return a key that several rows of `query` share, formatted as `id=4, day=2026-01-31`."""
    column_list = ", ".join(map(quote_identifier, keys))
    duplicates = f"SELECT {column_list} FROM ({query}) GROUP BY ALL HAVING count(*) > 1 LIMIT 1"
    rows = session.execute(f"SELECT COLUMNS(*)::VARCHAR FROM ({duplicates})").fetchall()
    if not rows:
        return None
    values = ("NULL" if value is None else value[:80] for value in rows[0])
    return ", ".join(f"{key}={value}" for key, value in zip(keys, values, strict=True))


def require_key_columns(stored: StoredTable | None, new: Table, keys: Sequence[str]) -> None:
    """Raise NodeError if a non-empty table lacks one of the columns `keys`."""
    for key in keys:
        if new.row_count and new.find_column(key) is None:
            raise NodeError(
                f"The key '{key}' is not a column. {suggest_name(key, new.column_names)}"
            )
        if stored and stored.row_count and stored.find_column(key) is None:
            raise NodeError(
                f"The stored table has no column '{key}' to match rows on. Restore the previous "
                "`keys`, or delete the stored rows with `seeknal-dagster clean --nodes`."
            )


def require_unique_keys(session: "DuckDBPyConnection", query: str, keys: Sequence[str]) -> None:
    """Raise NodeError if several rows of `query` have the same `keys`."""
    if duplicate := find_duplicate_key(session, query, keys):
        raise NodeError(
            f"Several new rows have the key {duplicate}, so it is ambiguous which to keep. "
            "Return one row per key, or add a column to `keys`."
        )


def hash_row_set(session: "DuckDBPyConnection", table: Table) -> str:
    """Return a hash of the column names and the rows of `table`, in any order."""
    total = session.execute(f"SELECT {format_row_set_hash(table.columns)} FROM ({table.sql})")
    return compute_digest(table.column_names, table.row_count, total.fetchall())


def format_row_set_hash(columns: Sequence[Column]) -> str:
    """Return an aggregate that ignores row order. Its values for disjoint rows can be added."""
    return f"sum(hash(hash({', '.join(map(_format_hash_argument, columns))})))"


def _format_hash_argument(column: Column) -> str:
    """Cast to text where DuckDB's hash collides, as it does for 0 and -1 as HUGEINT."""
    name, data_type = quote_identifier(column.name), column.data_type
    is_collision_free = (
        data_type.name in ("BOOLEAN", "VARCHAR", "BLOB")
        or data_type.is_float
        or data_type.is_date_or_timestamp
        or 0 < data_type.integer_bits <= 64
        or (data_type.decimal_size is not None and data_type.decimal_size[0] <= 18)
    )
    return name if is_collision_free else f"{name}::VARCHAR"
