"""Take the column types that a source's data does not determine from its stored table."""

from collections.abc import Iterable

from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.untyped_columns import (
    UNTYPED,
    cast_columns,
    collect_types,
    list_untyped_columns,
)
from seeknal_dagster.storage.tables import Table
from seeknal_dagster.storage.unions import select_columns


def inherit_stored_types(
    execution: ExecutionContext, table: Table, declared: Iterable[str] = ()
) -> Table:
    """Give a source's untyped columns, except `declared`, their types in its previous commit."""
    previous = execution.request.previous_commit
    types = collect_types(previous.tables.values() if previous else ())
    types = {name: types[name] for name in types.keys() - set(map(str.lower, declared))}
    if not any(name.lower() in types for name, type_name in table.columns if type_name in UNTYPED):
        return table
    return cast_columns(execution, table, list_untyped_columns(execution, table), types)


def create_empty_table(execution: ExecutionContext) -> Table | None:
    """Return no rows with the node's stored columns, or None if it has stored none."""
    request, name = execution.request, execution.node.get_output().table_name
    commits = (
        [request.previous_commit]
        if request.previous_commit
        else [commit for _, commit in request.warehouse.list_commits(execution.node)]
    )
    if not (tables := [commit.tables[name] for commit in commits if name in commit.tables]):
        return None
    columns = max(reversed(tables), key=lambda table: table.row_count > 0).columns
    return execution.write_table(select_columns("range(0)", (), columns))
