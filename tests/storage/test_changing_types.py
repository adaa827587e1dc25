from decimal import Decimal

import duckdb
import pytest

COARSE, FINE = "1.5::DECIMAL(38,1)", "1.255::DECIMAL(38,3)"


def accumulate_values(project, mode, *values, code=0):
    for number, value in enumerate(values):
        keys = {"keys": ["id"]} if mode == "merge" else {}
        project.add_sql_node("log", f"SELECT {number} AS id, {value} AS v", mode=mode, **keys)
        result = project.run(code=code if number else 0)
    return result


@pytest.mark.parametrize("mode", ["append", "merge"])
def test_wide_decimals_keep_their_scale(each_store, mode):
    accumulate_values(each_store, mode, COARSE, FINE)
    expected = [(0, Decimal("1.5")), (1, Decimal("1.255"))]
    assert each_store.read_rows("log") == expected
    for file in each_store.root.rglob("tables.duckdb"):
        with duckdb.connect(file, read_only=True) as database:
            assert database.sql("FROM transform_log").fetchall() == expected


def test_an_integer_is_not_rounded_to_a_float(project):
    accumulate_values(project, "append", "16777217", "0.5::FLOAT")
    assert project.query_output("log", "SELECT v FROM t") == [(16777217,), (0.5,)]


@pytest.mark.parametrize(
    ("mode", "first", "second", "expected_value"),
    [
        ("append", "9007199254740993", "0.5::DOUBLE", "9007199254740993"),
        ("merge", "[9007199254740993]", "[0.5::DOUBLE]", "9007199254740993"),
    ],
)
def test_a_value_that_would_change_fails_the_write(project, mode, first, second, expected_value):
    assert (
        f"cannot hold {expected_value}"
        in accumulate_values(project, mode, first, second, code=1).err
    )
    assert len(project.read_rows("log")) == 1


def test_parquet_files_of_two_types_are_not_rounded(project):
    project.add_node("source", "parts", source="parquet", table="*.parquet")
    for name, value in {"a": "9007199254740993", "b": "0.5::DOUBLE"}.items():
        duckdb.sql(f"SELECT {value} AS v").write_parquet(str(project.root / f"{name}.parquet"))
    assert "cannot hold 9007199254740993" in project.run(code=1).err
