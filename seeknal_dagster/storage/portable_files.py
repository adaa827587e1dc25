"""Convert a table to one Parquet file that other tools read with the expected types."""

from itertools import compress
from pathlib import Path

from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.storage.tables import (
    ARROW_SCHEMA_KEY,
    Column,
    Table,
    format_parquet_scan,
    has_huge_integer,
    read_arrow_schema,
    select_with_casts,
)
from seeknal_dagster.storage.warehouse import Warehouse


def get_portable_file(warehouse: Warehouse, table: Table) -> Path:
    """Return the file of `table`, or a new one in the scratch directory. Do not modify it."""
    return table.files[0] if _is_portable(table) else _reencode_table(warehouse, table)


def _is_portable(table: Table) -> bool:
    """Return whether `table` is one file that pandas reads as it would read Seeknal's."""
    # pyarrow rejects DuckDB's encoding of a NULL fixed-length list.
    return len(table.files) == 1 and not any(
        data_type.is_huge_integer or (data_type.is_list and data_type.arguments)
        for column in table.columns
        if column.needs_cast
        for data_type in column.data_type.iter_types()
    )


def _reencode_table(warehouse: Warehouse, table: Table) -> Path:
    """Write one file in version 1 encodings, with 128-bit integers as BIGINT where they fit."""
    rows, path = format_parquet_scan(table.files), warehouse.scratch.create_path()
    narrowed = map(_narrow_integers, filter(has_huge_integer, table.columns))
    casts = {column.name: column.type for column in narrowed if not column.needs_cast}
    with warehouse.open_cursor() as cursor:
        if casts:
            lossless_tests = ", ".join(
                f"bool_and(TRY_CAST({quote_identifier(name)} AS {data_type}) "
                f"IS NOT DISTINCT FROM {quote_identifier(name)}) IS NOT false"
                for name, data_type in casts.items()
            )
            (results,) = cursor.execute(f"SELECT {lossless_tests} FROM ({table.sql})").fetchall()
            casts = dict(compress(casts.items(), results))
        options = "FORMAT parquet, PARQUET_VERSION v1, WRITE_BLOOM_FILTER false, USE_TMP_FILE false"
        if len(table.files) == 1 and (schema := read_arrow_schema(cursor, table.files[0])):
            options += f", KV_METADATA {format_literal({ARROW_SCHEMA_KEY: schema})}"
        cursor.execute(
            f"COPY ({select_with_casts(rows, casts)}) TO {format_literal(str(path))} ({options})"
        )
    return path


def _narrow_integers(column: Column) -> Column:
    data_type = column.data_type.map_leaves(lambda leaf: "BIGINT" if leaf.is_huge_integer else leaf)
    return Column(column.name, str(data_type))
