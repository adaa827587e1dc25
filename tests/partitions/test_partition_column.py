"""Which rows `partitions.column` assigns to a partition, and what happens to the others."""

import sqlite3
from contextlib import closing

import pytest

DAILY = {"type": "daily", "start": "2026-01-01", "end": "2026-01-04", "column": "day"}
EVENTS = "id,day\n1,2026-01-01\n2,2026-01-02\n3,2026-01-03\n"


def build_static(*values):
    return {"type": "static", "values": values, "column": "k"}


@pytest.mark.parametrize(
    "values", [("yes", "no"), ("True", "FALSE"), ("1.50", "2"), ("2026-01-31 10:00", "2026-02-01")]
)
def test_static_keys_match_values_that_were_given_a_type(project, values):
    text = f"id,k\n1,{values[0]}\n2,{values[1]}\n"
    project.add_csv_source("own", text, partitions=build_static(*values))
    project.add_csv_source("whole", text)
    project.add_sql_node(
        "sliced", "FROM input_0", ["source.whole"], partitions=build_static(*values)
    )
    project.run()
    for name in ("own", "sliced"):
        assert project.query_output(name, "SELECT id FROM t") == [(1,), (2,)]


@pytest.mark.parametrize("values", [("1.1", "1.10"), ("01.02.2026", "13.02.2026")])
def test_static_keys_that_are_ambiguous_in_the_column_type_are_refused(project, values):
    project.add_csv_source("s", "\n".join(["k", *values]), partitions=build_static(*values))
    assert "types: {k: text}" in project.run(code=1).err


def test_a_static_key_is_not_rounded_and_unlisted_values_are_reported(project):
    project.add_csv_source("s", "k\n7\n8\n", partitions=build_static("7", "7.5", "other"))
    assert "1 rows of source.s are in no partition" in project.run().err
    assert project.read_rows("source.s") == [(7,)]


@pytest.mark.parametrize("kind", ["source", "transform"])
def test_a_column_that_does_not_exist_is_an_error(project, kind):
    misspelt = {"partitions": DAILY | {"column": "dya"}}
    project.add_csv_source("events", EVENTS, **(misspelt if kind == "source" else {}))
    project.add_sql_node("events", "FROM input_0", ["source.events"], **misspelt)
    assert "`partitions.column` is 'dya'" in project.run("--backfill", code=1).err
    assert project.read_rows(f"{kind}.events") is None


def test_an_exposure_with_an_unknown_partition_column_delivers_nothing(project):
    project.add_csv_source("events", EVENTS)
    keys = {"params": {"path": "out/{{ partition }}.csv"}, "partitions": DAILY | {"column": "dya"}}
    project.add_node("exposure", "out", ["source.events"], type="file", **keys)
    assert "'dya'" in project.run(code=1).err
    assert not (project.root / "out").exists()


@pytest.mark.parametrize("source_type", ["csv", "sqlite"])
def test_a_row_with_no_day_fails_a_check_on_that_column(project, source_type):
    project.write_file("events.csv", EVENTS + "4,\n")
    with closing(sqlite3.connect(project.write_file("events.db", b""))) as database:
        database.executescript(
            "CREATE TABLE events (id int, day date);"
            "INSERT INTO events VALUES (3, '2026-01-03'), (4, NULL)"
        )
    table = "events.csv" if source_type == "csv" else "events.db"
    keys = {"source": source_type, "table": table, "partitions": DAILY}
    project.add_node("source", "events", tests=[{"not_null": ["day"]}], **keys)
    assert "not_null_day" in project.run(code=1).err
    assert "4" in project.invoke_cli("inspect", "events", "--rejected").out

    project.add_node("source", "events", tests=[{"not_null": ["id"]}], **keys)
    assert project.run("--backfill").err.count("1 rows of source.events are in no partition") == 1
