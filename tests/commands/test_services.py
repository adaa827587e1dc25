"""The services, called as an editor would: no output, and no change of working directory."""

import os

import pytest

from seeknal_dagster.common.errors import ProjectError, UsageError
from seeknal_dagster.formats.files import DiskFiles, OverlayFiles
from seeknal_dagster.services.clean import clean_nodes, plan_clean
from seeknal_dagster.services.compile import compile_nodes
from seeknal_dagster.services.inspect import inspect_output, list_outputs
from seeknal_dagster.services.plan import plan_project
from seeknal_dagster.services.preview import PreviewListener, preview_nodes
from seeknal_dagster.services.query import QueryError, open_query_session
from seeknal_dagster.services.run import run_project
from seeknal_dagster.services.run_arguments import RunArguments
from seeknal_dagster.services.run_progress import NodeStatus, RunListener
from seeknal_dagster.services.sandbox import build_sandbox
from seeknal_dagster.services.validate import validate_project


class RecordingListener(RunListener, PreviewListener):
    def __init__(self):
        self.warnings, self.finished_ids, self.check_results = [], [], []

    def on_warning(self, message):
        self.warnings.append(message)

    def on_node_finished(self, report):
        self.finished_ids.append(report.node.id)

    def on_check_result(self, result):
        self.check_results.append(result)


@pytest.fixture
def shop(project, capfd, monkeypatch):
    """A loaded project. The test fails if a service prints or changes directory."""
    project.add_csv_source("orders", "n\n1\n2\n")
    query = "SELECT n * {{ factor }} AS n FROM input_0"
    tests = [{"not_null": ["n"]}]
    project.add_sql_node("scaled", query, ["source.orders"], params={"factor": 10}, tests=tests)
    with monkeypatch.context() as patch:
        patch.setattr(os, "chdir", lambda path: pytest.fail(f"chdir({path})"))
        yield validate_project(project.root).project
    assert capfd.readouterr() == ("", "")


def test_validation_reads_unsaved_edits(shop):
    assert validate_project(shop.root).node_count == 2
    with pytest.raises(ProjectError, match=r"scaled\.yml"):
        validate_project(OverlayFiles(DiskFiles(shop.root), {"seeknal/sources/orders.yml": None}))


def test_a_run_reports_each_node_and_updates_the_plan(shop):
    assert [entry.action for entry in plan_project(shop)] == ["run", "run"]
    listener = RecordingListener()
    result = run_project(shop, RunArguments(params={"factr": 1}), listener)
    assert listener.finished_ids == ["source.orders", "transform.scaled"]
    assert listener.warnings == ["no node declares the param 'factr'. Did you mean 'factor'?"]
    report = result.reports["transform.scaled"]
    assert (report.status, report.row_count, result.has_failures) == (NodeStatus.SUCCESS, 2, False)
    assert [entry.action for entry in plan_project(shop)] == ["cached", "cached"]
    assert {report.status for report in run_project(shop).reports.values()} == {NodeStatus.CACHED}


def test_a_failed_node_is_part_of_the_result(shop):
    (shop.root / "data/orders.csv").unlink()
    result = run_project(shop)
    assert result.has_failures
    assert "orders.csv" in result.reports["source.orders"].error_message
    assert result.reports["transform.scaled"].status is NodeStatus.SKIPPED
    with pytest.raises(UsageError, match="--full"):
        run_project(shop, RunArguments(full=True, nodes=("scaled",)))


def test_a_preview_returns_rows_and_stores_nothing(shop):
    listener = RecordingListener()
    (preview,) = preview_nodes(shop, ["transform.scaled"], listener, limit=1, params={"factor": 3})
    sample = preview.tables["transform.scaled"]
    assert (sample.row_count, sample.first_rows.rows) == (2, [("3",)])
    assert [result.passed for result in listener.check_results] == [True]
    assert [summary.row_count for summary in list_outputs(shop)] == [None, None]


def test_compile_returns_sql_and_input_names(shop):
    (compiled,) = compile_nodes(shop, "scaled", params={"factor": 3})
    assert compiled.inputs == [("input_0", "source.orders")]
    assert [each.sql for each in compiled.statements] == ["SELECT n * 3 AS n FROM input_0"]


def test_stored_tables_are_queried_inspected_and_cleaned(shop):
    run_project(shop)
    sample = inspect_output(shop, shop.graph.find_output("scaled"), limit=5)
    assert (sample.columns, sample.first_rows.rows) == ([("n", "BIGINT")], [("10",), ("20",)])
    with open_query_session(shop) as session:
        (result,) = session.run_queries("SELECT sum(n) AS total FROM scaled", limit=5)
        assert (result.column_names, result.rows) == (["total"], [("30",)])
        clean_nodes(shop, plan_clean(shop, [shop.graph.find_node("scaled")]))
        assert session.list_tables() == ["source_orders"]
        with pytest.raises(QueryError, match="not stored"):
            list(session.run_queries("FROM scaled", limit=5))


def test_a_project_without_scripts_needs_no_sandbox(shop):
    assert build_sandbox(shop) == []
