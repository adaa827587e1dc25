"""The session's restrictions apply even to SQL that the template validation would reject."""

import duckdb
import pytest

from seeknal_dagster.engine.context.execution_context import NodeLog
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.engine.templates.restricted_session import RestrictedSession
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage.warehouse import Warehouse
from tests.templates.flows import NUMBERS, write_template_node


@pytest.fixture
def open_execution(project):
    write_template_node(project, "numbers", NUMBERS)
    loaded = load_project(project.root)
    with Engine(Warehouse(loaded)) as engine:
        request = NodeRequest(engine.warehouse, loaded.graph.find_node("numbers"), RunOptions())
        yield lambda: engine.open_execution(request, NodeLog())


def test_no_other_file_can_be_read_and_nothing_written(project, open_execution):
    private = project.write_file("private.csv", "n\n1\n")
    with open_execution() as execution:
        table = execution.write_table("FROM range(3)")
        session = RestrictedSession(execution, {"t": table}, is_validated=True)
        assert session.run_query("FROM t").row_count == 3
        for path in (private, table.files[0]):
            with pytest.raises(duckdb.PermissionException):
                session.run_query(f"FROM '{path}'")
        with pytest.raises(duckdb.BinderException, match="top level"):
            session.run_query(f"WITH w AS (COPY t TO '{session.create_path()}') FROM w")


def test_a_large_input_is_linked_only_while_the_sql_cannot_write(open_execution):
    with open_execution() as execution:
        table = execution.write_table("SELECT hash(i) AS h FROM range(1_200_000) AS r(i)")
        session = RestrictedSession(execution, {"t": table})
        session.run_query("SELECT max(h) FROM t")
        assert table.files[0].stat().st_nlink == 2
        session.run_query("FROM query('SELECT max(h) FROM t')")
        assert table.files[0].stat().st_nlink == 1


def test_a_reused_instance_keeps_no_table(open_execution):
    with open_execution() as execution:
        tables = {"t": execution.write_table("FROM range(3)")}
        RestrictedSession(execution, tables, is_validated=True).run_query("FROM t")
    with open_execution() as execution, pytest.raises(duckdb.CatalogException):
        RestrictedSession(execution, {}, is_validated=True).run_query("FROM t")


def test_a_timeout_stops_the_query(project):
    endless = "-- @output result\nSELECT max(hash(i)) FROM range(1_000_000_000_000) AS r(i)"
    write_template_node(project, "endless", endless, timeout="300ms")
    assert "Timed out" in project.run(code=1).err
