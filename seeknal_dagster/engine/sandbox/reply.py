"""Convert the reply of a JavaScript or Python script to a table or an error."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import duckdb
import pyarrow as pa

from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.sandbox.column_types import ColumnTypeResolver
from seeknal_dagster.engine.sandbox.errors import ScriptError, create_limit_error
from seeknal_dagster.engine.sandbox.wire_format import deduplicate_values, unpack_column
from seeknal_dagster.graph.tasks import ScriptTask
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.tables import Table


def read_reply(
    frames: Sequence[memoryview],
    task: ScriptTask,
    execution: ExecutionContext,
    source: Table | None,
) -> Table | None:
    """Return the table in the reply `frames`, or None if the script emitted no rows.

    Raises:
        ScriptError: The reply reports a failure, is malformed, or holds an invalid value.
    """
    try:
        header = json.loads(bytes(frames[0]))
        if "reason" in header:
            raise _parse_failure(header, task)
        row_count = int(header["count"])
        if task.max_output_rows is not None and row_count > task.max_output_rows:
            raise create_limit_error(task, "max_output_rows")
        if row_count == 0:
            return None
        _validate_column_names([column["name"] for column in header["columns"]])
        return _build_table(header["columns"], row_count, frames[1:], task, execution, source)
    except duckdb.DataError as error:
        cause = str(error).splitlines()[0]
        raise ScriptError(f"An emitted value cannot be stored. {cause}") from None
    except (ValueError, LookupError, TypeError, OverflowError, AttributeError):
        # The script can tamper with the code that encodes its reply.
        raise ScriptError("The script's output is malformed and cannot be decoded.") from None


def _build_table(
    columns: Sequence[Mapping[str, Any]],
    row_count: int,
    frames: Sequence[memoryview],
    task: ScriptTask,
    execution: ExecutionContext,
    source: Table | None,
) -> Table:
    type_resolver = ColumnTypeResolver(execution, task, source)
    arrays, expressions, tables = {}, {}, []
    # An unchanged input column is not sent back, and is read from `source`.
    transferred_columns = [column for column in columns if column["kind"] != "same"]
    for index, column in enumerate(transferred_columns):
        key = f"c{index}"
        array = arrays[key] = unpack_column(column, frames[3 * index : 3 * index + 3], row_count)
        # Registered alone, since a query binds every column of the view.
        execution.cursor.register("emitted", pa.table({key: deduplicate_values(array)}))
        expressions[column["name"]] = type_resolver.build_column_sql(
            column["name"], column["kind"], f"emitted.{key}"
        )
    if transferred_columns:
        execution.cursor.register("emitted", pa.table(arrays))
        execution.cleanup.callback(execution.cursor.unregister, "emitted")
        tables.append("emitted")
    if source and len(transferred_columns) < len(columns):
        tables.append(f"({source.sql}) AS source")
    names = [
        (quote_identifier(column["name"]), expressions.get(column["name"])) for column in columns
    ]
    select_list = ", ".join(f"{value or f'source.{name}'} AS {name}" for name, value in names)
    return execution.write_table(f"SELECT {select_list} FROM {' POSITIONAL JOIN '.join(tables)}")


def _parse_failure(header: Mapping[str, Any], task: ScriptTask) -> ScriptError:
    if header["reason"] in ("max_output_rows", "memory"):
        return create_limit_error(task, header["reason"])
    line = header["line"] and max(1, min(int(header["line"]), len(task.text.splitlines())))
    message = str(header["message"]).encode(errors="replace").decode()
    return ScriptError(message, line=line or None)


def _validate_column_names(names: Sequence[str]) -> None:
    if not names:
        raise ScriptError("The script emitted rows with no columns.")
    seen_names = set()
    for name in names:
        if not name or "\0" in name:
            raise ScriptError(f"{name!r} is not a valid column name.")
        folded_name = name.encode().lower()  # as DuckDB does, for ASCII letters only
        if folded_name in seen_names:
            raise ScriptError(f"The script emitted two columns named '{name}' (ignoring case).")
        seen_names.add(folded_name)
