from datetime import date, datetime
from decimal import Decimal

import pytest

from seeknal_dagster.sql.text import quote_identifier
from tests.script_nodes.builders import read_failure, write_handled_script, write_script

# Each column's type, and two values of it.
COLUMNS = {
    "small": ("SMALLINT", "1", "-2"),
    "big": ("BIGINT", "9007199254740993", "-9223372036854775808"),
    "negative": ("BIGINT", "-5000000000", "-1"),
    "huge": ("HUGEINT", "170141183460469231731687303715884105727", "1"),
    "unsigned": ("UBIGINT", "18446744073709551615", "0"),
    "price": ("DECIMAL(9,2)", "19.99", "100"),
    "wide": ("DECIMAL(38,18)", "12345678901234567.890000000000000001", "0.0000001"),
    "total": ("DECIMAL(38,2)", "12.50", "3"),
    "ratio": ("DOUBLE", "'NaN'", "0.1"),
    "whole": ("DOUBLE", "1", "'-0.0'"),
    "single": ("FLOAT", "0.1", "'inf'"),
    "flag": ("BOOLEAN", "true", "false"),
    "text": ("VARCHAR", "chr(65279) || 'å' || chr(128512)", "''"),
    "with_nul": ("VARCHAR", "'a' || chr(0) || 'b'", "'007'"),
    "day": ("DATE", "'2026-01-31'", "'0001-01-01'"),
    "far": ("DATE", "'infinity'", "'0044-03-15 (BC)'"),
    "moment": ("TIMESTAMP", "'2026-01-31 10:00:00.123456'", "'1600-01-01'"),
    "nanos": ("TIMESTAMP_NS", "'2026-01-31 10:00:00.123456789'", "'2026-01-01'"),
    "instant": ("TIMESTAMPTZ", "'2026-01-31 23:30:00.000001+07'", "'1969-01-01 00:00:00+00'"),
    "clock": ("TIME", "'10:00:00.5'", "'00:00'"),
    "day_end": ("TIME", "'24:00'", "'00:00'"),
    "span": ("INTERVAL", "'1 month 2 days'", "'3 seconds'"),
    "uid": ("UUID", "'6f1e0b6e-0000-4000-8000-000000000001'", "NULL"),
    "raw": ("BLOB", "'\\x00\\xFF'", "''"),
    "ids": ("BIGINT[]", "[9007199254740993, NULL]", "[]"),
    "parts": (
        "STRUCT(a DOUBLE, b DECIMAL(20,2), c DATE)",
        "{a: 1.0, b: 123456789012345678.90, c: '2026-01-01'}",
        "{a: 'NaN'::DOUBLE, b: NULL, c: NULL}",
    ),
    "lookup": ("MAP(VARCHAR, INTEGER)", "MAP {'k': 1}", "MAP {}"),
    "by_number": ("MAP(INTEGER, DOUBLE)", "MAP {2: '-0.0'::DOUBLE, 1: 1e300}", "NULL"),
    "years": ('STRUCT(a INTEGER, "2026" INTEGER)', "(1, 2)", "NULL"),
    "2026": ("INTEGER", "1", "2"),
    "2025": ("INTEGER", "3", "4"),
    "É": ("INTEGER", "1", "2"),
    "é": ("INTEGER", "3", "4"),
    "document": ("JSON", """'{"a":[1,2.5]}'""", """'"text"'"""),
    "nothing": ("DATE", "NULL", "NULL"),
    "__proto__": ("INTEGER", "1", "2"),
    'odd "name"': ("INTEGER", "1", "2"),
}
SCRIPTS = {
    "javascript": {
        "kept": "rows.forEach((row) => emit(row))",
        "reversed": "rows.reverse().forEach((row) => emit({...row}))",
        "renamed": "for (const r of rows) emit({a: r.big, b: r.wide, c: r.price, d: r.moment, "
        "e: r.instant, f: r.day, g: r.huge})",
    },
    "python": {
        "kept": "for row in rows: ctx.emit(row)",
        "reversed": "for row in rows[::-1]: ctx.emit(row)",
        "renamed": "names = 'big wide price moment instant day huge'.split()\n"
        "for row in rows: ctx.emit({new: row[old] for new, old in zip('abcdefg', names)})",
    },
}


def read_as_text(project, output, columns="*"):
    return project.query_output(
        output, f"SELECT COLUMNS(*)::VARCHAR FROM (SELECT {columns} FROM t)"
    )


@pytest.mark.parametrize("language", SCRIPTS)
def test_pass_through_values_are_unchanged(project, language):
    selects = [
        ", ".join(
            f"CAST({[*values, 'NULL'][row]} AS {data_type}) AS {quote_identifier(name)}"
            for name, (data_type, *values) in COLUMNS.items()
        )
        for row in range(3)
    ]
    project.add_sql_node("values", " UNION ALL ".join(f"SELECT {select}" for select in selects))
    for name, text in SCRIPTS[language].items():
        write_script(project, name, language, text, ["transform.values"])
    project.run()
    types, rows = project.read_types("transform.values"), read_as_text(project, "transform.values")
    assert project.read_types("script.kept") == project.read_types("script.reversed") == types
    assert read_as_text(project, "script.kept") == rows
    assert read_as_text(project, "script.reversed") == rows[::-1]
    renamed_columns = ["big", "wide", "price", "moment", "instant", "day", "huge"]
    assert list(project.read_types("script.renamed").values()) == [
        types[name] for name in renamed_columns
    ]
    assert read_as_text(project, "script.renamed") == read_as_text(
        project, "transform.values", ", ".join(renamed_columns)
    )


def test_computed_values_are_never_forced_into_an_input_type(project):
    project.add_sql_node(
        "prices", "SELECT 1::TINYINT AS n, 19.99 AS price, DATE '2026-01-31' AS day"
    )
    inputs = ["transform.prices"]
    text = "emit({n: rows[0].n * 1000, price: rows[0].price / 8, day: rows[0].day.slice(0, 7)})"
    write_script(project, "js", "javascript", text, inputs)
    text = "r = rows[0]; ctx.emit({'n': 2**70, 'price': r['price'] / 8, 'day': r['day'].year})"
    write_script(project, "py", "python", text, inputs)
    project.run()
    assert project.read_rows("script.js") == [(1000, 19.99 / 8, "2026-01")]
    assert project.read_rows("script.py") == [(2**70, Decimal("2.49875"), 2026)]


def test_string_like_objects_are_stored_as_text(project):
    write_script(project, "js", "javascript", "emit({a: new TypeError('no'), b: {pattern: /x/}})")
    text = "import enum\nctx.emit({'a': enum.Enum('Status', {'PAID': 'paid'}).PAID})"
    write_script(project, "py", "python", text)
    write_handled_script(project, "odd", "python", "ctx.emit({'a': None})\nctx.emit({'a': 1j})")
    project.run()
    assert project.read_rows("script.js") == [("TypeError: no", '{"pattern":"/x/"}')]
    assert project.read_rows("script.py") == [("paid",)]
    assert "The column 'a' holds a complex" in read_failure(project, "odd")[1]


def test_a_large_column_is_transferred_in_chunks(project):
    query = "SELECT i, if(i < 18, repeat('é' || i, 400000), '') AS text FROM range(20) t(i)"
    project.add_sql_node("long", query)
    write_script(project, "js", "javascript", "rows.reverse().forEach(emit)", ["transform.long"])
    project.run()
    hashes = "SELECT i, md5(text) FROM t ORDER BY i"
    assert project.query_output("script.js", hashes) == project.query_output(
        "transform.long", hashes
    )


def test_python_has_time_zone_data(project):
    text = """
        from datetime import datetime
        from zoneinfo import ZoneInfo
        ctx.emit({"at": datetime(2026, 7, 1, 12, tzinfo=ZoneInfo("Europe/Oslo"))})
    """
    write_script(project, "zoned", "python", text, inputs=())
    project.run()
    assert read_as_text(project, "script.zoned") == [("2026-07-01 10:00:00+00",)]


def test_a_row_is_copied_when_emitted(project):
    text = """
        const out = {seen: []};
        for (const {id} of rows) { out.seen.push(id); if (id == 2) out.late = 0.5; emit(out) }
        emit({late: 1})
    """
    write_script(project, "js", "javascript", text)
    text = """
        out = {"seen": []}
        for row in rows:
            out["seen"].append(row["id"])
            if row["id"] == 2: out["late"] = 0.5
            ctx.emit(out)
        ctx.emit({"late": 1})
    """
    write_script(project, "py", "python", text)
    project.run()
    expected = [("[1]", None), ("[1,2]", 0.5), ("[1,2,3]", 0.5), (None, 1.0)]
    assert project.read_rows("script.js") == project.read_rows("script.py") == expected


def test_many_rows_with_repeats_and_nulls(project):
    query = "SELECT i, nullif(i % 7, 0) AS n, 'k' || n AS k, DATE '2026-01-01' + n::INT AS day"
    project.add_sql_node("many", f"{query} FROM range(150000) t(i)")
    text = "for (const row of rows) if (row.i % 2) emit(row)"
    write_script(project, "js", "javascript", text, ["transform.many"])
    text = "for row in rows: ctx.emit({**row, 'i': -row['i']})"
    write_script(project, "py", "python", text, ["transform.many"])
    project.run()
    assert project.read_rows("script.js") == project.query_output("many", "FROM t WHERE i % 2 = 1")
    assert project.read_rows("script.py") == project.query_output(
        "many", "SELECT * REPLACE (-i AS i) FROM t"
    )


def test_the_schema_orders_converts_and_validates_columns(project):
    kinds = {"id": "number", "name": "string", "ok": "boolean", "day": "date", "at": "date"}
    schema = [
        {"name": name, "type": data_type} for name, data_type in (kinds | {"more": "json"}).items()
    ]
    text = (
        "emit({more: 'x', at: '2026-01-31T10:00', day: '2026-01-31', ok: null, name: 'a', id: 1})"
    )
    write_script(project, "full", "javascript", text, schema=schema)
    write_script(project, "empty", "javascript", "return", schema=schema)
    write_script(project, "filtered", "javascript", "rows.filter(() => false).forEach(emit)")
    id_schema = {"schema": [{"name": "id", "type": "number"}]}
    write_handled_script(project, "text", "javascript", "emit({id: '1'})", **id_schema)
    write_handled_script(project, "extra", "sql", "FROM rows", **id_schema)
    write_handled_script(project, "lacking", "sql", "SELECT id FROM rows", schema=schema)
    write_handled_script(
        project, "bad_day", "sql", "SELECT '2026-02-30' AS day", schema=schema[3:4]
    )
    write_handled_script(project, "mixed", "javascript", "emit({a: 1}); emit({a: 'x'})")
    project.run()
    timestamp = datetime(2026, 1, 31, 10)
    assert project.read_rows("script.full") == [(1, "a", None, date(2026, 1, 31), timestamp, '"x"')]
    assert project.read_rows("script.empty") == project.read_rows("script.filtered") == []
    assert list(project.read_types("script.empty")) == [*kinds, "more"]
    assert project.read_types("script.filtered") == project.read_types("transform.numbers")
    assert "'id' as number, but the output has the string '1'" in read_failure(project, "text")[1]
    assert "column 'amount' is not declared in `schema`" in read_failure(project, "extra")[1]
    assert "a column 'name' that the output lacks" in read_failure(project, "lacking")[1]
    assert "'2026-02-30'" in read_failure(project, "bad_day")[1]
    assert "mixes integer and string" in read_failure(project, "mixed")[1]
