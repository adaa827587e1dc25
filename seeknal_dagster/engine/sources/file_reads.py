"""Read the files of a file source into a table, with the connector for their format."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace

from seeknal_dagster.compiler.placeholders import PLACEHOLDER
from seeknal_dagster.connectors.files.context import EmptySourceError, ReadContext
from seeknal_dagster.connectors.files.csv.reader import read_csv
from seeknal_dagster.connectors.files.excel.reader import read_excel
from seeknal_dagster.connectors.files.json.reader import read_json
from seeknal_dagster.connectors.files.listing import SUFFIXES, SourceFile, get_format_suffix
from seeknal_dagster.connectors.files.parquet.reader import (
    can_copy_file,
    read_parquet,
    require_parquet,
)
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.run_params import uses_partition_values
from seeknal_dagster.engine.sources.source_locations import get_source_s3_location
from seeknal_dagster.engine.sources.stored_types import create_empty_table, inherit_stored_types
from seeknal_dagster.engine.sources.text_preservation import preserve_text_form
from seeknal_dagster.graph.file_options import FileOptions
from seeknal_dagster.graph.tasks import FileSourceTask
from seeknal_dagster.storage.tables import Table, describe_parquet_file

_MAX_WARNINGS = 20
_MANY_FILES_COUNT = 1000
_SMALL_FILE_BYTES = 64 << 10


def read_source_files(
    task: FileSourceTask, execution: ExecutionContext, files: list[SourceFile]
) -> Table:
    """Return the rows of `files`, typed consistently with the node's stored rows."""
    request = execution.request
    # In `data/{{ filename }}`, the param is part of the path and not a reader option.
    path_params = {match["name"] for match in PLACEHOLDER.finditer(task.table)}
    params = {name: value for name, value in request.params.items() if name not in path_params}
    options = FileOptions.from_params(params)
    if not files[0].is_local:
        from seeknal_dagster.connectors.files.s3_files import download_files

        client = get_source_s3_location(request, request.scope.render_text(task.table)).client
        files = download_files(
            client, files, execution.create_scratch_path, execution.raise_if_aborted
        )
    file_type = _get_file_type(task, files)
    try:
        table = _read_files(
            file_type, execution, files, options, _WarningLimiter(execution).log_warning
        )
    except EmptySourceError as error:
        # An empty file is an empty batch. It does not replace a whole table, unless it is `[]`.
        is_batch = execution.node.mode != "replace" or uses_partition_values(request)
        empty_table = create_empty_table(execution) if is_batch or error.fallback_query else None
        if not (empty_table or error.fallback_query):
            raise
        return empty_table or execution.write_table(str(error.fallback_query))
    if file_type == "parquet":
        return replace(table, reformatted_columns=())

    def read_as_text(names: Sequence[str]) -> Table:
        types = {**options.types, **dict.fromkeys(names, "text")}
        text_options = options.model_copy(update={"types": types})
        return _read_files(file_type, execution, files, text_options, lambda _: None)

    size_bytes = sum(file.size for file in files)
    table = preserve_text_form(execution, table, read_as_text, options.types, size_bytes)
    return inherit_stored_types(execution, table, options.types)


def _get_file_type(task: FileSourceTask, files: list[SourceFile]) -> str:
    if task.type != "hive":
        return task.type
    return "csv" if get_format_suffix(files[0].name) in SUFFIXES["csv"] else "parquet"


def _read_files(
    file_type: str,
    execution: ExecutionContext,
    files: list[SourceFile],
    options: FileOptions,
    warn: Callable[[str], None],
) -> Table:
    # For thousands of small files, sorting is several times faster than preserving the order.
    is_sorted = (
        len(files) > _MANY_FILES_COUNT
        and sum(file.size for file in files) < len(files) * _SMALL_FILE_BYTES
    )

    def write_table(query: str) -> Table:
        if is_sorted:
            query = f"FROM ({query}) ORDER BY row_number() OVER ()"
        return execution.write_table(query)

    root, create_path = execution.request.project.root, execution.create_scratch_path
    read_context = ReadContext(
        files, options, root, execution.cursor, write_table, create_path, warn
    )
    if file_type == "csv":
        return read_csv(read_context)
    if file_type == "excel":
        return read_excel(read_context)
    if file_type in ("json", "jsonl"):
        return read_json(read_context)
    require_parquet(read_context)
    if can_copy_file(read_context):
        # It is copied rather than linked, since its owner may overwrite it in place.
        return describe_parquet_file(
            execution.cursor, shutil.copyfile(files[0].path, create_path())
        )
    return read_parquet(read_context)


class _WarningLimiter:
    """Logs distinct warnings up to a limit, since each of thousands of files may give one."""

    def __init__(self, execution: ExecutionContext) -> None:
        self._log = execution.log
        self._logged: set[str] = set()

    def log_warning(self, message: str) -> None:
        if message not in self._logged and len(self._logged) <= _MAX_WARNINGS:
            self._logged.add(message)
            is_last = len(self._logged) > _MAX_WARNINGS
            self._log.log_warning("Further warnings are omitted." if is_last else message)
