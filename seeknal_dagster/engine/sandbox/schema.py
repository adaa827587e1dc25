"""Enforce a script's declared `schema` on its output."""

from collections.abc import Mapping

from seeknal_dagster.common.errors import suggest_name
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.sandbox.errors import ScriptError
from seeknal_dagster.engine.sandbox.value_types import TIMESTAMPTZ, get_value_kind
from seeknal_dagster.graph.scripts import DeclaredType
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.tables import Column, Table

_DEFAULT_TYPES = {
    "string": "VARCHAR",
    "number": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "json": "JSON",
}
_COMPATIBLE_KINDS = {
    "string": ("string", "time"),
    "number": ("integer", "float", "decimal"),
    "boolean": ("boolean",),
    "date": ("date", "timestamp", "instant"),
    "json": (),
}
_DATE_PATTERN = r"\d{4}-\d\d-\d\d"
_TIMESTAMP_PATTERN = rf"{_DATE_PATTERN}([T ]\d\d:\d\d(:\d\d(\.\d{{1,6}}0*)?)?)?"
_ISO_PATTERNS = {
    "DATE": _DATE_PATTERN,
    "TIMESTAMP": _TIMESTAMP_PATTERN,
    TIMESTAMPTZ: rf"{_TIMESTAMP_PATTERN}(Z|[+-]\d\d(:?\d\d)?)?",
}


def enforce_schema(
    execution: ExecutionContext, table: Table, schema: Mapping[str, DeclaredType]
) -> Table:
    """Return `table` with the declared columns, in the declared order and types.

    Raises:
        ScriptError: A column is missing or undeclared, or its values have another type.
    """
    for name in table.column_names:
        if name not in schema:
            hint = suggest_name(name, schema.keys() - table.column_names, "Declare it, or omit it.")
            raise ScriptError(f"The output column '{name}' is not declared in `schema`. {hint}")
    columns = {column.name: column for column in table.columns}
    if missing_names := [name for name in schema if name not in columns]:
        raise ScriptError(f"`schema` declares a column '{missing_names[0]}' that the output lacks.")
    expressions = {
        name: _build_conversion_sql(execution, table, columns[name], declared_type)
        for name, declared_type in schema.items()
    }
    if list(expressions.values()) == list(map(quote_identifier, table.column_names)):
        return table
    select_list = ", ".join(
        f"{value} AS {quote_identifier(name)}" for name, value in expressions.items()
    )
    return execution.write_table(f"SELECT {select_list} FROM ({table.sql})")


def create_declared_table(
    execution: ExecutionContext, schema: Mapping[str, DeclaredType], reference_table: Table | None
) -> Table:
    """Return an empty table with `schema`, keeping the compatible types of `reference_table`."""

    def choose_type(name: str, declared_type: DeclaredType) -> str:
        column = reference_table and reference_table.find_column(name)
        is_compatible = (
            column
            and get_value_kind(column.type) in _COMPATIBLE_KINDS[declared_type]
            and declared_type != "string"
        )
        return column.type if column and is_compatible else _DEFAULT_TYPES[declared_type]

    select_list = ", ".join(
        f"NULL::{choose_type(name, declared_type)} AS {quote_identifier(name)}"
        for name, declared_type in schema.items()
    )
    return execution.write_table(f"SELECT {select_list} LIMIT 0")


def _build_conversion_sql(
    execution: ExecutionContext, table: Table, column: Column, declared_type: DeclaredType
) -> str:
    def find_value(condition: str) -> str | None:
        query = f"SELECT {value}::VARCHAR FROM ({table.sql}) WHERE {value} IS NOT NULL"
        row = execution.cursor.execute(f"{query} AND {condition} LIMIT 1").fetchone()
        return row[0] if row else None

    value = quote_identifier(column.name)
    if column.type == _DEFAULT_TYPES[declared_type]:
        return value
    if declared_type == "json":
        return f"to_json({value})"
    if get_value_kind(column.type) in _COMPATIBLE_KINDS[declared_type]:
        return f"{value}::VARCHAR" if declared_type == "string" else value
    if (invalid_value := find_value("true")) is None:
        return f"NULL::{_DEFAULT_TYPES[declared_type]}"
    if declared_type == "date" and column.type == "VARCHAR":
        for type_name, pattern in _ISO_PATTERNS.items():
            cast = f"TRY_CAST({value} AS {type_name})"
            invalid_value = find_value(
                f"(NOT regexp_full_match({value}, '{pattern}') OR {cast} IS NULL)"
            )
            if invalid_value is None:
                return cast
    raise ScriptError(
        f"`schema` declares '{column.name}' as {declared_type}, but the output has the "
        f"{get_value_kind(column.type)} {invalid_value!r}. Convert the value, or change the type."
    )
