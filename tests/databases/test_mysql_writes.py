"""An existing MySQL table keeps its definition, and its rows when a write fails."""

import json
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.bounds import Bound
from tests.databases.query_writes import expose_query, write_query
from tests.servers import HOST, run_mariadb

pytestmark = pytest.mark.slow


def get_definition(server):
    return server.read_rows("SHOW CREATE TABLE t")[0][1]


@pytest.mark.parametrize("action", ["RESTRICT", "CASCADE", "SET NULL"])
def test_a_referenced_table_gains_a_column_and_keeps_its_foreign_key(project, mysql_db, action):
    mysql_db.execute(
        "CREATE TABLE t (id INT PRIMARY KEY)",
        f"CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES t (id) ON DELETE {action})",
        "INSERT INTO t VALUES (1), (2)",
        "INSERT INTO child VALUES (1)",
    )
    expose_query(project, "SELECT 1 AS id, 'a' AS name")
    assert "REFERENCES `t`" in mysql_db.read_rows("SHOW CREATE TABLE child")[0][1]
    assert (mysql_db.read_rows("SELECT * FROM t"), mysql_db.read_rows("SELECT * FROM child")) == (
        [(1, "a")],
        [(1,)],
    )

    errors = expose_query(project, "SELECT 3 AS id, 'b' AS name, 1 AS extra", code=1)
    assert "would break the foreign key" in errors
    assert (mysql_db.read_rows("SELECT * FROM t"), mysql_db.read_rows("SELECT * FROM child")) == (
        [(1, "a")],
        [(1,)],
    )


def test_columns_are_added_and_widened_in_place(project, mysql_db):
    mysql_db.execute(
        "CREATE TABLE t (id SMALLINT NOT NULL AUTO_INCREMENT PRIMARY KEY COMMENT 'a,\nb', "
        "amount DECIMAL(4,2) NOT NULL DEFAULT 1, note VARCHAR(9) DEFAULT 'none', "
        "KEY by_note (note))",
        "CREATE TABLE audit (id BIGINT)",
        "CREATE TRIGGER audited AFTER INSERT ON t FOR EACH ROW INSERT INTO audit VALUES (NEW.id)",
    )
    query = "SELECT unnest([0, 5000000000]) AS ID, 1234.5 AS amount, 'é' AS name"
    expose_query(project, query)
    expected = [(key, Decimal("1234.50"), "none", "é") for key in (0, 5000000000)]
    assert mysql_db.read_rows("SELECT * FROM t") == expected
    assert mysql_db.read_rows("SELECT * FROM audit") == [(0,), (5000000000,)]
    for clause in ("AUTO_INCREMENT COMMENT 'a,\\nb'", "NOT NULL DEFAULT 1.00", "by_note"):
        assert clause in get_definition(mysql_db)


def test_a_replace_converts_a_plain_column_to_the_outputs_type(mysql_db, tmp_path):
    write_query(
        mysql_db.settings, tmp_path, "SELECT 1 AS a, 1 AS b, 1 AS c, DATE '2026-01-01' AS d"
    )
    query = "SELECT 0.5::DOUBLE AS a, 0.25 AS b, '007' AS c, TIMESTAMP '2026-01-01 10:00' AS d"
    write_query(mysql_db.settings, tmp_path, query)
    assert mysql_db.read_rows("SELECT * FROM t") == [
        (0.5, Decimal("0.25"), "007", datetime(2026, 1, 1, 10))
    ]


@pytest.mark.parametrize("engine", ["MyISAM", "Aria", "MEMORY"])
def test_a_non_transactional_table_is_rejected(project, mysql_db, engine):
    mysql_db.execute(f"CREATE TABLE t (id INT UNIQUE) ENGINE={engine}", "INSERT INTO t VALUES (9)")
    errors = expose_query(project, "SELECT unnest([1, 1]) AS id", code=1)
    assert mysql_db.read_rows("SELECT * FROM t") == [(9,)]
    assert "ENGINE=InnoDB" in errors


def test_an_open_snapshot_and_a_failed_write_see_the_old_rows(mysql_db, tmp_path):
    mysql_db.execute("CREATE TABLE t (id INT UNIQUE, kept INT)", "INSERT INTO t VALUES (9, 9)")
    with pytest.raises(NodeError, match="Duplicate"):
        write_query(mysql_db.settings, tmp_path, "SELECT unnest([1, 1]) AS id, 2 AS extra")
    with mysql_db.connect() as reader, reader.cursor() as cursor:
        cursor.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        write_query(mysql_db.settings, tmp_path, "SELECT 1 AS id, 2 AS added")
        cursor.execute("SELECT id, kept FROM t")
        assert cursor.fetchall() == ((9, 9),)
    assert mysql_db.read_rows("SELECT * FROM t") == [(1, None, 2)]


INEXACT = [
    ("FLOAT", "16777217"),
    ("FLOAT", "16777217::DOUBLE"),
    ("FLOAT", "0.123456789::DOUBLE"),
    ("DOUBLE(8,2)", "1.2345"),
    ("DOUBLE", "9007199254740993"),
    ("DECIMAL(10,2)", "1.2345::DOUBLE"),
    ("INT", "'007'"),
    ("YEAR", "69"),
    ("TIME", "TIME '10:00:00.5'"),
    ("DATETIME(1)", "TIMESTAMP '2026-01-01 10:00:00.25'"),
    ("DATETIME(6)", "'2026-01-01 10:00:00.000000001'::TIMESTAMP_NS"),
    ("DATE", "TIMESTAMP '2026-01-01 10:00'"),
    ("VARCHAR(2)", "'ab  '"),
    ("VARCHAR(2) CHARACTER SET latin1", "'🫐'"),
    ("ENUM('a', 'b')", "'2'"),
    ("BINARY(4)", "'ab'::BLOB"),
    ("TIMESTAMP NOT NULL DEFAULT now()", "NULL::TIMESTAMP"),
]
EXACT = [
    ("FLOAT", "0.1::DOUBLE", 0.1),
    ("FLOAT", "0.1::FLOAT", 0.1),
    ("DECIMAL(10,2)", "0.1::DOUBLE + 0.2", Decimal("0.30")),
    ("DECIMAL(10,2)", "'1.5'", Decimal("1.50")),
    ("BIGINT", "5::HUGEINT", 5),
    ("INT", "2::DOUBLE", 2),
    ("BIT(8)", "5", b"\x05"),
    ("BIT(1)", "true", b"\x01"),
    (
        "DATETIME(1)",
        "TIMESTAMPTZ '2026-01-01 10:00:00.5+01'",
        datetime(2026, 1, 1, 9, 0, 0, 500000),
    ),
    ("DATETIME", "DATE '2026-01-01'", datetime(2026, 1, 1)),
    ("TIME(3)", "TIME '10:00:00.5'", timedelta(hours=10, seconds=0.5)),
    ("VARCHAR(9)", "[1, 2]", "[1,2]"),
    ("BLOB", "'é'", "é".encode()),
    ("DATE", "NULL::INT", None),
]


@pytest.mark.parametrize(("column_type", "value"), INEXACT)
def test_a_value_that_the_column_would_change_is_rejected(mysql_db, tmp_path, column_type, value):
    mysql_db.execute(f"CREATE TABLE t (v {column_type})")
    definition = get_definition(mysql_db)
    with pytest.raises(NodeError, match="The column v has"):
        write_query(mysql_db.settings, tmp_path, f"SELECT {value} AS v", "append")
    assert (mysql_db.read_rows("SELECT * FROM t"), get_definition(mysql_db)) == ([], definition)


@pytest.mark.parametrize(("column_type", "value", "expected"), EXACT)
def test_a_value_that_round_trips_is_written(mysql_db, tmp_path, column_type, value, expected):
    mysql_db.execute(f"CREATE TABLE t (v {column_type})")
    definition = get_definition(mysql_db)
    write_query(mysql_db.settings, tmp_path, f"SELECT {value} AS v")
    assert (mysql_db.read_rows("SELECT * FROM t"), get_definition(mysql_db)) == (
        [(expected,)],
        definition,
    )


def test_only_cascade_allows_a_new_table(mysql_db, tmp_path):
    mysql_db.execute("CREATE TABLE t (id INT NOT NULL)", "INSERT INTO t VALUES (1)")
    with pytest.raises(NodeError, match="no column id"):
        write_query(mysql_db.settings, tmp_path, "SELECT 'a' AS name")
    write_query(mysql_db.settings, tmp_path, "SELECT 'a' AS name", cascade=True)
    assert (mysql_db.read_rows("SELECT * FROM t"), mysql_db.read_rows("SHOW TABLES")) == (
        [("a",)],
        [("t",)],
    )


def create_restricted_account(server):
    user = server.settings["database"]
    server.execute(
        f"CREATE USER {user}@'{HOST}'", f"GRANT SELECT, INSERT, DELETE ON t TO {user}@'{HOST}'"
    )
    return server.settings | {"user": user, "password": ""}


def test_a_foreign_key_that_the_account_cannot_see_applies_to_removed_rows_only(mysql_db, tmp_path):
    mysql_db.execute(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, code VARCHAR(9) UNIQUE)",
        "CREATE TABLE cascading (id BIGINT REFERENCES t (id) ON DELETE CASCADE)",
        "CREATE TABLE restricting (code VARCHAR(9) REFERENCES t (code))",
        "INSERT INTO t VALUES (1, 'a'), (2, NULL), (3, 'c')",
        "INSERT INTO cascading VALUES (1), (2)",
    )
    settings = create_restricted_account(mysql_db)
    write_query(settings, tmp_path, "FROM (VALUES (1, 'a'), (2, NULL)) t(id, code)")
    assert mysql_db.read_rows("SELECT * FROM cascading") == [(1,), (2,)]
    mysql_db.execute("INSERT INTO restricting VALUES ('a')")
    with pytest.raises(NodeError, match="Cannot delete or update a parent row"):
        write_query(settings, tmp_path, "FROM (VALUES (1, 'b'), (2, NULL)) t(id, code)")
    assert mysql_db.read_rows("SELECT * FROM t ORDER BY id") == [(1, "a"), (2, None)]
    assert mysql_db.read_rows("SELECT * FROM cascading") == [(1,), (2,)]


def test_an_account_with_only_row_privileges_can_write(mysql_db, tmp_path):
    mysql_db.execute("CREATE TABLE t (v DECIMAL(4,2), name VARCHAR(9))")
    settings = create_restricted_account(mysql_db)
    write_query(settings, tmp_path, "SELECT 1.5 AS v, 'a' AS name")
    with pytest.raises(NodeError, match=r"1\.234"):
        write_query(settings, tmp_path, "SELECT 1.234 AS v")
    assert mysql_db.read_rows("SELECT * FROM t") == [(Decimal("1.50"), "a")]


def test_a_window_replaces_only_its_own_rows(mysql_db, tmp_path):
    for key in ("a", "A", "a ", "a"):
        write_query(
            mysql_db.settings, tmp_path, f"SELECT '{key}' AS k", window=[Bound("k", "=", key)]
        )
    assert sorted(mysql_db.read_rows("SELECT * FROM t")) == [("A",), ("a",), ("a ",)]

    for day in (1, 2, 1):
        start = datetime(2026, 1, day, tzinfo=ZoneInfo("Asia/Tokyo"))
        window = [Bound("moment", ">=", start), Bound("moment", "<", start + timedelta(days=1))]
        query = f"SELECT TIMESTAMPTZ '{start}' AS moment"
        write_query(mysql_db.settings, tmp_path, query, table="days", window=window)
    expected = [(datetime(2025, 12, 31, 15),), (datetime(2026, 1, 1, 15),)]
    assert sorted(mysql_db.read_rows("SELECT * FROM days")) == expected


def test_names_follow_the_servers_letter_case_setting(project):
    with run_mariadb("--lower-case-table-names=1") as server:
        project.write_file("profiles.yml", json.dumps({"connections": {"db": server.settings}}))
        expose_query(project, "SELECT 1 AS id", table="Shop.Orders")
        server.execute(
            "ALTER TABLE shop.orders ADD PRIMARY KEY (id)",
            "CREATE TABLE shop.child (id INT REFERENCES shop.orders (id) ON DELETE CASCADE)",
            "INSERT INTO shop.child VALUES (1)",
        )
        expose_query(project, "SELECT unnest([1, 2]) AS id", table="Shop.Orders")
        assert server.read_rows("SELECT * FROM shop.orders") == [(1,), (2,)]
        assert server.read_rows("SELECT * FROM shop.child") == [(1,)]


def test_the_first_values_set_the_type_of_a_column(project, mysql_db):
    expose_query(project, "SELECT 1 AS id, NULL::VARCHAR AS v", "append")
    expose_query(project, "FROM (VALUES (2, 100), (3, 9)) t(id, v)", "append")
    assert mysql_db.read_rows("SELECT count(*), max(v) FROM t") == [(3, 100)]
