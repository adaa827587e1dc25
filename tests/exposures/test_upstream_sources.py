"""An export never overwrites or feeds a source that is upstream of it."""

import pytest

from tests.exposures.destinations import INSERT, Destination
from tests.templates.flows import write_profile, write_template_node


def export_files(project, paths, **params):
    for index, path in enumerate(paths):
        keys = {"type": "file", "params": {"path": path, **params}}
        project.add_node("exposure", f"out{index}", ["source.raw"], **keys)


def list_failed_indexes(result):
    assert result.err.count("which source.raw reads") >= len(result.get_nodes_with_status("FAILED"))
    return sorted(int(node_id[-1]) for node_id in result.get_nodes_with_status("FAILED"))


@pytest.mark.parametrize(
    ("table", "refused", "accepted"),
    [
        ("data/*.csv", ["data/new.csv", "link/other.csv"], ["data/sub/b.csv", "data/b.json"]),
        ("data", ["data/sub/new.csv"], ["data/_out/b.csv", "data/b.json", "data2/b.csv"]),
        ("**/a*.csv", ["deep/er/a2.csv"], ["deep/b.csv", ".hidden/a.csv"]),
    ],
)
def test_a_new_file_that_the_source_would_read_is_rejected(project, table, refused, accepted):
    project.write_file("data/a.csv", "n\n1\n")
    (project.root / "link").symlink_to("data")
    project.add_node("source", "raw", source="csv", table=table)
    export_files(project, refused + accepted)
    assert list_failed_indexes(project.run(code=1)) == list(range(len(refused)))
    assert not any((project.root / path).exists() for path in refused)


def test_the_file_of_any_upstream_partition_is_protected(project):
    for region in ("north", "south"):
        project.write_file(f"data/{region}.csv", "n\n1\n")
    partitions = {"type": "static", "values": ["north", "south"]}
    table = "data/{{ partition }}.csv"
    project.add_node("source", "raw", source="csv", table=table, partitions=partitions)
    export_files(project, ["data/south.csv", "data/all.csv"])
    assert list_failed_indexes(project.run("--backfill", code=1)) == [0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "refused"),
    [("in/a.csv", ["in/a.csv"]), ("in/", ["in/b/c.csv"]), ("in/*.csv", ["in/a.csv", "in/b.csv"])],
)
def test_objects_on_s3_are_protected(project, s3, table, refused):
    alias = s3.settings | {"endpoint": s3.settings["endpoint"].replace("127.0.0.1", "localhost")}
    write_profile(project, bucket=s3.settings, alias=alias)
    s3.put("in/a.csv", b"n\n01\n")
    params = {"connection": "bucket"}
    project.add_node("source", "raw", source="csv", table=s3.url(table), params=params)
    export_files(project, [*map(s3.url, refused), s3.url("inner/a.csv")], connection="alias")
    assert list_failed_indexes(project.run(code=1)) == list(range(len(refused)))
    assert (s3.keys(), s3.get("in/a.csv")) == (["in/a.csv", "inner/a.csv"], b"n\n01\n")


@pytest.mark.parametrize(
    "database_type", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("query", [None, "WITH other AS (SELECT * FROM kept) SELECT * FROM other"])
def test_a_table_that_the_source_reads_is_not_written(project, request, database_type, query):
    table = Destination(project, f"insert-{database_type}", request)
    (project.root / "seeknal/transforms/out.yml").unlink()
    table.execute_sql("INSERT INTO kept VALUES (1, 'a'), (2, 'b')")
    params = {"connection": "db", **({"query": query} if query else {})}
    source_type, schema = (
        ("sqlite", "main") if database_type == "sqlite" else ("postgresql", "public")
    )
    project.add_node("source", "raw", source=source_type, table="kept", params=params)
    project.add_sql_node("some", "SELECT * FROM input_0 WHERE n = 1", ["source.raw"])
    writes = [("KEPT", "replace"), (f"{schema}.kept", "append"), ("other", "replace")]
    for index, (name, mode) in enumerate(writes):
        params = {"connection": "db", "table": name, "mode": mode}
        project.add_node(
            "exposure", f"out{index}", ["transform.some"], type="database", params=params
        )
    assert list_failed_indexes(project.run(code=1)) == [0, 1]
    assert table.read_numbers() == [1, 2]


def test_an_insert_does_not_feed_a_source_template(project):
    table = Destination(project, "insert-duckdb")
    table.execute_sql("INSERT INTO kept VALUES (1, 'a')")
    read = (
        "-- @kind source\n-- @param db: connection = db\n-- @output rows\nFROM {{ db }}.main.kept"
    )
    write_template_node(project, "raw", read)
    table.define_export(INSERT)
    project.add_node("transform", "out", ["transform.raw"], template="out")
    assert "which transform.raw reads" in project.run(code=1).err
    assert table.read_numbers() == [1]
