"""Partitions that fail, wait or expire, and what Dagster shows of them."""

import signal
from functools import partial

import dagster as dg

from tests.faults.injection import find_line, kill_process, run_forked
from tests.over_time.pipelines import (
    DAILY,
    SUM_BY_DAY,
    add_daily_files,
    format_day,
    format_events,
    get_partition_statuses,
    list_computed_days,
    list_materializations,
    read_by_day,
)

ALL_DAYS = range(1, 11)


def test_a_malformed_file_fails_only_its_day_and_its_readers(each_store):
    project = each_store
    add_daily_files(project, ALL_DAYS)
    project.write_file("in/2026-01-03.csv", "day,n\nyesterday,3\n")
    query = "SELECT DATE '{{ partition }}' AS day, sum(n) FROM input_0"
    project.add_sql_node(
        "pairs", query, [{"ref": "source.files", "window": [-1, 0]}], partitions=DAILY
    )
    project.add_sql_node("total", "SELECT sum(n) FROM input_0", ["source.files"])

    result = project.run(code=1)
    assert "Failed partition: 2026-01-03\n" in result.err
    assert "day has a value that is not a date" in result.err
    assert '"yesterday"' in result.err
    assert "source.files [2026-01-03], which it reads, failed" in result.err
    assert "Failed partitions: 2026-01-03, 2026-01-04\n" in result.err
    assert result.get_nodes_with_status("SKIPPED") == {"transform.total"}
    assert set(read_by_day(project, "pairs")) == {*ALL_DAYS} - {3, 4}
    assert get_partition_statuses(project, "transform.pairs") == {
        day: "FAILED" if day in (3, 4) else "MATERIALIZED" for day in ALL_DAYS
    }

    project.write_file("in/2026-01-03.csv", format_events((3, 3)))
    project.run()
    assert list_computed_days(project) == {"files": [3], "pairs": [3, 4]}
    assert project.read_rows("total") == [(55,)]
    assert set(get_partition_statuses(project, "transform.pairs").values()) == {"MATERIALIZED"}


def test_a_failed_check_keeps_the_stored_day_and_the_others_go_on(project):
    project.add_csv_source("events", format_events((1, 1), (2, 2)))
    keys = {"partitions": DAILY, "tests": [{"not_null": ["n"]}]}
    project.add_sql_node("daily", "FROM input_0", ["source.events"], **keys)
    project.add_sql_node("copy", "FROM input_0", ["transform.daily"], partitions=DAILY)
    project.run()
    project.write_file("data/events.csv", format_events((1, ""), (2, 20)))
    assert "Failed partition: 2026-01-01" in project.run(code=1).err
    assert read_by_day(project, "copy") == {1: 1, 2: 20}


def test_a_missing_file_waits_and_a_removed_one_is_retained(project):
    add_daily_files(project, [1, 2, 3, 5, 6, 7])
    weekly = DAILY | {"type": "weekly"}
    project.add_sql_node("week", "SELECT sum(n) FROM input_0", ["source.files"], partitions=weekly)
    error = project.run().err
    assert "4 partitions are waiting (2026-01-04, 2026-01-08, 2026-01-09, 2026-01-10)" in error
    assert "[transform.week] warning: 1 partition is waiting (2026-01-01)" in error
    assert set(read_by_day(project, "files")) == {1, 2, 3, 5, 6, 7}
    assert "Nothing to run: 2 waiting" in project.run().out

    add_daily_files(project, [4])
    (project.root / "in/2026-01-02.csv").unlink()
    project.write_file("in/2026-01-03.csv", format_events())
    project.run()
    assert project.read_rows("week") == [(28,)]
    plan = project.invoke_cli("plan").out
    assert "1 partition is retained (2026-01-02): no file matches in/{{ partition }}.csv" in plan
    assert "1 partition is retained (2026-01-03): its source gave no rows" in plan


def test_a_killed_backfill_shows_each_committed_partition(project, tmp_path):
    add_daily_files(project, ALL_DAYS)
    log = tmp_path / "log"
    visits = run_forked(project, ["run", "--env", "trial"], log).visits
    line = find_line(visits, "engine/execution/commit.py", "commit = builder.publish_commit(")
    result = run_forked(
        project,
        ["run", "--backfill"],
        log,
        line,
        5 * visits[line] // len(ALL_DAYS) + 1,
        partial(kill_process, 0),
    )
    assert result.code == -signal.SIGKILL
    events = list_materializations(project)
    assert [event.partition for event in events] == list(map(format_day, range(1, 6)))
    for event in events:
        assert f"/{event.partition}/" in event.metadata["dagster/uri"].value
    project.run("--latest")
    assert get_partition_statuses(project, "source.files") == dict.fromkeys(
        [1, 2, 3, 4, 5, 10], "MATERIALIZED"
    )


def test_dagster_agrees_with_the_store_after_keep_and_after_a_wipe(each_store):
    project = each_store
    add_daily_files(project, [1, 2, 3], keep=2)
    project.add_sql_node("total", "SELECT sum(n) FROM input_0", ["source.files"])
    project.run()
    assert list_computed_days(project) == {"files": [2, 3]}
    assert set(get_partition_statuses(project, "source.files")) == {2, 3}
    add_daily_files(project, [4, 5, 6], keep=2)
    project.run()
    assert set(get_partition_statuses(project, "source.files")) == {5, 6}
    assert project.read_rows("total") == [(11,)]

    keys = [dg.AssetKey(["source", "files"]), dg.AssetKey(["transform", "total"])]
    with project.open_instance() as instance:
        instance.wipe_assets(keys)
    assert "Nothing to run" in project.run().out
    assert set(get_partition_statuses(project, "source.files")) == {5, 6}
    with project.open_instance() as instance:
        assert instance.get_latest_materialization_event(keys[1])


def test_a_reader_gets_the_partitions_that_keep_then_deletes(project):
    add_daily_files(project, ALL_DAYS, keep=2)
    project.add_sql_node("daily", SUM_BY_DAY, ["source.files"], partitions=DAILY)
    project.run()
    assert (set(read_by_day(project, "files")), len(read_by_day(project, "daily"))) == ({9, 10}, 10)
    assert "Nothing to run" in project.run().out


def test_a_long_range_prints_its_progress(project, monkeypatch):
    monkeypatch.setattr("seeknal_dagster.cli.run_display._PROGRESS_INTERVAL_SECONDS", 0)
    add_daily_files(project, [1, 2, 3])
    assert "[source.files] 2 of 3 partitions" in project.run().err


def test_a_waiting_reader_does_not_bring_back_what_keep_deleted(project):
    add_daily_files(project, [1, 2, 4, 5, 6, 7], keep=2)
    weekly = DAILY | {"type": "weekly"}
    project.add_sql_node("week", "SELECT sum(n) FROM input_0", ["source.files"], partitions=weekly)
    project.run()
    assert "Nothing to run" in project.run().out
    add_daily_files(project, [3], keep=2)
    project.run()
    assert (project.read_rows("week"), set(read_by_day(project, "files"))) == ([(28,)], {6, 7})


def test_a_correction_reaches_a_window_that_is_longer_than_keep(project):
    add_daily_files(project, ALL_DAYS, keep=2)
    query = "SELECT DATE '{{ partition }}' AS day, sum(n) FROM input_0"
    inputs = [{"ref": "source.files", "window": [-2, 0]}]
    project.add_sql_node("rolling", query, inputs, partitions=DAILY)
    project.run()
    project.write_file("in/2026-01-10.csv", format_events((10, 100)))
    project.run()
    assert read_by_day(project, "rolling")[10] == 117
    assert "Nothing to run" in project.run().out
    project.write_file("in/2026-01-01.csv", format_events((1, 100)))
    project.run("--restate")
    assert read_by_day(project, "rolling")[3] == 105


def test_a_total_follows_a_table_that_has_skipped_partitions(project):
    add_daily_files(project, [1, 2, 3])
    script = "SELECT day, if(n < 0, error('negative'), n) AS n FROM rows"
    project.add_node(
        "script", "picky", ["source.files"], language="sql", script=script, partitions=DAILY
    )
    partitions = DAILY | {"column": None}
    project.add_sql_node(
        "errors", "SELECT 1 AS n FROM input_0", ["script.picky:error"], partitions=partitions
    )
    project.add_sql_node("total", "SELECT count(*) FROM input_0", ["transform.errors"])
    for day in (1, 2):
        project.write_file(f"in/{format_day(day)}.csv", format_events((day, -1)))
        project.run()
        assert project.read_rows("total") == [(day,)]
