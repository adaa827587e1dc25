"""An existing SQLite table keeps its definition, and its rows when a write fails."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.bounds import Bound
from tests.databases.query_writes import expose_query, write_query

SETTINGS = {"type": "sqlite", "path": "mart.db"}


@pytest.fixture
def sqlite_db(project):
    project.write_file("profiles.yml", json.dumps({"connections": {"db": SETTINGS}}))
    with closing(sqlite3.connect(project.root / "mart.db")) as connection:
        yield connection


def read_rows(sqlite_db, table="t"):
    return sqlite_db.execute(f"SELECT * FROM {table}").fetchall()


def list_objects(sqlite_db):
    return {name for (name,) in sqlite_db.execute("SELECT name FROM sqlite_master")}


def test_a_replace_keeps_indexes_triggers_views_and_omitted_columns(project, sqlite_db):
    sqlite_db.executescript("""
        CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(50), note TEXT DEFAULT 'none');
        CREATE INDEX by_name ON t (name);
        CREATE VIEW names AS SELECT name FROM t;
        CREATE TABLE audit (id);
        CREATE TRIGGER audited AFTER INSERT ON t BEGIN INSERT INTO audit VALUES (new.id); END;
    """)
    objects = list_objects(sqlite_db)
    expose_query(project, "SELECT sum(1) AS id, 'a' AS name, 0.5::DOUBLE AS score")
    assert list_objects(sqlite_db) == objects
    assert (read_rows(sqlite_db), read_rows(sqlite_db, "audit")) == (
        [(1, "a", "none", 0.5)],
        [(1,)],
    )


def test_a_generated_table_follows_the_outputs_types_and_keeps_its_index(project, sqlite_db):
    write_query(SETTINGS, project.root, "SELECT 1 AS code, '1' AS n")
    write_query(SETTINGS, project.root, "SELECT 1 AS code, '1' AS n, 1 AS added")
    sqlite_db.execute("CREATE INDEX by_code ON t (code)")
    write_query(SETTINGS, project.root, "SELECT '007' AS code, 2 AS n")
    assert (read_rows(sqlite_db), list_objects(sqlite_db)) == ([("007", 2, None)], {"t", "by_code"})


@pytest.mark.parametrize(
    ("column_type", "value"),
    [
        ("INTEGER", "12345678901234567891"),
        ("NUMERIC", "1234567890.1234567891"),
        ("REAL", "9007199254740993"),
        ("INT", "'007'"),
        ("STRING", "'12E3'"),
        ("REAL", "'NaN'::DOUBLE"),
    ],
)
def test_a_value_that_the_column_would_change_is_rejected(project, sqlite_db, column_type, value):
    sqlite_db.executescript(f"CREATE TABLE t (v {column_type}); INSERT INTO t VALUES (9)")
    for mode in ("append", "replace"):
        with pytest.raises(NodeError, match="The column v has the value"):
            write_query(SETTINGS, project.root, f"SELECT {value} AS v", mode)
        assert read_rows(sqlite_db) == [(9,)]


def test_values_that_round_trip_are_written(project, sqlite_db):
    sqlite_db.execute(
        "CREATE TABLE t (a DECIMAL(10,2), b TEXT, c INT, d DATETIME, e REAL, f NUMERIC)"
    )
    query = """SELECT 1.10 AS a, 0.1::DOUBLE + 0.2 AS b, 9007199254740993::HUGEINT AS c,
        DATE '2026-01-01' AS d, true AS e, 'abc' AS f"""
    write_query(SETTINGS, project.root, query, "append")
    assert read_rows(sqlite_db) == [
        (1.1, "0.30000000000000004", 2**53 + 1, "2026-01-01", 1.0, "abc")
    ]


def test_a_conflict_clause_drops_no_row(project, sqlite_db):
    sqlite_db.executescript(
        "CREATE TABLE t (id INT UNIQUE ON CONFLICT IGNORE); INSERT INTO t VALUES (9)"
    )
    with pytest.raises(NodeError, match="UNIQUE"):
        write_query(SETTINGS, project.root, "SELECT unnest([1, 1]) AS id, 2 AS added")
    assert read_rows(sqlite_db) == [(9,)]


def test_deleting_referenced_rows_is_rejected(project, sqlite_db):
    sqlite_db.executescript("""
        CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT);
        CREATE TABLE child (id REFERENCES T ON DELETE CASCADE);
        INSERT INTO t VALUES (1, 'a');
        INSERT INTO child VALUES (1);
    """)
    for query in ("SELECT 2 AS id, 'b' AS name", "SELECT 'takes id 1' AS name"):
        with pytest.raises(NodeError, match="foreign key"):
            write_query(SETTINGS, project.root, query)
    write_query(SETTINGS, project.root, "SELECT 1 AS id, 'c' AS name")
    assert (read_rows(sqlite_db), read_rows(sqlite_db, "child")) == ([(1, "c")], [(1,)])


@pytest.mark.parametrize("data_type", ["TIMESTAMPTZ", "TIMESTAMP", "DATE", "VARCHAR"])
def test_a_time_window_replaces_only_its_own_rows(project, sqlite_db, data_type):
    offset = "+09" if data_type == "TIMESTAMPTZ" else ""
    for day in (1, 2, 3, 2):
        start = datetime(2026, 1, day, tzinfo=ZoneInfo("Asia/Tokyo"))
        window = [Bound("moment", ">=", start), Bound("moment", "<", start + timedelta(days=1))]
        times = [f"{start.date()} {time}{offset}" for time in ("00:00:00", "23:59:59.999999")]
        query = f"SELECT {day} AS day, unnest({times})::{data_type} AS moment"
        write_query(SETTINGS, project.root, query, window=window)
    assert [day for day, _ in read_rows(sqlite_db)] == [1, 1, 3, 3, 2, 2]


@pytest.mark.parametrize(
    ("data_type", "keys"), [("TEXT", "aA"), ("INT", "12"), ("BOOLEAN", ["true", "false"])]
)
def test_a_static_window_replaces_only_its_own_rows(project, sqlite_db, data_type, keys):
    sqlite_db.execute(f"CREATE TABLE t (k {data_type} COLLATE NOCASE)")
    for key in [*keys, *keys]:
        query = f"SELECT '{key}'::{data_type} AS k"
        write_query(SETTINGS, project.root, query, window=[Bound("k", "=", key)])
    assert len(set(read_rows(sqlite_db))) == len(read_rows(sqlite_db)) == 2


def test_the_first_values_set_the_type_of_a_column(project, sqlite_db):
    expose_query(project, "SELECT 1 AS id, NULL::VARCHAR AS v", "append")
    expose_query(project, "FROM (VALUES (2, 100), (3, 9)) t(id, v)", "append")
    assert sqlite_db.execute("SELECT count(*), max(v) FROM t").fetchall() == [(3, 100)]
