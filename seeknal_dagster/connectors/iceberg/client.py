"""The Iceberg connector."""

from collections.abc import Sequence
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.bounds import Bound
from seeknal_dagster.connectors.base.database import RowStream, WriteRequest
from seeknal_dagster.connectors.iceberg.connection import IcebergConnection
from seeknal_dagster.connectors.iceberg.filters import ALL_ROWS, build_bound_filter
from seeknal_dagster.connectors.iceberg.pyiceberg_modules import expressions
from seeknal_dagster.connectors.iceberg.reading import stream_files
from seeknal_dagster.connectors.iceberg.writing import write_table


class Iceberg(IcebergConnection):
    """Reads and writes Iceberg tables."""

    def read_rows(self, table: str, query: str | None, bounds: Sequence[Bound]) -> RowStream:
        """Stream the rows of `table` within `bounds`. The engine evaluates any `query`."""
        loaded = self._require_table(table)
        row_filter = ALL_ROWS
        for bound in bounds:
            if (bound_filter := build_bound_filter(loaded, bound)) is not None:
                row_filter = expressions.And(row_filter, bound_filter)
        return stream_files(loaded, loaded.scan(row_filter=row_filter).plan_files(), row_filter)

    def read_columns(self, table: str, names: Sequence[str], bounds: Sequence[Bound]) -> RowStream:
        """Stream only the columns `names` of `table`."""
        loaded = self._require_table(table)
        return stream_files(loaded, loaded.scan().plan_files(), ALL_ROWS, names)

    def write_rows(self, request: WriteRequest) -> None:
        """Apply a replace, append, upsert or replace_partitions `request` in one commit."""
        self.require_mode(request, "replace", "append", "upsert", "replace_partitions")
        write_table(self, request)

    def get_table_version(
        self, table: str, watermark: str | None, lookback: float | None = None
    ) -> str | None:
        """Return the IDs of the table, its current schema and its current snapshot."""
        metadata = self._require_table(table).metadata
        return f"{metadata.table_uuid}/{metadata.current_schema_id}/{metadata.current_snapshot_id}"

    def _require_table(self, name: str) -> Any:
        if (table := self.load_table(name)) is None:
            raise NodeError(f"There is no table {name}. Check its three parts, and `catalog_uri`.")
        return table
