"""A check for CSV files with different delimiters.

Such files come from different programs, so one is no evidence for another's number or date format.
"""

from collections.abc import Sequence
from typing import Any

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.columns import InferredColumn
from seeknal_dagster.connectors.files.context import ReadContext
from seeknal_dagster.connectors.files.text_formats import TextFormat, list_inferred_formats
from seeknal_dagster.sql.text import quote_identifier


def require_unambiguous_formats(
    read_context: ReadContext[Any], file_name: str, rows: str, columns: Sequence[InferredColumn]
) -> None:
    """Raise NodeError if another convention matches all of `rows` and yields other values.

    `rows` selects the files of one delimiter, of which `file_name` is the first.
    """
    known_formats = list_inferred_formats(
        read_context.options.decimal_separator, tuple(read_context.options.date_format)
    )
    comparisons = [
        (column, alternative)
        for column in columns
        if column.text_format.convention
        for alternative in known_formats
        if _is_alternative(alternative, column.text_format)
    ]
    if not comparisons:
        return
    examples = ", ".join(
        _build_difference_sql(column, alternative) for column, alternative in comparisons
    )
    results = read_context.fetch_row(f"SELECT {examples} FROM ({rows})")
    for (column, _), example in zip(comparisons, results, strict=True):
        if example is not None and (convention := column.text_format.convention):
            raise NodeError(
                f"Column '{column.name}' of {file_name} has values such as {example}, and only "
                "files with another delimiter determine their format. If all files use the same "
                f"format, add {read_context.syntax.format_hint(convention)}. Otherwise define a "
                "separate source for each delimiter."
            )


def _is_date(text_format: TextFormat) -> bool:
    return text_format.convention is not None and text_format.convention.name == "date_format"


def _is_alternative(alternative: TextFormat, chosen: TextFormat) -> bool:
    if alternative.convention == chosen.convention:
        return False
    return _is_date(alternative) if _is_date(chosen) else alternative.data_type == "DOUBLE"


def _build_difference_sql(column: InferredColumn, alternative: TextFormat) -> str:
    name = quote_identifier(column.name)
    chosen_value, other_value = column.text_format.build_sql(name), alternative.build_sql(name)
    differs = f"{chosen_value} <> {other_value}"
    if not _is_date(alternative):  # by a factor of a thousand, and not by rounding
        differs = f"abs({chosen_value} - {other_value}) > abs({other_value}) / 2"
    matches_all = f"bool_and({other_value} IS NOT NULL OR {chosen_value} IS NULL)"
    return f"CASE WHEN {matches_all} THEN max({name}) FILTER ({differs}) END"
