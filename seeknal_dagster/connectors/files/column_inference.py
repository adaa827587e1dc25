"""Type inference for text columns, usually in the same pass that writes them.

The first rows select a format for each column, and the write checks every value against it.
Only a mismatch costs another pass, which finds the formats that match all rows.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import duckdb

from seeknal_dagster.common.errors import NodeError, suggest_name
from seeknal_dagster.connectors.files.columns import InferredColumn, narrow_candidates
from seeknal_dagster.connectors.files.context import ReadContext, TableT
from seeknal_dagster.connectors.files.option_syntax import Setting, create_type_setting
from seeknal_dagster.connectors.files.text_formats import (
    DECIMAL_COMMA,
    DECIMAL_POINT,
    TEXT,
    TextFormat,
    looks_typed,
)
from seeknal_dagster.sql.text import format_literal, quote_identifier

_MISMATCH_MARKER = "a value does not fit its column"
"""The argument of SQL's `error()`, which has no other way to identify a failure."""
_DATE_WITH_TIME = re.compile(r"\S+ \d+:")
_LONG_COLUMN_BYTES = 100_000
_FORMATTED_AMOUNT = re.compile(r"-?[$£¥€] ?-?[0-9.,]+|-?[0-9.,]+(\s?[$£¥€%]|-)|\([0-9.,]+\)")
DOT_GROUPED_NUMBER = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


class AmbiguousValueError(NodeError):
    """The value `example` has several interpretations, and no option selects one."""

    def __init__(self, message: str, example: str) -> None:
        super().__init__(message)
        self.example = example

    @property
    def has_time_of_day(self) -> bool:
        """Whether `example` is a date followed by a time."""
        return _DATE_WITH_TIME.match(self.example) is not None


def write_typed_table(
    read_context: ReadContext[TableT], rows: str, columns: Sequence[InferredColumn]
) -> TableT:
    """Convert the `columns` of the query `rows` to their types, and write the result.

    Each column's `text_format` is final on return.

    Raises:
        AmbiguousValueError: The values of a column have several interpretations.
        NodeError: `types` names an unknown column, or a type that cannot hold a value.
    """
    names = [column.name for column in columns]
    for name in read_context.options.types:
        if name.lower() not in map(str.lower, names):
            raise NodeError(
                f"{read_context.syntax.format_path('types')} names '{name}', which is not a "
                f"column of {read_context.display_name}. {suggest_name(name, names)}"
            )
    if retyped := [column.name for column in columns if column.is_declared and not column.is_text]:
        casts = ", ".join(f"{name}::VARCHAR AS {name}" for name in map(quote_identifier, retyped))
        rows = f"SELECT * REPLACE ({casts}) FROM ({rows})"
    _scan_for_mismatches(read_context, rows, [column for column in columns if column.is_unresolved])
    try:
        table = read_context.write_table(_build_typed_query(read_context, rows, columns))
    except duckdb.InvalidInputException as error:
        if _MISMATCH_MARKER not in str(error).partition("\n")[0]:
            raise
        converted = [column for column in columns if column.text_format is not TEXT]
        _scan_for_mismatches(read_context, rows, converted)
        table = read_context.write_table(_build_typed_query(read_context, rows, columns))
    for column in columns:
        _warn_about_column(read_context, column)
    _require_decimal_points(read_context, rows, columns)
    return table


def _build_typed_query(
    read_context: ReadContext[Any], rows: str, columns: Sequence[InferredColumn]
) -> str:
    selected, casts = [], ["*"]
    # On short columns, planning the fast check costs more than it saves.
    is_long = sum(file.size for file in read_context.files) > _LONG_COLUMN_BYTES * len(columns)
    for index, column in enumerate(columns):
        name, text_format = quote_identifier(column.name), column.text_format
        if column.sample_values and len(column.competing_formats) > 1:
            conventions = [competitor.convention for competitor in column.competing_formats]
            raise _create_ambiguity_error(read_context, column, filter(None, conventions))
        if text_format.error:
            raise _create_conversion_error(read_context, column, text_format.error)
        value = text_format.build_sql(name, f"error({format_literal(_MISMATCH_MARKER)})")
        if text_format.fast_check and is_long:
            cast = quote_identifier(f"\x1fcast {index}")
            casts.append(f"TRY_CAST({name} AS {text_format.data_type}) AS {cast}")
            is_exact = text_format.fast_check.format(text=name, cast=cast)
            value = f"CASE WHEN {is_exact} THEN {cast} ELSE {value} END"
        if column.sample_values or not column.is_dropped_if_empty:
            selected.append(f"{value} AS {name}")
    return f"SELECT {', '.join(selected)} FROM (SELECT {', '.join(casts)} FROM ({rows}))"


def _scan_for_mismatches(
    read_context: ReadContext[Any], rows: str, columns: Sequence[InferredColumn]
) -> None:
    """Reject formats until each of `columns` has only formats that match all of `rows`."""
    while columns:
        comparisons = [
            (column, text_format)
            for column in columns
            for text_format in ([None] if column.needs_sample else column.competing_formats)
        ]
        mismatches = ", ".join(
            f"max({_build_mismatch_sql(quote_identifier(column.name), text_format)})"
            for column, text_format in comparisons
        )
        results = read_context.fetch_row(f"SELECT {mismatches} FROM ({rows})")
        changed = {}
        for (column, text_format), value in zip(comparisons, results, strict=True):
            if value is not None:
                column.candidates = [
                    candidate for candidate in column.candidates if candidate is not text_format
                ]
                column.last_rejected = text_format
                narrow_candidates(read_context, column, [value])
                changed[column.name] = column
        columns = [column for column in changed.values() if column.text_format is not TEXT]


def _build_mismatch_sql(name: str, text_format: TextFormat | None) -> str:
    is_match = f"{text_format.build_sql(name)} IS NOT NULL" if text_format else "false"
    return f"CASE WHEN {is_match} THEN NULL WHEN trim({name}) <> '' THEN {name} END"


def _warn_about_column(read_context: ReadContext[Any], column: InferredColumn) -> None:
    subject = f"Column '{column.name}' of {read_context.display_name}"
    syntax, text_format = read_context.syntax, column.text_format
    text_hint = syntax.format_hint(create_type_setting(column.name))
    if text_format.warning:
        read_context.warn(
            f"{subject} {text_format.warning}, such as {column.sample_values[-1]}. To keep the "
            f"text, add {text_hint}."
        )
    elif text_format.convention and text_format.convention in (DECIMAL_COMMA, DECIMAL_POINT):
        example = _get_example(column)
        if read_context.on_guessed_number and not column.is_declared:
            read_context.on_guessed_number(column.name, example)
            return
        read_context.warn(
            f"{subject} is read as numbers, such as {example}. Confirm that with "
            f"{syntax.format_setting(text_format.convention)}, or keep the text with {text_hint}."
        )
    elif text_format is TEXT and (outlier := _find_outlier(column)):
        read_context.warn(
            f"{subject} has {outlier[:80]!r} among its numbers or dates, so it is read as text. If "
            f"that value means NULL, list it in {syntax.format_path('null_values')}. Otherwise "
            f"add {text_hint}."
        )
    elif text_format is TEXT and column.is_inferred and (amount := _find_formatted_amount(column)):
        read_context.warn(
            f"{subject} has numbers with a symbol, such as {amount!r}, so it is read as text. "
            f"Convert it in a transform, and confirm that with {text_hint}."
        )


def _require_decimal_points(
    read_context: ReadContext[Any], rows: str, columns: Sequence[InferredColumn]
) -> None:
    """Raise AmbiguousValueError if 1.234 may mean 1234, as in locales with a decimal comma."""
    if read_context.options.decimal_separator or read_context.has_decimal_points:
        return
    has_commas = any(column.text_format.convention == DECIMAL_COMMA for column in columns)
    if not (has_commas or read_context.has_semicolons):
        return
    candidates = [
        column
        for column in columns
        if column.is_text
        and column.text_format.data_type == "DOUBLE"
        and not column.text_format.convention
    ]
    ambiguous = [
        column
        for column in candidates
        if all(DOT_GROUPED_NUMBER.fullmatch(text) for text in column.sample_values if "." in text)
    ]
    if not ambiguous or (len(ambiguous) < len(candidates) and not has_commas):
        return
    pattern = format_literal(f" *{DOT_GROUPED_NUMBER.pattern} *")
    tests = ", ".join(
        f"bool_and(regexp_full_match({name}, {pattern})) FILTER (contains({name}, '.'))"
        for name in (quote_identifier(column.name) for column in ambiguous)
    )
    results = read_context.fetch_row(f"SELECT {tests} FROM ({rows})")
    if any(results) and (has_commas or False not in results):
        raise _create_ambiguity_error(
            read_context, ambiguous[results.index(True)], [DECIMAL_COMMA, DECIMAL_POINT]
        )


def _find_outlier(column: InferredColumn) -> str | None:
    """Return the value that prevents a column of numbers or dates from having that type."""
    if column.last_rejected and column.last_rejected.data_type == "VARCHAR":
        return None
    if column.last_rejected and len(column.sample_values) > 1:
        return column.sample_values[-1]
    outliers = (
        [text for text in column.sample_values if not looks_typed(text)]
        if column.is_inferred
        else []
    )
    return outliers[0] if 0 < len(outliers) <= min(3, len(column.sample_values) // 2) else None


def _find_formatted_amount(column: InferredColumn) -> str | None:
    """Return a value such as $5, 5% or 5-, if all values are such amounts or plain numbers."""
    amounts = [text for text in column.sample_values if _FORMATTED_AMOUNT.fullmatch(text)]
    is_numeric = all(looks_typed(text) or text in amounts for text in column.sample_values)
    return amounts[0] if amounts and is_numeric else None


def _get_example(column: InferredColumn) -> str:
    return next(
        (text for text in column.sample_values if not text.isdigit()), column.sample_values[0]
    )


def _create_ambiguity_error(
    read_context: ReadContext[Any], column: InferredColumn, conventions: Iterable[Setting]
) -> AmbiguousValueError:
    example, syntax = _get_example(column), read_context.syntax
    return AmbiguousValueError(
        f"Column '{column.name}' of {read_context.display_name} has values such as {example}, and "
        f"their format is ambiguous. Add {syntax.format_hint(*conventions)}, or keep it as text "
        f"with {syntax.format_setting(create_type_setting(column.name))}.",
        example,
    )


def _create_conversion_error(
    read_context: ReadContext[Any], column: InferredColumn, template: str
) -> AmbiguousValueError:
    example, syntax = column.sample_values[-1][:80], read_context.syntax
    convention = column.text_format.convention
    cause = template.format(convention=convention and syntax.format_hint(convention))
    return AmbiguousValueError(
        f"Column '{column.name}' of {read_context.display_name}, with values such as {example}, "
        f"{cause}, or keep the text with "
        f"{syntax.format_setting(create_type_setting(column.name))}.",
        example,
    )
