"""The workbook reader. It converts a sheet to CSV, to share the handling of titles and types."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from seeknal_dagster.common.errors import NodeError, suggest_name
from seeknal_dagster.connectors.base.optional_dependencies import import_optional_module
from seeknal_dagster.connectors.files.context import EmptySourceError, ReadContext, TableT
from seeknal_dagster.connectors.files.csv.header import get_column_names
from seeknal_dagster.connectors.files.csv.layout import CsvLayout, detect_layouts
from seeknal_dagster.connectors.files.csv.reader import read_csv
from seeknal_dagster.connectors.files.excel.cells import SheetSummary, apply_markup, write_sheet
from seeknal_dagster.connectors.files.excel.markup import Position, read_markup
from seeknal_dagster.connectors.files.listing import SourceFile
from seeknal_dagster.connectors.files.option_syntax import (
    OptionSyntax,
    Setting,
    create_type_setting,
)

_CSV_COPY_OPTIONS = {"delimiter": ",", "quote": '"', "escape": '"', "encoding": "utf-8-sig"}


class _ConvertedSheet(NamedTuple):
    file: SourceFile
    """The workbook, with the path of the CSV copy."""
    summary: SheetSummary
    uncalculated: list[Position]


def read_excel(read_context: ReadContext[TableT]) -> TableT:
    """Read one sheet of each workbook of `read_context` into one table.

    Raises:
        EmptySourceError: All workbooks or sheets are empty.
        NodeError: A workbook is invalid, lacks the sheet, or has uncalculated formulas.
    """
    sheets = {
        file.name: _convert_sheet(read_context, file) for file in read_context.files if file.size
    }
    if not sheets:
        raise EmptySourceError(read_context.display_name)
    read_context = replace(
        read_context,
        files=[sheet.file for sheet in sheets.values()],
        options=read_context.options.model_copy(update=_CSV_COPY_OPTIONS),
        has_decimal_points=any(sheet.summary.has_decimal_points for sheet in sheets.values()),
    )
    for sheet in () if read_context.options.null_formulas else sheets.values():
        _require_calculated(sheet, read_context.options.skip or 0, read_context.syntax)
    tables = [(sheets[file.name].summary, layout) for file, layout in detect_layouts(read_context)]
    return read_csv(replace(read_context, text_columns=_find_text_columns(read_context, tables)))


def _convert_sheet(read_context: ReadContext[Any], file: SourceFile) -> _ConvertedSheet:
    calamine = import_optional_module("python_calamine", "excel")
    try:
        with calamine.CalamineWorkbook.from_path(file.path) as workbook:
            sheet = _select_sheet(read_context, file, workbook, calamine)
        markup = read_markup(file.path, sheet.name)
    except (calamine.CalamineError, BadZipFile, ParseError, KeyError, ValueError) as error:
        hint = "Save it again as .xlsx without a password, or use `source: csv` if it is text"
        if "limit" in str(error):
            hint = "Delete the isolated cells far outside the table"
        raise NodeError(f"{file.name} cannot be read as a workbook: {error}. {hint}.") from None
    with suppress(calamine.MergedCellsNotSupported):
        markup.merged_ranges += sheet.merged_cell_ranges
    rows = sheet.iter_rows(preserve_errors=True) if sheet.height else []
    if sheet.height and (markup.digit_templates or markup.uncalculated or markup.merged_ranges):
        apply_markup(rows := list(rows), markup, first_column=sheet.start[1])
    summary = write_sheet(
        rows, read_context.create_scratch_path(".csv"), read_context.options, calamine.CellError
    )
    if unlisted := sorted(summary.error_values - set(read_context.options.null_values)):
        hint = read_context.syntax.format_hint(Setting("null_values", unlisted))
        read_context.warn(
            f"{file.name} has cells with {', '.join(unlisted)}, which make their columns text. "
            f"To read them as NULL, add {hint}."
        )
    return _ConvertedSheet(replace(file, path=summary.path), summary, markup.uncalculated)


def _require_calculated(sheet: _ConvertedSheet, skip: int, syntax: OptionSyntax) -> None:
    if positions := [position for position in sheet.uncalculated if position[0] >= skip]:
        row_index, column_index = min(positions)
        hint = syntax.format_hint(Setting("null_formulas", True))
        raise NodeError(
            f"{sheet.file.name} has formulas with no saved result, such as in "
            f"{_format_column(column_index)}{row_index + 1}. Open and save it in a spreadsheet "
            f"program, or read them as NULL with {hint}."
        )


def _format_column(index: int) -> str:
    prefix = _format_column(index // 26 - 1) if index >= 26 else ""
    return prefix + chr(ord("A") + index % 26)


def _find_text_columns(
    read_context: ReadContext[Any], tables: Sequence[tuple[SheetSummary, CsvLayout]]
) -> frozenset[str]:
    """Return the columns with only text cells, or with one that a conversion would change."""
    if read_context.options.decimal_separator:  # it declares that text cells hold numbers
        return frozenset()

    def find_columns(get_lines: Callable[[SheetSummary], dict[int, int]]) -> set[str]:
        return {
            name.lower()
            for summary, layout in tables
            for index, name in enumerate(get_column_names(layout.header))
            if get_lines(summary).get(index, -1) >= layout.preamble_line_count
        }

    text_columns = find_columns(lambda summary: summary.text_lines)
    text_columns -= find_columns(lambda summary: summary.typed_lines)
    text_columns |= find_columns(lambda summary: summary.noncanonical_lines)
    declared = {name.lower() for name in read_context.options.types}
    for name in sorted(
        text_columns - declared - find_columns(lambda summary: summary.nonnumeric_lines)
    ):
        hint = read_context.syntax.format_hint(create_type_setting(name, "DOUBLE"))
        read_context.warn(
            f"Column '{name}' of {read_context.display_name} has numbers in text cells, so it is "
            f"read as text. To convert them, add {hint}."
        )
    return frozenset(text_columns)


def _select_sheet(
    read_context: ReadContext[Any], file: SourceFile, workbook: Any, calamine: Any
) -> Any:
    names, requested = workbook.sheet_names, read_context.options.sheet_name
    is_ods = file.path.suffix.lower() == ".ods"
    if requested is None:
        visible_names = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.visible == calamine.SheetVisibleEnum.Visible
            and sheet.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        requested, *other_names = visible_names or names
        if other_names:
            hint = read_context.syntax.format_hint(Setting("sheet_name", requested))
            read_context.warn(
                f"{file.name} also has the sheets {', '.join(other_names)}, which are not read. "
                f"Confirm or change that with {hint}."
            )
    for name in names:
        if name.lower() == str(requested).lower():
            return workbook.get_sheet_by_name(name, load_merged_cells=not is_ods)
    if isinstance(requested, int) and 0 <= requested < len(names):
        return workbook.get_sheet_by_index(requested, load_merged_cells=not is_ods)
    raise NodeError(
        f"{file.name} has no sheet '{requested}'. {suggest_name(str(requested), names)}"
    )
