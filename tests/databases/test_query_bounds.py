"""The bounds derived from an Iceberg source's query never exclude a row that it selects."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from seeknal_dagster.connectors.base.bounds import Bound
from seeknal_dagster.engine.sources.query_bounds import find_bounds

DAY = datetime(2026, 1, 2, tzinfo=UTC)
MIN_ID = Bound("id", ">=", Decimal(2))


@pytest.mark.parametrize(
    ("clauses", "expected"),
    [
        ("WHERE id > 2 AND id < 9", [MIN_ID, Bound("id", "<", Decimal(9))]),
        ("AS x WHERE x.id = 2 AND other.id = 3 ORDER BY a OR b", [MIN_ID]),
        ("WHERE (t.id >= 2 AND (a OR b)) AND id <= 9 AND id <> 3", [MIN_ID]),
        ("WHERE Name = 'it''s' AND name > 'a'", [Bound("Name", "=", "it's")]),
        ("WHERE \"a b\" < DATE '2026-01-02'", [Bound("a b", "<", DAY)]),
        ("WHERE day = '2026-01-02'::DATE", [Bound("day", ">=", DAY)]),
        ("WHERE day > CAST('2026-01-02' AS DATE)", [Bound("day", ">=", DAY)]),
        ("WHERE a BETWEEN 1 AND id = 5 AND id > 2", [MIN_ID]),
        ("WHERE CASE WHEN a AND id = 5 AND b THEN c OR d END AND id > 2", [MIN_ID]),
        ("WHERE id > 2.5 AND id > 2 - 1 AND NOT id > 2 AND id = \"2\" AND id = E'\\n'", []),
        ("WHERE id > 2 AND a OR b", []),
        ("WHERE id > 2 AND s.order OR b", []),
        ("WHERE (SELECT true WHERE a AND id > 2)", []),
        ("WHERE id > 2 USING SAMPLE 5", []),
        ("TABLESAMPLE 5 WHERE id > 2", []),
        ("AS x(a, id) WHERE id > 2", []),
        ("JOIN lake.shop.u ON true WHERE id > 2", []),
        ("WHERE id > 2 AND a = (SELECT min(a) FROM lake.shop.t)", []),
        ("GROUP BY id HAVING id > 2", []),
    ],
)
def test_only_conjuncts_that_compare_a_column_with_a_constant_give_bounds(clauses, expected):
    assert find_bounds(f"SELECT * FROM lake.shop.t {clauses}") == expected


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM (SELECT id + 5 AS id FROM lake.shop.t) WHERE id > 2",
        "WITH x AS (SELECT id + 5 AS id FROM lake.shop.t) SELECT * FROM x WHERE id > 2",
        "SELECT * FROM (SELECT 3 AS id), lake.shop.t WHERE id > 2",
    ],
)
def test_a_filter_on_a_derived_table_gives_no_bounds(query):
    assert find_bounds(query) == []
