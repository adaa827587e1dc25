"""Choose each emitted column's type: an input column's if that is lossless, else a default."""

from collections.abc import Iterator
from typing import NamedTuple

from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.sandbox.errors import ScriptError
from seeknal_dagster.engine.sandbox.value_types import (
    TIMESTAMPTZ,
    build_encoding_sql,
    get_value_kind,
    get_wire_kind,
)
from seeknal_dagster.graph.tasks import ScriptTask
from seeknal_dagster.sql.data_types import MAX_DECIMAL_PRECISION, parse_type
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.tables import Table

_DEFAULT_TYPE_BY_KIND = {
    "null": "VARCHAR",
    "boolean": "BOOLEAN",
    "integer": "BIGINT",
    "float": "DOUBLE",
    "string": "VARCHAR",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
    "instant": TIMESTAMPTZ,
    "unparsed": "VARCHAR",
    "time": "TIME",
    "bytes": "BLOB",
    "json": "JSON",
    "decimal": "DECIMAL",
}
_NUMERIC_KINDS = ("integer", "float", "decimal")


class _CheckedCast(NamedTuple):
    expression: str
    lossless_condition: str


class ColumnTypeResolver:
    """Inspects the emitted values, which the caller registers as the view `emitted`."""

    def __init__(self, execution: ExecutionContext, task: ScriptTask, source: Table | None) -> None:
        self._execution, self._task, self._source = execution, task, source
        self._input_types = dict(source.columns if source else ())
        self._distinct_input_values: dict[str, Table] = {}

    def build_column_sql(self, name: str, kind: str, value: str) -> str:
        """Return SQL that converts an emitted column to its output type.

        Args:
            name: The column's name in the script's output.
            kind: The value kind that the sandbox reported for it.
            value: The SQL expression of the column in `emitted`.

        Raises:
            ScriptError: No DECIMAL type can hold the column's decimals.
        """
        input_type = self._input_types.get(name)
        if kind == "null":
            return f"NULL::{input_type}" if input_type else "NULL"
        default_type = (
            self._infer_exact_type(name, value)
            if kind == "decimal"
            else _DEFAULT_TYPE_BY_KIND[kind]
        )
        if self._task.schema.get(name) not in ("string", "json") and input_type != default_type:
            for target_type in [input_type] if input_type else self._iterate_candidate_types(kind):
                cast = self._build_checked_cast(kind, value, default_type, target_type)
                if not cast or self._has_row_where(
                    f"{value} IS NOT NULL AND ({cast.lossless_condition}) IS NOT TRUE"
                ):
                    continue
                if input_type or self._occurs_in_input(target_type, kind, value):
                    return cast.expression
        return _build_cast(value, default_type) if kind != "bytes" else f"from_base64({value})"

    def _build_checked_cast(
        self, kind: str, value: str, default_type: str, target_type: str
    ) -> _CheckedCast | None:
        """Return a cast of `value` to `target_type`, or None if `kind` cannot convert to it."""
        language, target_kind = self._task.language, get_value_kind(target_type)
        if kind == "unparsed" or kind == "string" == get_wire_kind(target_type, language):
            cast = (
                f"try(from_base64({value}))"
                if target_type == "BLOB"
                else _build_try_cast(value, target_type)
            )
            return _CheckedCast(
                cast, f"{build_encoding_sql(cast, target_type, language)} = {value}"
            )
        if target_type == "JSON" and kind in ("string", "boolean", "integer", "float"):
            return _CheckedCast(f"to_json({_build_cast(value, default_type)})", "true")
        if kind == "json" == target_kind:
            cast = _build_try_cast(f"{value}::JSON", target_type)
            # DuckDB's json() rounds long decimals, so either representation may match.
            representations = ", ".join(map(_normalize_number_text, (value, f"json({value})")))
            round_trip = _normalize_number_text(f"to_json({cast})")
            return _CheckedCast(cast, f"{round_trip} IN ({representations})")
        is_rounded = parse_type(target_type).is_decimal and language == "javascript"
        if kind == "float" and is_rounded:
            # Cast through text, so that 0.1 becomes 0.1 and not the nearest double.
            cast = _build_try_cast(f"{value}::VARCHAR", target_type)
            return _CheckedCast(cast, f"{cast}::VARCHAR::DOUBLE = {value}")
        if kind == "decimal" and target_kind in ("decimal", "integer"):
            cast = _build_try_cast(value, target_type)
            condition = f"{_normalize_number_text(cast)} = {_normalize_number_text(value)}"
            return _CheckedCast(cast, condition)
        if (kind == "integer" and target_kind in _NUMERIC_KINDS) or kind == target_kind:
            original = _build_cast(value, default_type)
            cast = _build_try_cast(original, target_type)
            round_trip = _build_try_cast(cast, default_type)
            return _CheckedCast(cast, f"{round_trip} IS NOT DISTINCT FROM {original}")
        return None

    def _iterate_candidate_types(self, kind: str) -> Iterator[str]:
        """Yield the input types that a renamed column of this `kind` may have had."""
        language = self._task.language
        for type_name in dict.fromkeys(self._input_types.values()):
            wire_kind = get_wire_kind(type_name, language)
            is_rounded_decimal = (kind, wire_kind, language) == ("float", "decimal", "javascript")
            is_same_kind = kind == wire_kind or is_rounded_decimal
            is_encoded = type_name not in ("VARCHAR", "DOUBLE", "FLOAT", "JSON")
            if is_same_kind and is_encoded and kind in ("string", "float", "decimal", "json"):
                yield type_name

    def _occurs_in_input(self, type_name: str, kind: str, value: str) -> bool:
        """Return whether every emitted value occurs in an input column of type `type_name`."""
        if type_name not in self._distinct_input_values:
            assert self._source
            names = [
                quote_identifier(name)
                for name, column_type in self._input_types.items()
                if column_type == type_name
            ]
            encoded = build_encoding_sql("v", type_name, self._task.language)
            self._distinct_input_values[type_name] = self._execution.write_table(
                f"SELECT {encoded} AS v FROM "
                f"(SELECT DISTINCT unnest([{', '.join(names)}]) AS v FROM ({self._source.sql}))"
            )
        emitted_value, input_value = value, "v::DOUBLE" if kind == "float" else "v"
        if kind in ("decimal", "json"):
            emitted_value, input_value = map(_normalize_number_text, (emitted_value, input_value))
        distinct_values = self._distinct_input_values[type_name]
        input_query = f"SELECT {input_value} FROM ({distinct_values.sql}) WHERE v IS NOT NULL"
        return not self._has_row_where(
            f"{value} IS NOT NULL AND {emitted_value} NOT IN ({input_query})"
        )

    def _infer_exact_type(self, name: str, value: str) -> str:
        integer_digits, scale, invalid_value = self._execution.cursor.execute(
            rf"""SELECT max(length(ltrim(split_part({value}, '.', 1), '-0'))),
                        max(length(split_part({value}, '.', 2))),
                        any_value({value}) FILTER (NOT regexp_full_match({value}, '-?\d+(\.\d+)?'))
                 FROM emitted"""
        ).fetchall()[0]
        if not (invalid_value or scale):
            for type_name in ("BIGINT", "HUGEINT"):
                if not self._has_row_where(_build_loss_condition(value, type_name)):
                    return type_name
            return "BIGNUM"
        if invalid_value or integer_digits + scale > MAX_DECIMAL_PRECISION:
            cause = (
                f"{invalid_value} is not a finite decimal"
                if invalid_value
                else f"they need more than {MAX_DECIMAL_PRECISION} digits"
            )
            raise ScriptError(
                f"The column '{name}' holds decimals, and {cause}. "
                "Round them, or convert them to floating point."
            )
        return f"DECIMAL({MAX_DECIMAL_PRECISION},{scale})"

    def _has_row_where(self, condition: str) -> bool:
        query = f"SELECT 1 FROM emitted WHERE {condition} LIMIT 1"
        return bool(self._execution.cursor.execute(query).fetchall())


def _build_cast(value: str, type_name: str) -> str:
    return f"CAST({value} AS {type_name})"


def _build_try_cast(value: str, type_name: str) -> str:
    return f"TRY_CAST({value} AS {type_name})"


def _build_loss_condition(value: str, type_name: str) -> str:
    return f"{value} IS NOT NULL AND {_build_try_cast(value, type_name)} IS NULL"


def _normalize_number_text(value: str) -> str:
    """Return SQL for `value` as text without trailing zeros: 1.50 as 1.5, and 2.0 as 2."""
    return rf"regexp_replace({value}::VARCHAR, '(\.\d*[1-9])0+\b|\.0+\b', '\1', 'g')"
