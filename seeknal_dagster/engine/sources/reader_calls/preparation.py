"""Decide whether a connector or DuckDB reads the files of a reader call, and with which options."""

import re
from collections.abc import Mapping, Sequence

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.listing import SourceFile
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.sources.reader_calls import text_files, type_corrections
from seeknal_dagster.engine.sources.reader_calls.calls import ReaderCall
from seeknal_dagster.engine.sources.reader_calls.validation import validate_reader_call
from seeknal_dagster.engine.templates.restricted_session import RestrictedSession
from seeknal_dagster.sql.text import format_literal
from seeknal_dagster.storage.tables import Table

# By default DuckDB infers types from the first rows, and coerces later values to them.
_SAMPLE_OPTIONS = {
    "read_csv": ("sample_size", "files_to_sniff"),
    "read_json": ("sample_size", "maximum_sample_files"),
    "read_ndjson": ("sample_size", "maximum_sample_files"),
}
_PARQUET_READERS = ("read_parquet", "parquet_scan")
_HIVE_AWARE_READERS = (*_SAMPLE_OPTIONS, *_PARQUET_READERS)
# What a query can select from a reader call, but not from a table.
_VIRTUAL_COLUMN = re.compile(
    r"(?<![\0$\w])((?:filename|file_index|ordinality)\b|read_\w+\.)", re.IGNORECASE
)


def create_call(
    function_name: str,
    files: Sequence[SourceFile],
    option_sql: Mapping[str, str],
    session: RestrictedSession,
    execution: ExecutionContext,
) -> ReaderCall:
    """Return the call of `function_name`. A reader of tables skips empty files, unless all are."""
    if _normalize_reader_name(function_name) in _HIVE_AWARE_READERS:
        files = [file for file in files if file.size] or files
    return ReaderCall(function_name, files, option_sql, session, execution)


def prepare_call(
    call: ReaderCall, sql: str, *, has_partition_columns: bool, has_partitioned_base: bool
) -> Table | str:
    """Return the rows of `call`, or else the SQL call that DuckDB is to run in its place.

    Args:
        call: The call as the template has it.
        sql: The statement that contains the call.
        has_partition_columns: Whether a directory below the connection's root has = in its name.
        has_partitioned_base: Whether the root, or a directory above it, does.
    """
    reader = _normalize_reader_name(call.function_name)
    if reader not in _HIVE_AWARE_READERS:
        return call.format_sql()
    virtual_columns = {word.lower() for word in _VIRTUAL_COLUMN.findall(sql)}
    if call.options.get("filename") is True:
        virtual_columns.discard("filename")
    needs_call = has_partition_columns or bool(virtual_columns)
    table = None
    if reader in _PARQUET_READERS:
        table = type_corrections.read_mixed_parquet(call)
        needs_call = needs_call or _needs_parquet_call(call, sql)
    elif not needs_call:
        table = text_files.read_text_files(call)
    if table and not needs_call:
        return table
    if has_partitioned_base:
        if call.options.get("hive_partitioning", has_partition_columns):
            raise NodeError(
                "A directory above these files has = in its name, and would be read as a column. "
                "Rename it, or pass hive_partitioning = false."
            )
        call.option_sql["hive_partitioning"] = "false"
    if reader in _SAMPLE_OPTIONS:
        return _correct_text_call(call, reader)
    if table:
        call.option_sql["union_by_name"] = "true"
        type_corrections.require_parquet_types(call, table)
    return call.format_sql()


def _normalize_reader_name(function_name: str) -> str:
    return function_name.lower().removesuffix("_auto")


def _needs_parquet_call(call: ReaderCall, sql: str) -> bool:
    has_other_options = not call.options.keys() <= {"union_by_name", "filename"}
    renames_filename = isinstance(call.options.get("filename"), str)
    return has_other_options or renames_filename or "file_row_number" in sql.lower()


def _correct_text_call(call: ReaderCall, reader: str) -> str:
    if call.file_type == "csv":
        layout = text_files.detect_layout_options(call)
        call.option_sql |= {name: format_literal(value) for name, value in layout.items()}
    else:
        text_files.validate_json_files(call)
    if not (call.options.get("columns") or call.options.get("all_varchar")):
        call.option_sql |= dict.fromkeys(_SAMPLE_OPTIONS[reader], "-1")
    if reader == "read_ndjson":
        call.options.setdefault("format", "newline_delimited")
    validate_reader_call(call)
    if call.file_type == "csv":
        return call.format_sql(type_corrections.correct_csv_types(call))
    return call.format_sql(type_corrections.correct_json_types(call))
