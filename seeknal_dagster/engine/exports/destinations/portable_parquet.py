"""Write Parquet files for other programs. The store's files use encodings that older readers
lack.
"""

from pathlib import Path

from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.sql.text import format_literal
from seeknal_dagster.storage.tables import Table, format_parquet_scan, read_arrow_schema

_MIN_ROW_GROUP_SIZE = 2048


def write_portable_parquet(execution: ExecutionContext, table: Table, path: Path) -> None:
    """Write `table` to `path` as Parquet version 1 with Snappy compression."""
    import duckdb

    options = "FORMAT parquet, PARQUET_VERSION v1, COMPRESSION snappy, USE_TMP_FILE false"
    if len(table.files) == 1 and (schema := read_arrow_schema(execution.cursor, table.files[0])):
        options += f", KV_METADATA {format_literal({'ARROW:schema': schema})}"
    # The stored files already use a lossless substitute for each type that Parquet would round.
    command = f"COPY (FROM {format_parquet_scan(table.files)}) TO {format_literal(str(path))}"
    try:
        execution.cursor.execute(f"{command} ({options})")
    except duckdb.OutOfMemoryException:  # the writer buffers whole row groups
        execution.cursor.execute(f"{command} ({options}, ROW_GROUP_SIZE {_MIN_ROW_GROUP_SIZE})")
