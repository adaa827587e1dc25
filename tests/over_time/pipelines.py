"""A small daily pipeline, and what Dagster recorded of its runs."""

import dagster as dg

from seeknal_dagster import load_definitions

DAILY = {"type": "daily", "start": "2026-01-01", "end": "2026-01-11", "column": "day"}
SUM_BY_DAY = "SELECT day, sum(n)::BIGINT AS n FROM input_0 GROUP BY day"


def format_day(day):
    return f"2026-01-{day:02}"


def format_events(*rows):
    """Return a CSV file with a row for each pair of a day of January and a number."""
    return "day,n\n" + "".join(f"{format_day(day)},{n}\n" for day, n in rows)


def add_daily_totals(project, rows, **source_keys):
    project.add_csv_source("events", format_events(*rows), **source_keys)
    project.add_sql_node("daily", SUM_BY_DAY, ["source.events"], partitions=DAILY)
    project.add_sql_node("total", "SELECT sum(n) FROM input_0", ["transform.daily"])


def add_daily_files(project, days, **partition_keys):
    table, partitions = "in/{{ partition }}.csv", DAILY | partition_keys
    project.add_node("source", "files", source="csv", table=table, partitions=partitions)
    for day in days:
        project.write_file(f"in/{format_day(day)}.csv", format_events((day, day)))


def read_by_day(project, name):
    """Return the second column of a table, by the day of January in its first."""
    return {day.day: value for day, value, *_ in project.read_rows(name) or ()}


def list_materializations(project):
    """Return the materializations of the latest run."""
    with project.open_instance() as instance:
        (run,) = instance.get_runs(limit=1)
        entries = instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
    return [entry.asset_materialization for entry in entries]


def list_computed_days(project):
    """Return, by node name, the days of January that the latest run materialized."""
    days = {}
    for event in list_materializations(project):
        if event.partition:
            days.setdefault(event.asset_key.path[-1], []).append(int(event.partition[8:10]))
    return days


def get_partition_statuses(project, node_id):
    """Return the status that Dagster's asset page shows, by day of January."""
    key = dg.AssetKey(node_id.split("."))
    definition = load_definitions(project.root).resolve_asset_graph().get(key).partitions_def
    with project.open_instance() as instance:
        statuses = instance.get_status_by_partition(
            key, definition.get_partition_keys(), definition
        )
    return {int(key[8:10]): status.value for key, status in statuses.items() if status}
