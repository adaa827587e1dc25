import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from seeknal_dagster.engine.context.clock import FixedClock
from seeknal_dagster.engine.context.execution_context import NodeLog
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.engine.runners.database_source import DatabaseSourceRunner, get_source_version
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage.warehouse import Warehouse
from tests.databases.nodes import add_database_source, get_read_row_count


def read_ids(project, name="events"):
    return [
        row[0] for row in project.query_output(f"source.{name}", "SELECT id FROM t ORDER BY id")
    ]


def get_version(project, name):
    loaded = load_project(project.root)
    node = loaded.graph.nodes[f"source.{name}"]
    with Warehouse(loaded) as warehouse:
        return get_source_version(node.task, NodeRequest(warehouse, node, RunOptions()))


@pytest.mark.slow
def test_history_is_never_lost_or_duplicated(project, each_server):
    def insert_rows(*rows):
        each_server.execute(f"INSERT INTO t VALUES {', '.join(rows)}")

    each_server.execute("CREATE TABLE t (id int, day date)")
    insert_rows("(1, '2026-01-01')", "(2, '2026-01-02')", "(3, NULL)", "(4, '9999-12-31')")
    add_database_source(project, "events", each_server, "t", time="day")
    add_database_source(project, "plain", each_server, "t")
    project.add_sql_node("total", "SELECT count(*) FROM ref('source.events')", ["source.events"])
    project.run()
    assert "transform.total" not in project.run().computed
    assert get_read_row_count(project, "events") == 4

    # On the watermark's own day, as a duplicate of a stored row, and later.
    insert_rows("(5, '2026-01-02')", "(2, '2026-01-02')", "(6, '2026-01-03')")
    each_server.execute("DELETE FROM t WHERE id = 1")
    project.run()
    assert read_ids(project) == [1, 2, 2, 3, 4, 5, 6]

    before = get_version(project, "events")
    assert before == get_version(project, "events")
    assert get_version(project, "plain") is None
    insert_rows("(7, '2025-12-01')", "(8, '9999-12-31')")
    assert before != get_version(project, "events")
    project.run("--nodes", "source.events")
    assert read_ids(project) == [1, 2, 2, 3, 4, 5, 6, 8]
    project.run("--full")
    assert read_ids(project) == [1, 2, 2, 3, 4, 5, 6, 7, 8]
    assert project.read_rows("transform.total") == [(9,)]


@pytest.mark.slow
def test_a_failure_leaves_the_watermark_and_keys_merge(each_store, postgres_db):
    project = each_store
    postgres_db.execute(
        "CREATE TABLE t (id int, at timestamptz, state text)",
        "INSERT INTO t VALUES (1, '2026-01-01', 'new'), (2, '2026-01-01 00:00:00.000001', 'new')",
    )
    add_database_source(
        project, "events", postgres_db, "t", time="AT", keys=["id"], tests=[{"not_null": ["state"]}]
    )
    project.run()
    postgres_db.execute(
        "UPDATE t SET at = '2026-01-02', state = 'paid' WHERE id = 1",
        "INSERT INTO t VALUES (3, '2026-01-03', NULL)",
    )
    project.run(code=1)
    postgres_db.execute("UPDATE t SET state = 'new' WHERE id = 3", "DELETE FROM t WHERE id = 2")
    postgres_db.execute("ALTER TABLE t ADD note text DEFAULT 'x'")
    project.run()
    expected = [(1, "paid", "x"), (2, "new", None), (3, "new", "x")]
    assert (
        project.query_output("source.events", "SELECT id, state, note FROM t ORDER BY id")
        == expected
    )
    project.run("--full")
    assert (
        project.query_output("source.events", "SELECT id, state, note FROM t ORDER BY id")
        == expected
    )


def test_numbers_and_text_serve_as_watermarks_and_edits_give_a_warning(each_store):
    project = each_store
    database = sqlite3.connect(project.write_file("shop.db", b""), isolation_level=None)
    database.executescript("CREATE TABLE t (id, at, state); INSERT INTO t VALUES (9, '9 May', 'a')")
    for name, column in (("by_id", "id"), ("by_text", "at")):
        keys = {"params": {"path": "shop.db"}, "freshness": {"time_column": column}}
        project.add_node("source", name, source="sqlite", table="t", **keys)
    project.run()
    database.executescript("DELETE FROM t; INSERT INTO t VALUES (10, '10 May', 'a')")
    assert "edited" not in project.run().err
    assert read_ids(project, "by_id") == read_ids(project, "by_text") == [9, 10]
    database.execute("UPDATE t SET state = 'b'")
    assert "1 stored rows seem to have been edited" in project.run().err
    database.close()


@pytest.mark.slow
def test_later_rows_may_have_more_decimal_places(project, postgres_db):
    postgres_db.execute("CREATE TABLE t (id int, cost numeric); INSERT INTO t VALUES (1, 1.5)")
    add_database_source(project, "added", postgres_db, "t", time="id")
    add_database_source(project, "merged", postgres_db, "t", time="id", keys=["id"])
    project.run()
    postgres_db.execute("INSERT INTO t VALUES (2, 1.255)")
    project.run()
    for name in ("added", "merged"):
        costs = project.query_output(name, "SELECT cost::TEXT FROM t ORDER BY id")
        assert costs == [("1.500",), ("1.255",)]


@pytest.mark.slow
@pytest.mark.parametrize("time_column", ["at", "id"])
def test_a_transaction_that_commits_late_is_not_missed(project, postgres_db, time_column):
    postgres_db.execute("CREATE TABLE t (id serial, at timestamptz DEFAULT now(), state text)")
    add_database_source(project, "events", postgres_db, "t", time=time_column)
    with postgres_db.connect() as connection, connection.cursor() as slow:
        slow.executescript("BEGIN; INSERT INTO t (state) VALUES ('new')")
        postgres_db.execute("INSERT INTO t (state) VALUES ('new')")
        project.run()
        slow.executescript("COMMIT")
    project.run()
    assert read_ids(project) == [1, 2]

    postgres_db.execute("UPDATE t SET state = 'paid' WHERE id = 1")
    project.run()
    assert read_ids(project) == [1, 2]


def test_lookback_sets_how_far_back_a_read_starts(project):
    with closing(sqlite3.connect(project.write_file("shop.db", b""))) as database:
        database.executescript("CREATE TABLE t (id, at DATETIME)")
        for name, lookback in (("none", 0), ("default", None), ("long", "2d")):
            freshness = {"time_column": "at", "lookback": lookback}
            params = {"path": "shop.db"}
            project.add_node(
                "source", name, source="sqlite", table="t", params=params, freshness=freshness
            )
        project.run()
        database.executescript("INSERT INTO t VALUES (1, '2026-01-03 12:00:00')")
        project.run()
        database.executescript(
            "INSERT INTO t VALUES (2, '2026-01-03 11:30:00'), (3, '2026-01-02 12:00:00')"
        )
    project.run()
    assert [read_ids(project, name) for name in ("none", "default", "long")] == [
        [1],
        [1, 2],
        [1, 2, 3],
    ]


def run_script(project, script):
    """Change the SQLite table that source.events reads, and run the project."""
    with closing(sqlite3.connect(project.root / "shop.db")) as database:
        database.executescript(script)
    keys = {"params": {"path": "shop.db"}, "freshness": {"time_column": "day"}}
    project.add_node("source", "events", source="sqlite", table="t", **keys)
    return project.run()


def test_a_late_row_is_not_treated_as_an_edit_of_a_deleted_one(project):
    run_script(
        project,
        "CREATE TABLE t (tenant, id, day DATE);"
        "INSERT INTO t VALUES (7, 1, '2026-01-01'), (7, 2, '2026-01-02')",
    )
    run_script(project, "DELETE FROM t; INSERT INTO t VALUES (7, 3, '2026-01-01')")
    assert read_ids(project) == [1, 2, 3]


def test_rows_stored_before_a_new_column_are_not_added_again(each_store):
    project = each_store
    run_script(
        project,
        "CREATE TABLE t (id, day DATE); INSERT INTO t VALUES (1, '2026-01-01'), (2, '2026-01-01')",
    )
    run_script(
        project, "ALTER TABLE t ADD v DEFAULT 'x'; INSERT INTO t VALUES (3, '2026-01-01', 'y')"
    )
    project.run()
    project.run("--full")
    assert project.query_output("events", "SELECT id, v FROM t") == [(1, None), (2, None), (3, "y")]


def test_a_watermark_ignores_rows_dated_after_the_clock(project):
    run_script(
        project,
        "CREATE TABLE t (id, day DATE); INSERT INTO t VALUES (1, '2020-01-01'), (2, '2020-01-03')",
    )
    loaded = load_project(project.root)
    clock = FixedClock(datetime(2020, 1, 2, tzinfo=UTC))
    with Engine(Warehouse(loaded)) as engine:
        node, options = loaded.graph.nodes["source.events"], RunOptions(full=True)
        request = NodeRequest(engine.warehouse, node, options, clock=clock)
        with engine.open_execution(request, NodeLog()) as execution:
            result = DatabaseSourceRunner().compute(node.task, execution)
    assert result.metadata["watermark"] == "2020-01-01 00:00:00"
