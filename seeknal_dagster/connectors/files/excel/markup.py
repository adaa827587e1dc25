"""Sheet properties that calamine omits: number formats, uncalculated formulas, ODS merges."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BytesIO, StringIO
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile, is_zipfile

from seeknal_dagster.connectors.base.optional_dependencies import import_optional_module

Position = tuple[int, int]
"""A row index and a column index, from 0."""

_FORMAT_TOKEN = re.compile(r'"([^"]*)"|\\(.)|([-+/() ])|(0)|\[[^]<>=]*\]|_.|(.)')
_FORMULA_TAG = re.compile(rb"<(\w+:)?f[ />]")
_CELL_REFERENCE = re.compile(r"([A-Z]+)(\d+)")
_PADDED_TEXT = re.compile(r"[^\d.,%]*0\d[^.,%]*")
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"


@dataclass
class SheetMarkup:
    """The properties of a sheet that change how its cell values are read."""

    digit_templates: dict[Position, list[str]] = field(default_factory=dict)
    """For cells that show a zero-padded code: the literal texts around element digit."""
    uncalculated: list[Position] = field(default_factory=list)
    merged_ranges: list[tuple[Position, Position]] = field(default_factory=list)
    """Filled for ODS files only. calamine reports those of other formats."""


def read_markup(path: Path, sheet_name: str) -> SheetMarkup:
    """Read the markup of the sheet `sheet_name`. It is empty for a format other than XLS, XLSX
    or ODS.
    """
    with path.open("rb") as file:
        if file.read(len(_OLE_MAGIC)) == _OLE_MAGIC:
            return _read_xls(path, sheet_name)
    if is_zipfile(path):
        with ZipFile(path) as archive:
            if "xl/workbook.xml" in archive.namelist():
                return _read_xlsx(archive, sheet_name)
            if "content.xml" in archive.namelist():
                with archive.open("content.xml") as content:
                    return _read_ods(content, sheet_name)
    return SheetMarkup()


def format_digits(number: int, template: list[str]) -> str:
    """Fill `template` from the right, as a spreadsheet does."""
    digit_count = len(template) - 1
    digits = f"{number:0{digit_count}}"
    overflow, digits = digits[:-digit_count], digits[-digit_count:]
    pairs = zip(digits, template[1:], strict=True)
    return template[0] + overflow + "".join(digit + text for digit, text in pairs)


def _parse_digit_template(number_format: str) -> list[str] | None:
    """Return the literals around each digit of a format such as 000-0000, or None for others."""
    template = [""]
    for quoted, escaped, plain, zero, other in _FORMAT_TOKEN.findall(number_format):
        if other == ";":
            break
        if other:
            return None
        if zero:
            template.append("")
        template[-1] += quoted + escaped + plain
    return template if len(template) > 2 else None


def _read_xlsx(archive: ZipFile, sheet_name: str) -> SheetMarkup:
    members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
    workbook = fromstring(archive.read("xl/workbook.xml"))
    sheet = {element.get("name"): element for element in workbook.iterfind("{*}sheets/*")}[
        sheet_name
    ]
    (relation_id,) = (value for key, value in sheet.items() if key.endswith("}id"))
    relations = fromstring(archive.read(members["xl/_rels/workbook.xml.rels"]))
    target = {element.get("Id"): element for element in relations}[relation_id].attrib["Target"]
    member = posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")
    content = archive.read(members[member.lower()])
    styles = members.get("xl/styles.xml")
    templates = _parse_styles(fromstring(archive.read(styles))) if styles else {}
    markup = SheetMarkup()
    if not (templates or _FORMULA_TAG.search(content)):
        return markup
    zero_results, has_other_result = [], False
    for position, cell in _iterate_xlsx_cells(content):
        if template := templates.get(cell.get("s", "0")):
            markup.digit_templates[position] = template
        children = {child.tag.rpartition("}")[2]: child.text for child in cell}
        if "f" not in children:
            continue
        if children.get("v") == "0":
            zero_results.append(position)
        elif children.get("v") or "is" in children or (cell.get("t") == "str" and "v" in children):
            has_other_result = True
        else:
            markup.uncalculated.append(position)
    # XlsxWriter saves 0 for every formula, and asks for a calculation on load.
    settings = workbook.find("{*}calcPr")
    is_stale = settings is not None and settings.get("fullCalcOnLoad") in ("1", "true")
    if is_stale and not has_other_result:
        markup.uncalculated += zero_results
    return markup


def _parse_styles(styles: Element) -> dict[str, list[str]]:
    """Return the digit templates by style index."""
    formats = {
        element.get("numFmtId"): _parse_digit_template(element.get("formatCode", ""))
        for element in styles.iterfind("{*}numFmts/*")
    }
    return {
        str(index): template
        for index, style in enumerate(styles.iterfind("{*}cellXfs/*"))
        if (template := formats.get(style.get("numFmtId")))
    }


def _iterate_xlsx_cells(content: bytes) -> Iterator[tuple[Position, Element]]:
    row_index = -1
    for _, row in iterparse(BytesIO(content)):
        if not row.tag.endswith("}row"):
            continue
        # References are optional, and default to the next row or column.
        row_index, column_index = int(row.get("r", row_index + 2)) - 1, -1
        for cell in row:
            column_index += 1
            if reference := _CELL_REFERENCE.fullmatch(cell.get("r", "")):
                row_index, column_index = int(reference[2]) - 1, -1
                for letter in reference[1]:
                    column_index = (column_index + 1) * 26 + ord(letter) - ord("A")
            yield (row_index, column_index), cell
        row.clear()


def _read_xls(path: Path, sheet_name: str) -> SheetMarkup:
    xlrd, markup = import_optional_module("xlrd", "excel"), SheetMarkup()
    options = {"formatting_info": True, "on_demand": True, "ragged_rows": True}
    try:
        with xlrd.open_workbook(path, logfile=StringIO(), **options) as workbook:
            formats = {
                key: _parse_digit_template(element.format_str or "")
                for key, element in workbook.format_map.items()
            }
            templates = [formats.get(style.format_key) for style in workbook.xf_list]
            if not any(templates):
                return markup
            sheet = workbook.sheet_by_name(sheet_name)
            for row_index in range(sheet.nrows):
                for column_index, cell in enumerate(sheet.row(row_index)):
                    if template := templates[cell.xf_index]:
                        markup.digit_templates[row_index, column_index] = template
    except (xlrd.XLRDError, xlrd.compdoc.CompDocError) as error:
        raise ValueError(str(error)) from None
    return markup


def _read_ods(content: IO[bytes], sheet_name: str) -> SheetMarkup:
    markup, row_index, is_selected = SheetMarkup(), 0, False
    for event, element in iterparse(content, ("start", "end")):
        if element.tag == f"{_ODS_TABLE}table":
            if is_selected:
                break
            is_selected = event == "start" and element.get(f"{_ODS_TABLE}name") == sheet_name
        elif event == "end" and element.tag == f"{_ODS_TABLE}table-row":
            if is_selected:
                row_count = int(element.get(f"{_ODS_TABLE}number-rows-repeated", 1))
                _read_ods_row(element, range(row_index, row_index + row_count), markup)
                row_index += row_count
            element.clear()
    return markup


def _read_ods_row(row: Element, row_indexes: range, markup: SheetMarkup) -> None:
    next_index = 0
    for cell in row:
        column_count = int(cell.get(f"{_ODS_TABLE}number-columns-repeated", 1))
        column_indexes = range(next_index, next_index := next_index + column_count)
        height = int(cell.get(f"{_ODS_TABLE}number-rows-spanned", 1))
        width = int(cell.get(f"{_ODS_TABLE}number-columns-spanned", 1))
        value_type, text = cell.get(f"{_ODS_OFFICE}value-type"), "".join(cell.itertext())
        is_padded = value_type == "float" and _PADDED_TEXT.fullmatch(text)
        is_uncalculated = cell.get(f"{_ODS_TABLE}formula") and not (value_type or len(cell))
        if not (is_padded or is_uncalculated or height * width > 1):
            continue
        for top, left in ((top, left) for top in row_indexes for left in column_indexes):
            if is_padded:
                markup.digit_templates[top, left] = re.split(r"\d", text)
            if is_uncalculated:
                markup.uncalculated.append((top, left))
            if height * width > 1:
                markup.merged_ranges.append(((top, left), (top + height - 1, left + width - 1)))
