"""Convert a table to the JSON values of request bodies."""

import math
from base64 import b64encode
from collections.abc import Iterator
from typing import Any

from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.tables import Column, Table


def build_envelope(request: NodeRequest, table: Table | None) -> dict[str, Any]:
    """Return the fields that identify the node, its partition and the size of `table`."""
    row_count = {"rows": table.row_count} if table else {}
    return {"source": request.node.id, **request.partition_values, **row_count}


def iter_record_batches(
    execution: ExecutionContext, table: Table, batch_size: int
) -> Iterator[list[dict[str, Any]]]:
    """Yield the rows of `table` as lists of at most `batch_size` records.

    An empty table yields one empty list, so that the receiver is notified of it too.
    """
    columns = ", ".join(map(_select_column, table.columns))
    cursor = execution.cursor.execute(f"SELECT {columns} FROM ({table.sql})")
    names, batch_size = table.column_names, max(batch_size, 1)
    for _ in range(0, max(table.row_count, 1), batch_size):
        rows = cursor.fetchmany(batch_size)
        yield [dict(zip(names, map(_to_json_value, row), strict=True)) for row in rows]


def _select_column(column: Column) -> str:
    name, data_type = quote_identifier(column.name), parse_type(column.type)
    # Python's types cannot represent months, nanoseconds or infinite dates.
    if data_type.is_date_or_timestamp or data_type.name == "INTERVAL":
        return rf"regexp_replace({name}::VARCHAR, '\+00$', '+00:00')"
    return name


def _to_json_value(value: object) -> object:
    """Convert what JSON lacks: NaN and infinity to null, bytes to base64, and keys to text."""
    if isinstance(value, dict):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value
