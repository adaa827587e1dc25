"""Selection of one lossless type for a column whose type differs between Parquet files."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import duckdb
from duckdb.sqltypes import DuckDBPyType

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.columns import get_declared_type
from seeknal_dagster.connectors.files.context import ReadContext
from seeknal_dagster.connectors.files.listing import SourceFile
from seeknal_dagster.connectors.files.nested_types import list_leaves, select_leaf_values
from seeknal_dagster.connectors.files.text_formats import has_time_zone
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.sql.unions import find_lossless_types


class FileGroup(NamedTuple):
    """Files of one schema."""

    files: list[SourceFile]
    types: dict[str, DuckDBPyType]
    query: str


def resolve_conflicts(
    read_context: ReadContext[Any], groups: Sequence[FileGroup]
) -> dict[int, dict[str, str]]:
    """Return the SQL that casts each conflicting column, by group index and column name.

    The result is empty if no column's type differs between `groups`.

    Raises:
        NodeError: No type holds all values of a column exactly.
    """
    occurrences: dict[str, dict[int, str]] = {}
    for index, group in enumerate(groups):
        for name in group.types:
            occurrences.setdefault(name.lower(), {})[index] = name
    casts: dict[int, dict[str, str]] = {index: {} for index in range(len(groups))}
    for names in occurrences.values():
        if len({str(groups[index].types[name]) for index, name in names.items()}) == 1:
            continue
        # Writers give an arbitrary type to a column with no values.
        populated = {
            index: name
            for index, name in names.items()
            if read_context.has_rows(
                f"SELECT 1 {groups[index].query} WHERE {quote_identifier(name)} IS NOT NULL"
            )
        }
        columns = [(groups[index], name) for index, name in (populated or names).items()]
        is_declared = get_declared_type(read_context, columns[0][1])
        data_type = "VARCHAR" if is_declared else _find_common_type(read_context, columns)
        for index, name in names.items():
            value = quote_identifier(name) if index in populated else "NULL"
            casts[index][name] = f"CAST({value} AS {data_type})"
    return casts if any(casts.values()) else {}


def _find_common_type(
    read_context: ReadContext[Any], columns: Sequence[tuple[FileGroup, str]]
) -> str:
    type_names = sorted({str(group.types[name]) for group, name in columns})
    if len(type_names) == 1:
        return type_names[0]
    name = columns[0][1]
    conflict = (
        f"Column '{name}' of {read_context.display_name} is "
        f"{' in some files and '.join(type_names)} in others"
    )
    hint, syntax = "Write the files with one schema", read_context.syntax
    if syntax.can_declare_types:
        hint += f", or declare its type in {syntax.format_path('types')}"
    try:
        nulls = " UNION ALL ".join(f"SELECT NULL::{type_name}" for type_name in type_names)
        lossless_type = find_lossless_types((name, type_name) for type_name in type_names).get(
            name.lower()
        )
        common = (
            read_context.session.sqltype(lossless_type)
            if lossless_type
            else read_context.session.sql(nulls).types[0]
        )
        for group, group_column in columns:
            if (
                value := _find_changed_value(read_context, group, group_column, common)
            ) is not None:
                raise NodeError(f"{conflict}, and {common} cannot hold {value[:80]}. {hint}.")
    except (duckdb.BinderException, duckdb.ConversionException):
        raise NodeError(f"{conflict}, and no type holds them all. {hint}.") from None
    read_context.warn(f"{conflict}, so its values are converted to {common}. {hint}.")
    return str(common)


def _find_changed_value(
    read_context: ReadContext[Any], group: FileGroup, name: str, common: DuckDBPyType
) -> str | None:
    source_type, column = group.types[name], quote_identifier(name)
    if source_type == common:
        return None
    common_leaves = {
        tuple(segment.lower() for segment in path): str(leaf) for path, leaf in list_leaves(common)
    }
    for path, leaf in list_leaves(source_type):
        target = common_leaves.get(tuple(segment.lower() for segment in path))
        if target == str(leaf):
            continue
        is_changed = f"TRY_CAST(TRY_CAST(value AS {target}) AS {leaf}) IS DISTINCT FROM value"
        is_reinterpreted = any(map(_has_distinct_meaning, (str(leaf), target or "")))
        if target is None or (is_reinterpreted and target != "VARCHAR"):
            is_changed = "true"
        values = select_leaf_values(column, path, group.query)
        query = f"SELECT value::VARCHAR FROM ({values}) WHERE value IS NOT NULL AND {is_changed}"
        if changed := read_context.session.execute(f"{query} LIMIT 1").fetchall():
            return str(changed[0][0])
    return None


def _has_distinct_meaning(data_type: str) -> bool:
    """Return whether a cast from or to `data_type` can round-trip, yet change the meaning."""
    return data_type in ("BOOLEAN", "BLOB") or has_time_zone(data_type)
