"""Writes through PgBouncer in transaction mode, where clients share one server session."""

import json
import signal

import pytest

from tests.databases.nodes import add_database_source, build_postgres_target
from tests.servers import (
    HOST,
    PASSWORD,
    Postgres,
    create_server_directory,
    find_free_port,
    find_program,
    run_server,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def pooler(project, postgres):
    port = find_free_port()
    pooled = Postgres(postgres.settings | {"port": port})
    with create_server_directory() as (directory, options):
        (directory / "users.txt").write_text(f'"etl" "{PASSWORD}"\n')
        (directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={HOST} port={postgres.settings['port']}\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users.txt\n"
            "pool_mode = transaction\ndefault_pool_size = 1\n"
        )
        command = [find_program("pgbouncer"), "pgbouncer.ini"]
        with run_server(command, lambda: pooled.read_rows("SELECT 1"), signal.SIGKILL, **options):
            project.write_file("profiles.yml", json.dumps({"connections": {"db": pooled.settings}}))
            yield pooled


def test_staged_writes_leave_nothing_in_the_shared_session(project, pooler):
    target = build_postgres_target("t", "upsert_by_key", unique_keys="id")
    session = """
        SELECT pg_backend_pid(), current_setting('extra_float_digits'),
            (SELECT count(*) FROM pg_class WHERE relpersistence = 't')
    """
    expected = pooler.read_rows(session)
    for value in ("1.5", "2.5", "3.5"):
        project.add_sql_node("out", f"SELECT 1 AS id, {value} AS v", materialization=target)
        project.run()
    assert pooler.read_rows(session) == expected
    add_database_source(project, "back", pooler, "t")
    project.run()
    assert project.read_rows("source.back") == [(1, 3.5)]
