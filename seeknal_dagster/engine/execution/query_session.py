"""Read-only SQL over the latest stored tables, which never blocks a run."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from seeknal_dagster.common.errors import StorageError, UsageError
from seeknal_dagster.engine.context.statements import get_query_text, is_query
from seeknal_dagster.graph.nodes import Output
from seeknal_dagster.sql.text import quote_identifier, split_spans
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.warehouse import Warehouse

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_LISTS_TABLES = re.compile(r"\b(show|information_schema|duckdb_\w+|sqlite_master)\b")
_WRITES_IN_A_QUERY = re.compile(
    r"\(\s*(copy|insert|update|delete|merge)\b(?!\s*[,)])", re.IGNORECASE
)


class ReadOnlyQuerySession:
    """A DuckDB session with a view of each output, refreshed before each query that names it."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse
        self.session: DuckDBPyConnection = warehouse.open_cursor()
        outputs = [each for each in warehouse.project.graph.outputs.values() if each.port.has_table]
        short_names = {
            each: each.table_name.removeprefix(f"{each.node.kind}_").lower() for each in outputs
        }
        counts = Counter(short_names.values())
        self.views: dict[str, Output] = {
            name: each for each, name in short_names.items() if counts[name] == 1
        }
        self.views |= {output.table_name.lower(): output for output in outputs}

    def list_stored_outputs(self) -> list[Output]:
        """Return the outputs that have a stored table."""
        with self.warehouse.batch_reads():
            return [
                output
                for output in dict.fromkeys(self.views.values())
                if any(
                    output.table_name in commit.tables
                    for _, commit in self.warehouse.list_commits(output.node)
                )
            ]

    def read_table(self, name: str) -> Table:
        """Read the output with this view name or id. Raises StorageError if it is not stored."""
        output = self.views.get(name.lower()) or self.warehouse.project.graph.find_output(name)
        if table := self.warehouse.read_output(output):
            return table
        raise build_not_stored_error(output)

    def prepare_queries(self, sql: str) -> Iterator[str]:
        """Yield each statement of `sql` as a query for `session`. Raises UsageError for a write."""
        for statement in self.session.extract_statements(sql):
            code = " ".join(text for kind, text in split_spans(statement.query) if kind == "code")
            if not is_query(statement) or _WRITES_IN_A_QUERY.search(code):
                raise UsageError(
                    "The REPL is read-only: it runs queries, DESCRIBE, SUMMARIZE and SHOW. "
                    "To save rows to a file, pass -o."
                )
            query = get_query_text(statement)
            self._refresh_views(query.lower())
            yield query

    def describe_error(self, error: Exception) -> str:
        """Return the message of a DuckDB error, or say that the output it names is not stored."""
        missing = re.search(r"Table with name \"?(\w+)", str(error))
        output = missing and self.views.get(missing[1].lower())
        return str(build_not_stored_error(output)) if output else str(error)

    def _refresh_views(self, query: str) -> None:
        words = set(re.findall(r"\w+", query))
        lists_tables = _LISTS_TABLES.search(query)
        for name, output in self.views.items():
            if name in words or (lists_tables and name == output.table_name.lower()):
                self.session.execute(f"DROP VIEW IF EXISTS {quote_identifier(name)}")
                if table := self.warehouse.read_output(output):
                    self.session.execute(f"CREATE VIEW {quote_identifier(name)} AS {table.sql}")


def build_not_stored_error(output: Output) -> StorageError:
    """Return the error for reading an output that has not been computed."""
    return StorageError(f"{output.id} is not stored yet. Compute it with `seeknal-dagster run`.")
