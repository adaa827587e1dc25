"""Map DuckDB's types to the value kinds that are transferred to and from a sandbox."""

from seeknal_dagster.graph.scripts import Language
from seeknal_dagster.sql.data_types import parse_type

TIMESTAMPTZ = "TIMESTAMP WITH TIME ZONE"
PACKED_TYPE_BY_KIND = {"boolean": "TINYINT", "integer": "BIGINT", "float": "DOUBLE"}
"""The kinds that are transferred as arrays of numbers. The others are transferred as text."""

_DOUBLE_PRECISION_DIGITS = 15
_KIND_BY_TYPE_NAME = {
    "JSON": "json",
    "VARIANT": "json",
    "BOOLEAN": "boolean",
    "FLOAT": "float",
    "DOUBLE": "float",
    "DECIMAL": "decimal",
    "BIGNUM": "decimal",
    "DATE": "date",
    "TIMESTAMP": "timestamp",
    "TIMESTAMP_S": "timestamp",
    "TIMESTAMP_MS": "timestamp",
    TIMESTAMPTZ: "instant",
    "TIME": "time",
    "BLOB": "bytes",
    '"NULL"': "null",
}


def get_value_kind(type_name: str) -> str:
    """Return the kind of a DuckDB type. A type that has no kind of its own is a "string"."""
    data_type = parse_type(type_name)
    if data_type.is_nested:
        return "json"
    if data_type.is_integer:
        fits_in_int64 = data_type.integer_bits < 64 or data_type.name == "BIGINT"
        return "integer" if fits_in_int64 else "decimal"
    return _KIND_BY_TYPE_NAME.get(data_type.name, "string")


def get_wire_kind(type_name: str, language: Language) -> str:
    """Return the kind as which a script in `language` receives values of a DuckDB type."""
    kind = get_value_kind(type_name)
    if language == "python":
        return kind
    if decimal_size := parse_type(type_name).decimal_size:
        precision, _ = decimal_size
        return "float" if precision <= _DOUBLE_PRECISION_DIGITS else kind
    # A JavaScript Date has no microseconds, and two equal Dates are not ===.
    return "string" if kind in ("date", "timestamp", "instant", "time", "bytes") else kind


def build_encoding_sql(value: str, type_name: str, language: Language) -> str:
    """Return SQL that converts the expression `value` to what the sandbox receives."""
    if packed_type := PACKED_TYPE_BY_KIND.get(get_wire_kind(type_name, language)):
        return f"{value}::{packed_type}"
    kind = get_value_kind(type_name)
    if kind == "json":
        return f"to_json({value})::VARCHAR"
    if kind == "bytes":
        return f"to_base64({value})"
    if kind == "instant":
        utc_text = build_encoding_sql(f"make_timestamp(epoch_us({value}))", "TIMESTAMP", language)
        return f"CASE WHEN isfinite({value}) THEN {utc_text} || 'Z' ELSE {value}::VARCHAR END"
    if parse_type(type_name).is_timestamp:
        # An early timestamp may contain " (BC) ", whose spaces must be kept.
        regex_sql = rf"regexp_replace({value}::VARCHAR, '(\d) (\d)', '\1T\2')"
        replace_sql = f"replace({value}::VARCHAR, ' ', 'T')"
        return f"CASE WHEN {value} >= '1700-01-01' THEN {replace_sql} ELSE {regex_sql} END"
    return f"{value}::VARCHAR"
