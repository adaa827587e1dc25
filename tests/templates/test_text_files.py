"""read_csv and read_json in a source give the file's values, or an error that explains why not."""

import json
from datetime import date
from decimal import Decimal

import pytest

from tests.projects import ProjectBuilder
from tests.templates.flows import build_node, write_flow, write_templates

SOURCE = """
    -- @kind source
    -- @param file: file
    -- @param separator: text = ;
    -- @param types: schema = {}
    -- @output result
"""
PLAIN = "SELECT * FROM read_csv({{ file }}, delim={{ separator }}, header=true, types={{ types }})"
# With `normalize_names`, DuckDB's native reader runs.
NATIVE = (
    "FROM read_csv({{ file }}, sep := ';', nullstr => ['-', ''], types = {{ types }}, "
    "normalize_names = true)"
)
NATIVE_AUTO = "FROM read_csv({{ file }}, normalize_names = true)"
NAMED = "FROM read_csv({{ file }}, columns = {{ types }})"
TEXTS = {"n": "VARCHAR", "m": "VARCHAR"}
COLUMNS = "FROM read_csv({{ file }}, header = true, sep = ';', columns = {{ types }})"
JSON = "FROM read_json({{ file }})"
JSON_COLUMNS = "FROM read_json({{ file }}, columns = {{ types }})"
JSON_LENIENT = "FROM read_json({{ file }}, ignore_errors = true)"
AMBIGUOUS_DATES = "n;day\n1;03/04/2026\n2;05/06/2026\n"
EXACT_TYPES = {"n": "INTEGER", "m": "DECIMAL(9,2)"}

ACCEPTED = {
    "saved_by_excel": (PLAIN, "\ufeffStock\r\n\r\nn;m\r\n1;007\r\n;\r\n", {}, [(1, "007")]),
    "day_first": (PLAIN, "n;day\n1;03/04/2026\n2;13/04/2026\n", {}, [(1, date(2026, 4, 3))]),
    "commas_stay_text": (PLAIN, "n;m\n1;1,5\n", {}, [(1, "1,5")]),
    "commas_declared": (PLAIN, "n;m\n1;1,5\n", {"m": "DOUBLE"}, [(1, 1.5)]),
    "date_format_option": (
        "FROM read_csv({{ file }}, dateformat = '%m/%d/%Y') AS t WHERE t.n = 1",
        AMBIGUOUS_DATES,
        {},
        [(1, date(2026, 3, 4))],
    ),
    "twice": (
        "SELECT a.n, b.m FROM read_csv({{ file }}) a JOIN read_csv_auto({{ file }}) b USING (n)",
        "n;m\n1;2\n",
        {},
        [(1, 2)],
    ),
    "named": (
        "SELECT parse_filename(filename) FROM read_csv({{ file }})",
        "n\n1\n",
        {},
        [("named",)],
    ),
    "named_by_option": (
        "SELECT n, filename LIKE '/%/named_by_option' FROM read_csv({{ file }}, filename = true)",
        "n\n12E345\n",
        {},
        [("12E345", True)],
    ),
    "bare_types": ("FROM read_csv({{ file }}, types = {n: DOUBLE})", "n\n1\n", {}, [(1.0,)]),
    "native_titled": (NATIVE, "Stock\nn;m\n1;2\n3;4\n", {}, [(1, 2), (3, 4)]),
    "late_quotes": (
        COLUMNS + " WHERE n = 2",
        "n;m\n" + "1;a\n" * 30_000 + '2;"b"\n',
        {"n": "INTEGER", "m": "VARCHAR"},
        [(2, "b")],
    ),
    "native_exact": (NATIVE, "n;m\n1.0;2.50\n-;-\n", EXACT_TYPES, [(1, 2.5), (None, None)]),
    "native_lenient": (
        COLUMNS.replace("header", "ignore_errors = true, header"),
        "n;m\nbad;1\n1;2\n",
        EXACT_TYPES,
        [(1, 2)],
    ),
    "native_day_first": (
        NATIVE,
        "n;day\n1;03/04/2026\n2;13/04/2026\n",
        {},
        [(1, date(2026, 4, 3))],
    ),
    "native_hash": (NATIVE_AUTO, "n;m\n#1;2\n3;4\n", {}, [("#1", 2), ("3", 4)]),
    "native_one_column": (NATIVE_AUTO, "n\na\nb;c\nd\n", {}, [("a",), ("b;c",), ("d",)]),
    "native_bad_bytes": (
        NATIVE_AUTO.replace("normalize_names", "ignore_errors"),
        "n;m\n1;a\n2;\udce9\n3;c\n",
        {},
        [(1, "a"), (3, "c")],
    ),
    "no_header": (NAMED, "1;2\n3;4\n", EXACT_TYPES, [(1, 2), (3, 4)]),
    "header_of_the_names": (NAMED, "N;M\na;b\n", TEXTS, [("a", "b")]),
    "undetected": (NAMED.replace("col", "auto_detect = false, col"), "n,m\n", TEXTS, [("n", "m")]),
    "empty_text": (
        "FROM read_csv({{ file }}, nullstr = 'NA')",
        "n;m\n;\nNA;NA\n1;\n;a\n",
        {},
        [(None, None), (1, ""), (None, "a")],
    ),
    "all_text": (
        "SELECT k, m FROM read_csv({{ file }}, all_varchar = true, names = ['k'], types = ['INT'])",
        "n;m\n1;2.50\n",
        {},
        [(1, "2.50")],
    ),
    "json_marked": (JSON, '\ufeff[{"n": 1}, {"n": 2}]', {}, [(1,), (2,)]),
    "json_exact": (JSON_COLUMNS, '{"n": 1, "m": 2.5}', EXACT_TYPES, [(1, 2.5)]),
    "json_empty": (JSON, "[]", {}, []),
    "json_mixed": (JSON, '{"t": "Harbour"}\n{"t": 1984}', {}, [("Harbour",), ("1984",)]),
    "json_key_case": (JSON, '{"b": "10.5", "B": "300"}', {}, [("10.5", "300")]),
    "json_nested": (JSON_COLUMNS, '{"s": {"n": [2.0]}}', {"s": "STRUCT(n INT[])"}, [({"n": [2]},)]),
    "native_json_inferred": (
        JSON_LENIENT,
        '{"t": "a", "n": 1.000000000000000001, "s": {"d": "03-04-2026"}}\nbad\n{"t": 1984}',
        {},
        [
            ("a", Decimal("1.000000000000000001"), {"d": "03-04-2026"}),
            (None,) * 3,
            ("1984", None, None),
        ],
    ),
    "native_codes": (
        NATIVE_AUTO,
        "A b,c,d,e,f\n0x1F,12E345,F,1.000000000000000001,7\n",
        {},
        [("0x1F", "12E345", "F", Decimal("1.000000000000000001"), 7)],
    ),
    "bank": (
        "FROM read_csv({{ file }})",
        "05 Jan 2026,$4\n06 Jan 2026,$5\n",
        {},
        [("05 Jan 2026", "$4")],
    ),
    "native_years": (
        NATIVE_AUTO,
        "Source,Port,\n\nPort,2024,2025\nOslo,1,2\n",
        {},
        [("Oslo", 1, 2)],
    ),
}
REJECTED = {
    "nested_json": (JSON_COLUMNS, '{"s": {"n": [2.5]}}', {"s": "STRUCT(n INT[])"}, "has '2.5'"),
    "nested_csv": (PLAIN, "n;m\n[1.5];1\n", {"n": "INT[]"}, "has '1.5'"),
    "cut_time": (JSON_COLUMNS, '{"d": "2026-01-05 10:00:00"}', {"d": "DATE"}, "DATE cannot hold"),
    "cut_offset": (NATIVE, "n;m\n2026-01-05 10:00:00+02;1\n", {"n": "TIMESTAMP"}, "cannot hold"),
    "marked_array": (JSON_LENIENT, '\ufeff[{"n": 1}]', {}, "byte-order mark"),
    "rounded": (PLAIN, "n;m\n1;1\n1.5;1\n", EXACT_TYPES, "has '1.5', which INTEGER cannot hold"),
    "native_rounded": (
        NATIVE,
        "n;m\n1;1.005\n",
        EXACT_TYPES,
        "has '1.005', which DECIMAL(9,2) cannot hold",
    ),
    "columns_rounded": (
        COLUMNS,
        "a;b\n2.5;1\n",
        EXACT_TYPES,
        "has '2.5', which INTEGER cannot hold",
    ),
    "json_rounded": (
        JSON_COLUMNS,
        '{"n": 3.5}',
        EXACT_TYPES,
        "has '3.5', which INTEGER cannot hold",
    ),
    "json_cut_off": (JSON_COLUMNS, '[{"n": 3},', EXACT_TYPES, "ends in the middle of an array"),
    "unsettled": (PLAIN, AMBIGUOUS_DATES, {}, "Add `date_format = '%d/%m/%Y'` or"),
    "native_unsettled": (NATIVE, AMBIGUOUS_DATES, {}, "in the reader's call"),
    "native_times": (
        NATIVE.replace("sep", "dateformat = '%m/%d/%Y', sep"),
        "n;seen\n1;03/04/2026 10:00:00\n",
        {},
        "`timestamp_format`",
    ),
    "json_unsettled": (JSON, json.dumps({"day": "03-04-2026"}), {}, "`date_format = '%d-%m-%Y'`"),
    "thousands": (PLAIN, "n;m\n1.234;1,5\n", {}, "Add `decimal_separator = ','` or"),
    "native_folded": (NATIVE_AUTO, "n;m\n1;2\n3;4;5\n6\n", {}, "Error when sniffing"),
    "native_open_quote": (
        NATIVE_AUTO.replace("norm", "null_padding = true, norm"),
        'n;m\n1;"a\n2;b\n',
        {},
        "Line 2 of",
    ),
    "native_quote_in_title": (
        NATIVE.replace("sep", "skip = 1, sep"),
        '"A\nn;m\n1;2\n',
        {},
        "unpaired",
    ),
    "header_or_row": (NAMED, "a;b\nc;d\n", TEXTS, "`header = false`"),
    "too_few_columns": (NAMED, "n;m;k\n1;2;3\n", EXACT_TYPES, "has more values"),
    "ragged": (PLAIN, "n;m;k\n1;2\n3;4;5;6\n7;8;9;0\n", {}, "`null_padding = true`"),
}


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    project, nodes = ProjectBuilder(tmp_path_factory.mktemp("text")), []
    for name, (sql, text, types, _) in (ACCEPTED | REJECTED).items():
        write_templates(project, **{name: f"{SOURCE}    {sql}"})
        file = project.write_file(name, text.encode(errors="surrogateescape"))
        nodes.append(build_node(name, name, file=str(file), types=types))
    write_flow(project, nodes)
    return project, project.run(code=1)


@pytest.mark.parametrize("name", ACCEPTED)
def test_the_values_are_those_of_the_file(finished_run, name):
    project, result = finished_run
    expected = ACCEPTED[name][-1]
    assert f"flow.{name}" in result.computed, result.err
    assert project.read_rows(f"flow.{name}")[: len(expected)] == expected


@pytest.mark.parametrize("name", REJECTED)
def test_a_lossy_or_ambiguous_read_is_rejected(finished_run, name):
    _, result = finished_run
    matching_lines = [line for line in (result.out + result.err).splitlines() if f"/{name}" in line]
    assert f"flow.{name}" in result.get_nodes_with_status("FAILED")
    assert REJECTED[name][-1] in " ".join(matching_lines)


def test_numbers_read_as_text_and_skipped_lines_give_warnings(finished_run):
    assert "/native_titled starts on line 2" in finished_run[1].err
    assert "such as 1,5, and stays text" in finished_run[1].err
