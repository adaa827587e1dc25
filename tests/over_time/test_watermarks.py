"""Rows that a watermarked source deletes, or moves to another partition."""

import sqlite3
from contextlib import closing

import pytest

from tests.over_time.pipelines import (
    DAILY,
    SUM_BY_DAY,
    list_computed_days,
    read_by_day,
)

WATERMARK = {"keys": ["id"], "freshness": {"time_column": "version", "lookback": 0}}


@pytest.fixture(
    params=[
        "sqlite",
        pytest.param("postgres", marks=pytest.mark.slow),
        pytest.param("mariadb", marks=pytest.mark.slow),
    ]
)
def database(request, project):
    """Return a function that executes statements, and the keys of a source for its table."""
    if request.param != "sqlite":
        server = request.getfixturevalue(request.param)
        return server.execute, {"source": server.settings["type"], "params": server.settings}

    def execute_statements(*statements):
        with closing(sqlite3.connect(project.root / "shop.db")) as connection, connection:
            for statement in statements:
                connection.execute(statement)

    return execute_statements, {"source": "sqlite", "params": {"path": "shop.db"}}


def create_orders(project, database, **keys):
    execute, source_keys = database
    execute(
        "CREATE TABLE orders (id INT, day DATE, n INT, version INT)",
        "INSERT INTO orders VALUES (1, '2026-01-09', 1, 1), (2, '2026-01-10', 2, 2), "
        "(3, '2026-01-10', 3, 3)",
    )
    project.add_node("source", "orders", table="orders", **source_keys, **WATERMARK, **keys)
    return execute


def test_deletes_are_synchronized_by_key(project, database):
    execute = create_orders(project, database, deletes="sync")
    project.run()
    # An edit that keeps its watermark is not read, since only keys are compared.
    execute("DELETE FROM orders WHERE id = 1", "UPDATE orders SET n = 20 WHERE id = 2")
    project.run()
    assert sorted(project.query_output("orders", "SELECT id, n FROM t")) == [(2, 2), (3, 3)]
    execute("DELETE FROM orders")
    assert "it is retained" in project.run().err
    assert len(project.read_rows("orders")) == 2
    project.run("--restate")
    assert project.read_rows("orders") == []
    assert project.read_types("orders")["day"] == "DATE"


def test_a_row_that_moves_to_another_day_leaves_its_old_partition(project, database):
    partitions = DAILY | {"start": "2026-01-08"}
    execute = create_orders(project, database, partitions=partitions)
    project.add_sql_node("daily", SUM_BY_DAY, ["source.orders"], partitions=partitions)
    project.run()
    execute("UPDATE orders SET day = '2026-01-10', version = 4 WHERE id = 1")
    project.run()
    assert project.query_output("orders", "SELECT count(*), count(DISTINCT id) FROM t") == [(3, 3)]
    assert read_by_day(project, "daily") == {10: 6}
    assert list_computed_days(project)["orders"] == [10, 9]
