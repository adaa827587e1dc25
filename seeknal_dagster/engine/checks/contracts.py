"""Check a node's output against its `contract`."""

from dataclasses import replace

import duckdb

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.untyped_columns import list_untyped_columns
from seeknal_dagster.sql.data_types import DataType
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.tables import Column, Table
from seeknal_dagster.storage.unions import has_schema, merge_reformatted_columns, select_columns

_HISTORY_COLUMNS = ("valid_from", "valid_to")


def enforce_contract(execution: ExecutionContext, table: Table) -> Table:
    """Return `table` with the contract's column order and types.

    A number is cast to another numeric type, and a time to another, only if no value changes.

    Raises:
        NodeError: It has other columns or types. The message lists every difference.
    """
    node = execution.node
    columns = tuple(
        Column(name, str(duckdb.sqltype(type_name)))
        for name, type_name in node.contract.items()
        if not (node.history and name.lower() in _HISTORY_COLUMNS)
    )
    if table.columns == columns:
        return table
    if has_schema(table.columns, table.row_count) and (
        differences := _list_differences(execution, table, columns)
    ):
        subject = "`params.types`" if node.task.as_file_source else "the code"
        raise NodeError(
            f"The output does not match `contract`: {'; '.join(differences)}. "
            f"Change {subject}, or the contract."
        )
    cast = execution.write_table(select_columns(f"({table.sql})", table.columns, columns))
    populated = [table] if table.row_count else []
    return replace(cast, reformatted_columns=merge_reformatted_columns(populated, columns))


def _list_differences(
    execution: ExecutionContext, table: Table, columns: tuple[Column, ...]
) -> list[str]:
    expected_names = {column.name.lower() for column in columns}
    if execution.node.history:  # an empty file is given the stored columns
        expected_names.update(_HISTORY_COLUMNS if not table.row_count else ())
    differences = [
        f"{name} is not listed" for name in table.column_names if name.lower() not in expected_names
    ]
    untyped_names = list_untyped_columns(execution, table)
    for expected in columns:
        actual = table.find_column(expected.name)
        if actual is None:
            differences.append(f"{expected.name} is missing")
        elif actual.type != expected.type and actual.name not in untyped_names:
            is_convertible = _get_family(actual.data_type) == _get_family(expected.data_type)
            if difference := _compare_values(execution, table, actual, expected, is_convertible):
                differences.append(difference)
    return differences


def _compare_values(
    execution: ExecutionContext,
    table: Table,
    actual: Column,
    expected: Column,
    is_convertible: bool,
) -> str | None:
    name = quote_identifier(actual.name)
    round_trip = f"TRY_CAST(TRY_CAST({name} AS {expected.type}) AS {actual.type})"
    # A column of only NULLs has no type of its own.
    test = f"{round_trip} IS DISTINCT FROM {name}" if is_convertible else f"{name} IS NOT NULL"
    query = f"SELECT left({name}::VARCHAR, 80) FROM ({table.sql}) WHERE {test} LIMIT 1"
    if not (rows := execution.cursor.execute(query).fetchall()):
        return None
    if is_convertible:
        value = f"{actual.type} value {rows[0][0]}"
        return f"{actual.name} has the {value}, which {expected.type} cannot hold"
    return f"{actual.name} is {actual.type}, not {expected.type}"


def _get_family(data_type: DataType) -> str:
    def get_leaf_family(leaf: DataType) -> DataType | str:
        if leaf.is_number:
            return "DOUBLE"
        if leaf.is_date_or_timestamp:
            return "TIMESTAMP"
        return "VARCHAR" if leaf.is_enum else leaf

    return str(data_type.map_leaves(get_leaf_family))
