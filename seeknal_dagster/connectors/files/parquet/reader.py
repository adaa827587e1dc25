"""The Parquet reader."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.column_inference import write_typed_table
from seeknal_dagster.connectors.files.columns import create_typed_column
from seeknal_dagster.connectors.files.context import (
    EmptySourceError,
    ReadContext,
    TableT,
    format_path_list,
)
from seeknal_dagster.connectors.files.listing import SourceFile
from seeknal_dagster.connectors.files.parquet.type_unification import FileGroup, resolve_conflicts
from seeknal_dagster.connectors.files.path_columns import PathColumns
from seeknal_dagster.sql.text import quote_identifier

_MAGIC = b"PAR1"


def can_copy_file(read_context: ReadContext[Any]) -> bool:
    """Return whether the source is one file with exactly its table, so that a copy suffices."""
    return (
        len(read_context.files) == 1
        and not read_context.options.types
        and not PathColumns(read_context, ()).columns
    )


def require_parquet(read_context: ReadContext[Any]) -> None:
    """Raise NodeError for a file without a Parquet footer, and warn about empty files.

    Raises:
        EmptySourceError: All files have zero bytes.
    """
    if not any(file.size for file in read_context.files):
        raise EmptySourceError(read_context.display_name)
    for file in read_context.files:
        if not file.size:
            read_context.warn(f"{file.name} has 0 bytes, so it adds no rows.")
            continue
        with file.path.open("rb") as content:
            content.seek(max(0, file.size - len(_MAGIC)))
            if content.read() != _MAGIC:
                raise NodeError(
                    f"{file.name} is not a whole parquet file. If it is still being written, run "
                    "again later. If it has another format, change `source:`."
                )


def read_parquet(read_context: ReadContext[TableT]) -> TableT:
    """Read the Parquet files of `read_context` into one table, matching columns by name."""
    read_context = replace(read_context, files=[file for file in read_context.files if file.size])
    groups = group_by_schema(read_context)
    casts = resolve_conflicts(read_context, groups)
    canonical_names: dict[str, str] = {}
    for name in (name for group in groups for name in group.types):
        canonical_names.setdefault(name.lower(), name)
    names = list(canonical_names.values())
    path_columns = PathColumns(read_context, names)

    def select_rows(files: Sequence[SourceFile], replacements: dict[str, str]) -> str:
        replace_list = ", ".join(
            f"{sql} AS {quote_identifier(name)}" for name, sql in replacements.items()
        )
        select_all = f"* REPLACE ({replace_list})" if replace_list else "*"
        select_list = ", ".join([select_all, *path_columns.build_select_list(files)])
        return f"SELECT {select_list} FROM {_create_reader(files)}"

    if casts:
        # Consecutive files of one schema share a reader, so that the rows keep their order.
        indexes = {
            file.name: index for index, file_group in enumerate(groups) for file in file_group.files
        }
        consecutive_files = groupby(read_context.files, lambda file: indexes[file.name])
        rows = _build_union(
            [select_rows(list(files), casts[index]) for index, files in consecutive_files]
        )
    else:
        rows = select_rows(read_context.files, {})
    return write_typed_table(
        read_context,
        rows,
        [*(create_typed_column(read_context, name) for name in names), *path_columns.columns],
    )


def _create_reader(files: Sequence[SourceFile]) -> str:
    paths = format_path_list([file.path for file in files])
    return f"read_parquet({paths}, hive_partitioning = false, union_by_name = true)"


def group_by_schema(read_context: ReadContext[Any]) -> list[FileGroup]:
    """Group the files of `read_context` by their Parquet schemas."""
    paths = format_path_list([file.path for file in read_context.files])
    schemas = read_context.session.execute(
        "SELECT file_name, string_agg((name, duckdb_type, num_children, repetition_type, "
        f"converted_type)::VARCHAR ORDER BY column_id) FROM parquet_schema({paths}) GROUP BY ALL"
    ).fetchall()
    schema_by_path = dict(schemas)
    files_by_schema: dict[str, list[SourceFile]] = {}
    for file in read_context.files:
        files_by_schema.setdefault(schema_by_path[str(file.path)], []).append(file)
    groups = []
    for files in files_by_schema.values():
        relation = read_context.session.sql(f"FROM {_create_reader(files[:1])}")
        types = dict(zip(relation.columns, relation.types, strict=True))
        groups.append(FileGroup(files, types, f"FROM {_create_reader(files)}"))
    return groups


def _build_union(queries: Sequence[str]) -> str:
    """Union `queries` as a balanced tree, because a chain exceeds DuckDB's expression depth."""
    if len(queries) == 1:
        return queries[0]
    middle = len(queries) // 2
    return (
        f"({_build_union(queries[:middle])}) UNION ALL BY NAME ({_build_union(queries[middle:])})"
    )
