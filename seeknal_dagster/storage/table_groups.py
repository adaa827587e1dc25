"""Split a table into groups of rows in one scan."""

from pathlib import Path
from typing import TYPE_CHECKING

from seeknal_dagster.sql.text import format_literal
from seeknal_dagster.storage.tables import (
    FORMAT_OPTIONS,
    ORDER_COLUMN,
    Table,
    concatenate_tables,
    format_parquet_scan,
    parse_statistics,
    select_storage_types,
    select_with_casts,
)

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_GROUP_COLUMN = "__seeknal_group"


def write_groups(
    session: "DuckDBPyConnection", table: Table, group_sql: str, condition: str, directory: Path
) -> dict[int, Table]:
    """Write the rows that pass `condition` in one scan, grouped by the integer `group_sql`.

    The rows of each group keep their order. A group with no rows is not in the result.
    """
    # Unlike a window function, the reader's own columns let the scan use every thread.
    order_sql = "(file_index << 40) + file_row_number::UBIGINT"
    if table.find_column("file_index") or table.find_column("file_row_number"):
        order_sql = "row_number() OVER ()"
    casts = {column.name: column.type for column in table.columns if column.needs_cast}
    numbered = f"(SELECT *, {order_sql} AS {ORDER_COLUMN} FROM {format_parquet_scan(table.files)})"
    rows = (
        f"SELECT *, {group_sql} AS {_GROUP_COLUMN} "
        f"FROM ({select_with_casts(numbered, casts)}) WHERE {condition}"
    )
    # The writer sorts by the group, which is not stable, and can sort only by a written column.
    files = session.execute(
        f"COPY ({select_storage_types(rows, table.columns, 'VARCHAR')}) "
        f"TO {format_literal(str(directory))} ({FORMAT_OPTIONS}, PARTITION_BY ({_GROUP_COLUMN}), "
        f"ORDER_BY ({ORDER_COLUMN}), RETURN_STATS)"
    ).fetchall()
    groups: dict[int, list[Table]] = {}
    for name, row_count, _, _, fields_by_path, *_ in sorted(
        files, key=lambda file: (len(file[0]), file[0])
    ):
        statistics = parse_statistics(fields_by_path, table.columns)
        piece = Table((Path(name),), table.columns, row_count, None, True, statistics)
        groups.setdefault(int(Path(name).parent.name.rpartition("=")[2]), []).append(piece)
    return {group: concatenate_tables(pieces) for group, pieces in groups.items()}
