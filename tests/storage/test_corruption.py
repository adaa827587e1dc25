"""Stores that were interrupted or corrupted."""

import errno
import os
import tempfile
from pathlib import Path

import duckdb
import pytest

from seeknal_dagster.storage.volumes import LocalVolume


def list_stored_files(project, name, pattern):
    directory = project.root / f".seeknal-dagster/store/parquet/transform.{name}"
    return sorted(directory.rglob(pattern))


def test_an_empty_record_is_an_error_only_for_accumulated_rows(project):
    project.add_sql_node("plain", "SELECT 1")
    project.add_sql_node("log", "SELECT 1", mode="append")
    project.run()
    for name in ("plain", "log"):
        list_stored_files(project, name, "*.json")[-1].write_bytes(b"")
    assert project.run("--nodes", "plain").computed == {"transform.plain"}
    assert project.read_rows("plain") == [(1,)]
    assert "is damaged. Restore it" in project.run("--nodes", "log", code=1).err
    assert len(list_stored_files(project, "log", "*.parquet")) == 1


def test_missing_appended_rows_fail_the_run(project):
    project.add_sql_node("log", "SELECT {{ n }} AS n", params={"n": 1}, mode="append")
    project.run()
    list_stored_files(project, "log", "*.parquet")[0].unlink()
    assert "restore them from a backup" in project.run("--params", "n=2", code=1).err
    project.invoke_cli("clean", "--nodes", "log", "--yes")
    project.run("--params", "n=2")
    assert project.read_rows("log") == [(2,)]


def test_a_corrupt_database_is_not_reported_as_locked(project):
    project.add_sql_node("t", "SELECT 1", store="duckdb")
    project.run()
    path = project.root / ".seeknal-dagster/store/tables.duckdb"
    path.write_bytes(path.read_bytes()[:12288] + b"x" * (path.stat().st_size - 12288))
    error = project.run(code=1).err
    assert "Cannot open" in error
    assert "is locked by" not in error


@pytest.mark.parametrize("env", ["default", "fork"])
def test_the_next_run_or_fork_resumes_an_interrupted_migration(project, monkeypatch, env):
    def define_node(store):
        partitions = {"type": "daily", "start": "2026-01-01", "end": "2026-01-04"}
        project.add_sql_node(
            "t", "SELECT '{{ partition }}' AS day", partitions=partitions, store=store
        )

    define_node("duckdb")
    project.run("--backfill")
    define_node("parquet")
    create_file = LocalVolume.create_file

    def create_or_fail(volume, key, *args, **kwargs):
        if "2026-01-02" in key:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return create_file(volume, key, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(LocalVolume, "create_file", create_or_fail)
        project.run(code=1)
    if env == "fork":
        project.invoke_cli("env", "create", env)
    project.run("--partition", "2026-01-01", "--env", env)
    assert project.read_rows("t", env) == [("2026-01-01",), ("2026-01-02",), ("2026-01-03",)]


def test_the_mirror_may_be_on_another_file_system(project, request):
    if not Path("/dev/shm").is_dir():
        pytest.skip("there is no second file system")
    other_file_system = tempfile.TemporaryDirectory(dir="/dev/shm")
    request.addfinalizer(other_file_system.cleanup)
    (project.root / "target").symlink_to(other_file_system.name)
    project.add_sql_node("t", "SELECT 1")
    project.run()
    copy = project.root / "target/intermediate/transform_t.parquet"
    assert duckdb.read_parquet(str(copy)).fetchall() == [(1,)]


@pytest.mark.parametrize("record", ["{}", "[]", "null", '{"format": 1, "tables": {"t": 5}}'])
def test_a_record_with_missing_fields_is_reported_as_damaged(each_store, record):
    project = each_store
    project.add_sql_node("log", "SELECT 1", mode="append")
    project.run()
    for path in list_stored_files(project, "log", "*.json"):
        path.write_text(record)
    for path in project.root.rglob("tables.duckdb"):
        with duckdb.connect(path) as database:
            database.execute("UPDATE seeknal.log SET record = ?", [record])
    for command in (["run"], ["inspect", "log"]):
        assert "is damaged. Restore" in project.invoke_cli(*command, code=None).err
