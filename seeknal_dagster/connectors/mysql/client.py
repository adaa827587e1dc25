"""The MySQL and MariaDB connector."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.bounds import (
    Bound,
    ColumnCategory,
    build_conditions,
    build_where_clause,
)
from seeknal_dagster.connectors.base.change_detection import poll_recent_rows
from seeknal_dagster.connectors.base.database import RowStream, WriteRequest
from seeknal_dagster.connectors.base.spool import fetch_batches
from seeknal_dagster.connectors.mysql import types
from seeknal_dagster.connectors.mysql.connection import MySQLConnection
from seeknal_dagster.connectors.mysql.queries import (
    build_select_list,
    list_top_level_words,
    preserve_order,
    quote_name,
)
from seeknal_dagster.connectors.mysql.writing import write_table


class MySQL(MySQLConnection):
    """Reads and writes MySQL and MariaDB tables."""

    read_statements: tuple[str, ...] = ("START TRANSACTION READ ONLY",)
    rounds_floats = True
    """Whether the server prints a FLOAT with six digits."""

    def read_rows(self, table: str, query: str | None, bounds: Sequence[Bound]) -> RowStream:
        """Stream the rows in a read-only transaction, filtered by `bounds` on the server."""
        for statement in self.read_statements:
            self.run_query(statement)
        source = f"(\n{preserve_order(query)}\n) AS source" if query else self._quote_table(table)
        try:
            fields = self.get_fields(source) if bounds or self.rounds_floats else []
        except self.client_errors:
            if bounds or not query:
                raise
            fields = []  # a query with repeated column names is not valid as a subquery
        conditions = build_conditions(bounds, _map_column_categories(fields), self.format_value)
        where_clause = build_where_clause(conditions)
        if any(is_float := self._mark_floats(fields)):
            select_list = build_select_list([quote_name(field.name) for field in fields], is_float)
            cursor = self.stream_query(f"SELECT {select_list} FROM {source}{where_clause}")
        elif query and not where_clause:
            cursor, fields = self._stream_user_query(query)
        else:
            cursor = self.stream_query(f"SELECT * FROM {source}{where_clause}")
            fields = self._get_result_fields(cursor)
        schema = pa.schema((field.name, types.get_arrow_type(field)) for field in fields)
        columns = [types.plan_column_read(field) for field in fields]
        return RowStream(columns, schema, fetch_batches(cursor.fetchmany, schema))

    def read_columns(self, table: str, names: Sequence[str], bounds: Sequence[Bound]) -> RowStream:
        """Stream only the columns `names` of `table`."""
        columns = ", ".join(map(quote_name, names))
        return self.read_rows(table, f"SELECT {columns} FROM {self._quote_table(table)}", bounds)

    def write_rows(self, request: WriteRequest) -> None:
        """Apply a replace or append `request`, and commit."""
        self.require_mode(request, "replace", "append")
        self._connection.autocommit(True)  # the writer opens its one transaction explicitly
        write_table(self, request)

    def get_table_version(
        self, table: str, watermark: str | None, lookback: float | None = None
    ) -> str | None:
        """Return a checksum of the recent `watermark` values, or None without a watermark."""
        if not watermark:
            return None
        source = self._quote_table(table)
        return poll_recent_rows(
            source,
            _map_column_categories(self.get_fields(source)),
            watermark,
            lookback,
            run_query=self.run_text_query,
            format_value=self.format_value,
            hash_sql=self._get_hash_sql(),
        )

    def _quote_table(self, name: str) -> str:
        return quote_name(*self.split_name(name))

    def _stream_user_query(self, query: str) -> tuple[Any, list[Any]]:
        """Run `query` unchanged if that is exact. Return the cursor and the fields."""
        cursor = self.stream_query(query)
        fields = self._get_result_fields(cursor)
        # MariaDB sends a computed BIT as decimal digits, in the same description as real bits.
        if "MariaDB" in self._connection.server_version:
            for field in fields:
                is_computed_bit = field.type_code == types.FIELD_TYPE.BIT and not field.org_name
                if is_computed_bit and "union" not in list_top_level_words(query):
                    raise NodeError(
                        f"The column {field.name} is a computed BIT, which MariaDB encodes "
                        "ambiguously. Add `+ 0` to its expression in `query`."
                    )
        if any(is_float := self._mark_floats(fields)):
            cursor.close()
            aliases = [f"c{index}" for index in range(len(fields))]
            cursor = self.stream_query(
                f"WITH seeknal_source({', '.join(aliases)}) AS (\n{preserve_order(query)}\n) "
                f"SELECT {build_select_list(aliases, is_float)} FROM seeknal_source"
            )
        return cursor, fields

    def _mark_floats(self, fields: Sequence[Any]) -> list[bool]:
        return [self.rounds_floats and f.type_code == types.FIELD_TYPE.FLOAT for f in fields]

    def _get_hash_sql(self) -> str:
        return "crc32({})"


def _map_column_categories(fields: Sequence[Any]) -> dict[str, tuple[str, ColumnCategory | None]]:
    return {field.name: (quote_name(field.name), types.get_category(field)) for field in fields}
