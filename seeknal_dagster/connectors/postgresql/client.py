"""The PostgreSQL connector."""

from collections.abc import Sequence

from seeknal_dagster.common.errors import NodeError, suggest_name
from seeknal_dagster.connectors.base.bounds import Bound, build_conditions, build_where_clause
from seeknal_dagster.connectors.base.change_detection import poll_recent_rows
from seeknal_dagster.connectors.base.database import RowStream, WriteRequest
from seeknal_dagster.connectors.postgresql import types
from seeknal_dagster.connectors.postgresql.connection import PostgreSQLConnection
from seeknal_dagster.connectors.postgresql.writing import write_table
from seeknal_dagster.sql.text import quote_identifier


class PostgreSQL(PostgreSQLConnection):
    """Reads and writes PostgreSQL tables."""

    def read_rows(self, table: str, query: str | None, bounds: Sequence[Bound]) -> RowStream:
        """Stream the rows in a read-only transaction, filtered by `bounds` on the server."""
        self.run_statements("SET TRANSACTION READ ONLY")
        source = f"(\n{query}\n)" if query else self._require_table(table)
        fields = self.get_fields(source)
        aliases = [f"c{index}" for index in range(len(fields))]
        conversions = list(map(types.plan_column_read, fields, aliases))
        columns = {
            field.name: (alias, types.get_category(field))
            for field, alias in zip(fields, aliases, strict=True)
        }
        schema, batches = self.stream_query(
            f"SELECT {', '.join(sql for sql, _ in conversions)} "
            f"FROM {source} AS source({', '.join(aliases)})"
            + build_where_clause(build_conditions(bounds, columns, types.format_value))
        )
        return RowStream([column for _, column in conversions], schema, batches)

    def read_columns(self, table: str, names: Sequence[str], bounds: Sequence[Bound]) -> RowStream:
        """Stream only the columns `names` of `table`."""
        columns = ", ".join(map(quote_identifier, names))
        return self.read_rows(table, f"SELECT {columns} FROM {self._require_table(table)}", bounds)

    def write_rows(self, request: WriteRequest) -> None:
        """Apply a replace, append, upsert or replace_span `request`, and commit."""
        self.require_mode(request, "replace", "append", "upsert", "replace_span")
        write_table(self, request)

    def get_table_version(
        self, table: str, watermark: str | None, lookback: float | None = None
    ) -> str | None:
        """Return a checksum of the recent `watermark` values, or None without a watermark."""
        if not watermark:
            return None
        source = self._require_table(table)
        columns = {
            field.name: (quote_identifier(field.name), types.get_category(field))
            for field in self.get_fields(source)
        }
        return poll_recent_rows(
            source,
            columns,
            watermark,
            lookback,
            run_query=self.fetch_rows,
            format_value=types.format_value,
            hash_sql="hashtext({}::text)",
        )

    def _require_table(self, name: str) -> str:
        schema, table, tables = self.resolve_table(name)
        if table not in (tables or []):
            fallback = "Check its schema, and the connection's database."
            hint = suggest_name(table, tables or [], fallback)
            raise NodeError(f"PostgreSQL has no table {schema}.{table}. {hint}")
        return f"{quote_identifier(schema)}.{quote_identifier(table)}"
