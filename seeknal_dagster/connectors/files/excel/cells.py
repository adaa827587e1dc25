"""Conversion of a sheet's cells to CSV, recording which columns contain text."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from seeknal_dagster.connectors.files.column_inference import DOT_GROUPED_NUMBER
from seeknal_dagster.connectors.files.excel.markup import Position, SheetMarkup, format_digits
from seeknal_dagster.graph.file_options import FileOptions

SheetRows = list[list[Any]]

_LINE_BREAK = re.compile(r"\r\n?|\n")
# The text that a number or boolean cell with the same value would show.
_CANONICAL_TEXT = re.compile(r"(?=.{1,15}$)-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?|TRUE|FALSE")
_NUMERIC_TEXT = re.compile(r" *-?(0|[1-9][0-9]*)(,[0-9]+)*(\.[0-9]+)? *")


@dataclass
class SheetSummary:
    """The CSV copy of a sheet, and the cell types in it.

    Each dictionary maps a column index to the last CSV line with such a cell.
    """

    path: Path
    typed_lines: dict[int, int] = field(default_factory=dict)
    """Number and boolean cells."""
    text_lines: dict[int, int] = field(default_factory=dict)
    noncanonical_lines: dict[int, int] = field(default_factory=dict)
    """Text cells, such as 1.10, that would not show the same after a conversion."""
    nonnumeric_lines: dict[int, int] = field(default_factory=dict)
    """Text cells that do not resemble a number."""
    row_lines: list[int] = field(default_factory=list)
    """The first CSV line of each row."""
    error_values: set[str] = field(default_factory=set)
    has_decimal_points: bool = False
    """Whether some number could be mistaken for grouped thousands."""


def apply_markup(rows: SheetRows, markup: SheetMarkup, first_column: int) -> None:
    """Update `rows`, which start at the column `first_column`, to the displayed values."""

    def get_cell(position: Position) -> Any:
        top, left = position[0], position[1] - first_column
        return rows[top][left] if top < len(rows) and 0 <= left < len(rows[top]) else ""

    for position, template in markup.digit_templates.items():
        cell = get_cell(position)
        if type(cell) in (int, float) and cell >= 0 and float(cell).is_integer():
            rows[position[0]][position[1] - first_column] = format_digits(int(cell), template)
    for position in markup.uncalculated:
        if get_cell(position) != "":
            rows[position[0]][position[1] - first_column] = ""
    ranges = [
        (
            range(top, min(bottom + 1, len(rows))),
            range(left - first_column, min(right - first_column + 1, len(rows[0]))),
        )
        for (top, left), (bottom, right) in markup.merged_ranges
        if get_cell((top, left)) != ""
    ]
    if ranges:
        _fill_merged_cells(rows, ranges)


def _fill_merged_cells(rows: SheetRows, ranges: Sequence[tuple[range, range]]) -> None:
    """Copy each merged value to the rows and columns that it covers, except in headings."""
    values = [rows[row_range[0]][column_range[0]] for row_range, column_range in ranges]
    value_counts = [len(row) - row.count("") for row in rows]
    type_counts: dict[int, Counter[bool]] = defaultdict(Counter)
    for index in {index for _, column_range in ranges for index in column_range[1:]}:
        cells = [row[index] for row in rows if row[index] != ""]
        type_counts[index].update(type(cell) is str for cell in cells[1:])
    for value, (row_range, column_range) in zip(values, ranges, strict=True):
        is_text = type(value) is str
        # A title spans an empty row, and a heading such as "Total" spans columns of numbers.
        indexes = [column_range[0]] + [
            index
            for index in column_range[1:]
            if value_counts[row_range[0]] > 1
            and type_counts[index][is_text] >= type_counts[index][not is_text]
        ]
        # A row with no value of its own only adds height to the row above.
        for row in (rows[index] for index in row_range if value_counts[index]):
            for index in indexes:
                row[index] = value


def write_sheet(
    rows: Iterable[list[Any]], path: Path, options: FileOptions, error_type: type
) -> SheetSummary:
    """Write `rows` to `path`. `error_type` is the class of cells such as #DIV/0!."""
    summary, line, point = SheetSummary(path), 0, options.decimal_separator or "."
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for row in rows:
            summary.row_lines.append(line)
            for index, cell in enumerate(row):
                cell_type = type(cell)
                if cell_type is str:
                    if cell:
                        _record_text(summary, index, cell, options)
                        if "\n" in cell or "\r" in cell:
                            line += len(_LINE_BREAK.findall(cell))
                elif cell_type in (float, int, bool):
                    summary.typed_lines[index] = line
                    if cell_type is float:
                        row[index] = _format_float(summary, cell, point)
                elif cell_type is error_type:
                    summary.error_values.add(cell.value)
                    row[index] = cell.value
                elif cell_type is timedelta:
                    row[index] = _format_duration(cell)
            writer.writerow(row)
            line += 1
    return summary


def _record_text(summary: SheetSummary, index: int, text: str, options: FileOptions) -> None:
    if text in options.null_values or text.isspace():
        return
    summary.text_lines[index] = line = summary.row_lines[-1]
    if not _CANONICAL_TEXT.fullmatch(text):
        summary.noncanonical_lines[index] = line
    if not _NUMERIC_TEXT.fullmatch(text):
        summary.nonnumeric_lines[index] = line


def _format_float(summary: SheetSummary, number: float, point: str) -> int | str:
    if number.is_integer():
        # The binary value of 1e23 ends in digits that the user did not enter.
        return int(number if abs(number) < 1e16 else Decimal(repr(number)))
    text = repr(number).replace(".", point)
    if not summary.has_decimal_points and DOT_GROUPED_NUMBER.fullmatch(text):
        summary.has_decimal_points = True
    return text


def _format_duration(duration: timedelta) -> str:
    minutes, seconds = divmod(abs(duration.total_seconds()), 60)
    text = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return "-" * (duration.days < 0) + text.removesuffix(".000000")
