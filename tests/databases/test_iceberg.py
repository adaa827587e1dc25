from datetime import date
from pathlib import Path

import pyarrow as pa
import pytest

from tests.databases.nodes import (
    build_iceberg_target,
    get_read_row_count,
    read_first_row_as_text,
    read_iceberg_rows,
)
from tests.databases.rest_catalog import CLIENT_SECRET

BROKEN = build_iceberg_target("absent", create_table=False)


def append_rows(catalog, name, /, **columns):
    rows = pa.table(columns)
    catalog.create_table_if_not_exists(name, rows.schema).append(rows)


def test_a_source_runs_when_its_snapshot_changes(project, iceberg_catalog):
    append_rows(iceberg_catalog, "shop.t", id=[1, 2], day=[date(2026, 1, 1), date(2026, 1, 2)])
    append_rows(iceberg_catalog, "shop.u", id=[3], name=["c"])
    table = "atlas.shop.t"
    project.add_node("source", "whole", source="iceberg", table=table)
    project.add_node(
        "source", "marked", source="iceberg", table=table, freshness={"time_column": "day"}
    )
    query = f"SELECT name FROM {table} JOIN atlas.shop.u USING (id);"
    project.add_node("source", "joined", source="iceberg", table=table, params={"query": query})
    project.run()
    assert project.run().computed == set()

    append_rows(iceberg_catalog, "shop.t", id=[3, 4], day=[date(2026, 1, 3), None])
    assert len(project.run().computed) == 3
    assert [row[0] for row in project.read_rows("source.whole")] == [1, 2, 3, 4]
    assert project.read_rows("source.marked") == project.read_rows("source.whole")
    assert get_read_row_count(project, "marked") == 4
    assert project.read_rows("source.joined") == [("c",)]
    append_rows(iceberg_catalog, "shop.u", id=[4], name=["d"])
    assert project.run().computed == {"source.joined"}


def test_a_query_prunes_data_files(project, iceberg_catalog):
    append_rows(iceberg_catalog, "shop.t", id=[1], day=[date(2026, 1, 1)], kind=["a"])
    [first] = iceberg_catalog.load_table("shop.t").scan().plan_files()
    append_rows(iceberg_catalog, "shop.t", id=[2, 3], day=[date(2026, 1, 2)] * 2, kind=["b", "b"])
    Path(first.file.file_path.removeprefix("file://")).unlink()
    tests = ["id > 2 AND id < 9", "day >= '2026-01-02' AND id <> 2", "kind = 'b' AND id = 3"]
    for number, test in enumerate([*tests, "id = 3 OR id = 1"]):
        query = f"SELECT id FROM atlas.shop.t WHERE {test}"
        project.add_node("source", f"q{number}", source="iceberg", params={"query": query})
    assert project.run(code=1).get_nodes_with_status("FAILED") == {"source.q3"}
    assert [project.read_rows(f"source.q{number}") for number in range(3)] == [[(3,)]] * 3


def test_values_round_trip(project, iceberg_catalog):
    exact = """9007199254740993 AS big, 1.10::DECIMAL(20,2) AS money, [{a: 1, date: 'x'}] AS nested,
        TIMESTAMPTZ '2026-01-01 23:30:00.000001+00' AS moment, MAP {'k': 1} AS m, 'x'::BLOB AS b"""
    others = "sum(1) AS total, 1::UTINYINT AS tiny, NULL AS nothing, INTERVAL 1 DAY AS span"
    project.add_sql_node(
        "out", f"SELECT {exact}, {others}", materialization=build_iceberg_target("t")
    )
    fine = "SELECT '2026-01-01 00:00:00.000000001'::TIMESTAMP_NS AS fine"
    project.add_sql_node("fine", fine, materialization=build_iceberg_target("fine"))
    assert "cannot hold exactly" in project.run(code=1).err
    assert not iceberg_catalog.table_exists("shop.fine")
    project.add_node("source", "back", source="iceberg", table="atlas.shop.t")
    project.run("--nodes", "source.back")
    assert read_first_row_as_text(project, "source.back") == read_first_row_as_text(
        project, "transform.out"
    ) | {
        "total": ("DECIMAL(38,0)", "1"),
        "tiny": ("INTEGER", "1"),
        "nothing": ("VARCHAR", None),
        "span": ("VARCHAR", "1 day"),
    }


def test_each_mode_changes_only_the_rows_that_it_should(project, iceberg_catalog):
    newer = {"when_matched_update_if": "source.v > target.v", "compare_columns": ["v"]}
    targets = [
        build_iceberg_target("appended"),
        build_iceberg_target("overwritten", "overwrite"),
        build_iceberg_target(
            "by_part", "insert_overwrite", partition_by=["part"], max_batch_bytes=1
        ),
        build_iceberg_target("flat", "insert_overwrite", partition_by=["id"]),
        build_iceberg_target("upserted", "upsert", unique_keys=["id"]),
        build_iceberg_target("if_newer", "upsert", unique_keys=["id", "part"], **newer),
        build_iceberg_target("no_new", "upsert", unique_keys=["id"], when_not_matched="skip"),
    ]
    append_rows(iceberg_catalog, "shop.no_new", note=["kept"] * 3, id=[1, None, 7], v=[0, 0, 0])
    append_rows(iceberg_catalog, "shop.flat", id=[1, 2, None], part=["x"] * 3, v=[0, 0, 0])
    first = "FROM (VALUES (1, 'a', 5), (2, 'b', 5), (3, NULL, 5)) t(id, part, v)"
    project.add_sql_node("out", first, materializations=targets)
    project.run()
    second = "FROM (VALUES (4, 'a', 1), (6, NULL, 3), (6, 'a', 4)) t(v, part, id)"
    project.add_sql_node("out", second, materializations=targets)
    project.run()

    old = [(1, "a", 5), (2, "b", 5), (3, None, 5)]
    new = [(1, "a", 4), (3, None, 6), (4, "a", 6)]
    merged = sorted([*new, old[1]])
    assert read_iceberg_rows(iceberg_catalog, "shop.appended") == sorted(old + new, key=repr)
    assert read_iceberg_rows(iceberg_catalog, "shop.overwritten") == new
    assert (
        read_iceberg_rows(iceberg_catalog, "shop.by_part")
        == read_iceberg_rows(iceberg_catalog, "shop.upserted")
        == merged
    )
    assert read_iceberg_rows(iceberg_catalog, "shop.flat") == [*merged, (None, "x", 0)]
    assert read_iceberg_rows(iceberg_catalog, "shop.if_newer") == [old[0], *merged[1:]]
    assert read_iceberg_rows(iceberg_catalog, "shop.no_new") == [
        ("kept", 1, 4, "a"),
        ("kept", 7, 0, None),
        ("kept", None, 0, None),
    ]
    assert [field.name for field in iceberg_catalog.load_table("shop.by_part").spec().fields] == [
        "part"
    ]

    project.add_sql_node("out", f"{second} LIMIT 0", materializations=targets)
    project.run()
    assert read_iceberg_rows(iceberg_catalog, "shop.overwritten") == []
    assert (
        read_iceberg_rows(iceberg_catalog, "shop.by_part")
        == read_iceberg_rows(iceberg_catalog, "shop.upserted")
        == merged
    )


def test_a_retry_appends_no_duplicates(project, iceberg_catalog):
    def define_nodes(rows, *others):
        project.add_csv_source(
            "a", f"id\n{rows}", materializations=[*others, build_iceberg_target("a")]
        )
        project.add_csv_source("b", "id\n1\n")
        query = "SELECT id, uuid()::TEXT AS mark FROM ref('source.b')"
        targets = [build_iceberg_target("b", partition_by="id"), *others]
        project.add_sql_node(
            "c", query, ["source.b"], retries=len(others), materializations=targets
        )

    define_nodes("1\n1\n", BROKEN)
    assert "The target atlas.shop.absent failed" in project.run(code=1).err
    assert read_iceberg_rows(iceberg_catalog, "shop.a") == [(1,), (1,)]
    define_nodes("1\n1\n1\n2\n")
    project.run()
    assert read_iceberg_rows(iceberg_catalog, "shop.a") == [(1,), (1,), (1,), (2,)]
    assert read_iceberg_rows(iceberg_catalog, "shop.b") == project.read_rows("transform.c")

    project.run("--nodes", "source.a")
    assert len(read_iceberg_rows(iceberg_catalog, "shop.a")) == 4
    define_nodes("1\n")
    project.run()
    assert len(read_iceberg_rows(iceberg_catalog, "shop.a")) == 5


def test_an_append_follows_a_growing_table(project, iceberg_catalog):
    def append_and_run(number, *targets, code=0):
        append_rows(iceberg_catalog, "shop.t", id=[number])
        keys = {"freshness": {"time_column": "id"}, "materializations": list(targets)}
        project.add_node("source", "t", source="iceberg", table="atlas.shop.t", **keys)
        project.run(code=code)

    append_and_run(1)
    append_and_run(2, build_iceberg_target("copy"))
    append_and_run(3, build_iceberg_target("copy"), BROKEN, code=1)
    append_and_run(4, build_iceberg_target("copy"))
    append_and_run(5, build_iceberg_target("copy"))
    project.run("--full")
    assert read_iceberg_rows(iceberg_catalog, "shop.copy") == [(1,), (2,), (3,), (4,), (5,)]


def test_partitions_overwrite_their_own_rows_in_their_own_environment(project, iceberg_catalog):
    scheme = {"type": "daily", "start": "2026-01-01", "column": "moment"}
    query = "SELECT {{ v }} AS v, TIMESTAMPTZ '{{ partition_start }}' AS moment"
    targets = [
        build_iceberg_target("t", "overwrite"),
        build_iceberg_target("u", "insert_overwrite", partition_by="moment"),
    ]
    project.add_sql_node("out", query, partitions=scheme, params={"v": 1}, materializations=targets)
    project.run("--env", "dev", "--start", "2026-01-01", "--end", "2026-01-02")
    project.run("--env", "dev", "--partition", "2026-01-01", "--params", "v=2")
    for name in ("dev_shop.t", "dev_shop.u"):
        assert [
            (v, timestamp.day) for v, timestamp in read_iceberg_rows(iceberg_catalog, name)
        ] == [
            (1, 2),
            (2, 1),
        ]
    assert iceberg_catalog.list_tables("shop") == []


@pytest.mark.slow
def test_a_rest_catalog_on_s3_is_configured_by_environment_variables(project, rest_catalog, s3):
    variables = {
        "LAKEKEEPER_URL": rest_catalog.url,
        "KEYCLOAK_TOKEN_URL": f"{rest_catalog.url}/token",
        "KEYCLOAK_CLIENT_ID": "etl",
        "KEYCLOAK_CLIENT_SECRET": CLIENT_SECRET,
        "AWS_ACCESS_KEY_ID": s3.settings["key_id"],
        "AWS_SECRET_ACCESS_KEY": s3.settings["secret"],
    }
    dotenv = project.write_file(
        ".env", "".join(f"{name}={text}\n" for name, text in variables.items())
    )
    target = build_iceberg_target("t", "upsert", unique_keys="id", partition_by="id")
    for value in "ab":
        project.add_sql_node("out", f"SELECT 1 AS id, '{value}' AS v", materialization=target)
        project.run()
    project.add_node("source", "back", source="iceberg", table="atlas.shop.t")
    project.run()
    assert (
        project.read_rows("source.back")
        == read_iceberg_rows(rest_catalog.catalog, "shop.t")
        == [(1, "b")]
    )

    dotenv.write_text(dotenv.read_text().replace(CLIENT_SECRET, "pl4nted-wrong"))
    errors = project.run(code=1).err
    assert "401" in errors
    assert "pl4nted" not in errors


def test_writers_share_a_new_catalog_and_overwrite_their_own_combinations(project):
    from pyiceberg.catalog.sql import SqlCatalog

    own = {"catalog_uri": "sqlite:///new catalog.db", "warehouse": "läke"}
    target = build_iceberg_target("t", "insert_overwrite", partition_by=["a", "b"], **own)
    for value in "12":
        rows = f"FROM (VALUES (1, 'x', {value}), (2, NULL, {value})) t(a, b, v)"
        project.add_sql_node("one", rows, materialization=target)
        project.add_sql_node(
            "other", "FROM (VALUES (1, NULL, 0), (2, 'x', 0)) t(a, b, v)", materialization=target
        )
        project.run()
    with SqlCatalog("atlas", uri=f"sqlite:///{project.root}/new catalog.db") as catalog:
        assert read_iceberg_rows(catalog, "shop.t") == [
            (1, "x", 2),
            (1, None, 0),
            (2, "x", 0),
            (2, None, 2),
        ]


def test_a_handled_script_failure_leaves_the_target_unchanged(project, iceberg_catalog):
    project.add_csv_source("a", "id\n1\n")
    project.add_sql_node("handler", "FROM ref('script.s:error')", ["script.s:error"])
    target = build_iceberg_target("t", "overwrite")
    for script in ("SELECT 1 AS id", "SELECT error('no')"):
        project.add_node(
            "script", "s", ["source.a"], language="sql", script=script, materialization=target
        )
        result = project.run()
        assert read_iceberg_rows(iceberg_catalog, "shop.t") == [(1,)]
    assert "transform.handler" in result.computed


def test_rows_are_not_matched_on_a_column_that_the_table_lacks(project, iceberg_catalog):
    project.add_sql_node("out", "SELECT 1 AS id", materialization=build_iceberg_target("t"))
    project.run()
    target = build_iceberg_target("t", "insert_overwrite", partition_by="K")
    project.add_sql_node("out", "SELECT 2 AS id, 7 AS k", materialization=target)
    assert "no column 'K' to match rows on" in project.run(code=1).err
    assert read_iceberg_rows(iceberg_catalog, "shop.t") == [(1,)]
