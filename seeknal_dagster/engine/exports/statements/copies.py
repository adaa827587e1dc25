"""Execute an export template's COPY ... TO."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from seeknal_dagster.compiler.template_access import Copy
from seeknal_dagster.compiler.template_sql import (
    get_port_table_name,
    get_used_bindings,
    inline_bindings,
)
from seeknal_dagster.connectors.files.listing import get_format_suffix
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.exports.appends.deduplication import (
    append_once,
    get_stored_receipt,
    reset_append_state,
)
from seeknal_dagster.engine.exports.appends.directories import (
    UUID_PATTERN,
    DirectoryAppendTarget,
    list_files_recursively,
)
from seeknal_dagster.engine.exports.files.delivery import (
    deliver_file,
    merge_directory,
    require_unshared_path,
)
from seeknal_dagster.engine.exports.files.formulas import build_escaped_columns
from seeknal_dagster.engine.exports.statements.append_batches import build_append_batch
from seeknal_dagster.engine.exports.statements.template_destinations import resolve_copy_destination
from seeknal_dagster.engine.templates.compiled import CompiledTemplate
from seeknal_dagster.engine.templates.locations import FileLocation
from seeknal_dagster.engine.templates.restricted_session import RestrictedSession
from seeknal_dagster.sql.data_types import DataType, parse_type
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.sql.tokens import Token, split_at_commas, tokenize_sql
from seeknal_dagster.storage.tables import Table, describe_query, select_with_casts

_FORMATS = {".parquet": "parquet", ".json": "json", ".jsonl": "json", ".ndjson": "json"}
_ROWS_VIEW = "@exported rows"
_ESCAPE_HINT = "declare `-- @param escape_formulas: boolean = false` in the template"


class _CopyStatement:
    """The COPY statement of a compiled template, with its options parsed."""

    def __init__(self, compiled: CompiledTemplate) -> None:
        statement, access = compiled.statements[-1]
        assert isinstance(access.write, Copy)
        self.copy, self.bindings = access.write, statement.bindings
        self.render_range = partial(statement.render_range, compiled.resources)
        self.options_sql = self.render_range(self.copy.destination.end)
        self.options = _parse_options(inline_bindings(self.options_sql, self.bindings))

    @property
    def query(self) -> str:
        columns, rows = self.copy.columns, self.copy.rows
        select_list = self.render_range(columns.start + 1, columns.end - 1) if columns else "*"
        return f"SELECT {select_list} FROM {self.render_range(rows.start, rows.end)}"

    @property
    def adds_files(self) -> bool:
        return self.is_enabled("append") or self.is_enabled("overwrite_or_ignore")

    @property
    def has_unique_names(self) -> bool:
        has_uuid = "{uuid" in "".join(self.options.get("filename_pattern", []))
        return self.is_enabled("append") or (self.adds_files and has_uuid)

    @property
    def directory_columns(self) -> Sequence[str]:
        """The PARTITION_BY columns whose values are only in directory names."""
        is_written = self.is_enabled("write_partition_columns")
        return () if is_written else self.options.get("partition_by", ())

    def is_enabled(self, option: str) -> bool:
        return self.options.get(option, ["false"])[-1] not in ("false", "0")


def execute_copy(
    execution: ExecutionContext,
    result: RunnerResult,
    compiled: CompiledTemplate,
    session: RestrictedSession,
) -> None:
    """Run the template's last statement into scratch space, and deliver the files it writes."""
    statement = _CopyStatement(compiled)
    location = resolve_copy_destination(compiled, statement.copy)
    default_format = _FORMATS.get(get_format_suffix(location.address), "csv")
    file_format = statement.options.get("format", [default_format])[0]
    escapes_formulas = file_format == "csv" and compiled.values.get("escape_formulas") is not False

    query, table = statement.query, None
    if escapes_formulas or statement.has_unique_names:
        table = _find_copied_input(statement.copy, execution)
        table = table or session.run_query(query, statement.bindings)
        session.add_table(_ROWS_VIEW, table)
        columns = "*"
        if escapes_formulas:
            columns = build_escaped_columns(
                execution, table, _ESCAPE_HINT, statement.directory_columns
            )
        query = f"SELECT {columns} FROM {quote_identifier(_ROWS_VIEW)}"
    staged_path = _stage_files(statement, query, file_format, location, session)

    adds_files = statement.adds_files and not staged_path.is_file()
    has_uuids = all(UUID_PATTERN.search(file.name) for file in list_files_recursively(staged_path))
    if table and adds_files and statement.has_unique_names and has_uuids:
        batch = build_append_batch(compiled, execution, table)

        def append_files(path: Path) -> None:
            receipt = get_stored_receipt(result)
            target = DirectoryAppendTarget(execution, receipt, staged_path, path, file_format)
            append_once(execution, result, target, batch)

        deliver_file(execution, result, staged_path, location, add_files=append_files)
        return
    _require_distinct_files(compiled, statement, adds_files)
    reset_append_state(result)
    add_files = partial(merge_directory, staged_path) if adds_files else None
    overwrites = statement.is_enabled("overwrite")
    deliver_file(
        execution, result, staged_path, location, add_files=add_files, overwrites=overwrites
    )


def _stage_files(
    statement: _CopyStatement,
    query: str,
    file_format: str,
    location: FileLocation,
    session: RestrictedSession,
) -> Path:
    query = session.build_subquery(query, statement.bindings)
    if file_format == "parquet":
        query = _cast_huge_integers(query, session, get_used_bindings(query, statement.bindings))
    # DuckDB infers the format and the compression from the suffixes.
    path = session.create_path("".join(Path(location.address).suffixes[-2:]))
    command = f"COPY ({query}) TO {format_literal(str(path))}{statement.options_sql}"
    session.cursor.execute(command, get_used_bindings(command, statement.bindings))
    return path


def _require_distinct_files(
    compiled: CompiledTemplate, statement: _CopyStatement, adds_files: bool
) -> None:
    """Raise NodeError if another partition of the node would write the same files."""
    scheme = compiled.request.node.partitions
    column = scheme and scheme.column and scheme.column.lower()
    if adds_files and column in statement.options.get("partition_by", ()):
        return

    def get_path_and_pattern(request: NodeRequest) -> object:
        other = CompiledTemplate(compiled.task, request)
        pattern = _CopyStatement(other).options.get("filename_pattern") if adds_files else None
        return other.get_location(statement.copy.destination.text).address, pattern

    require_unshared_path(compiled.request, get_path_and_pattern)


def _find_copied_input(copy: Copy, execution: ExecutionContext) -> Table | None:
    """Return the input that `copy` exports in full, which then need not be materialized again."""
    if copy.columns or copy.rows.kind != "identifier":
        return None
    for edge in execution.node.inputs:
        if get_port_table_name(edge.alias or "") == copy.rows.text:
            return execution.read_input(edge)
    return None


def _parse_options(sql: str) -> dict[str, list[str]]:
    """Return each option's words in lower case, without brackets and commas."""

    def list_words(tokens: list[Token]) -> list[str]:
        return [
            word
            for token in tokens
            for word in (list_words(token.children) if token.children else [token.text.lower()])
            if token.key != ","
        ]

    brackets = [token for token in tokenize_sql(sql) if token.key == "("]
    items = split_at_commas(brackets[0].children) if brackets else []
    return {item[0].text.lower(): list_words(item[1:]) or ["true"] for item in items}


def _cast_huge_integers(query: str, session: RestrictedSession, bindings: dict[str, object]) -> str:
    """Cast 128-bit integers, such as sums, to DECIMAL. DuckDB would write them as DOUBLE."""
    casts = {}
    for name, type_name in describe_query(session.cursor, query, bindings):
        data_type = parse_type(type_name)
        if data_type.contains_type(lambda leaf: leaf.is_huge_integer):
            casts[name] = str(data_type.map_leaves(_replace_huge_integer))
    return select_with_casts(f"({query})", casts)


def _replace_huge_integer(data_type: DataType) -> DataType | str:
    return "DECIMAL(38,0)" if data_type.is_huge_integer else data_type
