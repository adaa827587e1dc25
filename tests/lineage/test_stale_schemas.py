"""Columns that changed since the last run never give a wrong origin."""

from tests.lineage.summaries import format_origins, trace_project


def test_a_source_is_read_again_once_its_file_changes(each_store):
    project = each_store
    project.add_csv_source("users", "id,name,moved\n1,a,2\n")
    project.add_csv_source("orders", "order_id\n1\n")
    inputs = ["source.users", "source.orders"]
    project.add_sql_node("report", "SELECT u.id, moved FROM input_0 u, input_1", inputs)
    project.run()
    project.add_csv_source("users", "id,extra,name\n1,2,a\n")
    project.add_csv_source("orders", "order_id,moved\n1,2\n")
    project.add_sql_node("report", "SELECT u.extra, moved FROM input_0 u, input_1", inputs)
    assert format_origins(trace_project(project)["transform.report"], "source.") == {
        "extra": "users.extra",
        "moved": "orders.moved",
    }


def test_a_python_node_keeps_its_columns_until_they_may_have_changed(project):
    project.add_csv_source("users", "id,moved\n1,2\n")
    project.add_csv_source("orders", "order_id\n1\n")
    project.add_python_node("copied", "return ctx.ref('source.users')")
    project.add_sql_node(
        "report", "SELECT moved FROM input_0, input_1", ["transform.copied", "source.orders"]
    )
    project.run()
    project.add_csv_source("users", "id,moved\n1,2\n3,4\n")
    assert format_origins(trace_project(project)["transform.report"]) == {
        "moved": "transform.copied.moved"
    }
    project.add_csv_source("users", "id\n1\n")
    project.add_csv_source("orders", "order_id,moved\n1,2\n")
    assert format_origins(trace_project(project)["transform.report"]) == {
        "moved": "source.orders.moved"
    }
    project.run("--types", "source")
    assert format_origins(trace_project(project)["transform.report"]) == {
        "moved": "source.orders.moved"
    }


def test_a_column_that_a_table_is_not_known_to_have_is_unknown(project):
    project.add_csv_source("users", "id,name\n1,a\n")
    query = "SELECT u.extra, (SELECT u.other) AS nested, u AS whole FROM input_0 u"
    project.add_sql_node("report", query, ["source.users"])
    assert format_origins(trace_project(project)["transform.report"], "source.") == {
        "extra": "?",
        "nested": "?",
        "whole": "users.id users.name",
    }
