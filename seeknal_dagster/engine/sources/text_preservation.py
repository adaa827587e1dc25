"""Preserve the original text of a file's column whose type is text in another batch.

Type inference stores `1.10` as 1.1 and `yes` as true, whereas a single file that also contained
`n/a` would have kept both as text.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.run_params import uses_partition_values
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.column_types import NULL_TYPE, TEXT
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.unions import list_reformatted_columns, unify_columns

MAX_COMPARED_BYTES = 4 << 20
"""Larger files are not read twice. Their columns count as reformatted unless they are integers."""


def preserve_text_form(
    execution: ExecutionContext,
    table: Table,
    read_as_text: Callable[[Sequence[str]], Table],
    declared: Iterable[str],
    size_bytes: int,
) -> Table:
    """Return `table` with the stored text columns read as text, and `reformatted_columns` set.

    Args:
        execution: The source's context.
        table: The batch, with inferred types.
        read_as_text: Reads the files again, with the given columns as text.
        declared: The columns with declared types, which are left unchanged.
        size_bytes: The total size of the files.
    """
    is_accumulated = execution.node.mode != "replace"
    if not (table.row_count and (is_accumulated or uses_partition_values(execution.request))):
        return table
    declared = {name.lower() for name in declared}
    inferred = [
        name
        for name, type_name in table.columns
        if name.lower() not in declared and _is_inferred_scalar(type_name)
    ]
    text_names = _list_text_columns(execution, table, inferred) if is_accumulated else []
    if text_names:
        table = read_as_text(text_names)
    typed_names = [name for name in inferred if name not in text_names]
    if not typed_names or size_bytes > MAX_COMPARED_BYTES:
        return table
    try:
        texts = read_as_text(inferred)
    except NodeError:  # a column that comes from a directory name, for example
        return table
    differences = ", ".join(
        f"bool_or(typed.{name}::VARCHAR IS DISTINCT FROM texts.{name})"
        for name in map(quote_identifier, typed_names)
    )
    (differs,) = execution.cursor.execute(
        f"SELECT {differences} FROM ({table.sql}) AS typed POSITIONAL JOIN ({texts.sql}) AS texts"
    ).fetchall()
    compared = dict(zip(map(str.lower, typed_names), differs, strict=True))
    reformatted = {*list_reformatted_columns(table)} - compared.keys()
    reformatted |= {name for name, is_different in compared.items() if is_different}
    return replace(table, reformatted_columns=tuple(sorted(reformatted)))


def _is_inferred_scalar(type_name: str) -> bool:
    return not parse_type(type_name).is_nested and type_name not in (TEXT, NULL_TYPE, "JSON")


def _list_text_columns(
    execution: ExecutionContext, table: Table, names: Sequence[str]
) -> list[str]:
    """Return those of `names` that are text once `table` is combined with the stored rows."""
    request, name = execution.request, execution.node.get_output().table_name
    stored = request.previous_commit.tables.get(name) if request.previous_commit else None
    if not (stored and stored.row_count) or set(table.columns) <= set(stored.columns):
        return []
    store = request.warehouse.get_node_store(execution.node)
    parts = request.warehouse.fetch_parts(
        store, [(request.commit_key, part) for part in stored.parts]
    )
    columns = unify_columns(execution.cursor, [*parts, table], is_checked=False)
    text_names = {name.lower() for name, type_name in columns if type_name == TEXT}
    return [name for name in names if name.lower() in text_names]
