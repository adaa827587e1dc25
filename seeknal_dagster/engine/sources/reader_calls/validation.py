"""Compare a call that DuckDB's CSV or JSON reader will run with the text in its files."""

from collections.abc import Mapping, Sequence

from duckdb.sqltypes import VARCHAR, DuckDBPyType

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.column_inference import AmbiguousValueError, write_typed_table
from seeknal_dagster.connectors.files.columns import create_column
from seeknal_dagster.connectors.files.nested_types import (
    list_leaves,
    replace_leaves,
    select_leaf_values,
)
from seeknal_dagster.engine.sources.reader_calls.calls import ALL_TEXT_OPTIONS, Options, ReaderCall
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import format_literal, quote_identifier

_FRACTION = r" *[-+]?[0-9]*([.,][0-9.,]*[0-9]([eE][-+]?[0-9]+)?|[0-9][eE][-+]?[0-9]+) *"
_YEAR_LAST = "[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2,4}( .*)?"
_ISO_DAY = "[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}"
# What a cast to the type would truncate: a time of day, an offset from UTC, or nanoseconds.
_TRUNCATED_TIMES = {
    "DATE": f"{_ISO_DAY}[ T][0:.]*[1-9].*",
    "TIMESTAMP": rf"{_ISO_DAY}[ T][0-9:]*(\.[0-9]{{6}}0*[1-9][0-9]*|[0-9.]* ?[-+][0:]*[1-9].*)",
}


def validate_reader_call(call: ReaderCall) -> None:
    """Raise NodeError if DuckDB's reader would round a value, or guess the order of a date."""
    cursor, options = call.session.cursor, call.options
    relation = cursor.sql(f"FROM {call.format_sql()}")
    columns = dict(zip(relation.columns, relation.types, strict=True))
    lossy_leaves = [
        (name, path, str(leaf), pattern)
        for name, data_type in columns.items()
        for path, leaf in list_leaves(data_type)
        # Inferred nested types are corrected in `type_corrections`.
        if (not path or _has_types(options)) and (pattern := _get_lossy_pattern(str(leaf), options))
    ]
    if not lossy_leaves:
        return
    texts = _materialize_texts(call, columns, [name for name, *_ in lossy_leaves])
    for name, path, type_name, pattern in lossy_leaves:
        label = name + "".join(segment if segment[0] == "." else f"[{segment}]" for segment in path)
        # DuckDB itself rejects other invalid values, or skips them if the call requests that.
        query = (
            f"SELECT value AS {quote_identifier(label)} "
            f"FROM ({select_leaf_values(quote_identifier(name), path, texts)}) "
            f"WHERE regexp_full_match(value, {format_literal(pattern)})"
        )
        probe_context = call.create_probe_context({label: type_name})
        try:
            write_typed_table(probe_context, query, [create_column(probe_context, label, ())])
        except AmbiguousValueError as error:
            if not error.has_time_of_day:
                raise
            raise NodeError(
                f"{error} With a time of day, the option is `timestamp_format`, as in '... %H:%M'."
            ) from None


def _materialize_texts(
    call: ReaderCall, columns: Mapping[str, DuckDBPyType], names: Sequence[str]
) -> str:
    """Store the columns `names` with text in place of each leaf, and return a query for them."""
    text_types = {
        name: str(replace_leaves(call.session.cursor, data_type, lambda *_: VARCHAR))
        for name, data_type in columns.items()
    }
    overrides, declared_names = ALL_TEXT_OPTIONS, call.options.get("columns") or columns
    if call.file_type == "json":
        overrides = {"columns": {name: text_types[name] for name in declared_names}}
    elif "columns" in call.options:
        overrides = {"columns": dict.fromkeys(declared_names, "VARCHAR")}
    select_list = ", ".join(
        f"TRY_CAST({quote_identifier(name)} AS {text_types[name]}) AS {quote_identifier(name)}"
        for name in dict.fromkeys(names)
    )
    query = f"SELECT {select_list} FROM {call.format_sql(overrides)}"
    return call.session.materialize_query(query, {})


def _has_types(options: Options) -> bool:
    return bool(options.get("columns") or options.get("types"))


def _get_lossy_pattern(type_name: str, options: Options) -> str | None:
    """Return a pattern for the texts that DuckDB may change when it reads them as `type_name`."""
    if _has_types(options) and parse_type(type_name).is_exact_number:
        return _FRACTION
    if type_name not in _TRUNCATED_TIMES or f"{type_name.lower()}_format" in options:
        return None
    return f"{_YEAR_LAST}|{_TRUNCATED_TIMES[type_name]}" if _has_types(options) else _YEAR_LAST
