"""Give a type to columns that have no values, such as those of a CSV file with only a header.

They are stored as text, which would make `sum(amount)` fail in the nodes that read them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.graph.nodes import Input, Output
from seeknal_dagster.storage.column_types import NULL_TYPE, TEXT
from seeknal_dagster.storage.commits import StoredTable
from seeknal_dagster.storage.tables import Column, Table, list_null_columns
from seeknal_dagster.storage.unions import has_schema, select_columns

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

UNTYPED = (TEXT, NULL_TYPE)
"""The types that readers give to a column with no values."""


class TableWriter(Protocol):
    """The part of `ExecutionContext` that runs queries."""

    @property
    def cursor(self) -> "DuckDBPyConnection":
        """An interruptible connection."""

    def write_table(self, query: str) -> Table:
        """Write the rows of `query` to a scratch file."""


class PartitionTypeCache:
    """Supplies the missing types of a partition from the other partitions of its table."""

    def __init__(self) -> None:
        self._tables_by_output: dict[str, list[StoredTable]] = {}

    def type_input(
        self, writer: TableWriter, request: NodeRequest, edge: Input, table: Table
    ) -> Table:
        """Return `table`, one partition of `edge`, with its untyped columns cast."""
        output = request.project.graph.outputs.get(edge.ref)
        if not (output and output.node.partitions and request.node.partitions):
            return table
        task = output.node.task.as_file_source
        if task and task.type in ("json", "jsonl"):
            table = _add_absent_columns(writer, table, self._list_partition_tables(request, output))
        if not (names := list_untyped_columns(writer, table)):
            return table
        types = collect_types(self._list_partition_tables(request, output))
        return cast_columns(writer, table, names, types)

    def _list_partition_tables(self, request: NodeRequest, output: Output) -> list[StoredTable]:
        """Return one table for each distinct schema, oldest first."""
        if output.id not in self._tables_by_output:
            commits = (commit for _, commit in request.warehouse.list_commits(output.node))
            tables = filter(None, (commit.tables.get(output.table_name) for commit in commits))
            distinct = {
                each.columns: each for each in tables if has_schema(each.columns, each.row_count)
            }
            self._tables_by_output[output.id] = list(distinct.values())
        return self._tables_by_output[output.id]


def list_untyped_columns(writer: TableWriter, table: Table) -> list[str]:
    """Return the names of the text and NULL columns that hold no value."""
    names = [name for name, type_name in table.columns if type_name in UNTYPED]
    if not (names and table.row_count):
        return names
    return sorted(list_null_columns(writer.cursor, table).intersection(names))


def collect_types(tables: Iterable[StoredTable]) -> dict[str, str]:
    """Return the newest type other than text of each column, by lower-case name."""
    columns = (column for table in tables for column in table.columns)
    return {name.lower(): type_name for name, type_name in columns if type_name not in UNTYPED}


def cast_columns(
    writer: TableWriter, table: Table, names: Sequence[str], types: Mapping[str, str]
) -> Table:
    """Cast each column in `names` to its entry in `types`, whose keys are in lower case."""
    columns = tuple(
        Column(name, types.get(name.lower(), type_name) if name in names else type_name)
        for name, type_name in table.columns
    )
    if columns == table.columns:
        return table
    query = select_columns(f"({table.sql})", table.columns, columns)
    return replace(writer.write_table(query), reformatted_columns=table.reformatted_columns)


def _add_absent_columns(writer: TableWriter, table: Table, others: Sequence[StoredTable]) -> Table:
    """A JSON file has no header, so a key with no values in a partition has no column there."""
    known = {column.name.lower(): column for other in others for column in other.columns}
    if not (absent := [column for column in known.values() if not table.find_column(column.name)]):
        return table
    present = table.columns if has_schema(table.columns, table.row_count) else ()
    return writer.write_table(select_columns(f"({table.sql})", table.columns, [*present, *absent]))
