"""Build queries that combine tables with different columns, without changing a value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING

from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.column_types import TypedValues, TypeResolver, has_unique_text_form
from seeknal_dagster.storage.tables import Column, Table, concatenate_tables

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@dataclass(frozen=True)
class UnionPlan:
    """The columns and query of a union of tables."""

    columns: tuple[Column, ...]
    query: str
    """All rows in order, with NULL where a table lacks a column."""
    reformatted_columns: tuple[str, ...]


@dataclass(frozen=True)
class _Relation:
    query: str
    columns: tuple[Column, ...]
    reformatted_columns: tuple[str, ...] = ()


def list_reformatted_columns(table: Table) -> tuple[str, ...]:
    """Return `table.reformatted_columns`, or if unknown every column that may be reformatted."""
    if table.reformatted_columns is not None:
        return table.reformatted_columns
    return tuple(
        name.lower() for name, type_name in table.columns if not has_unique_text_form(type_name)
    )


def unify_columns(
    session: "DuckDBPyConnection", tables: Sequence[Table], is_checked: bool = True
) -> tuple[Column, ...]:
    """Return the columns of `tables`, matched by name, each with a type that holds all its
    values.

    With `is_checked`, raises TypeConflictError if a value or its source text would change.
    """
    groups: dict[object, list[Table]] = {}
    for table in tables:
        groups.setdefault((table.columns, table.reformatted_columns), []).append(table)
    relations = [
        _Relation(table.sql, table.columns, table.reformatted_columns or ())
        for table in map(concatenate_tables, groups.values())
    ]
    return _unify_relations(session, relations, is_checked)


def has_schema(columns: Sequence[Column], row_count: int) -> bool:
    """Return False for the table of an empty JSON array, whose one column is a placeholder."""
    return row_count > 0 or [column.name for column in columns] != ["json"]


def plan_union(session: "DuckDBPyConnection", tables: Sequence[Table]) -> UnionPlan:
    """Plan a union by column name. Raises TypeConflictError if a column has no common type."""
    tables = [each for each in tables if has_schema(each.columns, each.row_count)] or tables
    columns = unify_columns(session, tables)
    populated = [table for table in tables if table.row_count] or tables[:1]
    runs = [
        concatenate_tables([*run]) for _, run in groupby(populated, lambda table: table.columns)
    ]
    query = union_all([select_columns(f"({run.sql})", run.columns, columns) for run in runs])
    return UnionPlan(columns, query, merge_reformatted_columns(populated, columns))


def merge_reformatted_columns(
    tables: Sequence[Table], columns: Sequence[Column]
) -> tuple[str, ...]:
    """Return `Table.reformatted_columns` for the rows of `tables` after a cast to `columns`."""
    types = {name.lower(): type_name for name, type_name in columns}
    reformatted_columns = {name for table in tables for name in list_reformatted_columns(table)}
    reformatted_columns |= {
        name.lower()
        for table in tables
        for name, type_name in table.columns
        if _changes_text_form(type_name, types[name.lower()])
    }
    return tuple(sorted(reformatted_columns))


def _changes_text_form(source_type: str, target_type: str) -> bool:
    """7 becomes 7.0, and NO becomes false. Text that becomes any other type has no values."""
    if source_type == "VARCHAR":
        return target_type == "BOOLEAN"
    return source_type != target_type and not has_unique_text_form(target_type)


def resolve_reformatted_columns(table: Table) -> Table:
    """Return `table` with `reformatted_columns` set, conservatively if they are unknown."""
    return replace(table, reformatted_columns=list_reformatted_columns(table))


def select_columns(source: str, source_columns: Sequence[Column], columns: Sequence[Column]) -> str:
    """Return a query that casts `source` to `columns`, with NULL for those that it lacks."""
    source_types = {name.lower(): type_name for name, type_name in source_columns}

    def cast_column(name: str, type_name: str) -> str:
        source_type = source_types.get(name.lower())
        value = quote_identifier(name) if source_type else "NULL"
        if source_type and _is_map_to_struct(source_type, type_name):
            value = f"CASE WHEN {value} IS NOT NULL THEN TRY_CAST('{{}}'::JSON AS {type_name}) END"
        value = value if source_type == type_name else f"CAST({value} AS {type_name})"
        return f"{value} AS {quote_identifier(name)}"

    return f"SELECT {', '.join(cast_column(*column) for column in columns)} FROM {source}"


def _is_map_to_struct(source_type: str, target_type: str) -> bool:
    """JSON's `{}` is read as an empty map, which DuckDB does not cast to a struct."""
    return parse_type(source_type).name == "MAP" and parse_type(target_type).name == "STRUCT"


def build_view_query(
    session: "DuckDBPyConnection", tables: Sequence[tuple[str, tuple[Column, ...]]]
) -> str:
    """Return the union of the named database `tables`. Type conflicts raise no error."""
    groups: dict[tuple[Column, ...], list[str]] = {}
    for name, source_columns in tables:
        groups.setdefault(source_columns, []).append(f"FROM {name}")
    relations = [
        _Relation(union_all(queries), source_columns) for source_columns, queries in groups.items()
    ]
    columns = _unify_relations(session, relations, is_checked=False)
    return union_all(
        [select_columns(name, source_columns, columns) for name, source_columns in tables]
    )


def _unify_relations(
    session: "DuckDBPyConnection", relations: Sequence[_Relation], is_checked: bool
) -> tuple[Column, ...]:
    names: dict[str, str] = {}
    occurrences: dict[str, list[tuple[str, _Relation]]] = {}
    for relation in relations:
        for name, type_name in relation.columns:
            first_name = names.setdefault(name.lower(), name)
            occurrences.setdefault(first_name, []).append((type_name, relation))

    def resolve_type(name: str) -> str:
        if len({type_name for type_name, _ in occurrences[name]}) == 1:
            return occurrences[name][0][0]
        variants = [
            TypedValues(
                session.sqltype(type_name),
                f"SELECT {quote_identifier(name)} AS value FROM ({relation.query})",
                name.lower() in relation.reformatted_columns,
            )
            for type_name, relation in occurrences[name]
        ]
        return str(
            session.sqltype(TypeResolver(session, name, is_checked).resolve_column_type(variants))
        )

    return tuple(Column(name, resolve_type(name)) for name in occurrences)


def union_all(queries: Sequence[str]) -> str:
    """Nest the unions as a balanced tree. A chain would exceed DuckDB's expression depth."""
    if len(queries) == 1:
        return queries[0]
    middle = len(queries) // 2
    return f"({union_all(queries[:middle])}) UNION ALL ({union_all(queries[middle:])})"
