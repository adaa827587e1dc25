import json
import select
import signal
import socket
import socketserver
import threading
from contextlib import contextmanager

import pytest

from tests.databases.nodes import add_database_source, build_postgres_target
from tests.projects import wait_until
from tests.servers import HOST, PASSWORD

pytestmark = pytest.mark.slow


@contextmanager
def drop_connection(project, server, after_bytes):
    """Route the project's connection through a proxy that disconnects after `after_bytes`."""

    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((HOST, server.settings["port"])) as upstream:
                other, remaining_bytes = (
                    {upstream: self.request, self.request: upstream},
                    after_bytes,
                )
                while remaining_bytes > 0:
                    ready = select.select(list(other), [], [])[0][0]
                    if not (data := ready.recv(65536)):
                        return
                    other[ready].sendall(data)
                    remaining_bytes -= len(data)

    profile = project.root / "profiles.yml"
    original_profile = profile.read_text()
    with socketserver.ThreadingTCPServer((HOST, 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        settings = server.settings | {"port": proxy.server_address[1]}
        profile.write_text(json.dumps({"connections": {"db": settings}}))
        yield
        proxy.shutdown()
    profile.write_text(original_profile)


def is_postgres(server):
    return server.settings["type"] == "postgresql"


def list_waiting_sessions(server):
    if is_postgres(server):
        return server.read_rows(
            "SELECT pid FROM pg_stat_activity WHERE wait_event IN ('PgSleep', 'relation')"
        )
    return server.read_rows(
        "SELECT id FROM information_schema.processlist WHERE state = 'User sleep'"
    )


def test_an_interrupted_read_publishes_nothing(project, each_server):
    each_server.execute("CREATE TABLE t (id bigint)", "INSERT INTO t VALUES (0)")
    add_database_source(project, "t", each_server, "t", time="id")
    project.run()
    numbers = "generate_series(1, 300000)" if is_postgres(each_server) else "seq_1_to_300000"
    each_server.execute(f"INSERT INTO t SELECT * FROM {numbers}")
    with drop_connection(project, each_server, after_bytes=2_000_000):
        assert "connection" in project.run(code=1).err
    assert project.read_rows("source.t") == [(0,)]
    project.run()
    assert project.query_output("source.t", "SELECT count(*), count(DISTINCT id) FROM t") == [
        (300001,) * 2
    ]


def test_an_interrupted_write_leaves_the_table_unchanged(project, postgres_db):
    postgres_db.execute("CREATE TABLE t AS SELECT -1::bigint AS id")
    query = "SELECT range AS id, 1.5 AS added FROM range(500000)"
    project.add_sql_node("out", query, materialization=build_postgres_target("t"))
    with drop_connection(project, postgres_db, after_bytes=2_000_000):
        assert "The target t failed" in project.run(code=1).err
    assert postgres_db.read_rows("SELECT * FROM t") == [(-1,)]
    project.run()
    assert postgres_db.read_rows("SELECT count(*) FROM t") == [(500000,)]


def test_a_timeout_and_a_cancel_stop_the_query_on_the_server(project, each_server):
    query = f"SELECT {'pg_sleep(300)::text' if is_postgres(each_server) else 'sleep(300)'} AS z"
    add_database_source(project, "late", each_server, query=query, timeout="1s")
    assert "Timed out after 1s" in project.run(code=1).err
    wait_until(lambda: not list_waiting_sessions(each_server), 10)

    add_database_source(project, "late", each_server, query=query)
    with project.start_process("run") as process:
        wait_until(lambda: list_waiting_sessions(each_server))
        process.send_signal(signal.SIGINT)
        assert process.wait(30) != 0
    wait_until(lambda: not list_waiting_sessions(each_server), 10)
    assert project.read_rows("source.late") is None


def test_a_timeout_stops_a_write_that_waits_for_a_lock(project, postgres_db):
    postgres_db.execute("CREATE TABLE t AS SELECT 0 AS id")
    project.add_sql_node(
        "out", "SELECT 1 AS id", materialization=build_postgres_target("t"), timeout="2s"
    )
    with postgres_db.connect() as lock_holder, lock_holder.cursor() as cursor:
        cursor.executescript("BEGIN; LOCK t")
        assert "Timed out" in project.run(code=1).err
        assert not list_waiting_sessions(postgres_db)
    assert postgres_db.read_rows("SELECT * FROM t") == [(0,)]


def test_a_password_appears_in_no_file_or_output(project, postgres_db, mariadb):
    postgres_db.execute("CREATE TABLE t AS SELECT 1 AS id")
    for server in (postgres_db, mariadb):
        kind = server.settings["type"]
        echo = "SELECT " + "'{}'::int".format(PASSWORD.replace("'", "''"))
        for name, own in {
            "good": {"query": "SELECT 1 AS id"},
            "wrong": {"password": "pl4nted-wrong"},
            "lost": {"database": "lost"},
            "echo": {"query": echo},
        }.items():
            project.add_node(
                "source", f"{kind}_{name}", source=kind, table="t", params=server.settings | own
            )
    inline = postgres_db.settings | {"table": "copy"}
    project.add_sql_node("good", "SELECT 1", materialization=inline)
    project.add_sql_node(
        "wrong", "SELECT 1", materialization=inline | {"password": "pl4nted-other"}
    )
    results = [project.invoke_cli("plan"), project.run(code=1)]
    assert results[1].computed == {"source.postgresql_good", "source.mysql_good", "transform.good"}
    assert "password authentication failed" in results[1].err
    assert "Access denied" in results[1].err
    assert not any("pl4nted" in result.out + result.err for result in results)
    written = [
        path
        for directory in (".seeknal-dagster", "target")
        for path in (project.root / directory).rglob("*")
    ]
    assert len(written) > 10
    assert [path for path in written if path.is_file() and b"pl4nted" in path.read_bytes()] == []
