"""Retention, part layout and garbage collection, below the engine."""

import random
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seeknal_dagster.engine.versions.forks import delete_environment, fork_environment
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.graph.retention import Retention
from seeknal_dagster.storage import part_layout
from seeknal_dagster.storage.commit_builder import CommitBuilder
from seeknal_dagster.storage.commits import Commit, CommitKey, Version
from seeknal_dagster.storage.store import CommitConflictError, MissingPartError
from seeknal_dagster.storage.versions import link_commit
from seeknal_dagster.storage.volumes import LocalVolume
from seeknal_dagster.storage.warehouse import Warehouse
from tests.versions.pipelines import list_part_files

COMMIT_KEY = CommitKey("transform.t")
HOUR_NS = 3600 * 10**9


def open_warehouse(project, env=None):
    return Warehouse(load_project(project.root, env))


def create_builder(warehouse, commit_key=COMMIT_KEY, **options):
    store = warehouse.get_store(warehouse.project.settings.store)
    return CommitBuilder(
        warehouse, store, commit_key, store.get_latest_commit(commit_key), **options
    )


def commit_value(project, value, env=None):
    with open_warehouse(project, env) as warehouse:
        builder = create_builder(warehouse)
        builder.replace_table("t", warehouse.write_table(f"SELECT {value} AS v"))
        return builder.publish_commit()


def read_versions(project, env=None):
    with open_warehouse(project, env) as warehouse:
        builder = create_builder(warehouse)
        tables = [
            builder.read_parts(commit.tables["t"].parts)
            for commit in builder.store.list_versions(COMMIT_KEY)
        ]
        return [warehouse.open_cursor().execute(table.sql).fetchone()[0] for table in tables]


def test_the_last_versions_and_the_last_of_each_day_are_retained():
    head = None
    for hour in range(10 * 24):
        time_ns = hour * HOUR_NS
        commit = Commit(
            sequence=0,
            time_ns=time_ns,
            tables={},
            state={"hour": hour},
            version=Version(0, time_ns),
        )
        head = link_commit(head, commit, Retention())
    hours = sorted(version.time_ns // HOUR_NS for version in head.earlier_versions.values())
    assert hours == [*(day * 24 + 23 for day in range(3, 9)), 237, 238]


def test_equal_content_is_stored_once(each_store):
    for value in (1, 2, 1, 1):
        commit_value(each_store, value)
    commit_value(each_store, 2, env="other")
    assert read_versions(each_store) == [1, 2, 1]
    assert len(list_part_files(each_store)) == 2


def test_equal_tables_of_two_nodes_share_their_disk_space(project):
    project.add_sql_node("a", "FROM range(1000)")
    project.add_sql_node("b", "FROM range(1000)")
    project.run()
    files = list(project.root.glob(".seeknal-dagster/store/**/*.parquet"))
    assert (len(files), len({file.stat().st_ino for file in files})) == (2, 1)


def test_a_damaged_part_is_not_reused_for_equal_content(project):
    commit_value(project, 1)
    (file,) = project.root.glob(".seeknal-dagster/store/**/*.parquet")
    file.write_bytes(bytes(file.stat().st_size))
    commit_value(project, 1)
    assert read_versions(project) == [1]


def test_the_duckdb_file_stops_growing(project):
    project.configure(store="duckdb")
    path, sizes = project.root / ".seeknal-dagster/store/tables.duckdb", []
    for _ in range(6):
        with open_warehouse(project) as warehouse:
            table = warehouse.write_table("SELECT 1")
            for _ in range(120):
                builder = create_builder(warehouse)
                builder.replace_table("t", table)
                builder.publish_commit(state={"padding": random.randbytes(2000).hex()})
        sizes.append(path.stat().st_size)
    assert sizes[-1] <= max(sizes[:3])


@pytest.mark.parametrize("operation_index", range(7))
def test_a_collection_at_any_step_of_a_fork_spares_its_parts(project, monkeypatch, operation_index):
    """The parent supersedes its only version just before one of the fork's file operations."""
    project.configure(retention={"versions": 1, "days": 0})
    commit_value(project, 1)
    remaining = [operation_index]

    def intercept(method):
        def call_method(volume, key, *arguments):
            if "transform.t/whole" in key:
                remaining[0] -= 1
                if remaining[0] == -1:
                    commit_value(project, 2)
            return method(volume, key, *arguments)

        return call_method

    with open_warehouse(project) as warehouse:
        source, target = (warehouse.get_store("parquet", env) for env in ("default", "dev"))
        commit = replace(source.get_latest_commit(COMMIT_KEY), sequence=1)
        for name in ("list_directory", "read_bytes", "create_file"):
            monkeypatch.setattr(LocalVolume, name, intercept(getattr(LocalVolume, name)))
        with suppress(MissingPartError):
            target.write_commit(COMMIT_KEY, commit, {}, False)
    assert remaining[0] < 0, "the fork has fewer operations"
    # It fails only if the version was gone before the pin was checked.
    assert read_versions(project, "dev") == ([1] if operation_index > 2 else [])


def test_a_writer_whose_base_was_cleaned_gets_a_conflict(each_store):
    commit_value(each_store, 1)
    with open_warehouse(each_store) as slow, open_warehouse(each_store) as other:
        builder = create_builder(slow)
        builder.append_rows("t", slow.write_table("SELECT 2 AS v"))
        create_builder(other).store.delete_commits([COMMIT_KEY])
        with pytest.raises(CommitConflictError):
            builder.publish_commit()


@pytest.mark.parametrize("durable", [False, True])
def test_a_writer_whose_draft_is_collected_gets_a_conflict(project, monkeypatch, durable):
    commit_value(project, 0)
    put_file = LocalVolume.put_file

    def commit_before_the_link(volume, key, source, is_durable):
        if key.endswith(".json"):
            monkeypatch.undo()
            commit_value(project, 2)
        put_file(volume, key, source, is_durable)

    with open_warehouse(project) as warehouse:
        builder = create_builder(warehouse)
        builder.replace_table("t", warehouse.write_table("SELECT 1 AS v"))
        monkeypatch.setattr(LocalVolume, "put_file", commit_before_the_link)
        with pytest.raises(CommitConflictError):
            builder.publish_commit(durable)
    assert read_versions(project) == [2, 0]


def test_concurrent_writers_forks_and_deletions_lose_no_part(each_store):
    project = each_store
    project.configure(retention={"versions": 1, "days": 0})
    commit_value(project, 0)
    deadline = time.monotonic() + 3

    def write_values(seed):
        generator = random.Random(seed)
        while time.monotonic() < deadline:
            with suppress(CommitConflictError):
                commit_value(project, generator.randrange(3))

    def fork_and_read(name):
        while time.monotonic() < deadline:
            with open_warehouse(project) as warehouse:
                fork_environment(warehouse, name)
            assert read_versions(project, name) in ([0], [1], [2])
            with open_warehouse(project) as warehouse:
                delete_environment(warehouse, name)

    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(write_values, seed) for seed in (1, 2)]
        futures += [pool.submit(fork_and_read, name) for name in ("a", "b")]
    assert [future.result() for future in futures] == [None] * 4
    commit_value(project, 7)
    assert (read_versions(project), len(list_part_files(project))) == ([7], 1)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(part_layout, "MAX_PART_ROWS", 8)
    monkeypatch.setattr(part_layout, "MAX_SMALL_PARTS", 3)


batches = st.lists(st.integers(0, 30) | st.none(), unique=True, max_size=12)


@pytest.mark.usefixtures("small_parts")
@settings(max_examples=12)
@given(st.booleans(), st.lists(st.tuples(batches, st.sampled_from(["INT", "BIGINT"])), max_size=8))
def test_split_and_compacted_tables_match_a_model(each_store, is_merged, writes):
    commit_key, model = CommitKey(f"transform.{uuid.uuid4().hex}"), []
    with open_warehouse(each_store) as warehouse:
        for number, (keys, type_name) in enumerate(writes):
            values = str(keys).replace("None", "NULL")
            table = warehouse.write_table(f"SELECT unnest({values}::{type_name}[]) k, {number} v")
            builder = create_builder(warehouse, commit_key, key_columns=["K"])
            if is_merged:
                builder.merge_rows("t", table, ["K"])
            else:
                builder.append_rows("t", table)
            builder.publish_commit()
            model = [row for row in model if not (is_merged and row[0] in keys)]
            model += [(key, number) for key in keys]
            stored = builder.read_table("t")
            assert warehouse.open_cursor().execute(stored.sql).fetchall() == model
            assert max(part.row_count for part in builder.tables["t"].parts) <= 8


@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize(
    "key", ["range", "DATE '2026-01-01' + range::INT", "printf('%03d', range)"]
)
def test_a_merge_reads_and_rewrites_only_the_parts_that_it_touches(each_store, key):
    def merge_range(start, end):
        with open_warehouse(each_store) as warehouse:
            builder = create_builder(warehouse, key_columns=["k"])
            fetch_part, fetched = builder.store.fetch_part, []
            builder.store.fetch_part = lambda *args: (fetched.append(args[1]), fetch_part(*args))
            table = warehouse.write_table(
                f"SELECT {key} AS k, {end} AS v FROM range({start}, {end})"
            )
            builder.merge_rows("t", table, ["k"])
            return builder.publish_commit().tables["t"].parts, fetched

    before, _ = merge_range(0, 40)
    after, fetched = merge_range(38, 42)
    assert (after[:4], fetched) == (before[:4], [before[4]])
    assert [part.row_count for part in after] == [8, 8, 8, 8, 6, 4]


def test_the_number_of_parts_stays_small(project):
    with open_warehouse(project) as warehouse:
        for number in range(100):
            builder = create_builder(warehouse)
            builder.append_rows("t", warehouse.write_table(f"SELECT {number} AS v"))
            parts = builder.publish_commit().tables["t"].parts
            assert len(parts) <= part_layout.MAX_SMALL_PARTS
        rows = warehouse.open_cursor().execute(builder.read_table("t").sql).fetchall()
    assert rows == [(number,) for number in range(100)]
    assert len(list_part_files(project)) <= 2 * part_layout.MAX_SMALL_PARTS + 2
