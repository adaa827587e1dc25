"""One behaviour suite for every store."""

import subprocess
import sys
import uuid

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage import duckdb_file
from seeknal_dagster.storage.commit_builder import CommitBuilder
from seeknal_dagster.storage.commits import CommitKey
from seeknal_dagster.storage.store import CommitConflictError
from seeknal_dagster.storage.warehouse import Warehouse

COMMIT_KEY = CommitKey("transform.t")


@pytest.fixture(params=["parquet", "duckdb", pytest.param("s3", marks=pytest.mark.slow)])
def open_store(request, project):
    """Return a function that opens the store again, as another process would."""
    if request.param == "s3":
        s3 = request.getfixturevalue("s3")
        project.write_file("profiles.yml", f"connections: {{lake: {s3.settings}}}")
        project.configure(store_url=s3.url("lake"), store_connection="lake")
    else:
        project.configure(store=request.param)
    project = load_project(project.root)
    warehouses = []

    def open_warehouse():
        warehouses.append(warehouse := Warehouse(project))
        return warehouse, warehouse.get_store(project.settings.store)

    yield open_warehouse
    for warehouse in warehouses:
        warehouse.close()


def stage_table(warehouse, store, query, commit_key=COMMIT_KEY):
    builder = CommitBuilder(warehouse, store, commit_key, store.get_latest_commit(commit_key))
    builder.replace_table("t", warehouse.write_table(query))
    return builder


def read_table(warehouse, store, commit_key=COMMIT_KEY):
    return warehouse.read_commits(store, "t", [(commit_key, store.get_latest_commit(commit_key))])


def fetch_rows(warehouse, table):
    return warehouse.open_cursor().execute(table.sql).fetchall()


def test_a_reader_keeps_its_table_while_it_is_superseded(open_store):
    writer, reader = open_store(), open_store()
    stage_table(*writer, "SELECT 1").publish_commit()
    table = read_table(*reader)
    for number in range(2, 7):
        stage_table(*writer, f"SELECT {number}").publish_commit()
    assert fetch_rows(reader[0], table) == [(1,)]
    assert fetch_rows(reader[0], read_table(*reader)) == [(6,)]


@pytest.mark.parametrize("commits_between", [1, 5])
def test_the_later_of_two_writers_gets_a_conflict(open_store, commits_between):
    first, second = open_store(), open_store()
    slow = stage_table(*first, "SELECT 'slow'")
    for _ in range(commits_between):
        stage_table(*second, "SELECT 'quick'").publish_commit()
    with pytest.raises(CommitConflictError):
        slow.publish_commit()
    assert fetch_rows(first[0], read_table(*first)) == [("quick",)]


def test_any_text_is_a_partition_key(open_store):
    warehouse, store = open_store()
    keys = ["007", "a", "A", "..", "x/y", "env=prod", "100%", "Å [1]*", "it's"]
    commit_keys = [CommitKey("transform.t", "static", key) for key in keys]
    for number, commit_key in enumerate(commit_keys):
        stage_table(warehouse, store, f"SELECT {number}", commit_key).publish_commit()
    store.delete_commits(commit_keys[:1])
    warehouse, store = open_store()
    assert sorted(store.list_commit_keys("transform.t")) == sorted(commit_keys[1:])
    assert [
        fetch_rows(warehouse, read_table(warehouse, store, commit_key))
        for commit_key in commit_keys[1:]
    ] == [[(number,)] for number in range(1, len(keys))]


batches = st.dictionaries(st.integers(0, 5) | st.none(), st.integers(0, 9), max_size=3)


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(["replace", "append", "merge"]),
    st.lists(st.tuples(st.booleans(), batches), min_size=1, max_size=5),
)
def test_writes_match_a_model(open_store, mode, writes):
    warehouse, store = open_store()
    commit_key, model = CommitKey(f"transform.{uuid.uuid4().hex}"), []
    for replaces_latest, pairs in writes:
        keys, values = (str(list(side)).replace("None", "NULL") for side in (pairs, pairs.values()))
        table = warehouse.write_table(
            f"SELECT unnest({keys}::INT[]) AS k, unnest({values}::INT[]) AS v"
        )
        builder = CommitBuilder(warehouse, store, commit_key, store.get_latest_commit(commit_key))
        if mode == "append":
            builder.append_rows("t", table, replaces_latest)
            model = [*(model[:-1] if replaces_latest else model), [*pairs.items()]]
        elif mode == "merge":
            builder.merge_rows("t", table, ["k"])
            model = [
                [row for part in model for row in part if row[0] not in pairs],
                [*pairs.items()],
            ]
        else:
            builder.replace_table("t", table)
            model = [[*pairs.items()]]
        builder.publish_commit()
    warehouse, store = open_store()
    assert fetch_rows(warehouse, read_table(warehouse, store, commit_key)) == [
        row for part in model for row in part
    ]


def test_superseded_files_are_removed(project):
    project.add_sql_node("t", "SELECT random()")
    for _ in range(5):
        project.run()
    stored = list(project.root.glob(".seeknal-dagster/store/parquet/transform.t/*/*"))
    assert sorted(path.suffix for path in stored) == [".json"] * 3 + [".parquet"] * 3


def test_a_store_from_a_later_release_is_refused(project):
    project.add_sql_node("t", "SELECT 1")
    project.run()
    (record,) = project.root.glob(".seeknal-dagster/store/parquet/*/*/*.json")
    record.write_text(record.read_text().replace('"format": 2', '"format": 3'))
    assert "Upgrade seeknal-dagster" in project.run(code=1).err


def test_the_error_names_the_process_that_locks_the_duckdb_file(project, monkeypatch):
    monkeypatch.setattr(duckdb_file, "FOREIGN_LOCK_TIMEOUT_SECONDS", 0.3)
    project.add_sql_node("t", "SELECT {{ n }} AS n", params={"n": 1}, store="duckdb")
    project.run()
    code = (
        "import duckdb, sys; db = duckdb.connect(sys.argv[1], read_only=True)\n"
        "print(db.sql('FROM transform_t').fetchall(), flush=True); input()"
    )
    path = project.root / ".seeknal-dagster/store/tables.duckdb"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code, path], **pipes) as client:
        assert client.stdout.readline() == "[(1,)]\n"
        assert f"(PID {client.pid})" in project.run("--params", "n=2", code=1).err
        client.communicate("\n")
    assert project.read_rows("t") == [(1,)]
    project.run("--params", "n=2")
    assert project.read_rows("t") == [(2,)]
