"""Edits that would drop or hide appended, merged or watermarked rows are refused."""

import sqlite3
from contextlib import closing

import pytest

DAILY = {"type": "daily", "start": "2026-01-01", "end": "2026-01-04", "column": "day"}
EVENTS = "id,day,due\n1,2026-01-01,2026-01-03\n1,2026-01-02,2026-01-03\n2,2026-01-03,2026-01-01\n"
WATERMARK = {"freshness": {"time_column": "id"}}


def define_log(project, **keys):
    project.add_sql_node("log", "FROM input_0", ["source.events"], **keys)


@pytest.mark.parametrize(
    "edit",
    [
        {},
        {"freshnes": {"time_column": "id"}},
        {"freshness": {"time_colum": "id"}},
        {**WATERMARK, "query": "SELECT * FROM t"},
    ],
)
def test_a_watermarked_source_keeps_its_history(project, edit):
    def define_source(**keys):
        project.add_node(
            "source", "t", source="sqlite", table="t", params={"path": "shop.db"}, **keys
        )

    with closing(sqlite3.connect(project.write_file("shop.db", b""))) as database:
        database.executescript("CREATE TABLE t (id); INSERT INTO t VALUES (1), (2), (3), (4)")
        define_source(**WATERMARK)
        project.run()
        database.executescript("DELETE FROM t WHERE id < 4")
    define_source(**edit)
    assert "`freshness.time_column`" in project.run(code=1).err
    define_source(**WATERMARK)
    project.run()
    assert project.read_rows("source.t") == [(1,), (2,), (3,), (4,)]


@pytest.mark.parametrize(
    "edit",
    [
        {"partitions": DAILY | {"timezone": "Europe/Oslo"}},
        {"partitions": DAILY | {"type": "hourly"}},
        {"partitions": DAILY | {"start": "2026-01-02"}},
        {"partitions": DAILY | {"end": "2026-01-03"}},
        {"partitions": DAILY | {"column": "due"}},
        {"partitions": None},
        {"partitions": None, "mode": "replace"},
        {"mode": "replace"},
    ],
)
def test_an_edit_of_partitions_cannot_hide_appended_rows(project, edit):
    project.add_csv_source("events", EVENTS)
    original = {"mode": "append", "partitions": DAILY}
    define_log(project, **original)
    project.run("--backfill")
    define_log(project, **original | edit)
    assert "clean --nodes transform.log" in project.run(code=1).err
    define_log(project, **original)
    project.run()
    assert project.query_output("log", "SELECT count(*) FROM t") == [(3,)]


def test_adding_partitions_or_removing_a_static_key_is_refused(each_store):
    project = each_store
    project.add_csv_source("events", EVENTS)
    static = {"type": "static", "values": ["1", "2"], "column": "id"}
    define_log(project, mode="append")
    project.run()
    define_log(project, mode="append", partitions=static)
    assert "stored without `partitions`" in project.run(code=1).err
    project.invoke_cli("clean", "--nodes", "log", "--yes")
    project.run()
    define_log(project, mode="append", partitions=static | {"values": ["1"]})
    assert "stored partition 2" in project.run(code=1).err


def test_start_can_move_once_the_old_partitions_are_cleaned(project):
    project.add_csv_source("events", EVENTS)
    define_log(project, mode="append", partitions=DAILY)
    project.run("--backfill")
    project.invoke_cli("clean", "--nodes", "log", "--before", "2026-01-02", "--yes")
    define_log(project, mode="append", partitions=DAILY | {"start": "2026-01-02"})
    project.run()
    assert project.query_output("log", "SELECT count(*) FROM t") == [(2,)]


@pytest.mark.parametrize("before", [{"mode": "merge", "keys": ["id", "day"]}, {"mode": "append"}])
def test_keys_that_would_collapse_stored_rows_are_refused(each_store, before):
    project = each_store
    project.add_csv_source("events", EVENTS)
    define_log(project, **before)
    project.run()
    project.write_file("data/events.csv", "id,day,due\n1,2026-01-05,2026-01-06\n")
    define_log(project, mode="merge", keys=["id"])
    assert "have the key id=1" in project.run(code=1).err
    define_log(project, mode="merge", keys=["day"])
    project.run()
    assert project.query_output("log", "SELECT count(*) FROM t") == [(4,)]


def test_renaming_an_output_of_an_appended_template_is_refused(project):
    def define_template(second):
        text = f"-- @input source\n-- @output first\nFROM {{{{ source }}}};\n-- @output {second}\n"
        project.write_file("templates/split.sql", text + "FROM {{ source }};\n")

    project.add_csv_source("events", EVENTS)
    project.add_node("transform", "split", ["source.events"], template="split", mode="append")
    define_template("second")
    project.run()
    define_template("renamed")
    assert "transform_split__second is no longer an output" in project.run(code=1).err


@pytest.mark.slow
def test_a_new_store_url_does_not_hide_local_rows(project, s3):
    project.add_csv_source("events", EVENTS)
    define_log(project, mode="append")
    project.run()
    project.write_file("profiles.yml", f"connections: {{lake: {s3.settings}}}")
    project.configure(store_url=s3.url("store"), store_connection="lake")
    assert "accumulated rows in the local store" in project.run(code=1).err
