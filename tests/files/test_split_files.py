"""A table does not depend on how its rows are split into files, or on links to those files."""

import io
import json
import random

import duckdb
import pytest
import xlsxwriter

from seeknal_dagster.common.errors import NodeError

JSON_VALUES = {
    "integer": [1, -20, None],
    "number": [1, 2.5, None],
    "mixed": ["Harbour", 1984, 1.5, True, None],
    "day": ["2026-01-05", "2026-01-06 10:30:00", None],
    "note": ["2026-01-05", "soon", None],
    "wide": [7, 12345678901234567890123, None],
    "tags": [[], ["a"], [1], None],
    "nested": [{}, {"n": 1, "s": None}, {"n": 0.5, "s": "x"}, None],
    "empty": [None],
}


def split_rows(rows, generator):
    """Up to five consecutive slices, some of them empty."""
    split_points = sorted(generator.choices(range(len(rows) + 1), k=4))
    return [
        rows[start:end]
        for start, end in zip([0, *split_points], [*split_points, len(rows)], strict=True)
    ]


def assert_same_table(actual, expected):
    assert (list(actual.types.items()), actual.rows) == (
        list(expected.types.items()),
        expected.rows,
    )


def write_parquet(project, name, query):
    duckdb.connect().execute(
        f"COPY ({query}) TO '{project.write_file(name, b'')}' (FORMAT parquet)"
    )


@pytest.mark.parametrize("seed", range(8))
def test_json_split_at_random_equals_one_file(project, read_source, seed):
    generator = random.Random(seed)
    records = [
        {key: generator.choice(values) for key, values in JSON_VALUES.items()} for _ in range(6)
    ]
    for index, part in enumerate(split_rows(records, generator)):
        texts = [json.dumps(part, indent=1), "\n".join(map(json.dumps, part))]
        project.write_file(f"parts/{index}.json", generator.choice(texts).encode())
    expected = read_source(json.dumps(records), "whole.json", "json")
    assert_same_table(read_source(None, "parts", "json"), expected)


@pytest.mark.parametrize("seed", range(3))
def test_sheets_split_at_random_equal_one_sheet(project, read_source, seed):
    def write_workbook(name, rows):
        content = io.BytesIO()
        with xlsxwriter.Workbook(content) as workbook:
            sheet = workbook.add_worksheet()
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
        project.write_file(name, content.getvalue())

    header = ["name", "amount", "version", "count"]
    rows = [["a", None, 1.1, "3"], ["b", 9, "1.10", 4], ["c", 0.5, 2, None], ["d", 100, None, 5]]
    write_workbook("whole.xlsx", [header, *rows])
    for index, part in enumerate(split_rows(rows, random.Random(seed))):
        write_workbook(f"parts/{index}.xlsx", [header, *part])
    write_workbook("parts/00.xlsx", [])
    project.write_file("parts/01.xlsx", b"")
    assert_same_table(read_source(None, "parts", "excel"), read_source(None, "whole.xlsx", "excel"))


@pytest.mark.parametrize(
    ("preamble", "rows"),
    [
        ("Sales\nname,amount\n", ["a,\n", "b,9\nc,100\n"]),
        ("id,2024\n", ["x,\n", "7,12\n"]),
        ("", ["a,n/a\n", "b,9\nc,100\n"]),
    ],
)
def test_csv_files_with_too_few_rows_follow_the_others(project, read_source, preamble, rows):
    for index, text in enumerate(
        [preamble, "", preamble + rows[0], "\n" * 99, preamble + rows[1], ",\n"]
    ):
        project.write_file(f"parts/{index}.csv", text.encode())
    params = {"skip": preamble.count("\n") - 1, "header": True} if preamble else {"header": False}
    expected = read_source(preamble + "".join(rows), **params)
    assert_same_table(read_source(None, "parts"), expected)


def test_a_file_without_the_shared_header_is_rejected(project, read_source):
    project.write_file("parts/0.csv", "name,amount\na,1\n")
    project.write_file("parts/1.csv", "b,2\n")
    with pytest.raises(NodeError, match=r"parts/1\.csv none"):
        read_source(None, "parts")


def test_parquet_columns_with_no_values_have_no_type(project, read_source):
    write_parquet(project, "parts/0.parquet", "SELECT 'x' AS id, 'x' AS amount WHERE false")
    write_parquet(project, "parts/1.parquet", "SELECT 1 AS id, 9 AS amount")
    write_parquet(project, "parts/2.parquet", "SELECT 2 AS id, NULL::DATE AS amount")
    write_parquet(project, "parts/3.parquet", "SELECT 3 AS id, 100 AS amount")
    project.write_file("parts/4.parquet", b"")
    result = read_source(None, "parts", "parquet")
    assert result.types == {"id": "INTEGER", "amount": "INTEGER"}
    assert result.rows == [(1, 9), (2, None), (3, 100)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("9007199254740993 AS v", "0.5::DOUBLE AS V"),
        ("{n: [9007199254740993]} AS v", "{n: [0.5::DOUBLE]} AS v"),
        ("true AS v", "2 AS v"),
        ("TIMESTAMP '2026-01-05 10:00' AS v", "TIMESTAMPTZ '2026-01-05 10:00Z' AS v"),
        ("DATE '2026-01-05' AS v", "2 AS v"),
    ],
)
def test_parquet_types_that_would_change_a_value_are_rejected(project, read_source, first, second):
    write_parquet(project, "parts/0.parquet", f"SELECT {first}")
    write_parquet(project, "parts/1.parquet", f"SELECT {second}")
    with pytest.raises(NodeError, match="one schema"):
        read_source(None, "parts", "parquet")
    assert len(read_source(None, "parts", "parquet", types={"v": "text"}).rows) == 2


def test_parquet_types_widen_without_loss(project, read_source):
    write_parquet(project, "parts/0.parquet", "SELECT 16777217 AS v, {a: 1} AS s")
    write_parquet(project, "parts/1.parquet", "SELECT 0.5::FLOAT AS v, {a: 2, b: 'x'} AS s")
    assert read_source(None, "parts", "parquet").rows == [
        (16777217, {"a": 1, "b": None}),
        (0.5, {"a": 2, "b": "x"}),
    ]


@pytest.mark.parametrize("table", ["data", "data/*/*.csv", "data/**/*.csv"])
def test_a_linked_file_is_read_once(project, read_source, table):
    project.write_file("data/v1/a.csv", "n\n1\n")
    project.write_file("elsewhere/b.csv", "n\n2\n")
    links = {"latest": "v1", "v1/copy.csv": "a.csv", "v2": "../elsewhere", "v3": "../elsewhere"}
    for name, target in links.items():
        (project.root / "data" / name).symlink_to(target)
    assert read_source(None, table, filename=True).rows == [
        (1, "data/v1/a.csv"),
        (2, "data/v2/b.csv"),
    ]


def test_a_link_cycle_adds_no_rows(project, read_source):
    project.write_file("data/v1/a.csv", "n\n1\n")
    (project.root / "data/v1/parent").symlink_to("..")
    (project.root / "data/itself").symlink_to("itself")
    assert read_source(None, "data").rows == read_source(None, "data/**/*.csv").rows == [(1,)]
