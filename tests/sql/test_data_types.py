import duckdb
import pytest

from seeknal_dagster.sql.data_types import parse_type


@pytest.mark.parametrize(
    ("declaration", "expected_names"),
    [
        ("NUMERIC(9, 2)[3][]", ["LIST", "LIST", "DECIMAL"]),
        ("MAP(TIMESTAMPTZ, TEXT)", ["MAP", "TIMESTAMP WITH TIME ZONE", "VARCHAR"]),
        ("UNION(a INT, b TIMETZ)", ["UNION", "INTEGER", "TIME WITH TIME ZONE"]),
        ('STRUCT("HUGEINT" INT, "a"", (b" DATE[])', ["STRUCT", "INTEGER", "LIST", "DATE"]),
        ("STRUCT(e ENUM('a, DOUBLE', 'it''s)'), f REAL)", ["STRUCT", "ENUM", "FLOAT"]),
    ],
)
def test_the_types_that_duckdb_describes_are_parsed(declaration, expected_names):
    ((_, text, *_),) = duckdb.execute(f"DESCRIBE SELECT NULL::{declaration}").fetchall()
    data_type = parse_type(text)
    assert [nested.name for nested in data_type.iter_types()] == expected_names
    assert str(data_type) == text


def test_predicates_do_not_match_the_elements_of_a_list():
    assert parse_type("DECIMAL(9,2)").decimal_size == (9, 2)
    assert not parse_type("DECIMAL(9,2)[]").is_number
    assert parse_type("DECIMAL(9,2)[]").contains_type(lambda nested: nested.is_number)


def test_mapping_changes_types_and_not_field_names():
    data_type = parse_type("STRUCT(HUGEINT HUGEINT[2], b DATE)")
    mapped = data_type.map_leaves(lambda leaf: "VARCHAR" if leaf.is_huge_integer else leaf)
    assert str(mapped) == "STRUCT(HUGEINT VARCHAR[2], b DATE)"
