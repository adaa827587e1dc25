"""A column that a Python node does not touch keeps its values and its type, in every format."""

import random

import pytest

from seeknal_dagster.engine.workers.table_transfer import describe_table, import_result_table
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.runtime.frames import FrameReader
from seeknal_dagster.runtime.results import write_result
from seeknal_dagster.sql.text import format_literal
from seeknal_dagster.storage.warehouse import Warehouse

FORMATS = ["pandas", "nullable", "polars", "arrow", "duckdb"]
INFINITIES = ["infinity", "-infinity"]
VALUES_BY_TYPE = {
    "BOOLEAN": ["true", "false"],
    "TINYINT": ["-128", "127"],
    "UINTEGER": ["0", "4294967295"],
    "BIGINT": ["1", "9007199254740992", "9007199254740993", "-9223372036854775808"],
    "UBIGINT": ["1", "18446744073709551615"],
    "HUGEINT": ["3", "12345678901234567890123", str(2**127 - 1)],
    "UHUGEINT": ["3", str(2**128 - 1)],
    "BIGNUM": ["-1", str(10**50)],
    "FLOAT": ["0.1", "nan", *INFINITIES],
    "DOUBLE": ["0.1", "2", "nan", *INFINITIES],
    "DECIMAL(4,1)": ["0", "-999.9"],
    "DECIMAL(38,10)": ["1", "9999999999999999999999999999.9999999999"],
    "VARCHAR": ["", "007", "Zoë", "NULL"],
    "BLOB": ["", r"\x00\xFF"],
    "BIT": ["0", "0010"],
    "JSON": ['{"b":  1, "a": [1.0]}', "null", '"text"'],
    "UUID": ["00000000-0000-4000-8000-000000000001", "ffffffff-ffff-ffff-ffff-ffffffffffff"],
    "ENUM('low', 'it''s high', 'unused')": ["low", "it's high"],
    "DATE": ["2026-01-05", "9999-12-31", "0001-01-01", "0044-03-15 (BC)", *INFINITIES],
    "TIME": ["00:00:00", "10:00:00.5", "24:00:00"],
    "TIME_NS": ["10:00:00", "10:00:00.123456789"],
    "TIMETZ": ["10:00:00+07", "00:00:00.5-03:30"],
    "TIMESTAMP": ["2026-01-05", "1500-01-02 03:04:05.678901", "20000-01-01", *INFINITIES],
    "TIMESTAMP_S": ["2026-01-05 15:30:01", *INFINITIES],
    "TIMESTAMP_MS": ["2026-01-05 15:30:01.002", *INFINITIES],
    "TIMESTAMP_NS": ["2026-01-05", "2026-01-05 15:30:01.123456789", *INFINITIES],
    "TIMESTAMPTZ": ["2026-01-05 23:30:00+07", *INFINITIES],
    "INTERVAL": ["2 days", "5 hours", "-1 day 00:00:00.000001", "14 months"],
    "UNION(number INTEGER, word VARCHAR)": ["a", "b"],
}


def generate_type(generator, depth):
    """Return a type, and a function that gives SQL for a random value of it."""
    shape = generator.choice(
        ["leaf", "leaf", "list", "array", "struct", "map"] if depth else ["leaf"]
    )
    if shape == "leaf":
        data_type = generator.choice(list(VALUES_BY_TYPE))
        texts = generator.sample(VALUES_BY_TYPE[data_type], 2)
    else:
        (first_type, first), (second_type, second) = (
            generate_type(generator, depth - 1) for _ in range(2)
        )
        data_type = {
            "list": f"{first_type}[]",
            "array": f"{first_type}[2]",
            "struct": f'STRUCT(z {first_type}, "a b" {second_type})',
            "map": f"MAP(VARCHAR, {first_type})",
        }[shape]
    null_ratio = generator.choice([0, 0, 0.3, 0.3, 0.9])

    def generate_value():
        if generator.random() < null_ratio:
            value = "NULL"
        elif shape == "leaf":
            value = format_literal(generator.choice(texts))
        elif shape == "struct":
            value = f"{{z: {first()}, 'a b': {second()}}}"
        else:
            items = [first() for _ in range(2 if shape == "array" else generator.randrange(3))]
            value = f"[{', '.join(items)}]"
            value = (
                f"map({format_literal(['k', 'j'][: len(items)])}, {value})"
                if shape == "map"
                else value
            )
        return f"CAST({value} AS {data_type})"

    return data_type, generate_value


@pytest.fixture
def warehouse(project):
    with Warehouse(load_project(project.root)) as warehouse:
        yield warehouse


def pass_through(warehouse, table, frame_format, row_numbers):
    """Do what a node does that returns the rows of its input at `row_numbers`."""
    reader, source = FrameReader(), describe_table(warehouse, table)
    if frame_format == "duckdb":
        order = f"list_position({row_numbers}::INTEGER[], n)"
        result = warehouse.open_cursor().sql(
            f"FROM ({table.sql}) WHERE {order} > 0 ORDER BY {order}"
        )
    elif frame_format == "polars":
        result = (
            reader.read_polars(source)[row_numbers]
            if row_numbers
            else reader.read_polars(source).head(0)
        )
    elif frame_format == "arrow":
        result = (
            reader.read_arrow(source).take(row_numbers)
            if row_numbers
            else reader.read_arrow(source)[:0]
        )
    elif frame_format == "nullable":
        result = reader.read_pandas(source, "numpy_nullable").iloc[row_numbers]
    else:
        result = reader.read_pandas(source).iloc[row_numbers]
    return import_result_table(
        warehouse, write_result(result, str(warehouse.scratch.create_path()), reader)
    )


def assert_round_trip(warehouse, query, frame_format, row_numbers):
    def fetch_texts(table):
        return (
            warehouse.open_cursor().sql(f"SELECT COLUMNS(*)::VARCHAR FROM ({table.sql})").fetchall()
        )

    table = warehouse.write_table(query)
    result = pass_through(warehouse, table, frame_format, row_numbers)
    assert result.columns == table.columns, frame_format
    rows = fetch_texts(table)
    for actual, number in zip(fetch_texts(result), row_numbers, strict=True):
        expected = dict(zip(table.columns, rows[number], strict=True))
        assert dict(zip(table.columns, actual, strict=True)) == expected, frame_format


@pytest.mark.parametrize("seed", range(8))
def test_row_selection_preserves_random_tables(warehouse, seed):
    generator = random.Random(seed)
    columns = [generate_type(generator, depth=3)[1] for _ in range(8)]
    query = " UNION ALL ".join(
        f"SELECT {number} AS n, "
        + ", ".join(f"{generate()} AS c{index}" for index, generate in enumerate(columns))
        for number in range(4)
    )
    for frame_format in FORMATS:
        row_numbers = generator.sample(range(4), generator.choice([0, 1, 3, 4, 4]))
        assert_round_trip(warehouse, query, frame_format, row_numbers)


@pytest.mark.parametrize("frame_format", FORMATS)
def test_boundary_values_of_every_type_round_trip(warehouse, frame_format):
    # Parquet cannot hold a struct with no fields, and gives a geometry a reference system.
    query = """
        SELECT (row_number() OVER () - 1)::INTEGER AS n,
            * EXCLUDE (empty_struct, large_enum, geometry),
            CASE WHEN bool THEN DATE '2026-01-05'::VARIANT WHEN NOT bool THEN [1.5]::VARIANT END v
        FROM test_all_types()
    """
    assert_round_trip(warehouse, query, frame_format, [2, 0, 1])


def test_identity_nodes_change_nothing(project):
    query = """
        SELECT {t: '2026-01-05 15:30:01.123456789'::TIMESTAMP_NS} AS record,
            ['2026-01-05 23:30:00+07'::TIMESTAMPTZ] AS instants, 'b'::ENUM('a', 'b') AS grade,
            'infinity'::DATE AS until, '{"a": 1}'::JSON AS document, INTERVAL 2 DAYS AS duration,
            unnest(['nan'::DOUBLE, NULL]) AS ratio
    """
    project.add_sql_node("original", query)
    formats = ["pandas", "polars", "arrow", "duckdb"]
    for name in formats:
        project.add_python_node(f"via_{name}", f"return ctx.ref('transform.original', '{name}')")
    project.run()
    texts = "SELECT COLUMNS(*)::VARCHAR FROM t"
    for name in formats:
        assert project.read_types(f"via_{name}") == project.read_types("original")
        assert project.query_output(f"via_{name}", texts) == project.query_output("original", texts)
