"""A partition of an export touches only its own rows or files."""

import pytest

from tests.exposures.destinations import COPY, Destination

LABELS = {"type": "static", "values": ["a0", "a1"], "column": "label"}
DAYS = {"type": "daily", "start": "2026-01-01", "end": "2026-01-03", "column": "day"}


def add_table_exposure(project, table, partitions):
    keys = {"params": {"connection": "db", "table": table, "name": "kept"}}
    project.add_node(
        "exposure", "out", ["source.rows"], type="database", partitions=partitions, **keys
    )


@pytest.mark.parametrize(
    "database_type", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(("name", "partitions"), [("kept", LABELS), ("{{ name }}", DAYS)])
def test_replace_keeps_the_rows_of_other_partitions(
    project, request, database_type, name, partitions
):
    table = Destination(project, f"exposure-{database_type}", request)
    add_table_exposure(project, name, partitions)
    project.add_csv_source("rows", "n,label,day\n1,a1,2026-01-01\n2,a0,2026-01-02\n")
    project.run("--backfill")
    assert table.read_numbers() == [1, 2]
    project.add_csv_source("rows", "n,label,day\n1,a1,2026-01-01\n")
    assert "1 partition is retained" in project.run("--backfill").err
    assert table.read_numbers() == [1, 2]
    project.run("--restate")
    assert table.read_numbers() == [1]


def test_the_only_partition_keeps_rows_outside_it(project):
    table = Destination(project, "exposure-sqlite")
    project.run()
    add_table_exposure(project, "kept", LABELS | {"values": ["a0"]})
    table.set_rows(4)
    project.run()
    assert table.read_numbers() == [1, 4]


def test_replace_of_a_shared_table_needs_the_partition_column(project):
    Destination(project, "exposure-sqlite")
    add_table_exposure(project, "{{ name }}", {"type": "static", "values": ["a0", "a1"]})
    assert "Set `partitions.column`" in project.run("--backfill", code=1).err


@pytest.mark.parametrize("path", ["out/{{ region }}.csv", "out/{{ month_start }}.csv"])
def test_a_path_that_two_partitions_share_is_rejected(project, path):
    project.add_csv_source("rows", "n,day\n1,2026-01-01\n2,2026-01-02\n")
    keys = {"type": "file", "params": {"path": path, "region": "north"}, "partitions": DAYS}
    project.add_node("exposure", "out", ["source.rows"], **keys)
    assert "has the same destination" in project.run("--backfill", code=1).err
    assert not (project.root / "out").exists()


def test_partitions_share_a_directory_only_with_distinct_files(project):
    directory = Destination(project, "copy-csv")
    statement = (COPY % "csv").replace("APPEND", "OVERWRITE_OR_IGNORE")
    colliding = statement.replace("n, label", "n, 'x' AS other").replace("(label)", "(other)")
    directory.define_export(colliding, partitions=LABELS)
    assert "has the same destination" in project.run("--backfill", code=1).err
    directory.define_export(statement, partitions=LABELS)
    project.run("--backfill")
    assert directory.read_numbers() == [1, 2]
