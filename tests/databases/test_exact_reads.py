import sqlite3
import struct
from contextlib import closing

import pytest

from tests.databases.nodes import add_database_source

LATITUDE = struct.unpack("f", struct.pack("f", 52.520008))[0]


@pytest.mark.slow
def test_mysql_reads_preserve_float_digits_and_query_order(project, mysql_db):
    mysql_db.execute(
        "CREATE TABLE t (id INT, v FLOAT)", "INSERT INTO t VALUES (1, 1234567), (2, 52.520008)"
    )
    queries = {
        "ordered": "SELECT id, v FROM t ORDER BY id DESC -- newest first",
        "limited": "WITH q AS (SELECT * FROM t) SELECT * FROM q ORDER BY id DESC LIMIT 2",
        "grouped": "SELECT id, max(v) FROM t GROUP BY id ORDER BY 1 DESC",
        "repeated": "SELECT id AS v, v FROM t ORDER BY id DESC",
    }
    for name, query in queries.items():
        add_database_source(project, name, mysql_db, query=query)
    add_database_source(project, "whole", mysql_db, "t")
    add_database_source(project, "marked", mysql_db, "t", time="id")
    project.run()
    expected = [(1, 1234567), (2, LATITUDE)]
    assert project.read_rows("source.whole") == expected
    assert project.read_types("source.whole")["v"] == "FLOAT"
    for name in queries:
        assert project.read_rows(f"source.{name}") == expected[::-1], name
    mysql_db.execute("INSERT INTO t VALUES (3, 16777216)")
    project.run()
    assert project.read_rows("source.marked") == [*expected, (3, 16777216)]


@pytest.mark.slow
def test_mysql_values_without_an_exact_conversion_are_rejected(project, mysql_db):
    mysql_db.execute(
        "CREATE TABLE t (b BIT(9), d DATE)", "INSERT INTO t VALUES (257, '2026-00-00')"
    )
    add_database_source(project, "computed", mysql_db, query="SELECT max(b) AS top FROM t")
    add_database_source(project, "united", mysql_db, query="SELECT b FROM t UNION SELECT b FROM t")
    add_database_source(project, "partial", mysql_db, "t")
    errors = project.run(code=1).err
    assert "The column top is a computed BIT" in errors
    assert "The column d has the invalid date 2026-00-00" in errors
    assert project.read_rows("source.united") == [(257,)]


@pytest.mark.slow
def test_sql_select_limit_does_not_truncate_a_read(project, mysql_db):
    mysql_db.execute(
        "CREATE TABLE t AS SELECT 1 AS id UNION SELECT 2", "SET GLOBAL sql_select_limit = 1"
    )
    try:
        add_database_source(project, "whole", mysql_db, "t")
        project.run()
    finally:
        mysql_db.execute("SET GLOBAL sql_select_limit = DEFAULT")
    assert project.read_rows("source.whole") == [(1,), (2,)]


def test_a_sqlite_query_converts_no_value(project):
    with closing(sqlite3.connect(project.root / "shop.db")) as connection:
        connection.executescript(
            "CREATE TABLE t (i INTEGER, r REAL); INSERT INTO t VALUES (1, 0.5)"
        )
    queries = {
        "united": "SELECT i, r FROM t UNION ALL SELECT '007', 9007199254740993",
        "enclosed": "/* both */ (SELECT i, i FROM t)",
    }
    for name, query in queries.items():
        project.add_node(
            "source", name, source="sqlite", params={"path": "shop.db", "query": query}
        )
    project.run()
    assert project.read_rows("source.united") == [("1", "0.5"), ("007", "9007199254740993")]
    assert project.read_rows("source.enclosed") == [(1, 1)]
