import pytest

from seeknal_dagster.sql.table_references import find_tables


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("duckdb", "FROM Lake.sales.\"a.b\", range(3), 'c.csv'", [("Lake", "sales", "a.b")]),
        ("postgresql", "WITH w AS (TABLE a) SELECT 1 FROM w, ONLY s.w", [("a",), ("s", "w")]),
        ("mysql", "SELECT 'it\\'s' FROM `s`.`a``b` # FROM c", [("s", "a`b")]),
        ("mysql", 'SELECT ") FROM c" FROM a STRAIGHT_JOIN 2026_b', [("a",), ("2026_b",)]),
        ("sqlite", 'SELECT 1 FROM [a b], `c` JOIN "d"', [("a b",), ("c",), ("d",)]),
    ],
)
def test_tables_are_found_in_each_dialect(dialect, sql, expected):
    assert find_tables(sql, dialect) == expected
