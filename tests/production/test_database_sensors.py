"""A sensor detects every insert that the watermarked read would load."""

import dagster as dg
import pytest

from tests.production.tick_evaluator import TickEvaluator

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("server_name", "column_type", "stored", "inserted", "lookback"),
    [
        ("postgres", "timestamptz", ["2026-01-01 10:00", "2099-01-01"], "2026-01-01 11:00", None),
        ("postgres", "timestamp", ["2026-01-01 10:00", "infinity"], "2026-01-01 09:30", None),
        ("postgres", "bigint", ["5000"], "4500", None),
        ("postgres", "text", ["z"], "a", None),
        ("mariadb", "datetime", ["2026-01-01 10:00", "2099-01-01"], "2026-01-01 09:30", None),
        ("mariadb", "date", ["2026-01-02", "2099-01-01"], "2026-01-01", None),
        ("mariadb", "timestamp null", ["2026-01-05 10:00"], "2026-01-03 10:00", "3d"),
    ],
)
def test_an_insert_below_the_largest_value_starts_a_run(
    project, request, server_name, column_type, stored, inserted, lookback
):
    server = request.getfixturevalue(server_name)
    values = ", ".join(f"('{value}')" for value in stored)
    server.execute(f"CREATE TABLE events (t {column_type})", f"INSERT INTO events VALUES {values}")
    keys = {"table": "events", "params": server.settings, "freshness": {"time_column": "t"}}
    if lookback:
        keys["freshness"]["lookback"] = lookback
    project.add_node("source", "events", source=server.settings["type"], **keys)
    project.configure(sensors={"new": {"watch": "events"}})
    with dg.DagsterInstance.ephemeral() as instance:
        evaluator = TickEvaluator(project, instance)
        assert evaluator.run_sensor("new", 3) == [{"events"}]
        server.execute(f"INSERT INTO events VALUES ('{inserted}')")
        assert evaluator.run_sensor("new", 3) == [{"events"}]
    assert project.query_output("events", "SELECT count(*) FROM t") == [(len(stored) + 1,)]
