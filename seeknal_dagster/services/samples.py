"""Rows fetched as text, which remain valid after their warehouse is closed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.warehouse import Warehouse

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@dataclass(frozen=True)
class TextRows:
    """Rows whose values DuckDB has cast to VARCHAR. NULL is None."""

    column_names: Sequence[str]
    rows: Sequence[Sequence[str | None]]


@dataclass(frozen=True)
class TableSample:
    """A table's schema and size, with its first rows."""

    columns: Sequence[tuple[str, str]]
    """Each column's name and DuckDB type."""
    row_count: int
    first_rows: TextRows | None
    """None if no rows were requested."""


def fetch_text_rows(session: "DuckDBPyConnection", query: str, limit: int) -> TextRows:
    """Return at most `limit` rows of `query`."""
    relation = session.sql(f"FROM (\n{query}\n)")
    casts = ", ".join(f"{quote_identifier(name)}::VARCHAR" for name in relation.columns)
    return TextRows(relation.columns, relation.limit(limit).project(casts).fetchall())


def sample_table(warehouse: Warehouse, table: Table, limit: int | None) -> TableSample:
    """Describe `table` and fetch at most `limit` rows. With None, no file is read."""
    first_rows = None
    if limit is not None:
        with warehouse.open_cursor() as cursor:
            first_rows = fetch_text_rows(cursor, table.sql, limit)
    columns = [(column.name, column.type) for column in table.columns]
    return TableSample(columns, table.row_count, first_rows)
