"""Column types for JSON files: DuckDB's inference over all records, with lossy types replaced."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import duckdb
from duckdb.sqltypes import DuckDBPyType

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.context import ReadContext
from seeknal_dagster.connectors.files.json.input import (
    JsonInput,
    Key,
    build_key_pattern,
    find_matching_patterns,
    get_leaf_key,
    select_numbers,
)
from seeknal_dagster.connectors.files.json.record_pattern import (
    EXACT_TIME,
    TEMPORAL_TYPES,
    build_record_pattern,
)
from seeknal_dagster.connectors.files.nested_types import LeafPath, list_leaves, replace_leaves
from seeknal_dagster.connectors.files.text_formats import list_long_number_formats
from seeknal_dagster.sql.text import format_literal

ColumnTypes = dict[str, DuckDBPyType]

_MAX_COLUMNS = 5000
_MIN_SAMPLED_BYTES = 4 << 20
_EVERY_RECORD = "sample_size = -1, maximum_sample_files = -1"
_NUMBERS = r"[-+0-9.eE,\[\]\snul]*"
_HUGE_EXPONENT = "[0-9][eE][-+]?0*(309|3[1-9][0-9]|[4-9][0-9]{2}|[1-9][0-9]{3,})"
_LONG_FRACTION = rf"[1-9](\.?[0-9]){{16,}}\.?[1-9]|{_HUGE_EXPONENT}"
_LONG_INTEGER = r"[-:,\[\s][0-9]{15}"
LONG_NUMBER = f"{_LONG_INTEGER}|{_LONG_FRACTION}|^-?[0-9]{{15}}"


class DetectedSchema(NamedTuple):
    """The inferred columns of JSON files."""

    types: ColumnTypes
    are_records: bool
    """If false, each value is one row of the column `json`."""
    may_be_mixed: bool = True
    """False if the leaves of the type JSON are known to have no values."""


def infer_schema(read_context: ReadContext[Any], source: JsonInput) -> DetectedSchema:
    """Return column types that hold every value in `source` exactly."""
    arguments, raw_records = source.arguments, source.raw_records
    if sum(file.size for file in read_context.files) > _MIN_SAMPLED_BYTES:
        # Matching every record against a sampled schema is several times faster than inference.
        types = _detect_types(read_context, arguments)
        if list(types) != ["json"] and (pattern := build_record_pattern(types)):
            is_match = f"regexp_full_match(json, {format_literal(pattern)})"
            if not read_context.has_rows(f"SELECT 1 FROM {raw_records} WHERE NOT {is_match}"):
                types = _apply_corrections(read_context, types.items(), {}, set())
                return DetectedSchema(types, are_records=True, may_be_mixed=False)
    arguments += f", {_EVERY_RECORD}"
    types = _detect_types(read_context, arguments)
    record_types: ColumnTypes | None = types
    if list(types) == ["json"]:
        record_types = _detect_record_types(read_context, arguments, raw_records, types)
    are_records = bool(record_types)
    types = correct_lossy_types(read_context, raw_records, record_types or types, are_records)
    return DetectedSchema(types, are_records)


def correct_lossy_types(
    read_context: ReadContext[Any],
    raw_records: str,
    types: ColumnTypes,
    are_records: bool,
    *,
    checks_times: bool = True,
) -> ColumnTypes:
    """Return DuckDB's inferred `types`, replacing those that would change a value.

    Args:
        read_context: The read. Columns with a declared type are not checked.
        raw_records: A table with the text of each record in the column `json`.
        types: The inferred type of each column.
        are_records: Whether each column is a key of the records, rather than the whole value.
        checks_times: Whether to check nested dates and times.

    Raises:
        NodeError: No numeric type holds a number exactly.
    """
    declared = {name.lower() for name in read_context.options.types}
    columns = [(name if are_records else None, data_type) for name, data_type in types.items()]
    leaves = [
        (get_leaf_key(key, path), leaf.id)
        for key, data_type in columns
        if (key or "json").lower() not in declared
        for path, leaf in list_leaves(data_type)
        # The dates of a top-level column are checked during the read.
        if path or not are_records or leaf.id not in TEMPORAL_TYPES
    ]
    numbers = _find_wide_number_types(read_context, raw_records, leaves)
    text_keys = _find_uppercase_uuids(
        read_context, raw_records, {key for key, name in leaves if name == "uuid"}
    )
    if checks_times:
        text_keys |= _find_inexact_time_keys(
            read_context, raw_records, {key for key, name in leaves if name in TEMPORAL_TYPES}
        )
    return _apply_corrections(read_context, columns, numbers, text_keys)


def _detect_types(read_context: ReadContext[Any], arguments: str) -> ColumnTypes:
    relation = read_context.session.sql(
        f"FROM read_json({arguments}, case_insensitive_keys = true)"
    )
    return dict(zip(relation.columns, relation.types, strict=True))


def _detect_record_types(
    read_context: ReadContext[Any], arguments: str, raw_records: str, types: ColumnTypes
) -> ColumnTypes | None:
    """Expand DuckDB's single column `json` into one column per key, or return None."""
    every_key = f"SELECT unnest(json_keys(json)) AS key FROM {raw_records}"
    object_count, other_count, key_count, is_named_json = read_context.fetch_row(
        f"SELECT count_if(json_type(json) = 'OBJECT'), count_if(json_type(json) <> 'OBJECT'), "
        f"(SELECT count(DISTINCT key) FROM ({every_key})), bool_or(json_exists(json, '$.json')) "
        f"FROM {raw_records}"
    )
    if object_count and other_count and types["json"].id != "map":
        raise NodeError(
            f"{read_context.display_name} mixes objects with other values, so it is not a table. "
            "Keep one object per row."
        )
    if not object_count or key_count > _MAX_COLUMNS:
        return None
    # DuckDB folds a record of more than 200 keys into one map.
    types = _detect_types(read_context, f"{arguments}, map_inference_threshold = -1")
    is_folded = list(types) == ["json"] and (key_count != 1 or not is_named_json)
    return None if is_folded else types


def _apply_corrections(
    read_context: ReadContext[Any],
    columns: Iterable[tuple[Key, DuckDBPyType]],
    number_types: dict[Key, str],
    text_keys: set[Key],
) -> ColumnTypes:
    session = read_context.session

    def correct_leaf(column_key: Key, path: LeafPath, leaf: DuckDBPyType) -> DuckDBPyType:
        if column_key and not path and leaf.id in TEMPORAL_TYPES:
            return leaf  # the dates of a top-level column are checked during the read
        key = get_leaf_key(column_key, path)
        if leaf.id == "double" and key in number_types:
            return session.sqltype(number_types[key])
        is_inexact = leaf.id in (*TEMPORAL_TYPES, "uuid") and key in text_keys
        return duckdb.sqltypes.VARCHAR if is_inexact or str(leaf) == '"NULL"' else leaf

    return {
        key or "json": replace_leaves(session, data_type, partial(correct_leaf, key))
        for key, data_type in columns
    }


def _find_wide_number_types(
    read_context: ReadContext[Any], raw_records: str, leaves: Sequence[tuple[Key, str]]
) -> dict[Key, str]:
    """Return an exact type for each key whose numbers have too many digits for a DOUBLE."""
    keys = {key for key, data_type in leaves if data_type == "double"}
    if not (keys and find_matching_patterns(read_context, raw_records, [LONG_NUMBER])):
        return {}
    tests = {
        key: (
            build_key_pattern(
                key, rf"(({_NUMBERS}[-,\[\s])?[0-9]{{15}}|{_NUMBERS}({_LONG_FRACTION}))"
            ),
            build_key_pattern(key, rf"{_NUMBERS}([0-9][eE]|\.[0-9]{{10}}|[0-9]{{30}}|NaN|Inf)"),
            build_key_pattern(key, rf"{_NUMBERS}\."),
        )
        for key in sorted(keys, key=str)
    }
    matches = find_matching_patterns(
        read_context, raw_records, [pattern for patterns in tests.values() for pattern in patterns]
    )
    wider = {}
    for key, (is_long, is_unbounded, has_point) in tests.items():
        if is_long in matches and is_unbounded in matches:
            wider[key] = _find_exact_type(read_context, raw_records, key)
        elif is_long in matches:
            wider[key] = "DECIMAL(38,9)" if has_point in matches else "HUGEINT"
    return wider


def _find_exact_type(read_context: ReadContext[Any], raw_records: str, key: Key) -> str:
    candidates = list_long_number_formats()
    mismatches = ", ".join(
        f"max(number) FILTER ({text_format.build_sql('number')} IS NULL)"
        for text_format in candidates
    )
    query = f"SELECT {mismatches} FROM ({select_numbers(raw_records, [key])})"
    examples = read_context.fetch_row(query)
    if None in examples:
        return candidates[examples.index(None)].data_type
    location = f" under {key!r}" if key else ""
    raise NodeError(
        f"{examples[0][:80]}{location} in {read_context.display_name} has more digits than a "
        f"DOUBLE or a DECIMAL keeps. In {read_context.syntax.format_path('types')}, give its "
        "column the type text to keep them, or double to round them."
    )


def _find_uppercase_uuids(
    read_context: ReadContext[Any], raw_records: str, keys: set[Key]
) -> set[Key]:
    """Return the `keys` with a value that the type UUID would convert to lower case."""
    value = r'[-\[\],\snul"0-9a-f]*"[-0-9a-f]*[A-F][-0-9a-fA-F]*"\s*([^:\s]|$)'
    tests = {build_key_pattern(key, value): key for key in keys}
    return {
        tests[pattern] for pattern in find_matching_patterns(read_context, raw_records, list(tests))
    }


def _find_inexact_time_keys(
    read_context: ReadContext[Any], raw_records: str, keys: set[Key]
) -> set[Key]:
    """Return the `keys` with a value that a temporal type would misread.

    DuckDB guesses the field order of 03-04-2026, truncates fractions, and reads 1:2:3 as a time.
    """
    tests = {build_key_pattern(key, r'[\[\],\snul]*"[^"]*"\s*([^:\s]|$)'): key for key in keys}
    without_exact = f"regexp_replace(json, {format_literal(EXACT_TIME)}, 'null', 'g')"
    records = f"(SELECT {without_exact} AS json FROM {raw_records})"
    return {
        tests[pattern] for pattern in find_matching_patterns(read_context, records, list(tests))
    }
