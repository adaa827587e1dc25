"""Read the files of a read_csv or read_json call as a YAML source would, where its options allow.

DuckDB's readers round values that do not fit a declared type, guess the order of day and month,
and skip irregular lines.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.context import EmptySourceError, ReadContext
from seeknal_dagster.connectors.files.csv.layout import CsvLayout, detect_layouts
from seeknal_dagster.connectors.files.csv.quotes import require_closed_quotes
from seeknal_dagster.connectors.files.csv.reader import read_csv
from seeknal_dagster.connectors.files.json.reader import read_json, require_complete_json
from seeknal_dagster.connectors.files.listing import SourceFile
from seeknal_dagster.connectors.files.text_formats import DECIMAL_COMMA, DECIMAL_POINT
from seeknal_dagster.engine.sources.reader_calls.calls import Options, ReaderCall
from seeknal_dagster.graph.file_options import FileOptions
from seeknal_dagster.sql.text import format_literal
from seeknal_dagster.storage.tables import Table

_MAX_WARNINGS = 20
_IGNORED_OPTIONS = frozenset(
    {"sample_size", "files_to_sniff", "maximum_sample_files", "union_by_name", "parallel"}
    | {"max_line_size", "maximum_line_size", "maximum_object_size", "buffer_size"}
)
_DEFAULTS = {
    **dict.fromkeys(("auto_detect", "strict_mode", "allow_quoted_nulls"), True),
    **dict.fromkeys(("ignore_errors", "normalize_names"), False),
}
_LAYOUT_OPTIONS = frozenset(
    {"delimiter", "header", "skip", "quote", "escape", "comment", "encoding", "null_padding"}
    | {"auto_detect", "compression", "columns", "names"}
)
_SUPPORTED_OPTIONS = {
    "csv": _LAYOUT_OPTIONS
    | {"decimal_separator", "date_format", "types", "nullstr", "all_varchar", "filename"},
    "json": frozenset({"format", "date_format", "compression", "filename"}),
}
# A declared type is the user's SQL, with aliases and in any case, which `parse_type` does not read.
_NESTED_DECLARATION = re.compile(r"\[|\b(struct|map)\b", re.IGNORECASE)
_BOM_ARRAY = re.compile(rb"\xef\xbb\xbf\s*\[")


def read_text_files(call: ReaderCall) -> Table | None:
    """Return the rows of `call`, or None if it has an option that only DuckDB's reader supports."""
    options = {
        name: value
        for name, value in call.options.items()
        if name not in _IGNORED_OPTIONS and (name, value) not in _DEFAULTS.items()
    }
    if not options.keys() <= _SUPPORTED_OPTIONS[call.file_type]:
        return None
    warnings: list[str] = []
    try:
        read_context = call.create_read_context(options, warnings.append)
    except NodeError:
        return None
    file_options = read_context.options
    has_nested_type = any(map(_NESTED_DECLARATION.search, file_options.types.values()))
    if file_options.format == "unstructured" or has_nested_type:
        return None
    read_files: Callable[[ReadContext[Table]], Table]
    read_files = read_csv if call.file_type == "csv" else read_json
    examples: dict[str, str] = {}
    try:
        table = read_files(replace(read_context, on_guessed_number=examples.__setitem__))
        if examples:  # DuckDB reads 1,5 as text, and the SQL around the call expects that
            hint = read_context.syntax.format_hint(DECIMAL_COMMA, DECIMAL_POINT)
            warnings[:] = [
                f"Column '{name}' of {read_context.display_name} has values such as {example}, "
                f"and stays text. To read numbers, add {hint}."
                for name, example in examples.items()
            ]
            types = file_options.types | dict.fromkeys(examples, "VARCHAR")
            text_options = file_options.model_copy(update={"types": types})
            table = read_files(replace(read_context, options=text_options))
    except EmptySourceError as error:
        if not error.fallback_query:
            raise
        return call.execution.write_table(error.fallback_query)
    _log_warnings(call, warnings)
    return table


def detect_layout_options(call: ReaderCall) -> Options:
    """Return the options that leave DuckDB's read_csv nothing to guess about the layout.

    Without them it accepts any dialect that parses, even one that yields a single column.

    Raises:
        NodeError: The files have different layouts, or one that DuckDB's reader would misread.
    """
    warnings: list[str] = []
    options = {name: value for name, value in call.options.items() if name in _LAYOUT_OPTIONS}
    read_context = call.create_read_context(options, warnings.append)
    is_lenient = bool(call.options.get("ignore_errors") or call.options.get("store_rejects"))
    call_options = replace(read_context.call_options, ignores_errors=is_lenient)
    read_context = replace(read_context, call_options=call_options)
    layouts = list(detect_layouts(read_context))
    detected = [_get_layout_options(read_context.options, *pair) for pair in layouts]
    first_file, first_options = layouts[0][0], detected[0]
    for (file, layout), file_options in zip(layouts, detected, strict=True):
        for name, value in file_options.items():
            if value != first_options[name]:
                raise NodeError(
                    f"{file.name} needs {name} = {format_literal(value)}, and {first_file.name} "
                    f"needs {format_literal(first_options[name])}. Pass the value that is correct "
                    "for all files, or read them in separate calls."
                )
        if call.options.get("strict_mode", True) and not is_lenient:
            path = read_context.get_utf8_path(file)
            require_closed_quotes(
                file.name,
                path,
                layout,
                read_context.options,
                has_preamble=True,
                syntax=read_context.syntax,
            )
    _log_warnings(call, warnings)
    if len({layout.header for _, layout in layouts}) > 1 and not call_options.names:
        # Otherwise the columns that the first file lacks would be dropped.
        return first_options | {"union_by_name": call.options.get("union_by_name", True)}
    return first_options


def validate_json_files(call: ReaderCall) -> None:
    """Raise NodeError for a file that DuckDB's read_json would silently misread."""
    read_context = call.create_read_context({"compression": call.options.get("compression")})
    detects_format = call.options.get("format", "auto") == "auto"
    for file in read_context.files:
        with file.path.open("rb") as stream:
            if detects_format and _BOM_ARRAY.match(stream.read(1024)):
                raise NodeError(
                    f"{file.name} starts with a byte-order mark, so DuckDB's reader would read its "
                    "array as one row. Save it without one, or call read_json with no options "
                    "other than `format` and `dateformat`."
                )
        if not call.options.get("ignore_errors"):
            require_complete_json(file.name, read_context.get_utf8_path(file))


def _get_layout_options(
    options: FileOptions, file: SourceFile, layout: CsvLayout
) -> dict[str, Any]:
    skipped_lines = layout.preamble.splitlines()[: layout.skip]
    if options.quote and any(line.count(options.quote) % 2 for line in skipped_lines):
        raise NodeError(
            f"A line above the table in {file.name} has an unpaired quote, so DuckDB's reader "
            "would lose rows. Remove the quote."
        )
    return {
        "delimiter": layout.delimiter,
        "header": layout.preamble_line_count > layout.skip,
        "skip": layout.skip,
        "quote": options.quote,
        "escape": layout.escape,
        "comment": options.comment,
    }


def _log_warnings(call: ReaderCall, warnings: Sequence[str]) -> None:
    for warning in list(dict.fromkeys(warnings))[:_MAX_WARNINGS]:
        call.execution.log.log_warning(warning)
