"""Slice fingerprints: what a late row, an edit or a shrinking file recomputes."""

import random
from datetime import UTC, date, datetime, timedelta

import duckdb
import pytest

from seeknal_dagster.engine.context import slice_digests, slicer
from seeknal_dagster.engine.context.slices import build_slice_condition
from seeknal_dagster.graph.partitions import Partitions
from seeknal_dagster.storage.scratch import ScratchDirectory
from seeknal_dagster.storage.tables import write_table
from tests.over_time.pipelines import (
    DAILY,
    SUM_BY_DAY,
    add_daily_files,
    add_daily_totals,
    format_events,
    list_computed_days,
    read_by_day,
)

ROWS = [(day, day) for day in range(1, 11)]


@pytest.mark.parametrize("is_source_partitioned", [False, True])
def test_a_late_row_recomputes_its_own_partition(each_store, is_source_partitioned):
    project = each_store
    add_daily_totals(project, ROWS, **{"partitions": DAILY} if is_source_partitioned else {})
    project.run()
    assert project.read_rows("total") == [(55,)]

    project.write_file("data/events.csv", format_events((3, 100), *reversed(ROWS)))
    project.run()
    assert project.read_rows("total") == [(155,)]
    assert list_computed_days(project) == {"daily": [3]} | (
        {"events": [3]} if is_source_partitioned else {}
    )
    assert "3 up to date." in project.invoke_cli("plan").out


def test_an_edit_recomputes_every_partition_unless_only_the_latest_is_selected(project):
    add_daily_totals(project, ROWS)
    project.run()
    doubled = SUM_BY_DAY.replace("sum(n)", "sum(2 * n)")
    project.add_sql_node("daily", doubled, ["source.events"], partitions=DAILY)
    project.run("--latest")
    assert project.read_rows("total") == [(65,)]
    assert "its code changed (2026-01-01 to 2026-01-09)" in project.invoke_cli("plan").out
    project.run()
    assert project.read_rows("total") == [(110,)]
    assert "conflicts" in project.run("--latest", "--backfill", code=2).err


def test_an_input_is_scanned_once_per_change(project, monkeypatch):
    calls = []

    def count_calls(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args: calls.append(name) or function(*args))

    count_calls(slice_digests, "scan_slices")
    count_calls(slicer, "write_groups")
    add_daily_totals(project, ROWS)
    project.run()
    assert calls == ["scan_slices", "write_groups"]
    project.invoke_cli("plan")
    project.invoke_cli("env", "create", "trial")
    assert "Nothing to run" in project.run("--env", "trial").out
    assert len(calls) == 2


@pytest.mark.parametrize("is_source_partitioned", [False, True])
def test_days_that_left_the_file_are_retained_until_restated(each_store, is_source_partitioned):
    project = each_store
    add_daily_totals(project, ROWS[:3], **{"partitions": DAILY} if is_source_partitioned else {})
    project.run()
    project.write_file("data/events.csv", format_events((4, 4), (5, 5)))

    notice = "3 partitions are retained (2026-01-01, 2026-01-02, 2026-01-03)"
    assert notice in project.run("--backfill").err
    assert notice in project.invoke_cli("plan").out
    rerun = project.run()
    assert "Nothing to run" in rerun.out
    assert notice in rerun.err
    project.run("--full")
    assert read_by_day(project, "daily") == {day: day for day in range(1, 6)}

    project.run("--restate", "--end", "2026-01-02")
    assert read_by_day(project, "daily") == {3: 3, 4: 4, 5: 5}
    project.write_file("data/events.csv", format_events((3, 30), (4, 4), (5, 5)))
    assert "retained" not in project.run().err
    assert project.read_rows("total") == [(39,)]


def test_a_slice_that_never_had_rows_does_not_retain_a_partition(project):
    project.add_csv_source("events", format_events((1, 1)))
    project.add_csv_source("refunds", format_events((2, -1)))
    query = "SELECT day, sum(n) FROM (FROM input_0 UNION ALL FROM input_1) GROUP BY day"
    project.add_sql_node("net", query, ["source.events", "source.refunds"], partitions=DAILY)
    project.run()
    project.write_file("data/events.csv", format_events((1, 5)))
    project.run()
    assert read_by_day(project, "net") == {1: 5, 2: -1}


def test_lookback_freezes_older_partitions_but_not_missing_ones(project):
    project.add_csv_source("events", format_events(*ROWS))
    project.add_sql_node("daily", SUM_BY_DAY, ["source.events"], partitions=DAILY | {"lookback": 2})
    project.run()
    project.write_file("data/events.csv", format_events(*ROWS, (2, 100), (7, 100), (8, 100)))
    notice = "2 partitions are frozen (2026-01-02, 2026-01-07): its input data changed"
    assert notice in project.run("--backfill").err
    assert list_computed_days(project) == {"daily": [8]}
    assert notice in project.invoke_cli("plan").out
    project.run("--partition", "2026-01-02")
    project.run("--restate", "--start", "2026-01-07", "--end", "2026-01-07")
    assert sum(read_by_day(project, "daily").values()) == 355


def test_a_node_that_is_never_reused_takes_the_newest_and_incomplete_partitions(project):
    today, query = datetime.now(UTC).date(), "SELECT '{{ partition }}' AS day, uuid() AS id"
    partitions = {"type": "daily", "start": str(today - timedelta(2)), "end_offset": 1}
    project.add_sql_node("t", query, partitions=partitions)
    project.run()
    first_rows = project.read_rows("t")
    open_index = len(first_rows) - 1

    # The open window is no longer the newest, and was read before it closed.
    project.add_sql_node("t", query, partitions=partitions | {"end_offset": 2})
    assert "partitions are frozen" in project.run().err
    rows = project.read_rows("t")
    assert rows[:open_index] == first_rows[:open_index]
    assert rows[open_index] != first_rows[open_index]
    project.run("--start", rows[0][0], "--end", rows[0][0])
    assert project.read_rows("t")[0] != rows[0]


@pytest.mark.parametrize("is_source_partitioned", [False, True])
def test_rows_in_no_partition_are_counted(project, is_source_partitioned):
    add_daily_totals(project, ROWS, **{"partitions": DAILY} if is_source_partitioned else {})
    project.run()
    extra = "2025-12-30,1\n2025-12-31,1\n2026-02-01,1\n,1\n"
    project.write_file("data/events.csv", format_events(*ROWS) + extra)
    for output in (project.run().err, project.invoke_cli("plan").out):
        for count, cause in ((2, "before `start`"), (1, "after the newest partition"), (1, "NULL")):
            message = f"{count} rows of source.events are in no partition and are left out, "
            assert output.count(f"{message}because their day is {cause}.") == 1


def test_a_daily_file_with_rows_of_another_day_is_reported(project):
    table, partitions = "in/{{ partition }}.csv", DAILY | {"column": None}
    project.add_node("source", "files", source="csv", table=table, partitions=partitions)
    project.write_file("in/2026-01-02.csv", format_events((1, 1), (2, 2)))
    project.add_sql_node("daily", SUM_BY_DAY, ["source.files"], partitions=DAILY)
    assert "1 rows of source.files are left out of 2026-01-02" in project.run().err


@pytest.mark.parametrize("partition_type", ["hourly", "daily", "weekly", "monthly"])
@pytest.mark.parametrize("zone", ["UTC", "Europe/Oslo", "America/Santiago", "Asia/Kolkata"])
def test_one_scan_assigns_rows_as_each_partitions_filter_does(tmp_path, partition_type, zone):
    generator, session = random.Random(zone), duckdb.connect(config={"threads": 1})
    session.execute("SET TimeZone = 'UTC'")
    scratch = ScratchDirectory(tmp_path / "scratch")
    # Around the changes to and from daylight saving time in Oslo and Santiago.
    days = [date(2025, 3, 30), date(2025, 4, 5), date(2025, 9, 7), date(2025, 10, 26)]
    times = [
        datetime(day.year, day.month, day.day) + timedelta(minutes=30 * generator.randint(-8, 56))
        for day in days
        for _ in range(6)
    ]
    times += [datetime(2025, 3, 30, 2, 30), datetime(2025, 10, 26, 2, 30), datetime(2025, 9, 7)]
    scheme = Partitions(
        partition_type, datetime(2025, 2, 26), datetime(2026, 1, 1), zone, column="t"
    )
    values = ", ".join(f"({index}, TIMESTAMP '{time}')" for index, time in enumerate(times))
    for type_name in ("TIMESTAMP", "TIMESTAMPTZ", "DATE", "VARCHAR"):
        query = f"SELECT id, t::{type_name} AS t FROM (VALUES {values}) AS rows(id, t)"
        table = write_table(session, query, scratch.create_path())
        index = slice_digests.scan_slices(session, table, scheme)
        partitions, cutter = list(map(scheme.get_partition, index)), slicer.Slicer()
        assert sum(row_count for row_count, _ in index.values()) == len(times)
        for partition in partitions:
            condition = build_slice_condition(table, scheme, partition)
            expected = session.execute(f"SELECT id FROM ({table.sql}) WHERE {condition}").fetchall()
            sliced = cutter.read_slices(session, scratch, table, scheme, [partition], partitions)
            assert sorted(session.execute(f"SELECT id FROM ({sliced.sql})").fetchall()) == expected
            assert index[partition.key][0] == len(expected)
    scratch.close()


def test_a_slice_keeps_the_order_of_its_rows(project):
    rows = "SELECT DATE '2026-01-01' + (hash(i) % 10)::INT AS day, i FROM range(300000) AS r(i)"
    project.add_sql_node("rows", rows)
    query = "SELECT count(*) FROM (SELECT i < lag(i) OVER () AS is_back FROM input_0) WHERE is_back"
    project.add_sql_node("inversions", query, ["transform.rows"], partitions=DAILY)
    project.run()
    assert project.read_rows("inversions") == [(0,)] * 10


@pytest.mark.parametrize(
    "edge", [{"ref": "source.renamed"}, {"ref": "source.events", "window": [-1, 0]}]
)
def test_retained_days_survive_an_edit_of_the_input(project, edge):
    query = "SELECT DATE '{{ partition }}' AS day, sum(n) FROM input_0"
    project.add_csv_source("events", format_events((1, 1), (3, 3)))
    project.add_sql_node("daily", query, ["source.events"], partitions=DAILY)
    project.run("--end", "2026-01-03")
    for name in ("events", "renamed"):
        project.add_csv_source(name, format_events((3, 3)))
    project.add_sql_node("daily", query, [edge], partitions=DAILY)
    assert "1 partition is retained (2026-01-01)" in project.run("--end", "2026-01-03").err
    assert read_by_day(project, "daily")[1] == 1


def test_a_new_sparse_input_or_an_emptied_lookup_table_retains_nothing(project):
    add_daily_files(project, [1, 2])
    project.add_csv_source("blocked", "n\n2\n")
    query, inputs = "FROM input_0 WHERE n NOT IN (FROM input_1)", ["source.files", "source.blocked"]
    project.add_sql_node("t", query, inputs, partitions=DAILY)
    project.run()
    project.write_file("data/blocked.csv", "n\n")
    project.add_csv_source("refunds", format_events((2, -1)))
    query = f"SELECT day, sum(n) * 10 FROM (({query}) UNION ALL FROM input_2) GROUP BY day"
    project.add_sql_node("t", query, [*inputs, "source.refunds"], partitions=DAILY)
    project.run()
    assert read_by_day(project, "t") == {1: 10, 2: 10}


def test_a_renamed_column_reaches_empty_partitions_and_empty_windows(project):
    project.add_csv_source("events", format_events((1, 1)), partitions=DAILY)
    inputs = [{"ref": "source.events", "window": [-1, -1]}]
    project.add_sql_node("shifted", "SELECT * EXCLUDE day FROM input_0", inputs, partitions=DAILY)
    project.run("--end", "2026-01-03")
    project.write_file("data/events.csv", "day,m\n2026-01-01,1\n")
    project.run("--end", "2026-01-03")
    assert list(project.read_types("events")) == ["day", "m"]
    assert list(project.read_types("shifted")) == ["m"]


def test_rows_of_a_static_input_in_no_day_are_counted(project):
    regions = {"type": "static", "values": ["a", "b"], "column": "region"}
    project.add_csv_source(
        "events", "region,day,n\na,,1\nb,,1\nb,2026-01-10,1\n", partitions=regions
    )
    project.add_sql_node("daily", SUM_BY_DAY, ["source.events"], partitions=DAILY)
    assert "2 rows of source.events are in no partition" in project.run("--latest").err
