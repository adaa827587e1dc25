"""`renamed_from`, orphans, `clean`, the copies under target/ and `connect`."""

import gc
import shutil

import duckdb
import pandas as pd
import pytest

from seeknal_dagster import SeeknalDagsterError, connect
from tests.versions.pipelines import (
    DAYS,
    define_pipeline,
    define_total,
    deliver_orders,
    get_latest_materialization,
    list_materialized_partitions,
    list_part_files,
    read_history,
)


def rename_log(project, **keys):
    (project.root / "seeknal/transforms/log.yml").unlink(missing_ok=True)
    project.add_sql_node("Journal", "FROM input_0", ["source.orders"], mode="append", **keys)
    project.add_sql_node("total", "SELECT sum(amount)::INT FROM input_0", ["transform.Journal"])


def get_mirror(project, name):
    return project.root / f"target/intermediate/transform_{name}.parquet"


def accumulate_two_batches(project):
    define_pipeline(project).run()
    deliver_orders(project, (2, 20))
    project.run()
    return project


def test_a_renamed_node_takes_over_the_rows_and_versions(any_store):
    project = accumulate_two_batches(any_store)
    rename_log(project, renamed_from="transform.log")
    plan = project.invoke_cli("plan").out
    assert "it takes over the data of transform.log" in plan
    assert "ORPHAN" not in plan
    assert project.invoke_cli("clean", "--orphans", "--yes").out == "Nothing to delete.\n"
    assert project.run().computed == {"transform.total"}
    assert [entry["version"] for entry in read_history(project, "Journal")] == [2, 1]
    assert get_latest_materialization(project, "transform", "Journal")
    assert not get_mirror(project, "log").exists()
    deliver_orders(project, (3, 30))
    project.run()
    rename_log(project)
    assert "ORPHAN" not in project.invoke_cli("plan").out
    assert project.read_rows("Journal") == [(1, 10), (2, 20), (3, 30)]


def test_a_rename_in_a_fork_reaches_the_parent_only_by_promotion(project):
    accumulate_two_batches(project).invoke_cli("env", "create", "dev")
    rename_log(project, renamed_from="transform.log")
    project.run("--env", "dev")
    assert project.read_rows("Journal") is None
    project.invoke_cli("env", "promote", "dev")
    assert project.read_rows("Journal") == [(1, 10), (2, 20)]


def test_dagster_shows_the_partitions_under_the_new_name(project):
    path = project.add_sql_node("old", "SELECT 1", partitions=DAYS)
    project.run("--start", "2026-01-01", "--end", "2026-01-02")
    path.unlink()
    project.add_sql_node("new", "SELECT 1", partitions=DAYS, renamed_from="transform.old")
    project.run("--partition", "2026-01-03")
    assert len(list_materialized_partitions(project, "transform", "new")) == 3
    assert list_materialized_partitions(project, "transform", "old") == []


def test_a_late_renamed_from_is_refused_until_one_side_is_chosen(project):
    rename_log(accumulate_two_batches(project))
    project.run()
    rename_log(project, renamed_from="transform.log")
    assert "have stored data" in project.run(code=1).err
    project.invoke_cli("clean", "--nodes", "Journal", "--yes")
    project.run()
    assert project.read_rows("Journal") == [(1, 10), (2, 20)]


@pytest.mark.parametrize(
    ("old_id", "message"), [("transform.latest", "is still a node"), ("log", "whole earlier id")]
)
def test_an_invalid_renamed_from_is_reported(project, old_id, message):
    rename_log(define_pipeline(project), renamed_from=old_id)
    assert message in project.invoke_cli("validate", code=2).err


def test_orphans_are_listed_and_deleted_only_on_request(any_store):
    project = any_store
    project.add_sql_node("kept", "SELECT 1")
    path = project.add_sql_node("My Log", "SELECT 2", mode="append")
    project.run()
    path.unlink()
    foreign_file = project.write_file("target/intermediate/notes.parquet", b"")
    assert "ORPHAN  transform.My Log" in project.invoke_cli("plan").out
    project.run()
    assert not get_mirror(project, "My_Log").exists()
    assert foreign_file.exists()
    project.invoke_cli("clean", "--orphans", input="n\n", code=1)
    assert len(list_part_files(project)) == 2
    project.invoke_cli("clean", "--orphans", "--yes")
    assert (len(list_part_files(project)), project.read_rows("kept")) == (1, [(1,)])
    assert get_latest_materialization(project, "transform", "My_Log") is None
    assert get_latest_materialization(project, "transform", "kept")


def test_dagster_and_the_copies_agree_with_the_store_after_clean(project):
    project.add_sql_node("days", "SELECT '{{ partition }}' AS day", partitions=DAYS)
    project.run("--start", "2026-01-01", "--end", "2026-01-03")
    project.invoke_cli("clean", "--nodes", "days", "--before", "2026-01-03", "--yes")
    assert list_materialized_partitions(project, "transform", "days") == ["2026-01-03"]
    assert [path.name for path in get_mirror(project, "days").iterdir()] == ["2026-01-03.parquet"]
    project.invoke_cli("clean", "--nodes", "days", "--yes")
    assert list_materialized_partitions(project, "transform", "days") == []
    assert not get_mirror(project, "days").exists()
    assert read_history(project, "days") == []


@pytest.mark.parametrize("keys", [{"mode": "append"}, {"partitions": DAYS}])
def test_all_files_of_a_copied_directory_have_the_same_columns(project, keys):
    for day, query in ((1, "SELECT 1 AS a"), (2, "SELECT 2.5::DOUBLE AS a, 'x' AS b")):
        project.add_sql_node("t", query, **keys)
        project.run("--date", f"2026-01-0{day}")
    mirror = get_mirror(project, "t")
    for _ in range(2):
        assert duckdb.read_parquet(str(mirror)).fetchall() == [(1.0, None), (2.5, "x")]
        assert pd.read_parquet(mirror).shape == (2, 2)
        min(mirror.iterdir()).write_bytes(b"damaged by another tool")
        project.run("--date", "2026-01-02")
    shutil.rmtree(project.root / "target")
    project.run("--date", "2026-01-02")
    assert len(pd.read_parquet(mirror)) == 2


def test_a_connection_is_read_only_and_keeps_its_versions(any_store):
    project = define_pipeline(any_store)
    project.configure(retention={"versions": 1, "days": 0})
    project.run()
    connection = connect(project.root)
    define_total(project, factor=2)
    project.run()
    assert connection.sql("FROM total, transform_log").fetchall() == [(10, 1, 10)]
    assert connect(project.root, select="total").sql("FROM total").fetchall() == [(20,)]
    with pytest.raises(duckdb.Error, match="read-only"):
        connection.execute("CREATE TABLE t AS SELECT 1")
    with pytest.raises(SeeknalDagsterError, match="There is no environment 'dev'"):
        connect(project.root, "dev")
    del connection
    gc.collect()
    assert [path.name for path in project.root.glob(".seeknal-dagster/scratch/*")] == ["sweep.lock"]
