"""Correct the types that DuckDB's file readers infer, where those would change a value."""

from collections.abc import Sequence

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.column_inference import write_typed_table
from seeknal_dagster.connectors.files.columns import create_column
from seeknal_dagster.connectors.files.json.input import JsonInput
from seeknal_dagster.connectors.files.json.mixed_types import find_mixed_leaves, retype_as_text
from seeknal_dagster.connectors.files.json.reader import DEFAULT_RECORD_BYTES
from seeknal_dagster.connectors.files.json.type_inference import ColumnTypes, correct_lossy_types
from seeknal_dagster.connectors.files.parquet.reader import (
    group_by_schema,
    read_parquet,
    require_parquet,
)
from seeknal_dagster.engine.sources.reader_calls.calls import ALL_TEXT_OPTIONS, Options, ReaderCall
from seeknal_dagster.engine.templates.restricted_session import RestrictedSession
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.tables import Table, describe_query

_FILE_COLUMNS_ONLY = {"hive_partitioning": False, "filename": False}
_LOSSY_NUMBER = "bool_or(regexp_matches({0}, '[xXbB_]|^ *([+]|-?0[0-9])|[eE][-+]?[0-9]{{3}}'){1})"
_LOSSY_TIME = r"bool_or(regexp_matches({0}, '[.][0-9]{{7}}| [A-Z]+ *$'))"
# By inferred type, an aggregate that is true if a column may have a value that the type changes.
_LOSSY_CONDITIONS = {
    **dict.fromkeys(("BIGINT", "HUGEINT"), _LOSSY_NUMBER.replace("{1}", "")),
    "DOUBLE": _LOSSY_NUMBER.replace("{1}", " OR strlen({0}) > 15"),
    # Of several files, one with no values in a column makes it VARCHAR.
    "VARCHAR": "bool_and(regexp_full_match({0}, "
    "'-?[0-9]+([.][0-9]+)?([eE][-+]?[0-9]+)?|[0-9]{{4}}-[-+0-9.:TZ ]+|(?i:true|false)'))",
    "BOOLEAN": "min({0}) = max({0}) AND min({0}) IN ('F', 'T', 'NO')",
    **dict.fromkeys(("TIME", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"), _LOSSY_TIME),
}


def correct_csv_types(call: ReaderCall) -> Options:
    """Return the `types` option that preserves values such as 0x1F and 12E345, if one is needed."""
    options, cursor = call.options, call.session.cursor
    if any(map(options.get, ("columns", "all_varchar", "auto_type_candidates"))):
        return {}
    columns = describe_query(cursor, f"FROM {call.format_sql(_FILE_COLUMNS_ONLY)}")
    declared = options.get("types") or {}
    if not isinstance(declared, dict):
        declared = dict(zip((name for name, _ in columns), declared, strict=False))
    declared_names = {name.lower() for name in declared}
    inferred = {
        name: type_name
        for name, type_name in columns
        if type_name in _LOSSY_CONDITIONS
        and (type_name != "VARCHAR" or len(call.files) > 1)
        and name.lower() not in declared_names
        and not (parse_type(type_name).is_timestamp and "timestamp_format" in options)
    }
    if not inferred:
        return {}
    texts = call.format_sql(ALL_TEXT_OPTIONS)
    conditions = ", ".join(
        _LOSSY_CONDITIONS[type_name].format(quote_identifier(name))
        for name, type_name in inferred.items()
    )
    flags = cursor.execute(f"SELECT {conditions} FROM {texts}").fetchall()[0]
    candidates = [name for name, is_candidate in zip(inferred, flags, strict=True) if is_candidate]
    if not candidates:
        return {}
    probe_context = call.create_probe_context({})
    query = f"SELECT {', '.join(map(quote_identifier, candidates))} FROM {texts}"
    rows = call.session.materialize_query(query, {})
    exact_columns = [create_column(probe_context, name, ()) for name in candidates]
    write_typed_table(probe_context, rows, exact_columns)
    exact = {
        column.name: column.text_format.data_type
        for column in exact_columns
        if not column.text_format.convention
    }
    return {"types": declared | exact} if exact.items() - inferred.items() else {}


def correct_json_types(call: ReaderCall) -> Options:
    """Return the `columns` option that preserves long numbers and mixed scalars, if needed."""
    options, cursor = call.options, call.session.cursor
    if options.get("columns"):
        return {}
    reader = call.format_sql(_FILE_COLUMNS_ONLY)
    relation = cursor.sql(f"FROM {reader}")
    inferred = dict(zip(relation.columns, relation.types, strict=True))
    read_context = call.create_read_context({"compression": options.get("compression")})
    source = JsonInput(
        [read_context.get_utf8_path(file) for file in read_context.files],
        options.get("format", "auto"),
        options.get("maximum_object_size", DEFAULT_RECORD_BYTES),
        bool(options.get("ignore_errors")),
    )
    has_keys = list(inferred) != ["json"]
    checks_times = options.keys().isdisjoint({"date_format", "timestamp_format"})
    exact = correct_lossy_types(
        read_context, source.raw_records, inferred, has_keys, checks_times=checks_times
    )
    # These options request values of the type JSON.
    if "maximum_depth" not in options and str(options.get("records")).lower() != "false":
        exact = retype_as_text(cursor, exact, find_mixed_leaves(cursor, reader, inferred).scalars)
    changed = [
        name
        for name, data_type in inferred.items()
        if str(exact[name]) != str(data_type).replace('"NULL"', "VARCHAR")
    ]
    if not changed:
        return {}
    corrections = {"columns": {name: str(data_type) for name, data_type in exact.items()}}
    corrected_reader = call.format_sql(_FILE_COLUMNS_ONLY | corrections)
    _require_same_values(call.session, reader, corrected_reader, inferred, changed)
    return corrections


def read_mixed_parquet(call: ReaderCall) -> Table | None:
    """Return the rows of Parquet files whose schemas differ, or None if DuckDB can read them.

    DuckDB's reader casts every file to the schema of the first.
    """
    if len(call.files) < 2 or call.options.keys() & {"schema", "encryption_config"}:
        return None
    read_context = call.create_read_context({"filename": call.options.get("filename") is True})
    if all(file.size for file in call.files) and len(group_by_schema(read_context)) == 1:
        return None
    require_parquet(read_context)
    return read_parquet(read_context)


def require_parquet_types(call: ReaderCall, table: Table) -> None:
    """Raise NodeError unless DuckDB's reader gives the columns the lossless types of `table`."""
    query = f"FROM {call.format_sql({'hive_partitioning': False})}"
    actual = {
        name.lower(): type_name for name, type_name in describe_query(call.session.cursor, query)
    }
    for name, type_name in table.columns:
        if actual.get(name.lower(), type_name) != type_name:
            raise NodeError(
                f"The files differ in the type of the column '{name}', and read_parquet would "
                f"read it as {actual[name.lower()]} instead of {type_name}. Write the files with "
                "one schema, or read them with a YAML source."
            )


def _require_same_values(
    session: RestrictedSession,
    reader: str,
    corrected_reader: str,
    types: ColumnTypes,
    changed: Sequence[str],
) -> None:
    """With `columns`, DuckDB neither detects date formats nor renames keys."""
    counts = ", ".join(f"count({quote_identifier(name)})" for name in types)
    before, after = (
        session.cursor.execute(f"SELECT {counts} FROM {call_sql}").fetchall()
        for call_sql in (reader, corrected_reader)
    )
    if before != after:
        raise NodeError(
            f"read_json would change values of the column '{changed[0]}'. Declare the types with "
            "`columns`, or call it with no options other than `format` and `dateformat`."
        )
