"""`history` and `restore`."""

import sqlite3
from contextlib import closing

import duckdb
import pytest

from tests.versions.pipelines import (
    DAYS,
    define_pipeline,
    deliver_orders,
    get_latest_materialization,
    list_materialized_partitions,
    list_part_files,
    read_history,
)


def run_deliveries(project, *batches):
    for batch in batches:
        deliver_orders(project, *batch)
        project.run()


def test_history_lists_the_retained_versions_newest_first(any_store):
    project = define_pipeline(any_store)
    run_deliveries(project, *([(n, 10)] for n in range(1, 6)))
    project.run("--full")
    history = read_history(project, "log")
    assert [(entry["version"], entry["row_count"]) for entry in history] == [(5, 5), (4, 4), (3, 3)]
    assert history[0]["time"] > history[1]["time"]
    with project.open_instance() as instance:
        assert [entry["run_id"] for entry in history] == instance.get_run_ids()[1:4]
    assert "current" in project.invoke_cli("history", "log").out.splitlines()[2]


def test_a_bad_run_is_undone_and_the_corrected_file_is_added_once(any_store):
    project = define_pipeline(any_store)
    run_deliveries(project, [(1, 10)], [(1, 999), (2, 999)])
    run_id = read_history(project, "log")[0]["run_id"]
    output = project.invoke_cli("restore", "--before-run", run_id[:8]).out
    assert "transform.log: version 2 (3 rows" in output
    assert [project.read_rows(name) for name in ("orders", "log", "latest", "total")] == [
        *[[(1, 10)]] * 3,
        [(10,)],
    ]
    restored = read_history(project, "log")[0]
    assert (restored["version"], restored["restored_from"]) == (3, 1)
    assert (
        get_latest_materialization(project, "transform", "log").metadata["dagster/row_count"].value
        == 1
    )
    assert "Nothing to restore" in project.invoke_cli("restore", "--before-run", run_id).out
    run_deliveries(project, [(2, 20)])
    assert project.read_rows("log") == project.read_rows("latest") == [(1, 10), (2, 20)]


def test_a_restore_is_shown_first_and_can_be_declined_or_undone(project):
    define_pipeline(project).configure(retention={"versions": 2, "days": 0})
    run_deliveries(project, [(1, 10)], [(2, 20)])
    arguments = ("restore", "--nodes", "log", "--version", 1)
    assert "-> version 1 (1 row" in project.invoke_cli(*arguments, "--dry-run").out
    project.invoke_cli(*arguments, input="n\n", code=1)
    assert len(project.read_rows("log")) == 2
    project.invoke_cli(*arguments, input="y\n")
    mirror = project.root / "target/intermediate/transform_log.parquet"
    assert duckdb.read_parquet(str(mirror)).fetchall() == [(1, 10)]
    project.invoke_cli("restore", "--nodes", "log", "--version", 2, "--yes")
    assert project.read_rows("log") == [(1, 10), (2, 20)]


def test_the_watermark_returns_with_the_rows(each_store):
    project = each_store
    freshness = {"time_column": "id", "lookback": 0}
    params = {"path": "shop.db"}
    project.add_node(
        "source", "events", source="sqlite", table="events", params=params, freshness=freshness
    )
    with closing(sqlite3.connect(project.root / "shop.db")) as shop:
        shop.executescript("CREATE TABLE events (id INTEGER); INSERT INTO events VALUES (1)")
        project.run()
        shop.executescript("INSERT INTO events VALUES (900000)")
        project.run()
        shop.executescript("UPDATE events SET id = 2 WHERE id > 1")
    project.invoke_cli("restore", "--nodes", "events", "--version", 1)
    project.run()
    assert project.read_rows("events") == [(1,), (2,)]


def test_state_returns_with_the_rows(project):
    body = "n = ctx.state.get('n', 0) + 1\nctx.state.set('n', n)\nreturn pd.DataFrame({'n': [n]})"
    project.add_python_node("counter", body, top="import pandas as pd")
    for _ in range(3):
        project.run()
    project.invoke_cli("restore", "--nodes", "counter", "--version", 1)
    project.run()
    assert project.read_rows("counter") == [(2,)]


def test_a_partition_that_the_run_created_is_removed_and_can_return(any_store):
    project = any_store
    project.add_sql_node("days", "SELECT {{ n }} AS n", params={"n": 1}, partitions=DAYS)
    project.run("--partition", "2026-01-01")
    project.run("--start", "2026-01-01", "--end", "2026-01-02", "--params", "n=2")
    error = project.invoke_cli("restore", "--nodes", "days", "--version", 1, code=2).err
    assert "Choose one with --partition" in error
    project.invoke_cli("restore", "--before-run", read_history(project, "days")[0]["run_id"])
    assert project.read_rows("days") == [(1,)]
    assert list_materialized_partitions(project, "transform", "days") == ["2026-01-01"]
    project.invoke_cli("restore", "--nodes", "days", "--version", 1, "--partition", "2026-01-02")
    assert project.read_rows("days") == [(1,), (2,)]


def test_a_run_of_several_partition_schemes_is_undone(project):
    for name, values in (("a", ["x"]), ("b", ["y", "z"])):
        partitions = {"type": "static", "values": values}
        project.add_sql_node(name, "SELECT {{ n }} AS n", params={"n": 1}, partitions=partitions)
    project.run()
    project.run("--params", "n=2")
    run_id = read_history(project, "a")[0]["run_id"]
    project.invoke_cli("restore", "--before-run", run_id)
    assert project.read_rows("a") + project.read_rows("b") == [(1,)] * 3


@pytest.mark.parametrize("later_run_count", [2, 3])
def test_a_run_is_not_undone_in_part(project, later_run_count):
    """After three later runs, only Dagster knows that the run changed `frequent`."""
    for name in ("frequent", "rare"):
        project.add_sql_node(name, "SELECT {{ n }} AS n", params={"n": 0})
    project.run()
    project.run("--params", "n=1")
    for number in range(later_run_count):
        project.run("--nodes", "frequent", "--params", f"n={number + 2}")
    arguments = ("restore", "--before-run", read_history(project, "rare")[0]["run_id"])
    assert "has expired for transform.frequent" in project.invoke_cli(*arguments, code=2).err
    assert project.read_rows("rare") == [(1,)]
    project.invoke_cli(*arguments, "--select", "transform.rare")
    assert project.read_rows("rare") == [(0,)]


def test_destinations_are_named_and_the_next_run_corrects_or_spares_them(project):
    define_pipeline(project)
    project.add_node("exposure", "file", ["transform.total"], type="file", params={"path": "t.csv"})
    project.write_file("profiles.yml", "connections: {mart: {type: sqlite, path: mart.db}}")
    params = {"connection": "mart", "table": "orders", "mode": "append"}
    project.add_node("exposure", "mart", ["source.orders"], type="database", params=params)
    run_deliveries(project, [(1, 10)], [(2, 999)])
    run_id = read_history(project, "log")[0]["run_id"]
    output = project.invoke_cli("restore", "--before-run", run_id).out
    assert "Cannot be undone: the export exposure.file" in output
    assert "Cannot be undone: the export exposure.mart" in output
    run_deliveries(project, [(1, 10)])
    assert (project.root / "t.csv").read_text() == "total\n10\n"
    assert project.read_rows("log") == [(1, 10)]
    with closing(sqlite3.connect(project.root / "mart.db")) as mart:
        assert mart.execute("SELECT id FROM orders").fetchall() == [(1,), (2,)]


def test_accumulating_readers_that_are_not_restored_are_named(project):
    run_deliveries(define_pipeline(project), [(1, 10)], [(2, 20)])
    output = project.invoke_cli("restore", "--nodes", "orders", "--version", 1, "--dry-run").out
    assert "Not restored: transform.log keeps the rows" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Pass either"),
        (["--version", 1], "--version needs the node"),
        (["--nodes", "log", "--version", 9], "transform.log has no version 9"),
        (["--nodes", "log", "--version", 1, "--partition", "x"], "--partition needs"),
        (["--before-run", "unknown-id"], "No retained version"),
        (["--before-run", ""], "No retained version"),
    ],
)
def test_invalid_arguments_are_refused(project, arguments, message):
    define_pipeline(project).run()
    assert message in project.invoke_cli("restore", *arguments, code=2).err


def test_retention_applies_per_node_and_bounds_the_parts(any_store):
    project = any_store
    project.configure(retention={"versions": 2})
    project.add_sql_node("two", "SELECT {{ n }} AS a", params={"n": 0})
    project.add_sql_node("one", "SELECT {{ n }} AS b", params={"n": 0}, retention={"versions": 1})
    for number in range(5):
        project.run("--params", f"n={number}")
    assert [len(read_history(project, name)) for name in ("two", "one")] == [2, 1]
    assert len(list_part_files(project)) == 3
