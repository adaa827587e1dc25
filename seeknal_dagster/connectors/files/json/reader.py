"""The JSON and JSONL reader. Objects become rows, and nested values become structs and lists."""

import os
import re
from codecs import BOM_UTF8
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.column_inference import write_typed_table
from seeknal_dagster.connectors.files.columns import (
    InferredColumn,
    create_column,
    create_typed_column,
    get_declared_type,
)
from seeknal_dagster.connectors.files.context import EmptySourceError, ReadContext, TableT
from seeknal_dagster.connectors.files.json.input import (
    JsonInput,
    Key,
    find_matching_patterns,
    get_leaf_key,
    select_numbers,
)
from seeknal_dagster.connectors.files.json.mixed_types import find_mixed_leaves, retype_as_text
from seeknal_dagster.connectors.files.json.record_pattern import TEMPORAL_TYPES
from seeknal_dagster.connectors.files.json.rewriting import quote_numbers, rename_colliding_keys
from seeknal_dagster.connectors.files.json.type_inference import (
    LONG_NUMBER,
    DetectedSchema,
    infer_schema,
)
from seeknal_dagster.connectors.files.listing import SourceFile
from seeknal_dagster.connectors.files.nested_types import CONTAINER_TYPE_IDS
from seeknal_dagster.connectors.files.path_columns import PathColumns
from seeknal_dagster.connectors.files.text_formats import TEXT, list_temporal_formats
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import quote_identifier

MAX_RECORD_BYTES = 1 << 30
DEFAULT_RECORD_BYTES = 16 << 20
_SAMPLE_ROWS = 100
_TAIL_BYTES = 1 << 16
_NO_RECORDS = re.compile(rb"\s*(\[\s*\]\s*)?")
_EMPTY_TABLE = "SELECT NULL::JSON AS json WHERE false"
_FORMATS = {"newline": "newline_delimited", "newline_delimited": "newline_delimited"}
_FORMATS |= {"array": "array", "auto": "auto"}


def read_json(read_context: ReadContext[TableT]) -> TableT:
    """Read the JSON files of `read_context` into one table.

    Raises:
        EmptySourceError: No file has a record.
        NodeError: A file is malformed, or no type holds a value exactly.
    """
    if (json_format := _FORMATS.get(read_context.options.format.lower())) is None:
        raise NodeError(
            f"{read_context.syntax.format_path('format')} cannot be "
            f"{read_context.options.format!r}: use auto, array or newline."
        )
    utf8_paths = [(file, _prepare_file(read_context, file)) for file in read_context.files]
    paths = [path for _, path in utf8_paths if not _is_empty(path)]
    if not paths:
        raise EmptySourceError(read_context.display_name, _EMPTY_TABLE)
    nonempty_paths = set(paths)
    read_context = replace(
        read_context, files=[file for file, path in utf8_paths if path in nonempty_paths]
    )
    try:
        return _read_with_retries(read_context, JsonInput(paths, json_format, DEFAULT_RECORD_BYTES))
    except duckdb.InvalidInputException as error:
        message = str(error).partition("\n")[0].removeprefix("Invalid Input Error: ").strip()
        for file, path in zip(read_context.files, paths, strict=True):
            message = message.replace(f'"{path}"', file.name)
        if re.search("UTF-|byte order mark", message):
            raise read_context.create_encoding_error(read_context.display_name) from None
        raise NodeError(
            f"{message}\nCorrect the file. JSON allows no comments, single quotes or repeated keys."
        ) from None


def _read_with_retries(read_context: ReadContext[TableT], source: JsonInput) -> TableT:
    while True:
        detected = None
        try:
            detected = infer_schema(read_context, source)
            return _read_table(read_context, source, detected)
        except duckdb.InvalidInputException as error:
            retry = None
            if '"maximum_object_size"' in str(error) and source.max_record_size < MAX_RECORD_BYTES:
                retry = replace(source, max_record_size=MAX_RECORD_BYTES)
            elif "has duplicate key" in str(error) and detected:
                record_type = _get_record_type(read_context, detected.types, detected.are_records)
                retry = rename_colliding_keys(read_context, source, record_type)
            if retry is None:
                raise
            source = retry


def _is_empty(path: Path) -> bool:
    return path.stat().st_size < _TAIL_BYTES and bool(_NO_RECORDS.fullmatch(path.read_bytes()))


def _prepare_file(read_context: ReadContext[Any], file: SourceFile) -> Path:
    # After a byte-order mark, DuckDB reads a whole array as one row.
    with file.path.open("rb") as content:
        has_bom = content.read(len(BOM_UTF8)) == BOM_UTF8
    path = read_context.copy_as_utf8(file) if has_bom else read_context.get_utf8_path(file)
    require_complete_json(file.name, path)
    return path


def require_complete_json(name: str, path: Path) -> None:
    """Raise NodeError if the file `name`, at `path`, is an array truncated between two records.

    DuckDB reads such an array without an error.
    """
    with path.open("rb") as content:
        content.seek(max(0, content.seek(0, os.SEEK_END) - _TAIL_BYTES))
        if content.read().rstrip().endswith((b",", b"[")):
            raise NodeError(
                f"{name} ends in the middle of an array, so rows may be missing. If it is still "
                "being written, run again later. Otherwise download it again."
            )


def _read_table(
    read_context: ReadContext[TableT], source: JsonInput, detected: DetectedSchema
) -> TableT:
    types, source = _preserve_text(read_context, source, detected)
    read_types = {
        name: _get_read_type(read_context, name, data_type) for name, data_type in types.items()
    }
    path_columns = PathColumns(read_context, types)
    reader = source.create_reader(read_types, detected.are_records)
    expressions = ["*", *path_columns.build_select_list(read_context.files)]
    rows = f"SELECT {', '.join(expressions)} FROM {reader}"
    text_columns = [name for name, data_type in read_types.items() if data_type == "VARCHAR"]
    select_list = ", ".join(map(quote_identifier, text_columns))
    sample_query = f"SELECT {select_list} FROM ({rows}) LIMIT {_SAMPLE_ROWS}"
    sample_rows = read_context.session.execute(sample_query).fetchall() if text_columns else []
    samples = {
        name: [row[n] for row in sample_rows if row[n]] for n, name in enumerate(text_columns)
    }
    columns = [
        _create_text_column(read_context, name, data_type, samples[name])
        if name in samples
        else create_typed_column(read_context, name)
        for name, data_type in types.items()
    ]
    return write_typed_table(read_context, rows, [*columns, *path_columns.columns])


def _preserve_text(
    read_context: ReadContext[Any], source: JsonInput, detected: DetectedSchema
) -> tuple[dict[str, DuckDBPyType], JsonInput]:
    """Type mixed scalars as VARCHAR, and preserve the source text of numbers read as text."""
    types, are_records, may_be_mixed = detected
    declared = {name: get_declared_type(read_context, name) for name in types}
    inferred = {
        name: data_type for name, data_type in types.items() if may_be_mixed and not declared[name]
    }
    mixed = find_mixed_leaves(
        read_context.session, source.create_reader(inferred, are_records), inferred
    )
    types = retype_as_text(read_context.session, types, mixed.scalars)
    keys: set[Key] = set()
    for name, path in mixed.scalars:
        read_context.warn(
            f"Column '{name}' of {read_context.display_name} mixes types of values, which are "
            "read as text."
        )
        keys.add(get_leaf_key(name if are_records else None, path))
    # A mixed column is converted to a declared type through text.
    text_types = {
        name: duckdb.sqltypes.VARCHAR
        for name, data_type in types.items()
        if declared[name] == "VARCHAR"
        or (str(data_type) == "JSON" and declared[name] not in (None, "JSON"))
    }
    for name in text_types:
        if types[name].id in CONTAINER_TYPE_IDS or str(types[name]) == "JSON":
            keys.add(None)
        elif types[name].id in ("double", "decimal"):
            keys.add(name if are_records else None)
    may_round = mixed.has_containers and find_matching_patterns(
        read_context, source.raw_records, [LONG_NUMBER]
    )
    if may_round or (keys and _has_reformatted_number(read_context, source, list(keys))):
        source = quote_numbers(
            read_context, source, _get_record_type(read_context, types | text_types, are_records)
        )
    return types, source


def _has_reformatted_number(
    read_context: ReadContext[Any], source: JsonInput, keys: list[Key]
) -> bool:
    """Return whether DuckDB would reformat any number under `keys`, as it does 1.10."""
    is_reformatted = "(TRY_CAST(number AS JSON) ->> '$') IS DISTINCT FROM number"
    numbers = select_numbers(source.raw_records, keys)
    return read_context.has_rows(f"FROM ({numbers}) WHERE {is_reformatted}")


def _get_record_type(
    read_context: ReadContext[Any], types: dict[str, DuckDBPyType], are_records: bool
) -> DuckDBPyType:
    return read_context.session.struct_type(types) if are_records else types["json"]


def _get_read_type(read_context: ReadContext[Any], name: str, data_type: DuckDBPyType) -> str:
    """Return the type to read a column as. Dates and declared types are validated as text."""
    if declared_type := get_declared_type(read_context, name):
        if declared_type == "JSON":
            return declared_type
        # Reading a long fraction as text would convert it through a DOUBLE.
        decimal_size = parse_type(declared_type).decimal_size
        if decimal_size and data_type.id in ("double", "decimal"):
            precision, scale = decimal_size
            return f"DECIMAL(38,{max(18, min(scale + 9, 38 - precision + scale))})"
        return "VARCHAR"
    return "VARCHAR" if data_type.id in TEMPORAL_TYPES else str(data_type)


def _create_text_column(
    read_context: ReadContext[Any], name: str, data_type: DuckDBPyType, sample: list[str]
) -> InferredColumn:
    """Return a column of JSON strings, which may be dates or times but never numbers."""
    dates = list_temporal_formats(tuple(read_context.options.date_format))
    if data_type.id == "varchar":
        dates = [text_format for text_format in dates if "strptime" in text_format.conversion]
    return create_column(read_context, name, sample, [*dates, TEXT])
