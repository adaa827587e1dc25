"""A partition changes only its own rows in a target, and the target follows a restatement."""

import json

import pytest

from tests.databases.nodes import build_iceberg_target, build_postgres_target, read_iceberg_rows

pytestmark = pytest.mark.slow

DAILY = {"type": "daily", "start": "2026-01-01", "end": "2026-01-03"}
REGIONS = {"type": "static", "values": ["eu", "us"]}
BY_TIME = build_postgres_target("by_time", "incremental_by_time", time_column="moment")
BY_MONTH = build_iceberg_target("by_month", "insert_overwrite", partition_by="month")
UPSERTS = [
    build_postgres_target("upserted", "upsert_by_key", unique_keys="id"),
    build_iceberg_target("upserted", "upsert", unique_keys="id"),
]
BROKEN = build_postgres_target("absent", create_table=False)


@pytest.fixture
def read_values(project, postgres, iceberg_catalog):
    """Give the project both systems, and return a reader of a target's sorted column `v`."""
    profile = json.loads((project.root / "profiles.yml").read_text())
    project.write_file(
        "profiles.yml", json.dumps(profile | {"connections": {"db": postgres.settings}})
    )

    def read_target(target):
        if target["type"] == "postgresql":
            return sorted(v for (v,) in postgres.read_rows(f"SELECT v FROM {target['table']}"))
        table = iceberg_catalog.load_table(target["table"].removeprefix("atlas."))
        return sorted(table.scan().to_arrow()["v"].to_pylist())

    return read_target


def write_events(project, *rows):
    """Each row is a region, a day and hour in January 2026, an id and a value."""
    lines = [f"{region},2026-01-{time}:00:00,2026-01,{key},{v}\n" for region, time, key, v in rows]
    types = {"moment": "timestamp", "id": "int", "v": "int"}
    project.add_csv_source(
        "events", "region,moment,month,id,v\n" + "".join(lines), params={"types": types}
    )


@pytest.mark.parametrize("column", ["region", None])
def test_static_partitions_with_one_timestamp_keep_their_own_rows(project, read_values, column):
    targets = [BY_TIME, BY_MONTH]
    query = "SELECT moment, month, v{} FROM input_0 WHERE region = '{{{{ partition }}}}'"
    query = query.format(", region" if column else "")
    scheme = REGIONS | ({"column": column} if column else {})
    project.add_sql_node(
        "out", query, ["source.events"], partitions=scheme, materializations=targets
    )
    us = ("us", "01 10", 0, 9)
    for rows, expected in [
        ([("eu", "01 10", 0, 1), ("eu", "01 12", 0, 2), us], [1, 2, 9]),
        ([("eu", "01 10", 0, 3), us], [3, 9]),
        ([us], [9]),
    ]:
        write_events(project, *rows)
        project.run("--restate")
        assert list(map(read_values, targets)) == [expected] * 2


def test_a_static_partition_keeps_the_increments_of_earlier_runs(project, read_values):
    scheme = REGIONS | {"column": "region"}
    project.add_sql_node(
        "out", "FROM input_0", ["source.events"], partitions=scheme, materialization=BY_TIME
    )
    for day in (1, 2):
        write_events(project, ("eu", f"0{day} 10", 0, day), ("us", f"0{day} 10", 0, day))
        project.run("--backfill")
    assert read_values(BY_TIME) == [1, 1, 2, 2]


@pytest.mark.parametrize("column", ["moment", None])
def test_a_restated_day_leaves_the_target_equal_to_the_node(project, read_values, column):
    targets = [BY_TIME, BY_MONTH, *UPSERTS]
    query = "FROM input_0 WHERE moment::DATE = '{{ partition }}'"
    scheme = DAILY | ({"column": column} if column else {})
    project.add_sql_node(
        "out", query, ["source.events"], partitions=scheme, materializations=targets
    )
    second = ("eu", "02 10", 9, 9)
    for rows, expected in [
        ([("eu", "01 08", 1, 1), ("eu", "01 10", 2, 2), ("eu", "01 12", 3, 3)], [1, 2, 3, 9]),
        ([("eu", "01 10", 2, 4)], [4, 9]),
        ([], [9]),
    ]:
        write_events(project, *rows, second)
        project.run("--restate")
        assert list(map(read_values, targets)) == [expected] * 4


@pytest.mark.parametrize("column", ["moment", None])
def test_an_upserted_key_has_its_row_from_the_latest_partition(project, read_values, column):
    query = "FROM input_0 WHERE moment::DATE = '{{ partition }}'"
    scheme = DAILY | ({"column": column} if column else {})
    project.add_sql_node(
        "out", query, ["source.events"], partitions=scheme, materializations=UPSERTS
    )
    write_events(project, ("eu", "01 10", 1, 1), ("eu", "02 10", 1, 2))
    project.run("--backfill")
    write_events(project, ("eu", "01 10", 1, 3), ("eu", "02 10", 1, 2))
    project.run("--partition", "2026-01-01")
    assert list(map(read_values, UPSERTS)) == [[2], [2]]
    write_events(project, ("eu", "01 10", 1, 3))
    project.run("--partition", "2026-01-02", "--restate")
    assert list(map(read_values, UPSERTS)) == [[3], [3]]


def test_static_partitions_do_not_overwrite_each_other_s_keys(project, read_values):
    write_events(project, ("eu", "01 10", 1, 1), ("us", "01 10", 1, 2))
    scheme = REGIONS | {"column": "region"}
    target = UPSERTS[0]
    project.add_sql_node(
        "out", "FROM input_0", ["source.events"], partitions=scheme, materialization=target
    )
    project.run("--partition", "eu")
    assert "`unique_keys`" in project.run("--partition", "us", code=1).err
    assert read_values(target) == [1]


def test_a_window_follows_the_time_zone_of_the_stored_values(project, postgres_db):
    postgres_db.execute("CREATE TABLE t (moment timestamptz, v int)")
    scheme = DAILY | {"column": "moment", "timezone": "Asia/Jakarta"}
    query = "SELECT TIMESTAMP '{{ partition }} 20:00' AS moment, {{ v }} AS v"
    project.add_sql_node(
        "out", query, partitions=scheme, params={"v": 1}, materialization=build_postgres_target("t")
    )
    project.run("--backfill")
    project.run("--partition", "2026-01-01", "--params", "v=2")
    assert postgres_db.read_rows("SELECT v FROM t ORDER BY moment") == [(2,), (1,)]


def test_a_rerun_for_the_same_date_restates_it(project, read_values):
    query = "FROM input_0 WHERE moment::DATE = '{{ date }}'"
    project.add_sql_node("out", query, ["source.events"], materialization=BY_TIME)
    second = ("eu", "02 10", 0, 9)
    write_events(project, ("eu", "01 08", 0, 1), ("eu", "01 10", 0, 2), second)
    project.run("--date", "2026-01-01")
    project.run("--date", "2026-01-02")
    write_events(project, ("eu", "01 10", 0, 2), second)
    project.run("--date", "2026-01-01")
    assert read_values(BY_TIME) == [2, 9]
    write_events(project, second)
    project.run("--date", "2026-01-01")
    assert read_values(BY_TIME) == [9]


def test_a_sliding_window_keeps_the_rows_that_left_it(project, read_values):
    project.add_sql_node("out", "FROM input_0", ["source.events"], materialization=BY_TIME)
    first, second = ("eu", "01 10", 0, 1), ("eu", "02 10", 0, 2)
    for rows in ([first, second], [second], []):
        write_events(project, *rows)
        project.run()
    assert read_values(BY_TIME) == [1, 2]


def test_targets_follow_a_merge_and_drop_the_rows_of_a_failed_attempt(project, read_values):
    targets = [BY_TIME, build_iceberg_target("appended"), *UPSERTS]

    def deliver_rows(rows, *other_targets):
        write_events(project, *rows)
        keys = {"mode": "merge", "keys": ["id"], "materializations": [*targets, *other_targets]}
        project.add_sql_node("out", "FROM input_0", ["source.events"], **keys)
        project.run(code=len(other_targets))

    deliver_rows([("eu", "01 08", 1, 1), ("eu", "01 10", 2, 2)])
    deliver_rows([("eu", "01 12", 1, 3)])
    assert list(map(read_values, targets)) == [[2, 3]] * 4
    deliver_rows([("eu", "05 10", 5, 5), ("eu", "01 10", 2, 6)], BROKEN)
    deliver_rows([("eu", "01 11", 4, 4)])
    assert list(map(read_values, targets)) == [[2, 3, 4]] * 4


def test_targets_follow_an_append_that_replaces_its_latest_batch(project, read_values):
    targets = [BY_TIME, build_iceberg_target("appended"), *UPSERTS]
    keys = {"mode": "append", "materializations": targets}
    project.add_sql_node("out", "FROM input_0", ["source.events"], **keys)
    write_events(project, ("eu", "01 08", 1, 1))
    project.run()
    write_events(project, ("eu", "02 08", 1, 2), ("eu", "02 09", 3, 3), ("eu", "02 10", 4, 4))
    project.run()
    project.add_sql_node("out", "FROM input_0 WHERE id = 3", ["source.events"], **keys)
    project.run()
    assert list(map(read_values, targets)) == [[1, 3]] * 4
    project.run("--full")
    assert list(map(read_values, targets)) == [[1, 3]] * 4


def test_two_nodes_keep_their_own_partition_by_values_within_one_day(project, iceberg_catalog):
    daily = {"type": "daily", "start": "2026-01-01", "end": "2026-01-02", "column": "day"}
    target = build_iceberg_target("shared", "insert_overwrite", partition_by=["day", "v"])
    for name, value in (("first", "a"), ("second", "b"), ("first", "c")):
        query = f"SELECT DATE '2026-01-01' AS day, '{value}' AS v"
        project.add_sql_node(name, query, partitions=daily, materialization=target)
        project.run()
    assert [value for _, value in read_iceberg_rows(iceberg_catalog, "shop.shared")] == ["b", "c"]
