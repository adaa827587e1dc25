import io
import json
from datetime import date, datetime
from decimal import Decimal

import pytest
import xlsxwriter

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.files.json import type_inference


@pytest.fixture
def read_json(read_source):
    return lambda text, **params: read_source(text, "data/a.json", "json", **params)


def test_arrays_and_lines_give_one_table(read_json):
    records = [{"id": 1, "day": "2026-01-15", "at": {"tags": ["007"]}}, {"id": 2}]
    rows = [(1, date(2026, 1, 15), {"tags": ["007"]}), (2, None, None)]
    assert read_json("\ufeff" + json.dumps(records, indent=2)).rows == rows
    assert read_json("\r\n\r\n".join(map(json.dumps, records)), format="newline").rows == rows


def test_late_values_and_keys_are_kept(read_json):
    early = '{"n": 1, "in": {"n": 1}, "day": "2026-01-01"}\n' * 30_000
    late = '{"n": 1.5, "in": {"n": 2.5}, "day": "soon", "new": true}'
    assert read_json(early + late).rows[-1] == (1.5, {"n": 2.5}, "soon", True)


def test_long_numbers_keep_their_digits(read_json):
    text = '{"id": 123456789012345678901234, "in": [{"sum": 12345678901234567.89}], "x": 0.1}'
    expected = (123456789012345678901234, [{"sum": Decimal("12345678901234567.89")}], 0.1)
    assert read_json(text).rows == [expected]


def test_long_numbers_keep_their_digits_at_any_position(read_json):
    assert read_json("[1.5, 9007199254740993]").rows[1] == (9007199254740993,)
    assert read_json('{"a": 1234567890.123456789}').rows == [(Decimal("1234567890.123456789"),)]
    lines = [json.dumps({"m": {f"k{n}": 1.5}}) for n in range(500)]
    late = '{"m": {"x": 9007199254740993}}'
    assert read_json("\n".join([*lines, late])).rows[-1] == ({"x": 9007199254740993},)
    digits = "0.12345678901234567890123"
    assert read_json(f'{{"a": {digits}}}').rows == [(Decimal(digits),)]
    assert read_json(None, types={"a": "decimal(38,23)"}).rows == [(Decimal(digits),)]
    assert not read_json('{"a": 0.30000000000000004}').warnings


def test_strings_that_only_resemble_times_stay_text(read_json):
    texts = {"a": "1:2:3", "b": "10:30:00.123456789", "c": "epoch"}
    (row,) = read_json(json.dumps({**texts, "in": {"day": "2026-01-02", **texts}})).rows
    assert row == (*texts.values(), {"day": date(2026, 1, 2), **texts})


@pytest.mark.parametrize(
    ("late", "row"),
    [
        ('{"in": [{"x": 2}], "n": null}', (None, [{"x": 2.0}], None)),
        ('{"n": 2.5}', (2.5, None, None)),
        ('{"n": "2"}', ("2", None, None)),
        ('{"in": [{"x": 9007199254740993}]}', (None, [{"x": 9007199254740993}], None)),
        ('{"in": [{"y": 2}]}', (None, [{"x": None, "y": 2}], None)),
        ('{"day": "soon"}', (None, None, "soon")),
    ],
)
def test_a_large_file_is_typed_by_its_sample_only_if_all_records_fit(
    read_json, monkeypatch, late, row
):
    monkeypatch.setattr(type_inference, "_MIN_SAMPLED_BYTES", 0)
    early = '{"n": 1, "in": [{"x": 1.5}], "day": "2026-01-01"}\n' * 25_000
    assert read_json(early + late).rows[-1] == row


def test_the_order_of_a_date_is_never_guessed(read_json):
    with pytest.raises(NodeError, match="%d-%m-%Y"):
        read_json('{"day": "03-04-2026"}')
    assert read_json(None, date_format="%m-%d-%Y").rows == [(date(2026, 3, 4),)]
    assert read_json('{"in": {"day": "03-04-26"}}').rows == [({"day": "03-04-26"},)]


def test_records_of_any_shape_lose_nothing(read_json):
    assert len(read_json(json.dumps({f"k{n}": n for n in range(500)})).types) == 500
    assert read_json('{"a": 1}\n{"A": 2}').rows == [(1,), (2,)]
    assert read_json('{"a": 1, "": 2}').rows == [({"a": 1, "": 2},)]


@pytest.mark.parametrize(
    ("text", "params", "message"),
    [
        ('{"a": 1}\n{"a":', {}, r"Malformed JSON in file data/a\.json"),
        ('{"a": 1}\n[1]', {}, "mixes objects"),
        ('[{"a": 1},\n', {}, "ends in the middle of an array"),
        (b'{"a": "\xe9"}', {}, "encoding: cp1252"),
        ('{"a": 1.5}', {"types": {"a": "bigint"}}, "cannot hold"),
    ],
)
def test_invalid_json_is_rejected(read_json, text, params, message):
    with pytest.raises(NodeError, match=message):
        read_json(text, **params)


def build_workbook():
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "yyyy-mm-dd hh:mm"}) as workbook:
        sheet = workbook.add_worksheet("Sales")
        sheet.write(0, 1, "Sales by day")
        sheet.write_row(2, 1, ["id", "code", "amount", "day", "at", "paid"])
        sheet.write_row(3, 1, [1, "007", 1.5, date(2026, 1, 2), datetime(2026, 1, 2, 9), True])
        sheet.write_row(5, 1, [2, "12", 3, date(2026, 1, 3), datetime(2026, 1, 3), False])
        other = workbook.add_worksheet("Rates")
        other.write_column(0, 0, ["rate", 2])
        other.write_formula(2, 0, "=1/0", None, "#DIV/0!")
    return content.getvalue()


def test_a_sheet_is_read_like_the_equivalent_csv(read_source):
    result = read_source(build_workbook(), "data/a.xlsx", "excel")
    assert list(result.types) == ["id", "code", "amount", "day", "at", "paid"]
    assert result.rows == [
        (1, "007", 1.5, date(2026, 1, 2), datetime(2026, 1, 2, 9), True),
        (2, "12", 3.0, date(2026, 1, 3), datetime(2026, 1, 3), False),
    ]
    assert "also has the sheets Rates" in result.warnings


def test_number_cells_keep_their_values(read_source):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["mixed", "small", "large", "late", "twice"])
        sheet.write_row(1, 0, [1.234, 1.234, 1e23])
        sheet.write_row(2, 0, ["1,5", 2, 1])
        sheet.write(1, 3, -0.0625, workbook.add_format({"num_format": "[h]:mm"}))
        sheet.write_formula(1, 4, "=B2*2", None, "")
    result = read_source(content.getvalue(), "data/a.xlsx", "excel", null_formulas=True)
    assert result.rows[0] == ("1.234", 1.234, 10**23, "-01:30:00", None)


def test_sheets_and_error_cells(read_source):
    result = read_source(build_workbook(), "data/a.xlsx", "excel", sheet_name="rates")
    assert result.rows == [("2",), ("#DIV/0!",)]
    with pytest.raises(NodeError, match="Did you mean 'Rates'"):
        read_source(None, "data/a.xlsx", "excel", sheet_name="Rats")
    with pytest.raises(NodeError, match="source: csv"):
        read_source("a,b\n", "data/a.xlsx", "excel")
