"""The CSV reader. DuckDB reads every value as text, strictly, in the detected layout."""

import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import duckdb

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.column_inference import write_typed_table
from seeknal_dagster.connectors.files.columns import InferredColumn, create_column
from seeknal_dagster.connectors.files.context import ReadContext, TableT, format_path_list
from seeknal_dagster.connectors.files.csv.errors import create_read_error, create_row_error
from seeknal_dagster.connectors.files.csv.header import get_column_names
from seeknal_dagster.connectors.files.csv.layout import (
    DEFAULT_ROW_BYTES,
    MAX_ROW_BYTES,
    CsvLayout,
    detect_layouts,
)
from seeknal_dagster.connectors.files.csv.mixed_dialects import require_unambiguous_formats
from seeknal_dagster.connectors.files.csv.quotes import require_closed_quotes
from seeknal_dagster.connectors.files.listing import SourceFile
from seeknal_dagster.connectors.files.path_columns import PathColumns
from seeknal_dagster.connectors.files.text_formats import TEXT, list_temporal_formats
from seeknal_dagster.sql.text import format_literal, quote_identifier

_MAX_BLANK_ROWS = 100_000
_UNMATCHED_NULL_STRING = "\x1e\x1d\x1e"


@dataclass
class _FileBatch:
    """Files with equal layouts, which one `read_csv` call reads."""

    layout: CsvLayout
    has_preamble: bool
    """Whether `paths` are the original files, rather than copies without their preambles."""
    header: tuple[str, ...]
    files: list[SourceFile] = field(default_factory=list)
    layouts: list[CsvLayout] = field(default_factory=list)
    """One per file, because their titles may differ."""
    paths: list[Path] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return get_column_names(self.header)

    def format_location(self, path: Path, line_number: int) -> str:
        """Return the location in the original file of a line of `path`, one of `paths`."""
        index = self.paths.index(path)
        offset = 0 if self.has_preamble else self.layouts[index].preamble_line_count
        return f"Line {line_number + offset} of {self.files[index].name}"


@dataclass
class _FallbackOptions:
    """Slower reader options, each enabled only after a read fails without it."""

    allows_mixed_newlines: bool = False
    allows_long_rows: bool = False
    rejects_table: str | None = None
    """The name prefix of the tables that collect malformed rows, all of which must be blank."""


def read_csv(read_context: ReadContext[TableT]) -> TableT:
    """Read the CSV files of `read_context` into one table, matching columns by name.

    Raises:
        EmptySourceError: All files are empty.
        NodeError: A file is malformed, or its layout or a column's format is ambiguous.
    """
    batches = _group_files(read_context)
    read_context = replace(
        read_context, has_semicolons=all(batch.layout.delimiter == ";" for batch in batches)
    )
    fallbacks = _FallbackOptions()
    while True:
        try:
            return _read_batches(read_context, batches, fallbacks)
        except duckdb.InvalidInputException as error:
            _enable_fallback(str(error), read_context, batches, fallbacks)


def _read_batches(
    read_context: ReadContext[TableT], batches: list[_FileBatch], fallbacks: _FallbackOptions
) -> TableT:
    columns = _create_columns(read_context, batches)
    path_columns = PathColumns(read_context, [column.name for column in columns])
    queries = []
    for index, batch in enumerate(batches):
        expressions = list(_build_select_list(read_context, batch))
        expressions += path_columns.build_select_list(batch.files)
        reader = _build_reader(read_context, batch, fallbacks, index)
        condition = _build_nonblank_condition(batch)
        queries.append(f"SELECT {', '.join(expressions)} FROM {reader} WHERE {condition}")
    table = write_typed_table(
        read_context, " UNION ALL BY NAME ".join(queries), [*columns, *path_columns.columns]
    )
    _require_unambiguous_dialects(read_context, batches, queries, columns)
    for index, batch in enumerate(batches if fallbacks.rejects_table else ()):
        _require_blank_rejects(read_context, batch, f"{fallbacks.rejects_table}_{index}")
    for batch in batches:
        if len(batch.files) > 1 or read_context.options.null_padding:
            for file, path, layout in zip(batch.files, batch.paths, batch.layouts, strict=True):
                require_closed_quotes(
                    file.name,
                    path,
                    layout,
                    read_context.options,
                    has_preamble=batch.has_preamble,
                    syntax=read_context.syntax,
                )
    return table


def _require_unambiguous_dialects(
    read_context: ReadContext[Any],
    batches: Sequence[_FileBatch],
    queries: Sequence[str],
    columns: Sequence[InferredColumn],
) -> None:
    dialects: dict[str, list[int]] = {}
    for index, batch in enumerate(batches):
        dialects.setdefault(batch.layout.delimiter, []).append(index)
    for indexes in dialects.values() if len(dialects) > 1 else ():
        rows = " UNION ALL BY NAME ".join(queries[index] for index in indexes)
        names = {name.lower() for index in indexes for name in batches[index].names}
        dialect_columns = [column for column in columns if column.name.lower() in names]
        require_unambiguous_formats(
            read_context, batches[indexes[0]].files[0].name, rows, dialect_columns
        )


def _group_files(read_context: ReadContext[Any]) -> list[_FileBatch]:
    batches: dict[tuple[CsvLayout, bool], _FileBatch] = {}
    names, has_all_names = read_context.call_options.names, read_context.call_options.has_all_names
    for file, layout in detect_layouts(read_context):
        line_count = layout.preamble_line_count
        # DuckDB's `skip` can lose every row after a title, or after a header with unpaired quotes
        # or several lines. Such files are copied without their preambles.
        has_preamble = read_context.is_plain_utf8(file) and line_count == any(layout.header)
        header = names if has_all_names else names + layout.header[len(names) :]
        batch = batches.setdefault((layout, has_preamble), _FileBatch(layout, has_preamble, header))
        batch.files.append(file)
        batch.layouts.append(layout)
        path = file.path if has_preamble else read_context.copy_as_utf8(file, line_count)
        batch.paths.append(path)
    return list(batches.values())


def _create_columns(
    read_context: ReadContext[Any], batches: Sequence[_FileBatch]
) -> list[InferredColumn]:
    samples: dict[str, tuple[str, list[str]]] = {}
    unnamed = set()
    for batch in batches:
        layout = batch.layout
        values = zip_longest(*layout.sample, fillvalue="")
        for name, header_name in zip(batch.names, batch.header, strict=True):
            samples.setdefault(name.lower(), (name, []))[1].extend(next(values, ()))
            if not header_name and any(layout.header):
                unnamed.add(name)
    for batch in batches:
        batch_names = set(map(str.lower, batch.names))
        if missing := [
            name for key, (name, _) in samples.items() if key not in batch_names | unnamed
        ]:
            read_context.warn(
                f"{batch.files[0].name} lacks {', '.join(missing)}: its rows get NULL there."
            )
    dates_or_text = [*list_temporal_formats(tuple(read_context.options.date_format)), TEXT]
    candidates = dict.fromkeys(read_context.text_columns, dates_or_text)
    if read_context.call_options.is_all_text:
        candidates = {key: [TEXT] for key in samples}
    columns = [
        create_column(read_context, name, sample, candidates.get(key))
        for key, (name, sample) in samples.items()
    ]
    for column in columns:
        column.is_dropped_if_empty = column.name in unnamed
        if column.name.lower() in read_context.text_columns:
            column.is_inferred = not column.is_declared
    return columns


def _build_select_list(read_context: ReadContext[Any], batch: _FileBatch) -> Iterator[str]:
    # With the reader's `nullstr`, a row of only n/a values would be dropped as blank.
    nulls = [text for text in read_context.options.null_values if text]
    if batch.layout.is_spaced and not read_context.call_options.keeps_empty_text:
        nulls.append("")
    for index, name in enumerate(batch.names):
        cell = f"ltrim(c{index})" if batch.layout.is_spaced else f"c{index}"
        if nulls:
            sql_list = ", ".join(map(format_literal, nulls))
            cell = f"CASE WHEN {cell} NOT IN ({sql_list}) THEN {cell} END"
        yield f"{cell} AS {quote_identifier(name)}"


def _build_nonblank_condition(batch: _FileBatch) -> str:
    cells = [f"rows.c{index}" for index in range(len(batch.header))]
    # Nearly every row starts with a visible character, which is cheap to test.
    return f"CASE WHEN {cells[0]} >= '!' THEN true ELSE trim(concat({', '.join(cells)})) <> '' END"


def _build_reader(
    read_context: ReadContext[Any], batch: _FileBatch, fallbacks: _FallbackOptions, index: int
) -> str:
    layout, options = batch.layout, read_context.options
    max_file_size = max(path.stat().st_size for path in batch.paths)
    max_line_size = min(
        MAX_ROW_BYTES if fallbacks.allows_long_rows else DEFAULT_ROW_BYTES, max_file_size + 1024
    )
    newline = "\n" if fallbacks.allows_mixed_newlines else layout.newline
    settings: dict[str, object] = {
        "columns": {f"c{index}": "VARCHAR" for index in range(len(batch.header))},
        "auto_detect": False,
        "hive_partitioning": False,
        "compression": "none",
        "header": False,
        "skip": layout.preamble_line_count if batch.has_preamble else 0,
        "delim": layout.delimiter,
        "quote": options.quote,
        "escape": layout.escape,
        "comment": options.comment,
        "new_line": newline.replace("\r", "\\r").replace("\n", "\\n"),
        "nullstr": _UNMATCHED_NULL_STRING if read_context.call_options.keeps_empty_text else "",
        "max_line_size": max_line_size,
        # The default buffer, allocated for every file, costs more than reading a small one.
        "buffer_size": min(4 * max_line_size, max_file_size + 4096),
    }
    if options.null_padding:
        settings |= {"null_padding": True, "parallel": False}
    if fallbacks.rejects_table:
        table = f"{fallbacks.rejects_table}_{index}"
        settings |= {"store_rejects": True, "rejects_limit": _MAX_BLANK_ROWS}
        settings |= {"rejects_table": table, "rejects_scan": f"{table}_scans"}
    sql_list = ", ".join(f"{name} = {format_literal(value)}" for name, value in settings.items())
    return f"read_csv({format_path_list(batch.paths)}, {sql_list}) AS rows"


def _enable_fallback(
    message: str,
    read_context: ReadContext[Any],
    batches: list[_FileBatch],
    fallbacks: _FallbackOptions,
) -> None:
    """Enable the fallback that handles DuckDB's error `message`, or raise NodeError."""
    line = re.search(r"CSV Error on Line: (\d+)\nOriginal Line: (.*)", message)
    if "Maximum line size" in message and not fallbacks.allows_long_rows:
        fallbacks.allows_long_rows = True
    elif line and "Expected Number of Columns" in message and _is_blank(line[2]):
        if fallbacks.rejects_table:
            raise create_read_error(read_context, message)
        fallbacks.rejects_table = f"rejects_{uuid.uuid4().hex}"
    elif (
        "invalid state" in message or "new line" in message
    ) and not fallbacks.allows_mixed_newlines:
        fallbacks.allows_mixed_newlines = True
        for batch in batches:
            batch.has_preamble = False
            pairs = zip(batch.files, batch.layouts, strict=True)
            batch.paths = [
                read_context.copy_as_utf8(file, layout.preamble_line_count, None)
                for file, layout in pairs
            ]
    elif line and (file_match := re.search(r"^ +file = (.*)", message, re.MULTILINE)):
        path = Path(file_match[1])
        batch = next(batch for batch in batches if path in batch.paths)
        location = batch.format_location(path, int(line[1]))
        raise create_row_error(read_context, location, batch.layout.delimiter, line[2], message)
    else:
        raise create_read_error(read_context, message)


def _require_blank_rejects(read_context: ReadContext[Any], batch: _FileBatch, table: str) -> None:
    rejects = read_context.session.execute(
        f"SELECT file_path, line, csv_line, error_message FROM {table} "
        f"JOIN {table}_scans USING (scan_id, file_id) ORDER BY line, column_idx"
    ).fetchall()
    for path, line, text, message in rejects:
        if not _is_blank(text):
            location, delimiter = batch.format_location(Path(path), line), batch.layout.delimiter
            raise create_row_error(read_context, location, delimiter, text.strip(), message)
    if len(rejects) >= _MAX_BLANK_ROWS:
        raise NodeError(
            f"{read_context.display_name} has too many whitespace-only lines. Remove them."
        )


def _is_blank(line: str) -> bool:
    return not line.strip(" \t\r\n,;|")
