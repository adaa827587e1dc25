"""Ranges in which some partitions emit an output and others do not."""

import dagster as dg

from tests.over_time.pipelines import get_partition_statuses

DAYS = {"type": "daily", "start": "2026-01-01", "end": "2026-01-04"}
FAILS_ONCE = "SELECT CASE WHEN day = '2026-01-02' THEN error('no') ELSE day END AS day FROM "


def get_materialized_days(project, *key):
    """Return the day of each partition of `key` that the newest run materialized."""
    with project.open_instance() as instance:
        event_type = dg.DagsterEventType.ASSET_MATERIALIZATION
        entries = instance.all_logs(instance.get_runs(limit=1)[0].run_id, of_type=event_type)
    events = [entry.dagster_event for entry in entries]
    return sorted(int(e.partition[-2:]) for e in events if e.asset_key == dg.AssetKey(key))


def test_each_partition_reaches_the_consumers_of_the_emitted_port(project):
    project.add_sql_node("days", "SELECT '{{ partition }}' AS day", partitions=DAYS)
    script = {"language": "sql", "script": FAILS_ONCE + "rows"}
    project.add_node("script", "picky", ["transform.days"], **script, partitions=DAYS)
    project.add_sql_node("reader", "FROM input_0", ["script.picky"], partitions=DAYS)
    project.add_sql_node("last", "FROM input_0", ["transform.reader"], partitions=DAYS)
    project.add_sql_node(
        "handler", "SELECT reason FROM input_0", ["script.picky:error"], partitions=DAYS
    )
    project.run("--backfill")
    assert project.read_rows("last") == [("2026-01-01",), ("2026-01-03",)]
    assert project.read_rows("handler") == [("exception",)]
    assert get_materialized_days(project, "script", "picky") == [1, 3]
    assert get_materialized_days(project, "transform", "last") == [1, 3]
    assert get_materialized_days(project, "transform", "handler") == [2]


def test_a_failure_does_not_mark_the_unchanged_partitions_before_it(project):
    project.add_sql_node("days", FAILS_ONCE + "(SELECT '{{ partition }}' AS day)", partitions=DAYS)
    project.run("--partition", "2026-01-01")
    project.run("--backfill", code=1)
    assert get_materialized_days(project, "transform", "days") == [3]
    assert get_partition_statuses(project, "transform.days") == {
        1: "MATERIALIZED",
        2: "FAILED",
        3: "MATERIALIZED",
    }


def test_a_skipped_node_skips_descendants_with_other_partitions(project):
    project.add_node("script", "picky", language="sql", script="SELECT error('no')")
    project.add_sql_node("handler", "FROM input_0", ["script.picky:error"])
    project.add_sql_node("reader", "FROM input_0", ["script.picky"])
    project.add_sql_node("early", "SELECT 1", partitions=DAYS)
    regions = {"type": "static", "values": ["north"]}
    project.add_sql_node(
        "late", "FROM input_0", ["transform.reader", "transform.early"], partitions=regions
    )
    assert project.run().get_nodes_with_status("SKIPPED") == {"transform.reader", "transform.late"}
