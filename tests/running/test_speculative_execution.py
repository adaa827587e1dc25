import sqlite3
from contextlib import closing, contextmanager

import pytest

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.engine.execution.speculative import SPECULATIVE_SECONDS_KEY
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage.warehouse import Warehouse
from tests.projects import wait_until

LONG_RUNNING_SQL = "SELECT sum(hash(i)) AS n FROM range(1::BIGINT << {{ bits }}) t(i)"


@contextmanager
def start_speculation(project, should_wait=True):
    """Start speculative execution, and yield a function that runs a node's step."""
    loaded = load_project(project.root)
    with Engine(Warehouse(loaded)) as engine:
        engine.speculative_executor.start_nodes(loaded.graph.topological_order, RunOptions())
        if should_wait:
            engine.speculative_executor._thread.join()
        else:
            wait_until(lambda: engine._executions)
        yield lambda name, **params: engine.run_node(
            loaded.graph.nodes[name], RunOptions(params=params)
        )


@pytest.fixture
def chain_project(project):
    project.add_csv_source("orders", "n\n1\n2\n")
    project.add_sql_node(
        "total", "SELECT sum(n)::INT AS n FROM ref('source.orders')", ["source.orders"]
    )
    return project


def test_speculative_results_are_published_only_by_a_step(chain_project):
    with start_speculation(chain_project) as run_node:
        assert chain_project.read_rows("source.orders") is None
        assert SPECULATIVE_SECONDS_KEY in run_node("source.orders").metadata
        assert chain_project.read_rows("transform.total") is None
        assert SPECULATIVE_SECONDS_KEY in run_node("transform.total").metadata
    assert chain_project.read_rows("transform.total") == [(3,)]
    assert chain_project.run().computed == set()


def test_a_file_that_changed_meanwhile_is_read_again(chain_project):
    with start_speculation(chain_project) as run_node:
        chain_project.write_file("data/orders.csv", "n\n1\n5\n")
        assert SPECULATIVE_SECONDS_KEY not in run_node("source.orders").metadata
        run_node("transform.total")
    assert chain_project.read_rows("transform.total") == [(6,)]


def test_nodes_with_side_effects_and_their_descendants_are_not_speculated(project):
    project.add_sql_node("copy", f"COPY (SELECT 1) TO '{project.root}/out.csv'; SELECT 1 AS n")
    project.add_sql_node("after", "FROM ref('transform.copy')", ["transform.copy"])
    project.add_sql_node("pooled", "SELECT 1 AS n", pool="single")
    project.run()
    (project.root / "out.csv").unlink()
    with start_speculation(project) as run_node:
        assert not (project.root / "out.csv").exists()
        for name in ("copy", "after", "pooled"):
            assert SPECULATIVE_SECONDS_KEY not in run_node(f"transform.{name}").metadata


def test_a_speculative_failure_is_raised_by_the_step(project):
    project.add_sql_node("broken", "SELECT missing")
    with (
        start_speculation(project) as run_node,
        pytest.raises(NodeError, match=r"broken\.yml:\d+: .*missing"),
    ):
        run_node("transform.broken")


def test_unused_speculative_execution_is_cancelled(project):
    project.add_sql_node("long_running", LONG_RUNNING_SQL, params={"bits": 50})
    with start_speculation(project, should_wait=False):
        pass
    with start_speculation(project, should_wait=False) as run_node:
        run_node("transform.long_running", bits=1)
    assert len(project.read_rows("transform.long_running")) == 1


def test_rows_that_another_run_read_later_are_not_replaced_by_earlier_ones(project):
    with closing(sqlite3.connect(project.root / "shop.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE stock AS SELECT 1 AS n")
        project.add_node("source", "stock", source="sqlite", table="shop.db")
        with start_speculation(project) as run_node:
            database.execute("UPDATE stock SET n = 2")
            project.run()
            run_node("source.stock")
    assert project.read_rows("source.stock") == [(2,)]


def test_a_node_with_a_volatile_placeholder_is_not_speculated(project):
    project.add_sql_node(
        "stamped", LONG_RUNNING_SQL + " WHERE '{{ run_id }}' <> ''", params={"bits": 50}
    )
    loaded = load_project(project.root)
    with Engine(Warehouse(loaded)) as engine:
        engine.speculative_executor.start_nodes(loaded.graph.topological_order, RunOptions())
        wait_until(lambda: not engine.speculative_executor._thread.is_alive(), timeout_seconds=10)
