import os
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import dagster as dg
import pytest

from seeknal_dagster.orchestration.automation.run_requests import INTERRUPTED_TAG
from tests.production.tick_evaluator import TickEvaluator

_OSLO = ZoneInfo("Europe/Oslo")
_DAILY = {"type": "daily", "start": "2026-01-01"}


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as ephemeral:
        yield ephemeral


def _add_consumer(project, name, parent, select="*", **keys):
    project.add_sql_node(name, f"SELECT {select} FROM ref('{parent}')", [parent], **keys)


def test_a_file_is_read_once_stable_regardless_of_mtime(project, instance):
    file = project.add_csv_source("orders", "n\n").parents[2] / "data/orders.csv"
    project.add_csv_source("other", "n\n1\n")
    _add_consumer(project, "total", "source.orders", "sum(n)::INT")
    project.configure(sensors={"new": {"watch": ["source.orders", "source.other"]}})
    evaluator = TickEvaluator(project, instance)
    for number in (1, 2, 3):
        file.write_text(f"{file.read_text()}{number}\n")
        assert evaluator.run_sensor("new") == []
    assert evaluator.run_sensor("new", 3) == [{"orders", "other", "total"}]
    assert project.read_rows("total") == [(6,)]

    file.write_text("n\n4\n5\n6\n")
    os.utime(file, (time.time() - 86400,) * 2)
    assert evaluator.run_sensor("new", 3) == [{"orders", "total"}]
    assert project.read_rows("total") == [(15,)]

    file.write_text("n\n7\n")
    project.run("--types", "source")  # another run reads the file first
    assert evaluator.run_sensor("new", 3) == [{"total"}]

    file.unlink()
    assert evaluator.run_sensor("new", 2) == []
    file.write_text("n\n7\n")
    assert evaluator.run_sensor("new", 3) == []


def test_settle_is_a_minimum_duration(project, instance, monkeypatch):
    project.add_csv_source("orders", "n\n1\n")
    project.configure(sensors={"new": {"watch": "orders", "settle": "1h"}})
    evaluator = TickEvaluator(project, instance)
    assert evaluator.run_sensor("new", 3) == []
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert len(evaluator.evaluate_sensor("new")) == 1


def test_a_template_source_is_watched_by_its_files(project, instance):
    template = "-- @kind source\n-- @param file: file\n-- @output result\nFROM read_csv({{ file }})"
    project.write_file("templates/read.sql", template)
    file = project.write_file("orders.csv", "n\n1\n")
    project.add_node("transform", "orders", template="read", params={"file": str(file)})
    project.write_file("profiles.yml", "connections: {local: {type: local, root: .}}")
    project.configure(sensors={"new": {"watch": "orders"}})
    evaluator = TickEvaluator(project, instance)
    assert evaluator.run_sensor("new", 3) == [{"orders"}]
    file.write_text("n\n2\n")
    assert evaluator.run_sensor("new", 3) == [{"orders"}]
    assert project.read_rows("orders") == [(2,)]


def test_a_late_file_refreshes_its_own_partition(project, instance):
    table = "in/{{ partition }}.csv"
    project.add_node("source", "days", source="csv", table=table, partitions=_DAILY)
    _add_consumer(project, "copy", "source.days", partitions=_DAILY)
    project.configure(sensors={"new": {"watch": "days"}})
    evaluator = TickEvaluator(project, instance)
    for day in (2, 3, 5):
        project.write_file(f"in/2026-01-0{day}.csv", f"n\n{day}\n")
    assert evaluator.run_sensor("new", 3) == [
        {f"{name}@2026-01-0{day}" for name in ("days", "copy") for day in (2, 3, 5)}
    ]
    project.write_file("in/2026-01-02.csv", "n\n20\n")
    assert evaluator.run_sensor("new", 3) == [{"days@2026-01-02", "copy@2026-01-02"}]
    assert project.read_rows("copy") == [(20,), (3,), (5,)]


@pytest.mark.slow
def test_a_watermark_triggers_on_new_rows_alone(project, instance, postgres):
    postgres.execute("CREATE TABLE events (t INT)", "INSERT INTO events VALUES (1)")
    keys = {"table": "events", "params": postgres.settings, "freshness": {"time_column": "t"}}
    project.add_node("source", "events", source="postgresql", mode="append", **keys)
    project.configure(sensors={"new": {"watch": "events"}})
    evaluator = TickEvaluator(project, instance)
    assert evaluator.run_sensor("new", 2) == [{"events"}]
    postgres.execute("INSERT INTO events VALUES (2)")
    assert evaluator.run_sensor("new", 2) == [{"events"}]
    assert project.read_rows("events") == [(1,), (2,)]


def test_a_schedule_takes_its_dates_from_the_tick_and_refreshes_what_is_stale(project, instance):
    project.write_file("in/2026-02-28.csv", "n\n1\n")
    project.add_node("source", "dated", source="csv", table="in/{{ yesterday }}.csv")
    project.add_csv_source("fixed", "m\n1\n")
    query = "SELECT *, '{{ yesterday }}' FROM ref('source.dated'), ref('source.fixed')"
    project.add_sql_node("report", query, ["source.dated", "source.fixed"], tags=["daily"])
    _add_consumer(project, "below", "transform.report")
    nightly = {"cron": "0 2 * * *", "timezone": "Asia/Tokyo", "select": "tag:daily"}
    project.configure(schedules={"nightly": nightly})
    evaluator = TickEvaluator(project, instance, key_prefix="shop")
    tick = datetime(2026, 3, 1, 2, tzinfo=ZoneInfo("Asia/Tokyo"))
    assert evaluator.run_schedule("shop_nightly", tick) == [{"dated", "fixed", "report"}]
    assert project.read_rows("report") == [(1, 1, "2026-02-28")]
    assert evaluator.run_schedule("shop_nightly", tick) == [{"report"}]
    project.write_file("data/fixed.csv", "m\n2\n")
    assert evaluator.run_schedule("shop_nightly", tick) == [{"fixed", "report"}]
    assert project.read_rows("report") == [(1, 2, "2026-02-28")]


def test_a_schedule_fills_the_partitions_of_missed_ticks(project, instance):
    project.add_sql_node("days", "SELECT '{{ partition }}' AS day", partitions=_DAILY)
    project.configure(schedules={"mwf": {"cron": "0 2 * * 1,3,5"}})
    evaluator = TickEvaluator(project, instance)
    assert evaluator.run_schedule("mwf", datetime(2025, 12, 31, 2, tzinfo=UTC)) == []
    first = evaluator.run_schedule("mwf", datetime(2026, 1, 2, 2, tzinfo=UTC))
    assert first == [{"days@2026-01-01"}]
    later_tick = datetime(2026, 1, 7, 2, tzinfo=UTC)
    assert evaluator.run_schedule("mwf", later_tick) == [
        {f"days@2026-01-0{day}" for day in range(2, 7)}
    ]
    assert evaluator.run_schedule("mwf", later_tick) == [{"days@2026-01-06"}]


def test_one_run_has_several_schemes_and_a_failure_stops_its_descendants_only(project, instance):
    static = {"type": "static", "values": ["a"]}
    project.add_sql_node("bad", "SELECT error('no') AS n", partitions=static)
    project.add_sql_node("good", "SELECT 1 AS n", partitions=static)
    _add_consumer(project, "lost", "transform.bad", partitions=_DAILY)
    _add_consumer(project, "spared", "transform.good", partitions=_DAILY)
    project.configure(schedules={"all": {"cron": "@daily"}})
    evaluator = TickEvaluator(project, instance)
    assert evaluator.run_schedule("all", datetime(2026, 1, 3, tzinfo=UTC)) == [
        {"good@a", "spared@2026-01-01", "spared@2026-01-02"}
    ]


def test_an_unreachable_source_does_not_block_others(project, instance):
    project.add_csv_source("orders", "n\n1\n")
    project.add_node(
        "source", "events", source="sqlite", table="events", params={"path": "shop.db"}
    )
    project.configure(sensors={"new": {"watch": ["orders", "events"]}})
    evaluator = TickEvaluator(project, instance)
    assert evaluator.run_sensor("new", 2) == [{"orders"}]
    with pytest.raises(dg.Failure, match=r"events\.yml:1.*no SQLite file"):
        evaluator.run_sensor("new")
    with closing(sqlite3.connect(project.root / "shop.db")) as database:
        database.execute("CREATE TABLE events AS SELECT 1 AS n")
    assert evaluator.run_sensor("new", 3) == [{"events"}]


def test_an_interrupted_run_is_retried_a_limited_number_of_times(project, instance):
    project.add_csv_source("orders", "n\n1\n")
    _add_consumer(project, "broken", "source.orders", "error('no')")
    project.configure(sensors={"new": {"watch": "orders"}})
    evaluator = TickEvaluator(project, instance)

    def count_attempts(finish_run, **tags):
        project.write_file("data/orders.csv", f"n\n{time.time_ns()}\n")
        attempt_count = 0
        for request in (request for _ in range(6) for request in evaluator.evaluate_sensor("new")):
            finish_run(instance.add_run(dg.DagsterRun("job", tags={**request.tags, **tags})))
            attempt_count += 1
        return attempt_count

    assert count_attempts(instance.report_run_failed) == 3
    assert count_attempts(instance.report_run_canceled, **{INTERRUPTED_TAG: "yes"}) == 3
    assert count_attempts(instance.report_run_canceled) == 1
    project.write_file("data/orders.csv", "n\n2\n")
    assert evaluator.run_sensor("new", 5) == [{"orders"}]


def test_a_partition_that_another_run_read_first_still_reaches_its_readers(project, instance):
    partitions = _DAILY | {"keep": 2}
    project.add_node(
        "source", "days", source="csv", table="{{ partition }}.csv", partitions=partitions
    )
    _add_consumer(project, "copy", "source.days", partitions=_DAILY)
    project.configure(sensors={"new": {"watch": "days"}})
    evaluator = TickEvaluator(project, instance)
    for day in (1, 2, 3):
        project.write_file(f"2026-01-0{day}.csv", "n\n1\n")
    computed = {f"{name}@2026-01-0{day}" for name in ("days", "copy") for day in (1, 2, 3)}
    assert evaluator.run_sensor("new", 3) == [computed]
    assert (len(project.read_rows("days")), len(project.read_rows("copy"))) == (2, 3)
    project.write_file("2026-01-03.csv", "n\n30\n")
    project.run("--types", "source", "--partition", "2026-01-03")
    assert evaluator.run_sensor("new", 3) == [{"copy@2026-01-03"}]


def test_a_changed_partition_reaches_a_different_scheme(project, instance):
    static = {"type": "static", "values": ["a", "b"]}
    project.add_node(
        "source", "shops", source="csv", table="{{ partition }}.csv", partitions=static
    )
    _add_consumer(project, "days", "source.shops", partitions=_DAILY | {"end": "2026-01-03"})
    project.configure(sensors={"new": {"watch": "shops"}})
    project.write_file("b.csv", "n\n1\n")
    evaluator = TickEvaluator(project, instance)
    assert evaluator.run_sensor("new", 3) == [{"shops@b", "days@2026-01-01", "days@2026-01-02"}]


def test_hourly_partitions_around_a_dst_transition(project, instance):
    hours = {"type": "hourly", "start": "2025-10-26", "end": "2025-10-27", "timezone": _OSLO.key}
    project.add_node("source", "files", source="csv", table="{{ partition }}.csv", partitions=hours)
    project.add_sql_node("hours", "SELECT 1 AS n", partitions=hours)
    nightly = {"cron": "0 4 * * *", "timezone": _OSLO.key, "select": "transform.hours"}
    project.configure(sensors={"new": {"watch": "files"}}, schedules={"nightly": nightly})
    project.write_file("2025-10-26-02:00.csv", "n\n1\n")
    evaluator = TickEvaluator(project, instance)
    assert evaluator.run_sensor("new", 3) == [{"files@2025-10-26-02:00"}]
    assert evaluator.run_schedule("nightly", datetime(2025, 10, 26, 4, tzinfo=_OSLO)) == [
        {f"hours@2025-10-26-{h}" for h in ("00:00", "01:00", "02:00", "02:00+0100", "03:00")}
    ]


@pytest.mark.filterwarnings("ignore::dagster.BetaWarning")
def test_a_new_eager_node_is_computed_once_from_what_is_stored(project, instance):
    project.add_csv_source("orders", "n\n1\n")
    _add_consumer(project, "follower", "source.orders", automation="eager")
    definitions = TickEvaluator(project, instance).definitions
    instance.report_runless_asset_event(dg.AssetMaterialization(["source", "orders"]))
    first = dg.evaluate_automation_conditions(definitions, instance)
    second = dg.evaluate_automation_conditions(definitions, instance, cursor=first.cursor)
    assert (first.total_requested, second.total_requested) == (1, 0)
