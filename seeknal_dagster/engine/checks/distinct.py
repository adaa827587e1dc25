"""Count distinct integers with a bitmap, which is faster for the dense ranges of ids."""

from typing import TYPE_CHECKING

from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.tables import Column, Table

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MAX_BITS_PER_ROW = 32  # a hash table needs several times as many
_MAX_BITS = 1 << 28


def count_distinct_with_bitmap(
    session: "DuckDBPyConnection", table: Table, column: Column
) -> int | None:
    """Count the distinct non-NULL values, or return None unless they are dense integers."""
    if column.data_type.integer_bits not in (32, 64):
        return None
    name, rows = quote_identifier(column.name), f"FROM ({table.sql})"
    [(low, high)] = session.execute(f"SELECT min({name}), max({name}) {rows}").fetchall()
    if low is None or high - low > min(_MAX_BITS, _MAX_BITS_PER_ROW * table.row_count):
        return None
    bitmap = f"bitstring_agg({name}, '{low}'::{column.type}, '{high}'::{column.type})"
    count: int = session.execute(f"SELECT bit_count({bitmap}) {rows}").fetchall()[0][0]
    return count
