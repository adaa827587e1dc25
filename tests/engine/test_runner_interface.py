"""A runner needs an input provider and a clock, and no engine or stored table."""

from datetime import date, datetime
from importlib import import_module

import pytest

from seeknal_dagster.common.errors import RunCancelledError
from seeknal_dagster.engine.context.clock import FixedClock
from seeknal_dagster.engine.context.execution_context import ExecutionContext, NodeLog
from seeknal_dagster.engine.context.inputs import TableInputProvider
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.reasons import ReasonCode, RunReason, format_reason
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.run_resources import RunResources
from seeknal_dagster.engine.context.runner import Runner
from seeknal_dagster.engine.execution.compute import compute_node
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.engine.planning.fingerprint import NodeFingerprinter
from seeknal_dagster.engine.runners.registry import RUNNER_CLASSES
from seeknal_dagster.engine.workers.pool import WorkerPool
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage.warehouse import Warehouse

CLOCK = FixedClock(datetime(2020, 2, 29, 12).astimezone())


def test_a_runner_computes_from_given_inputs_and_a_fixed_clock(project):
    project.add_csv_source("orders", "amount\n1000\n")
    query = "SELECT DATE '{{ today }}' AS day, sum(amount) FROM input_0"
    project.add_sql_node("total", query, ["source.orders"])
    loaded = load_project(project.root)
    node = loaded.graph.nodes["transform.total"]
    with Warehouse(loaded) as warehouse:
        orders = warehouse.write_table("SELECT unnest([1, 2]) AS amount")
        execution = ExecutionContext(
            RunResources(WorkerPool(warehouse), NodeFingerprinter()),
            NodeRequest(warehouse, node, RunOptions(), clock=CLOCK),
            NodeLog(),
            TableInputProvider({"source.orders": orders}),
        )
        with execution.cleanup:
            result = compute_node(execution)
            rows = execution.cursor.execute(result.tables[None].sql).fetchall()
    assert rows == [(date(2020, 2, 29), 3)]
    assert (result.mode, result.skipped_ports) == ("replace", set())
    assert project.read_rows("total") is None


def test_a_freshness_check_uses_the_clock_of_the_engine(project):
    project.add_sql_node("events", "SELECT DATE '2020-02-28' AS day")
    rule = {"type": "freshness", "column": "day", "params": {"max_age": "2d"}}
    project.add_node("rule", "fresh", ["transform.events"], rule=rule)
    loaded = load_project(project.root)
    with Engine(Warehouse(loaded), CLOCK) as engine:
        result = engine.run_node(loaded.graph.nodes["transform.events"], RunOptions())
    assert [check.passed for check in result.checks] == [True]


def test_a_cancelled_engine_raises_run_cancelled_error(project):
    project.add_sql_node("t", "SELECT 1")
    loaded = load_project(project.root)
    with Engine(Warehouse(loaded)) as engine:
        engine.cancel()
        with pytest.raises(RunCancelledError):
            engine.run_node(loaded.graph.nodes["transform.t"], RunOptions())


@pytest.mark.parametrize("location", RUNNER_CLASSES.values())
def test_every_registered_runner_exists(location):
    module_name, _, class_name = location.partition(":")
    module = import_module(f"seeknal_dagster.engine.runners.{module_name}")
    assert isinstance(getattr(module, class_name)(), Runner)


def test_every_reason_has_distinct_wording():
    assert len({format_reason(RunReason(code, "x")) for code in ReasonCode}) == len(ReasonCode)
