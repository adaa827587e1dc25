from datetime import UTC, datetime

from seeknal_dagster.engine.context.clock import FixedClock
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage.warehouse import Warehouse


def test_freshness_hours_are_measured_from_the_injected_clock(project):
    project.add_sql_node("events", "SELECT TIMESTAMP '2020-02-28 06:00' AS created_at")
    project.add_node("profile", "statistics", ["transform.events"])
    loaded = load_project(project.root)
    with Engine(Warehouse(loaded), FixedClock(datetime(2020, 2, 29, 12, tzinfo=UTC))) as engine:
        for node_id in ("transform.events", "profile.statistics"):
            engine.run_node(loaded.graph.nodes[node_id], RunOptions())
    query = "SELECT value FROM t WHERE metric = 'freshness_hours'"
    assert project.query_output("profile.statistics", query) == [("30.0",)]
