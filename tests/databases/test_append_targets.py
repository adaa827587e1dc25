"""An Iceberg `append` target compares each output with the latest batch that it received."""

import shutil

import pyarrow as pa

from tests.databases.nodes import build_iceberg_target, read_iceberg_rows

TARGET = build_iceberg_target("t")
BROKEN = build_iceberg_target("absent", create_table=False)


def read_ids(catalog):
    return sorted(row[0] for row in read_iceberg_rows(catalog, "shop.t"))


def deliver_ids(project, *ids, code=0, **keys):
    rows = "".join(f"{number}\n" for number in ids)
    project.add_csv_source("a", f"id\n{rows}", **{"materializations": [TARGET]} | keys)
    return project.run(code=code)


def expire_snapshots(catalog):
    """Rewrite the data files, and keep only the snapshot that did it."""
    table = catalog.load_table("shop.t")
    table.overwrite(table.scan().to_arrow())
    expired = [s.snapshot_id for s in table.snapshots() if s != table.current_snapshot()]
    table.maintenance.expire_snapshots().by_ids(expired).commit()


def test_a_file_that_grows_is_rejected_without_keys_or_allow_duplicates(project, iceberg_catalog):
    deliver_ids(project, 1, 2)
    assert "`keys: [column]`" in deliver_ids(project, 1, 2, 3, code=1).err
    assert read_ids(iceberg_catalog) == [1, 2]
    deliver_ids(project, 1, 2, 3, keys=["id"])
    assert read_ids(iceberg_catalog) == [1, 2, 3]
    deliver_ids(project, 1, 2, 3, 4, allow_duplicates=True)
    assert read_ids(iceberg_catalog) == [1, 1, 2, 2, 3, 3, 4]


def test_only_a_repeat_of_the_latest_batch_is_skipped(project, iceberg_catalog):
    for ids in ([1, 2], [2, 1], [3], [1, 2]):
        deliver_ids(project, *ids)
    location = iceberg_catalog.load_table("shop.t").metadata_location
    project.run("--full")
    assert read_ids(iceberg_catalog) == [1, 1, 2, 2, 3]
    assert iceberg_catalog.load_table("shop.t").metadata_location == location


def test_equal_rows_of_another_date_are_a_new_batch(project, iceberg_catalog):
    for day in (1, 2):
        project.write_file(f"data/2026-01-0{day}.csv", "id\n1\n")
    project.add_node(
        "source", "a", source="csv", table="data/{{ today }}.csv", materialization=TARGET
    )
    for day in (1, 2, 2):
        project.run("--full", "--date", f"2026-01-0{day}")
    assert read_ids(iceberg_catalog) == [1, 1]


def test_a_code_edit_replaces_the_latest_batch_even_after_compaction(project, iceberg_catalog):
    project.add_sql_node("out", "FROM input_0", ["source.a"], materialization=TARGET)
    for rows in ("1", "1000\n2"):
        project.add_csv_source("a", f"id\n{rows}\n")
        project.run()
    expire_snapshots(iceberg_catalog)
    project.add_sql_node(
        "out", "SELECT id % 999 AS id FROM input_0", ["source.a"], materialization=TARGET
    )
    project.run()
    assert read_ids(iceberg_catalog) == [1, 1, 2]


def test_a_retry_adds_nothing_after_its_snapshot_has_expired(project, iceberg_catalog):
    project.add_csv_source("a", "id\n1\n")
    query = "SELECT id, uuid()::TEXT AS mark FROM input_0"
    project.add_sql_node("out", query, ["source.a"], materializations=[TARGET, BROKEN])
    project.run(code=1)
    expire_snapshots(iceberg_catalog)
    project.add_sql_node("out", query, ["source.a"], materializations=[TARGET])
    project.run()
    assert read_iceberg_rows(iceberg_catalog, "shop.t") == project.read_rows("transform.out")


def test_the_latest_batch_is_read_from_the_target_without_a_store(project, iceberg_catalog):
    deliver_ids(project, 1, 2)
    shutil.rmtree(project.root / ".seeknal-dagster")
    deliver_ids(project, 1, 2, 3, code=1)
    deliver_ids(project, 2, 1)
    deliver_ids(project, 2, 5)
    assert read_ids(iceberg_catalog) == [1, 2, 2, 5]


def test_a_batch_that_was_rolled_back_is_added_again(project, iceberg_catalog):
    deliver_ids(project, 1)
    first_snapshot = iceberg_catalog.load_table("shop.t").current_snapshot().snapshot_id
    deliver_ids(project, 2)
    iceberg_catalog.load_table("shop.t").manage_snapshots().rollback_to_snapshot(
        first_snapshot
    ).commit()
    project.run("--full")
    assert read_ids(iceberg_catalog) == [1, 2]


def test_partitions_that_accumulate_equal_rows_each_add_them(project, iceberg_catalog):
    scheme = {"type": "static", "values": ["eu", "us"]}
    project.add_sql_node(
        "out", "SELECT 1 AS id", mode="append", partitions=scheme, materialization=TARGET
    )
    project.run("--backfill")
    project.run("--backfill", "--full")
    assert read_ids(iceberg_catalog) == [1, 1]


def test_a_concurrent_commit_duplicates_no_key(project, iceberg_catalog, monkeypatch):
    from pyiceberg.table import Transaction

    other_rows = pa.table({"id": pa.array([1], pa.int32()), "v": ["other"]})
    iceberg_catalog.create_table("shop.t", other_rows.schema)
    commit_transaction = Transaction.commit_transaction

    def commit_after_other_writer(transaction):
        monkeypatch.setattr(Transaction, "commit_transaction", commit_transaction)
        iceberg_catalog.load_table("shop.t").append(other_rows)
        return commit_transaction(transaction)

    monkeypatch.setattr(Transaction, "commit_transaction", commit_after_other_writer)
    target = build_iceberg_target("t", "upsert", unique_keys="id")
    project.add_sql_node("out", "SELECT 1 AS id, 'node' AS v", materialization=target)
    project.run()
    assert read_iceberg_rows(iceberg_catalog, "shop.t") == [(1, "node")]


def test_a_restated_day_replaces_its_rows(project, iceberg_catalog):
    daily = {"type": "daily", "start": "2026-01-01", "end": "2026-01-03", "column": "day"}
    for first_day in ("1,2026-01-01\n2,2026-01-01\n", "10,2026-01-01\n"):
        text = f"id,day\n{first_day}3,2026-01-02\n"
        project.add_csv_source("a", text, partitions=daily, materializations=[TARGET])
        project.run("--backfill")
    project.run("--backfill", "--full")
    assert read_ids(iceberg_catalog) == [3, 10]


def test_a_renamed_project_adds_nothing_and_full_refills_an_emptied_table(project, iceberg_catalog):
    deliver_ids(project, 1, 2)
    project.configure(name="renamed")
    project.run("--full")
    assert read_ids(iceberg_catalog) == [1, 2]
    iceberg_catalog.load_table("shop.t").delete()
    project.run("--full")
    project.run("--full")
    assert read_ids(iceberg_catalog) == [1, 2]
