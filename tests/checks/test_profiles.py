import json

import pytest

ROWS = """
    SELECT *, 'x'::BLOB AS raw, [n] AS listed, NULL::INT AS blank, 'nan'::DOUBLE AS odd
    FROM (VALUES
        (1, 'van', DATE '2020-01-01'), (2, 'van', NULL), (6, 'it''s', DATE '2020-01-03'),
        (NULL, 'van', NULL), (NULL, NULL, NULL)
    ) t(n, "the kind", day)
"""


def read_metrics(project, name):
    actual = {}
    for column, metric, value, detail in project.read_rows(f"profile.{name}"):
        actual.setdefault(column, {})[metric] = json.loads(detail) if detail else value
    return actual


def test_a_profile_has_the_metrics_of_each_type(project):
    project.add_sql_node("rows", ROWS)
    project.add_sql_node("none", "FROM input_0 LIMIT 0", ["transform.rows"])
    project.add_node("profile", "all", ["transform.rows"])
    project.add_node("profile", "none", ["transform.none"])
    block = {"columns": ["The Kind", "gone"], "params": {"max_top_values": 1}}
    project.add_node("profile", "some", ["transform.rows"], profile=block)
    result = project.run()

    actual = read_metrics(project, "all")
    names = ["column_name", "metric", "value", "detail"]
    assert project.read_types("profile.all") == dict.fromkeys(names, "VARCHAR")
    assert actual["_table_"] == {"row_count": "5"}
    assert float(actual["n"].pop("stddev")) == pytest.approx(7**0.5)
    assert actual["n"] == {
        "null_count": "2",
        "null_percent": "40.0",
        "distinct_count": "3",
        "min": "1",
        "max": "6",
        "avg": "3.0",
        "sum": "9.0",
        "p25": "1",
        "p50": "2",
        "p75": "5",
    }
    van = {"value": "van", "count": 3, "percent": 75.0}
    assert actual["the kind"]["top_values"] == [van, {"value": "it's", "count": 1, "percent": 25.0}]
    assert actual["day"]["max"] == "2020-01-03"
    assert float(actual["day"]["freshness_hours"]) > 5 * 365 * 24
    assert actual["raw"] == {"null_count": "0", "null_percent": "0.0"}
    assert actual["listed"]["distinct_count"] == "4"
    assert (actual["blank"]["null_count"], actual["blank"]["avg"]) == ("5", None)
    assert actual["odd"]["stddev"] == "nan"

    assert read_metrics(project, "none")["n"]["null_count"] == "0"
    assert list(read_metrics(project, "some")) == ["_table_", "the kind"]
    assert read_metrics(project, "some")["the kind"]["top_values"] == [van]
    assert "No column 'gone'" in result.out + result.err
    # Only those with a freshness_hours can change by themselves.
    assert project.run().computed == {"profile.all", "profile.none"}


def test_every_column_of_a_wide_table_is_profiled(project):
    project.add_sql_node(
        "wide", "SELECT " + ", ".join(f"{number} AS c{number}" for number in range(130))
    )
    project.add_node("profile", "wide", ["transform.wide"])
    project.run()
    actual = project.query_output(
        "profile.wide", "SELECT column_name, value FROM t WHERE metric = 'max'"
    )
    assert actual == [(f"c{number}", str(number)) for number in range(130)]


def test_numbers_too_large_to_sum_or_square_are_profiled(project):
    rows = f"FROM (VALUES (1.7e308, {2**127 - 1}), (0, {2**127 - 1})) t(a, b)"
    project.add_sql_node("vast", rows)
    project.add_node("profile", "vast", ["transform.vast"])
    project.run()
    actual = read_metrics(project, "vast")
    assert (float(actual["a"]["avg"]), actual["a"]["stddev"]) == (8.5e307, "inf")
    assert (float(actual["b"]["sum"]), actual["b"]["max"]) == (2.0**128, str(2**127 - 1))
