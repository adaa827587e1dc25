"""Divide an accumulated table into parts, so that a write costs about as much as it changes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from seeknal_dagster.sql.data_types import DataType
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.storage.commits import ColumnBounds, Part
from seeknal_dagster.storage.tables import (
    Column,
    Table,
    find_column,
    read_arrow_schema,
    write_table,
)
from seeknal_dagster.storage.warehouse import Warehouse

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_PART_ROWS = 4 * 122_880
"""Four of DuckDB's row groups. It applies to tables with keys or a watermark."""
MAX_SMALL_PARTS = 16
"""This many consecutive small parts are compacted."""
_MAX_BOUND_LENGTH = 200
_FILE_ROW_NUMBER = "file_row_number"


def split_table(warehouse: Warehouse, table: Table) -> list[Table]:
    """Return the rows of `table` in order, as single files of at most MAX_PART_ROWS."""
    table = warehouse.merge_files(table)
    if table.row_count <= MAX_PART_ROWS:
        return [table]
    pieces = []
    with warehouse.open_cursor() as cursor:
        schema = read_arrow_schema(cursor, table.files[0])
        for start in range(0, table.row_count, MAX_PART_ROWS):
            # Unlike OFFSET, a filter on this virtual column skips the earlier row groups.
            clause = f"WHERE {_FILE_ROW_NUMBER} BETWEEN {start} AND {start + MAX_PART_ROWS - 1}"
            if table.find_column(_FILE_ROW_NUMBER):
                clause = f"LIMIT {MAX_PART_ROWS} OFFSET {start}"
            path = warehouse.scratch.create_path()
            piece = write_table(cursor, f"{table.sql} {clause}", path, None, table.columns, schema)
            pieces.append(replace(piece, reformatted_columns=table.reformatted_columns))
    return pieces


def plan_compaction(parts: Sequence[Part], keeps_column_sets: bool) -> Iterator[Sequence[Part]]:
    """Yield `parts` in order, in groups. A group of several is to become one part.

    With `keeps_column_sets`, parts with different column names are not combined.
    """

    def classify_part(part: Part) -> tuple[bool, set[str]]:
        names = {column.name.lower() for column in part.columns} if keeps_column_sets else set()
        return part.row_count < MAX_PART_ROWS // 2, names

    for (is_small, _), group in groupby(parts, classify_part):
        run, start = list(group), 0
        if not is_small or len(run) < MAX_SMALL_PARTS:
            start = len(run)
        # A part is rewritten only with at least as many other rows, so each row is rarely copied.
        while start < len(run) - 2 and run[start].row_count > _count_rows(run[start + 1 :]):
            start += 1
        yield from ([part] for part in run[:start])
        if run[start:]:
            yield run[start:]


def list_unbounded_columns(part: Part, names: Sequence[str]) -> list[Column]:
    """Return the columns `names` of `part` that lack bounds, and whose types can have them."""
    missing = {name.lower() for name in names} - {bounds.column for bounds in part.bounds}
    columns = (column for column in part.columns if column.name.lower() in missing)
    return [column for column in columns if _is_ordered(column.data_type)]


def compute_bounds(
    session: "DuckDBPyConnection", table: Table, columns: Sequence[Column]
) -> Iterator[ColumnBounds]:
    """Yield the bounds of each of `columns` whose extreme values are short, printable text."""
    for column in columns:
        name = quote_identifier(column.name)
        ((minimum, maximum, has_null),) = session.execute(
            f"SELECT min({name})::VARCHAR, max({name})::VARCHAR, count({name}) < count(*) "
            f"FROM ({table.sql})"
        ).fetchall()
        texts = (minimum or "", maximum or "")
        if all(len(text) <= _MAX_BOUND_LENGTH and text.isprintable() for text in texts):
            yield ColumnBounds(column.name.lower(), minimum, maximum, has_null)


def find_parts_with_keys(
    session: "DuckDBPyConnection", parts: Sequence[Part], table: Table, keys: Sequence[str]
) -> list[Part]:
    """Return the `parts` whose bounds do not exclude every key in `table`."""
    columns = [column for key in keys if (column := table.find_column(key))]
    tests = [
        " AND ".join(["true", *(_format_key_test(part, column) for column in columns)])
        for part in parts
    ]
    matches = ", ".join(f"bool_or({test})" for test in tests)
    (results,) = session.execute(f"SELECT {matches} FROM ({table.sql})").fetchall()
    return [part for part, is_match in zip(parts, results, strict=True) if is_match]


def find_parts_since(
    session: "DuckDBPyConnection", parts: Sequence[Part], column: Column, start: str
) -> list[Part]:
    """Return the `parts` in which `column` may be NULL, or at least the SQL literal `start`."""

    def format_test(part: Part) -> str:
        bounds, type_name = _find_bounds(part, column)
        if bounds is None or bounds.has_null:
            return "true"
        return f"{_format_bound(bounds.maximum, type_name)} >= {start}"

    (results,) = session.execute(f"SELECT {', '.join(map(format_test, parts))}").fetchall()
    return [part for part, is_match in zip(parts, results, strict=True) if is_match]


def _count_rows(parts: Sequence[Part]) -> int:
    return sum(part.row_count for part in parts)


def _is_ordered(data_type: DataType) -> bool:
    """Return whether values have one order, and an exact text form."""
    is_scalar = data_type.is_exact_number or data_type.is_date_or_timestamp
    return is_scalar or data_type.name in ("VARCHAR", "UUID")


def _find_bounds(part: Part, column: Column) -> tuple[ColumnBounds | None, str]:
    """Return the part's bounds and type for `column`, if both types compare without a loss."""
    name = column.name.lower()
    stored = find_column(part.columns, name) or column
    is_comparable = stored.type == column.type or all(
        0 < each.data_type.integer_bits <= 64 for each in (stored, column)
    )
    matches = (bounds for bounds in part.bounds if bounds.column == name and is_comparable)
    return next(matches, None), stored.type


def _format_key_test(part: Part, column: Column) -> str:
    bounds, type_name = _find_bounds(part, column)
    if bounds is None:
        return "true"
    name = quote_identifier(column.name)
    minimum, maximum = (_format_bound(text, type_name) for text in (bounds.minimum, bounds.maximum))
    null_test = f" OR {name} IS NULL" if bounds.has_null else ""
    return f"({name} BETWEEN {minimum} AND {maximum}{null_test})"


def _format_bound(text: str | None, type_name: str) -> str:
    return f"CAST({format_literal(text)} AS {type_name})"
