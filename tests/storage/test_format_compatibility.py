"""Stores of each format must stay readable. Never regenerate an archive: add one for a new format.

The first holds a project and its store after runs with n=1 and n=2, with every node in each store.
"""

import shutil
import sqlite3
import tarfile
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest

from tests.faults import pipeline
from tests.versions.pipelines import configure_s3_store, read_history

ARCHIVE = Path(__file__).with_name("format_1.tar.xz")


def build_expected_tables(*runs):
    last = runs[-1]
    typed = (
        *(last, 2**100, Decimal("12345678901234567.89"), "Åse", None, timedelta(seconds=3)),
        *(datetime(2026, 1, 1, 23, 30, tzinfo=UTC), [1, None], {"id": 7}),
    )
    return {
        "replaced": [typed],
        "appended": [(n,) for n in runs],
        "merged": [*((n, n) for n in runs), (last + 1, last)],
        "partitioned": [(date(2026, 1, n), n) for n in runs],
        "counter": [(len(runs),)],
    }


def test_a_format_1_store_is_read_and_extended(project):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(project.root, filter="data")

    def assert_tables(tables):
        for store in ("parquet", "duckdb"):
            assert {name: project.read_rows(f"{name}_{store}") for name in tables} == tables, store

    assert_tables(build_expected_tables(1, 2))
    project.run("--params", "n=3", "--partition", "2026-01-03")
    assert_tables(build_expected_tables(1, 2, 3))

    project.run("--params", "n=2", "--nodes", "appended_parquet,appended_duckdb")
    assert_tables({"appended": [(1,), (2,), (3,)]})


def test_accumulated_rows_and_deliveries_are_not_repeated(project):
    """The archive holds two batches: ids 1 and 2 with numbers in `v`, then id 3 with text."""
    with tarfile.open(ARCHIVE.with_name("format_1_accumulated.tar.xz")) as archive:
        archive.extractall(project.root, filter="data")

    def assert_ids(expected_ids):
        for name in ("drops", "log", "merged", "copied", "history", "snapshots"):
            assert project.query_output(name, "SELECT id FROM t") == expected_ids, name
        with closing(sqlite3.connect(project.root / "mart.db")) as mart:
            for name in ("exposed", "inserted"):
                assert mart.execute(f"SELECT id FROM {name}").fetchall() == expected_ids, name

    assert project.read_rows("log") == [(1, "1.5"), (2, "2.5"), (3, "x")]
    for arguments in ([], ["--full"]):
        project.run(*arguments)
        assert_ids([(1,), (2,), (3,)])

    project.write_file("data/batch.csv", "id,v\n4,y\n")
    with closing(sqlite3.connect(project.root / "shop.db")) as shop:
        shop.executescript("UPDATE events SET id = 4")
    project.run()
    assert_ids([(1,), (2,), (3,), (4,)])


def assert_environments_are_upgraded(project):
    expected = [pipeline.build_expected_tables(1, 2), pipeline.build_expected_tables(1)]
    assert [pipeline.read_stored_tables(project, env) for env in (None, "dev")] == expected
    assert "dev" in project.invoke_cli("env", "list").out
    project.run("--params", "n=3")
    assert pipeline.read_stored_tables(project) == pipeline.build_expected_tables(1, 2, 3)
    project.invoke_cli("restore", "--before-run", read_history(project, "log")[0]["run_id"])
    assert [pipeline.read_stored_tables(project, env) for env in (None, "dev")] == expected


def test_every_environment_of_format_1_is_upgraded(each_store):
    pipeline.extract_format_1_store(each_store)
    assert_environments_are_upgraded(each_store)
    for path in each_store.root.rglob("tables.duckdb"):
        with duckdb.connect(path) as database:
            query = "SELECT max(n) FROM {}.transform_regional"
            for schema, expected in (("main", 2), ("env_dev", 1)):
                assert database.execute(query.format(schema)).fetchall() == [(expected,)]


def test_an_upgrade_moves_the_files_without_copying_them(each_store):
    def list_inodes():
        paths = (each_store.root / ".seeknal-dagster").rglob("*")
        suffix = ".parquet" if each_store.settings["store"] == "parquet" else ".duckdb"
        return [path.stat().st_ino for path in paths if path.suffix == suffix]

    pipeline.extract_format_1_store(each_store)
    before = list_inodes()
    each_store.invoke_cli("plan")
    assert 0 < len(after := list_inodes()) <= len(before)
    assert set(after) <= set(before)


@pytest.mark.slow
def test_a_format_1_store_on_s3_is_upgraded(project, s3):
    pipeline.extract_format_1_store(project)
    state_directory = (project.root / ".seeknal-dagster").rename(project.root.parent / "uploaded")
    for path in state_directory.glob("store-v1/*/parquet/**/*.*"):
        if path.is_file():
            s3.put(f"lake/{path.relative_to(state_directory)}", path.read_bytes())
    configure_s3_store(project, s3)
    assert_environments_are_upgraded(project)
    assert [key for key in s3.keys() if "store-v1" in key] == []  # noqa: SIM118


def test_format_1_data_that_appears_after_the_upgrade_is_not_discarded(project):
    pipeline.extract_format_1_store(project)
    old_store = project.root / ".seeknal-dagster/store-v1"
    backup = shutil.copytree(old_store, project.root.parent / "backup")
    project.run("--params", "n=3")
    old_store.unlink()
    backup.rename(old_store)
    assert "has data of format 1" in project.run(code=1).err


def test_a_format_2_store_keeps_its_versions_and_forks(each_store):
    """The archive holds the runs OLD and NEW, and `dev`, which was forked between them."""
    pipeline.define_pipeline(project := each_store)
    with tarfile.open(ARCHIVE.with_name("format_2.tar.xz")) as archive:
        archive.extractall(directory := project.root.parent / "archive", filter="data")
    (directory / project.settings["store"]).rename(project.root / ".seeknal-dagster")
    first, both = pipeline.build_expected_tables(1), pipeline.build_expected_tables(1, 2)
    assert [pipeline.read_stored_tables(project, env) for env in (None, "dev")] == [both, first]
    project.invoke_cli("restore", "--before-run", read_history(project, "log")[0]["run_id"])
    assert pipeline.read_stored_tables(project) == first
    project.run(*pipeline.NEW)
    assert pipeline.read_stored_tables(project) == both
