"""Reads of an Iceberg table's data files, as a stream of Arrow batches."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from seeknal_dagster.connectors.base.database import RowStream, StreamColumn
from seeknal_dagster.connectors.iceberg.pyiceberg_modules import arrow_io


def stream_files(
    table: Any, files: Iterable[Any], row_filter: Any, names: Sequence[str] = ()
) -> RowStream:
    """Stream the rows that pass `row_filter` from the scan tasks `files`, oldest first.

    With `names`, only those columns are read.
    """
    selected = table.schema().select(*names) if names else table.schema()
    schema = arrow_io.schema_to_pyarrow(selected, include_field_ids=False)

    scan = arrow_io.ArrowScan(table.metadata, table.io, selected, row_filter)

    def iter_batches() -> Iterator[pa.RecordBatch]:
        # One file at a time, because pyiceberg holds all files of a call in memory.
        for file in reversed(list(files)):  # they are listed newest first
            for batch in scan.to_record_batches([file]):
                yield batch.cast(schema)

    return RowStream([StreamColumn(name) for name in schema.names], schema, iter_batches())
