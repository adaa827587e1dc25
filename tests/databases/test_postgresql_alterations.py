"""A PostgreSQL table is altered in place, and its rows are replaced without harming others."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.databases.nodes import build_postgres_target
from tests.projects import wait_until
from tests.servers import PASSWORD

pytestmark = pytest.mark.slow


def get_types(server, table):
    return dict(
        server.read_rows(
            "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute "
            f"WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped"
        )
    )


def connect_as_new_role(project, server):
    role = f"role_{server.settings['database']}"
    server.execute("CREATE ROLE {} LOGIN PASSWORD '{}'".format(role, PASSWORD.replace("'", "''")))
    server.execute(f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    project.write_file(
        "profiles.yml", json.dumps({"connections": {"db": server.settings | {"user": role}}})
    )


@contextmanager
def open_snapshot(server):
    with server.connect() as connection, connection.cursor() as cursor:
        cursor.executescript("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        yield cursor


def test_full_keeps_policies_keys_grants_triggers_and_views(project, postgres_db):
    postgres_db.execute("""
        CREATE TABLE t (id int PRIMARY KEY, total bigint, small smallint, lost text);
        ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON t USING (id = 1);
        GRANT SELECT ON t TO PUBLIC;
        CREATE VIEW totals AS SELECT id, total FROM t;
        CREATE TRIGGER quiet BEFORE UPDATE ON t FOR EACH ROW
            EXECUTE FUNCTION suppress_redundant_updates_trigger()
    """)
    definition = """
        SELECT oid::bigint, relrowsecurity, relacl::text, relhasindex, relhastriggers,
            (SELECT count(*) FROM pg_policy) FROM pg_class WHERE relname = 't'
    """
    expected = postgres_db.read_rows(definition)
    query = "SELECT 1 AS id, sum(5) AS total, 70000 AS small, 'x' AS added"
    project.add_sql_node("out", query, materialization=build_postgres_target("t"))
    project.run()
    assert postgres_db.read_rows(definition) == expected
    assert postgres_db.read_rows("TABLE t") == [(1, 5, 70000, None, "x")]
    assert postgres_db.read_rows("TABLE totals") == [(1, 5)]
    assert get_types(postgres_db, "t")["total"] == "bigint"

    project.add_sql_node(
        "out", "SELECT 1 AS id, 2 ** 70 AS total", materialization=build_postgres_target("t")
    )
    assert "must change from bigint" in project.run(code=1).err
    assert postgres_db.read_rows("TABLE totals") == [(1, 5)]


def test_a_table_without_dependents_takes_the_types_of_the_output(project, postgres_db):
    project.add_sql_node(
        "out", "SELECT 1 AS a, 1.5 AS b, 'x' AS c", materialization=build_postgres_target("t")
    )
    project.run()
    table_oid = postgres_db.read_rows("SELECT 't'::regclass::oid::bigint")
    project.add_sql_node(
        "out", "SELECT 'x' AS a, 1.25 AS b, 3 AS c", materialization=build_postgres_target("t")
    )
    project.run()
    assert postgres_db.read_rows("SELECT a, b::text, c FROM t") == [("x", "1.25", 3)]
    assert postgres_db.read_rows("SELECT 't'::regclass::oid::bigint") == table_oid


def test_an_upsert_widens_a_column_and_keeps_its_rows(project, postgres_db):
    postgres_db.execute("CREATE TABLE t (id int, v numeric(3,1)); INSERT INTO t VALUES (1, 1.5)")
    target = build_postgres_target("t", "upsert_by_key", unique_keys="id")
    project.add_sql_node("out", "SELECT 3000000000 AS id, 12345.5 AS v", materialization=target)
    project.run()
    assert postgres_db.read_rows("SELECT id, v::text FROM t ORDER BY 1") == [
        (1, "1.5"),
        (3000000000, "12345.5"),
    ]


def test_the_first_values_set_the_type_of_a_column(project, postgres_db):
    targets = [
        build_postgres_target("upserted", "upsert_by_key", unique_keys="id"),
        build_postgres_target("timed", "incremental_by_time", time_column="day"),
    ]
    for rows in ("", "1,2026-01-01,\n", "2,2026-01-02,100\n", ""):
        project.add_csv_source("a", f"id,day,amount\n{rows}", materializations=targets)
        project.run()
    for table in ("upserted", "timed"):
        assert get_types(postgres_db, table) == {"id": "bigint", "day": "date", "amount": "bigint"}
        assert postgres_db.read_rows(f"SELECT id, amount FROM {table} ORDER BY 1") == [
            (1, None),
            (2, 100),
        ]


def test_a_repeatable_read_reader_keeps_the_old_rows(project, postgres_db):
    postgres_db.execute("CREATE TABLE t AS SELECT 0 AS id")
    project.add_sql_node("out", "SELECT 1 AS id", materialization=build_postgres_target("t"))
    with open_snapshot(postgres_db) as reader:
        project.run()
        assert reader.execute("SELECT id FROM t").fetchall() == [(0,)]
    assert postgres_db.read_rows("TABLE t") == [(1,)]


def test_a_change_of_type_waits_for_an_older_snapshot(project, postgres_db):
    postgres_db.execute("CREATE TABLE t AS SELECT 0 AS id")
    project.add_sql_node(
        "out", "SELECT 3000000000 AS id", materialization=build_postgres_target("t")
    )
    is_open = threading.Event()

    def read_during_write():
        with open_snapshot(postgres_db) as reader:
            is_open.set()
            waiting = "SELECT 1 FROM pg_locks WHERE mode = 'ShareRowExclusiveLock' AND granted"
            for _ in range(5):  # without the wait, the write would have ended by the last poll
                wait_until(lambda: postgres_db.read_rows(waiting), 30)
            return reader.execute("SELECT id FROM t").fetchall()

    with ThreadPoolExecutor() as pool:
        rows = pool.submit(read_during_write)
        is_open.wait()
        project.run()
    assert rows.result() == [(0,)]
    assert postgres_db.read_rows("TABLE t") == [(3000000000,)]


def test_a_blocked_writer_deletes_the_previous_writers_rows(project, postgres_db):
    database = postgres_db.settings["database"]
    postgres_db.execute(
        "CREATE TABLE t (day int)",
        f"ALTER DATABASE {database} SET default_transaction_isolation = 'repeatable read'",
    )
    target = build_postgres_target("t", "incremental_by_time", time_column="day")
    project.add_sql_node("out", "SELECT 1 AS day", materialization=target)

    def commit_when_blocking(cursor):
        wait_until(lambda: postgres_db.read_rows("SELECT 1 FROM pg_locks WHERE NOT granted"), 30)
        cursor.executescript("COMMIT")

    with postgres_db.connect() as other, other.cursor() as cursor, ThreadPoolExecutor() as pool:
        cursor.executescript("BEGIN; INSERT INTO t VALUES (1)")
        committed = pool.submit(commit_when_blocking, cursor)
        project.run()
        committed.result()
    assert postgres_db.read_rows("TABLE t") == [(1,)]


def test_referenced_rows_are_updated_and_never_cascade(project, postgres_db):
    postgres_db.execute("""
        CREATE TABLE t (id int PRIMARY KEY, v int);
        INSERT INTO t VALUES (1, 0), (2, 0);
        CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE);
        INSERT INTO child VALUES (1)
    """)
    project.add_sql_node(
        "out", "FROM (VALUES (1, 5), (3, 5)) t(id, v)", materialization=build_postgres_target("t")
    )
    project.run()
    project.add_sql_node(
        "out", "SELECT 3 AS id, 6 AS v", materialization=build_postgres_target("t")
    )
    assert "child_id_fkey" in project.run(code=1).err
    assert postgres_db.read_rows("TABLE t ORDER BY 1") == [(1, 5), (3, 5)]
    assert postgres_db.read_rows("TABLE child") == [(1,)]


def test_a_write_fails_if_rows_cannot_be_deleted(project, postgres_db):
    postgres_db.execute("""
        CREATE TABLE hidden AS SELECT 1 AS id;
        CREATE TABLE hidden_keys AS SELECT 1 AS id;
        CREATE TABLE visible AS SELECT 1 AS id;
        CREATE TABLE kept AS SELECT 1 AS id;
        CREATE TABLE beneath AS SELECT 1 AS id;
        CREATE VIEW filtered AS SELECT id FROM beneath WHERE id > 1;
        CREATE RULE soft AS ON DELETE TO kept DO INSTEAD NOTHING;
        CREATE TABLE parted (id int) PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF parted DEFAULT;
        INSERT INTO parted VALUES (7)
    """)
    for table, condition in {
        "hidden": "id > 1",
        "hidden_keys": "id > 1",
        "visible": "true",
    }.items():
        postgres_db.execute(f"""
            ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;
            CREATE POLICY own ON {table} USING ({condition}) WITH CHECK (true)
        """)
    connect_as_new_role(project, postgres_db)
    for table in ("hidden", "visible", "kept", "filtered", "parted"):
        target = build_postgres_target(table, "incremental_by_time", time_column="id")
        target = build_postgres_target(table) if table == "parted" else target
        project.add_sql_node(table, "SELECT 1 AS id", materialization=target)
    upsert = build_postgres_target("hidden_keys", "upsert_by_key", unique_keys="id")
    project.add_sql_node("hidden_keys", "SELECT 1 AS id", materialization=upsert)
    result = project.run(code=1)
    for table in ("hidden", "hidden_keys", "visible", "kept", "beneath", "parted"):
        assert postgres_db.read_rows(f"TABLE {table}") == [(1,)]
    assert result.computed == {"transform.visible", "transform.parted"}
    for cause in ("Row-level security", "A trigger or a rule", "is a view"):
        assert cause in result.err


def test_a_table_without_dependents_does_not_convert_zones_and_numbers(project, postgres_db):
    for values in ("TIMESTAMP '2026-01-01', true", "TIMESTAMPTZ '2026-01-01 10:00:00+07', 1"):
        project.add_sql_node(
            "out", f"FROM (SELECT {values}) t(a, b)", materialization=build_postgres_target("t")
        )
        project.run()
    types = postgres_db.read_rows("SELECT pg_typeof(a)::text, pg_typeof(b)::text FROM t")
    assert types == [("timestamp with time zone", "integer")]
