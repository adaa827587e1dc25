"""The known columns of a table."""

from collections.abc import Iterable
from dataclasses import dataclass

from seeknal_dagster.analysis.lineage.relations import ColumnTrace, Origin, Relation, Wildcard
from seeknal_dagster.sql.data_types import DataType, parse_type
from seeknal_dagster.storage.tables import Column
from seeknal_dagster.storage.warehouse import StoredCommit


@dataclass(frozen=True)
class Schema:
    """Column names and types. Unless `is_complete`, the table may have other columns too."""

    columns: tuple[Column, ...] = ()
    """An unknown type is an empty string."""
    is_complete: bool = False

    @classmethod
    def from_commits(cls, table: str, stored: Iterable[StoredCommit]) -> "Schema":
        """Return the union of the columns that `table` has in the `stored` commits."""
        tables = (commit.tables[table] for _, commit in stored if table in commit.tables)
        columns = {
            column.name.lower(): column
            for stored_table in tables
            for part in stored_table.parts
            for column in part.columns
        }
        return cls(tuple(columns.values()), is_complete=bool(columns))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def to_relation(self, output: str) -> Relation:
        """Return the relation that a query sees when it reads the output with the id `output`."""
        columns = []
        for name, data_type in self.columns:
            origins = frozenset({Origin(output, name)})
            fields = _trace_struct_fields(parse_type(data_type), origins) if data_type else None
            columns.append((name, ColumnTrace(origins, is_copy=True, fields=fields)))
        return Relation(tuple(columns), () if self.is_complete else (Wildcard(output),))


def _trace_struct_fields(data_type: DataType, origins: frozenset[Origin]) -> dict[str, ColumnTrace]:
    if data_type.name != "STRUCT":
        return {}
    return {
        _unquote_name(name): ColumnTrace(origins, fields=_trace_struct_fields(child, origins))
        for name, child in zip(data_type.field_names, data_type.children, strict=True)
    }


def _unquote_name(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name
