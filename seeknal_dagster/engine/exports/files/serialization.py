"""Write a table to a scratch file as CSV, JSON or Parquet."""

from pathlib import Path

from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.exports.destinations.portable_parquet import write_portable_parquet
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.storage.tables import Table

_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}
_FINITE_SCALAR = "if(isfinite({}), {}, NULL) AS {}"
# Appends chr(1), which JSON never contains unescaped, to each string and puts it in place of each
# NaN and Infinity. It is then removed after strings, and replaced by null elsewhere.
_FINITE_NESTED = r"""replace(replace(regexp_replace(
    to_json({})::VARCHAR, '("(?:[^"\\]|\\.)*")|-?NaN|-?Infinity', '\1' || chr(1), 'g'),
    '"' || chr(1), '"'), chr(1), 'null')::JSON AS {}"""


def stage_parquet(execution: ExecutionContext, table: Table) -> Path:
    """Write `table` as portable Parquet, and return the scratch path."""
    path = execution.create_scratch_path(".export")
    write_portable_parquet(execution, table, path)
    return path


def stage_csv(execution: ExecutionContext, query: str, file_name: str, delimiter: str) -> Path:
    """Write the rows of `query` with a header, compressed as the suffix of `file_name` implies."""
    options = f"FORMAT csv, HEADER true, DELIMITER {format_literal(delimiter)}"
    return _stage_text(execution, query, file_name, options)


def stage_json(execution: ExecutionContext, table: Table, file_name: str, is_array: bool) -> Path:
    """Write `table` as one array or as lines, compressed as the suffix of `file_name` implies."""
    options = f"FORMAT json, ARRAY {is_array}"
    return _stage_text(execution, _replace_non_finite(table), file_name, options)


def _stage_text(execution: ExecutionContext, query: str, file_name: str, options: str) -> Path:
    path = execution.create_scratch_path(".export")
    compression = _COMPRESSIONS.get(Path(file_name).suffix.lower(), "none")
    options += f", COMPRESSION {format_literal(compression)}, USE_TMP_FILE false"
    execution.cursor.execute(f"COPY ({query}) TO {format_literal(str(path))} ({options})")
    return path


def _replace_non_finite(table: Table) -> str:
    """Return a query for `table` with NULL for NaN and infinity, which JSON cannot represent."""
    replacements = []
    for name, type_name in table.columns:
        data_type = parse_type(type_name)
        if data_type.contains_type(lambda leaf: leaf.is_float):
            template = _FINITE_NESTED if data_type.is_nested else _FINITE_SCALAR
            replacements.append(template.replace("{}", quote_identifier(name)))
    if not replacements:
        return table.sql
    return f"SELECT * REPLACE ({', '.join(replacements)}) FROM ({table.sql})"
