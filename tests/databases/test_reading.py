import sqlite3
import sys
from datetime import date

import pytest

from tests.databases.nodes import add_database_source, get_read_row_count, read_first_row_as_text

slow = pytest.mark.slow

POSTGRESQL = {
    "bigint": ("9007199254740993", "BIGINT", "9007199254740993"),
    "numeric(20,2)": ("123456789012345678.90", "DECIMAL(20,2)", "123456789012345678.90"),
    "numeric": ("-100000.12500", "DECIMAL(25,5)", "-100000.12500"),
    "numeric(50,0)": ("1e45", "VARCHAR", "1" + "0" * 45),
    "money": ("'12.34'", "DECIMAL(22,2)", "12.34"),
    "double precision": ("0.1", "DOUBLE", "0.1"),
    "char(5)": ("'ab'", "VARCHAR", "ab"),
    "date": ("'infinity'", "DATE", "infinity"),
    "timestamp": ("'-infinity'", "TIMESTAMP", "-infinity"),
    "timestamp(3)": ("'2026-01-01 01:02:03.456'", "TIMESTAMP", "2026-01-01 01:02:03.456"),
    "timestamptz": ("'2026-01-02 06:30'", "TIMESTAMP WITH TIME ZONE", "2026-01-01 23:30:00+00"),
    "timestamptz(0)": ("'infinity'", "TIMESTAMP WITH TIME ZONE", "infinity"),
    "time": ("'01:02:03.000004'", "TIME", "01:02:03.000004"),
    "timetz": ("'01:02:03+02'", "TIME WITH TIME ZONE", "01:02:03+02"),
    "interval": ("'1 mon 2 days 3 us'", "INTERVAL", "1 month 2 days 00:00:00.000003"),
    "uuid": (f"'{'a' * 32}'", "UUID", "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"),
    "jsonb": ("""'{"a": 1}'""", "JSON", '{"a": 1}'),
    "bytea": (r"'\x00ff'", "BLOB", r"\x00\xFF"),
    "inet": ("'10.0.0.0/8'", "VARCHAR", "10.0.0.0/8"),
    "mood": ("'glad'", "VARCHAR", "glad"),
    "int[]": ("'{1,NULL}'", "INTEGER[]", "[1, NULL]"),
    "numeric(4,2)[]": ("'{1.5}'", "DECIMAL(22,2)[]", "[1.50]"),
    "date[]": ("'{2026-01-01}'", "DATE[]", "[2026-01-01]"),
}
MYSQL = {
    "bigint unsigned": ("18446744073709551615", "UBIGINT", "18446744073709551615"),
    "tinyint": ("-128", "TINYINT", "-128"),
    "decimal(30,20)": ("1.00000000000000000001", "DECIMAL(30,20)", "1.00000000000000000001"),
    "decimal(65,2)": ("1.5", "DECIMAL(22,2)", "1.50"),
    "double": ("0.1", "DOUBLE", "0.1"),
    "varchar(9)": ("'blåbær 🫐'", "VARCHAR", "blåbær 🫐"),
    "varchar(9) collate utf8mb4_bin": ("'007'", "VARCHAR", "007"),
    "blob": ("x'00ff'", "BLOB", r"\x00\xFF"),
    "bit(9)": ("257", "UBIGINT", "257"),
    "date": ("'0000-00-00'", "DATE", None),
    "datetime(6)": ("'2026-01-01 01:02:03.000004'", "TIMESTAMP", "2026-01-01 01:02:03.000004"),
    "timestamp null": ("'2026-01-02 06:30'", "TIMESTAMP WITH TIME ZONE", "2026-01-01 23:30:00+00"),
    "time": ("'-100:00:01'", "INTERVAL", "-100:00:01"),
    "year": ("2026", "SMALLINT", "2026"),
    "enum('a','b')": ("'b'", "VARCHAR", "b"),
}


@slow
def test_values_keep_their_types_also_when_null_or_absent(project, each_server):
    is_postgres = each_server.settings["type"] == "postgresql"
    cases, quote = (POSTGRESQL, '"') if is_postgres else (MYSQL, "`")
    if is_postgres:
        each_server.execute("CREATE TYPE mood AS ENUM ('glad')")
    each_server.execute(
        f"CREATE TABLE t ({', '.join(f'{quote}{name}{quote} {name}' for name in cases)})",
        f"INSERT INTO t VALUES ({', '.join(value for value, _, _ in cases.values())})",
        f"INSERT INTO t VALUES ({', '.join(['NULL'] * len(cases))})",
    )
    add_database_source(project, "whole", each_server, "t")
    add_database_source(
        project, "asked", each_server, query="-- all of it\nSELECT * FROM t; -- done"
    )
    add_database_source(project, "empty", each_server, query="SELECT * FROM t WHERE false")
    result = project.run()

    expected = {name: (database_type, text) for name, (_, database_type, text) in cases.items()}
    assert (
        read_first_row_as_text(project, "source.whole")
        == read_first_row_as_text(project, "source.asked")
        == expected
    )
    assert set(project.read_rows("source.whole")[1]) == {None}
    assert project.read_rows("source.empty") == []
    sized_by_values = ("numeric", "numeric(50,0)", "numeric(4,2)[]", "money", "decimal(65,2)")
    for name, database_type in project.read_types("source.empty").items():
        assert name in sized_by_values or database_type == expected[name][0]
    assert not is_postgres or "numeric(50,0) is kept as text" in result.err


@slow
def test_a_query_runs_on_the_server_and_values_stay_text(project, each_server):
    value = r"o\' OR 'a' = 'a $UNSET_NAME"
    each_server.execute(
        "CREATE TABLE t (id int, name text)", "INSERT INTO t VALUES (1, 'a'), (2, 'b')"
    )
    query = "SELECT id, '{{ who }}' w, version() v FROM t WHERE name <> '{{ who }}' ORDER BY 1 DESC"
    add_database_source(project, "asked", each_server, query=query, params={"who": "a"})
    project.run("--params", f"who={value}")
    [(version,)] = each_server.read_rows("SELECT version()")
    assert project.read_rows("source.asked") == [(2, value, version), (1, value, version)]

    each_server.execute("INSERT INTO t VALUES (3, 'c')")
    project.run()
    assert [row[0] for row in project.read_rows("source.asked")] == [3, 2]
    assert "cannot be set at run time" in project.run("--params", "query=SELECT 1", code=1).err


@slow
def test_a_partition_reads_its_own_window_only(project, each_server):
    zoned = "timestamptz" if each_server.settings["type"] == "postgresql" else "timestamp null"
    each_server.execute(
        f"CREATE TABLE t (id int, at {zoned}, day date)",
        # The server is seven hours ahead of UTC.
        "INSERT INTO t VALUES (1, '2026-01-02 06:59', '2026-01-01'), (2, '2026-01-02 07:00', "
        "'2026-01-02'), (3, '2026-01-03 06:59', '2026-01-02'), (4, '2026-01-03 07:00', NULL)",
    )
    for column in ("AT", "day"):
        scheme = {"type": "daily", "start": "2026-01-01", "column": column}
        add_database_source(project, column.lower(), each_server, "t", partitions=scheme)
    project.run("--partition", "2026-01-02")
    for name in ("at", "day"):
        assert project.query_output(f"source.{name}", "SELECT id FROM t") == [(2,), (3,)]
        assert get_read_row_count(project, name) == 2


@slow
def test_invalid_sources_fail_with_the_cause(project, postgres_db):
    postgres_db.execute('CREATE TABLE "Orders" AS SELECT 1 AS id', "CREATE SEQUENCE counter")
    add_database_source(project, "any_case", postgres_db, "PUBLIC.orders")
    postgres_db.execute("CREATE SCHEMA own; CREATE TABLE own.t AS SELECT 2")
    add_database_source(
        project, "in_schema", postgres_db, query="SELECT * FROM t", params={"schema": "own"}
    )
    invalid_sources = {
        "Did you mean 'Orders'?": {"table": "ordrs"},
        "begins with SELECT or WITH": {"query": 'SELECT 1; DROP TABLE "Orders"'},
        "read-only transaction": {"query": "SELECT nextval('counter')"},
        'column "nope" does not exist': {"query": "SELECT nope"},
        "The column grid has arrays of several": {"query": "SELECT '{{1},{2}}'::int[] AS grid"},
        "`port` cannot be 'abc'": {"table": "orders", "params": {"port": "abc"}},
        "There is no connection 'other'": {"table": "orders", "params": {"connection": "other"}},
        "The `time_column` 'at' is not a column": {"table": "orders", "time": "at"},
    }
    for number, keys in enumerate(invalid_sources.values()):
        add_database_source(project, f"bad{number}", postgres_db, **keys)
    result = project.run(code=1)
    assert result.computed == {"source.any_case", "source.in_schema"}
    assert [cause for cause in invalid_sources if cause not in result.err] == []


@slow
def test_starrocks_accepts_inline_settings(project, mariadb):
    mariadb.execute("CREATE TABLE t AS SELECT 7 AS id")
    params = {key: mariadb.settings[key] for key in ("host", "port", "user", "password")}
    table = f"{mariadb.settings['database']}.t"
    project.add_node("source", "rocks", source="starrocks", table=table, params=params)
    project.run()
    assert project.read_rows("source.rocks") == [(7,)]


def test_sqlite_columns_get_the_type_that_all_their_values_have(project):
    with sqlite3.connect(project.write_file("data/my shöp?.db", b"")) as database:
        database.executescript("""
            CREATE TABLE t (id INTEGER, late INTEGER, wide, code INTEGER, day DATE, bad DATE,
                            ok BOOLEAN, none REAL);
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 25000)
            INSERT INTO t SELECT i, 1, 0.5, 1, '2026-01-01', '2026-01-01', 1, NULL FROM n;
            INSERT INTO t VALUES (9007199254740993, 1.5, 9007199254740993, 'D100', '2026-01-02',
                                  '2026-02-30', 0, NULL);
        """)
    path = {"path": "data/my shöp?.db"}
    project.add_node("source", "whole", source="sqlite", table="T", params=path)
    project.add_node(
        "source", "asked", source="sqlite", params=path | {"query": "SELECT max(id) FROM t"}
    )
    project.add_node("source", "lost", source="sqlite", table="lost.db", params={"table": "t"})
    assert "There is no SQLite file" in project.run(code=1).err
    assert project.read_rows("source.whole")[-1] == (
        *(9007199254740993, 1.5, "9007199254740993", "D100"),
        *(date(2026, 1, 2), "2026-02-30", False, None),
    )
    assert project.read_types("source.whole")["none"] == "DOUBLE"
    assert project.read_rows("source.asked") == [(9007199254740993,)]
    assert not (project.root / "lost.db").exists()


def test_a_missing_client_names_its_extra(project, monkeypatch):
    for name in list(sys.modules):
        if name.startswith("seeknal_dagster.connectors.iceberg."):
            monkeypatch.delitem(sys.modules, name)
    for name in ("adbc_driver_postgresql", "pymysql", "pyiceberg.exceptions"):
        monkeypatch.setitem(sys.modules, name, None)
    for database_type in ("postgresql", "mysql", "iceberg"):
        project.add_node(
            "source",
            database_type,
            source=database_type,
            table="a.b.c",
            params={"host": str(project.root)},
        )
    errors = project.run(code=1).err
    for database_type in ("postgresql", "mysql", "iceberg"):
        assert f"seeknal-dagster[{database_type}]" in errors
