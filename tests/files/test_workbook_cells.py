"""A sheet's cells are read as they are displayed."""

import io
from contextlib import contextmanager
from zipfile import ZipFile

import pytest
import xlsxwriter
import xlwt

from seeknal_dagster.common.errors import NodeError

ODS_MEDIA_TYPE = "application/vnd.oasis.opendocument.spreadsheet"
ODS_CONTENT = """<?xml version="1.0" encoding="UTF-8"?>
<office:document-content xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
 xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"
 xmlns:text="urn:oasis:names:tc:opendocument:xmlns:text:1.0">
<office:body><office:spreadsheet><table:table table:name="Data">{}</table:table>
</office:spreadsheet></office:body></office:document-content>"""


@pytest.fixture
def write_sheet(project):
    @contextmanager
    def open_sheet():
        content = io.BytesIO()
        with xlsxwriter.Workbook(content) as workbook:
            yield workbook.add_worksheet(), lambda code: workbook.add_format({"num_format": code})
        project.write_file("data/a.xlsx", content.getvalue())

    return open_sheet


@pytest.fixture
def read_sheet(read_source):
    return lambda **params: read_source(None, "data/a.xlsx", "excel", **params)


def test_text_cells_stay_text(write_sheet, read_sheet):
    with write_sheet() as (sheet, _):
        sheet.write_row(0, 0, ["version", "code", "answer", "mixed", "2026"])
        sheet.write_row(1, 0, ["1.1", "12", "yes", 1.1, 5])
        sheet.write_row(2, 0, ["1.10", "13", "no", "1.10", "7"])
    result = read_sheet(header=True)
    assert result.rows == [("1.1", "12", "yes", "1.1", 5), ("1.10", "13", "no", "1.10", 7)]
    assert "types: {code: double}" in result.warnings
    assert read_sheet(header=True, types={"code": "int"}).rows[0][1] == 12


def test_a_word_among_number_cells_gets_a_warning(write_sheet, read_sheet):
    with write_sheet() as (sheet, _):
        sheet.write_column(0, 0, ["amount", 1, 2, "n/a"])
    assert "null_values" in read_sheet().warnings
    assert read_sheet(null_values="n/a").rows == [(1,), (2,), (None,)]


def test_a_decimal_separator_converts_text_cells(write_sheet, read_sheet):
    with write_sheet() as (sheet, _):
        sheet.write_column(0, 0, ["amount", "1.234,50", 2.5])
    assert read_sheet(decimal_separator=",").rows == [(1234.5,), (2.5,)]


def test_a_merged_value_fills_its_rows(write_sheet, read_sheet):
    with write_sheet() as (sheet, _):
        sheet.merge_range(1, 1, 1, 4, "Sales by region")
        for index, name in enumerate(["region", "city", "q1", "q2"], 1):
            sheet.merge_range(3, index, 4, index, name)
        sheet.merge_range(5, 1, 6, 1, "North")
        sheet.write_row(5, 2, ["Bodø", 1, 2])
        sheet.write_row(6, 2, ["Alta", 3, 4])
        sheet.merge_range(7, 1, 7, 3, "Total")
        sheet.write(7, 4, 6)
    result = read_sheet()
    assert list(result.types) == ["region", "city", "q1", "q2"]
    assert result.rows == [
        ("North", "Bodø", 1, 2),
        ("North", "Alta", 3, 4),
        ("Total", "Total", None, 6),
    ]


def test_zero_padded_numbers_are_codes(write_sheet, read_sheet):
    formats = {"zip": "00000", "id": r"000\-00", "invoice": '"INV-"000', "price": "0.00"}
    with write_sheet() as (sheet, create_format):
        for index, (name, code) in enumerate(formats.items(), 26):
            sheet.write(0, index, name)
            sheet.write(1, index, 2134, create_format(code))
    assert read_sheet().rows == [("02134", "021-34", "INV-2134", 2134)]


@pytest.mark.parametrize("saved_result", ["", 0])
def test_uncalculated_formulas_are_rejected(write_sheet, read_sheet, saved_result):
    with write_sheet() as (sheet, _):
        sheet.write_row(0, 0, ["n", "twice"])
        sheet.write(1, 0, 4)
        sheet.write_formula(1, 1, "=A2*2", None, saved_result)
    with pytest.raises(NodeError, match="no saved result, such as in B2"):
        read_sheet()
    assert read_sheet(null_formulas=True).rows == [(4, None)]


def test_calculated_formulas_give_their_results(write_sheet, read_sheet):
    with write_sheet() as (sheet, _):
        sheet.write_row(0, 0, ["zero", "two"])
        sheet.write_formula(1, 0, "=1-1", None, 0)
        sheet.write_formula(1, 1, "=1+1", None, 2)
    assert read_sheet().rows == [(0, 2)]


def test_xls_formats_and_merges(read_source):
    workbook, content = xlwt.Workbook(), io.BytesIO()
    sheet = workbook.add_sheet("Data")
    sheet.write(0, 0, "region")
    sheet.write(0, 1, "zip")
    sheet.write_merge(1, 2, 0, 0, "North")
    for row_index, number in ((1, 2134), (2, 90210)):
        sheet.write(row_index, 1, number, xlwt.easyxf(num_format_str="00000"))
    workbook.save(content)
    result = read_source(content.getvalue(), "data/a.xls", "excel")
    assert result.rows == [("North", "02134"), ("North", "90210")]


def test_ods_formats_and_merges(read_source):
    def format_cell(text, attributes='office:value-type="string"'):
        return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"

    number = 'office:value-type="float" office:value="{}"'.format
    rows = [
        format_cell("region") + format_cell("zip") + format_cell("count"),
        format_cell("North", 'office:value-type="string" table:number-rows-spanned="2"')
        + format_cell("02134", number(2134))
        + format_cell("100", number(100)),
        "<table:covered-table-cell/>"
        + format_cell("90210", number(90210))
        + format_cell("0", number(0)),
    ]
    content = io.BytesIO()
    with ZipFile(content, "w") as archive:
        archive.writestr("mimetype", ODS_MEDIA_TYPE)
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        archive.writestr("content.xml", ODS_CONTENT.format(table))
    result = read_source(content.getvalue(), "data/a.ods", "excel")
    assert result.rows == [("North", "02134", 100), ("North", "90210", 0)]
