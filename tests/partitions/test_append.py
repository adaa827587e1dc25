"""One test for each rule that decides what `mode: append` does with a batch."""

import pytest

from seeknal_dagster import load_definitions
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage.warehouse import Warehouse

PAGER = """
import pandas as pd
page = ctx.state.get("page", 0) + 1
ctx.state.set("page", page)
ctx.ref("source.s")
return pd.DataFrame({"page": [page]})
"""


def run_with_input(project, text, *arguments, code=0):
    project.write_file("data/s.csv", text)
    return project.run(*arguments, code=code)


def define_log(project, query="FROM input_0", **keys):
    project.add_csv_source("s", "id\n")
    project.add_sql_node("log", query, ["source.s"], mode="append", **keys)


def test_each_page_of_a_stateful_node_is_added(project):
    project.add_csv_source("s", "id\n1\n")
    project.add_python_node("pages", PAGER, mode="append")
    for _ in range(3):
        project.run()
    assert project.read_rows("pages") == [(1,), (2,), (3,)]


def test_a_retry_of_a_committed_attempt_adds_nothing_and_keeps_the_state(project):
    project.add_csv_source("s", "id\n1\n")
    project.add_python_node("pages", PAGER, mode="append")
    project.run("--nodes", "source.s")
    loaded, options = load_project(project.root), RunOptions()
    for attempt in (options, options, RunOptions()):
        with Engine(Warehouse(loaded)) as engine:
            engine.run_node(loaded.graph.nodes["transform.pages"], attempt)
    assert project.read_rows("pages") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("columns", ["*, '{{ run_date }}' AS seen", "*, now() AS seen", "*"])
def test_an_input_that_returns_to_an_earlier_value_is_added(project, columns):
    define_log(project, f"SELECT {columns} FROM input_0")
    for plan in ("basic", "pro", "basic"):
        run_with_input(project, f"plan\n{plan}\n")
    assert project.query_output("log", "SELECT plan FROM t") == [("basic",), ("pro",), ("basic",)]


def test_equal_rows_on_another_date_are_added(each_store):
    project = each_store
    project.add_node("source", "sales", source="csv", table="data/{{ today }}.csv", mode="append")
    for day in ("2026-01-01", "2026-01-02"):
        project.write_file(f"data/{day}.csv", "item\ntea\n")
        project.run("--date", day)
        project.run("--date", day, "--full")
    assert project.read_rows("sales") == [("tea",), ("tea",)]


def test_an_unrelated_lookup_row_or_a_rotated_token_adds_nothing(project):
    project.add_csv_source("orders", "id,country\n1,NO1\n2,SE1\n")
    project.add_csv_source("countries", "country,label\nNO1,Norway\nSE1,Sweden\n")
    query = "SELECT id, label FROM input_0 JOIN input_1 USING (country)"
    inputs = ["source.orders", "source.countries"]
    project.add_sql_node(
        "log", query, inputs, mode="append", params={"token": "{{ env:API_TOKEN }}"}
    )
    project.write_file(".env", "API_TOKEN=first-token-value\n")
    project.run()
    project.write_file("data/countries.csv", "country,label\nNO1,Norway\nSE1,Sweden\nDK1,Denmark\n")
    assert "Nothing was added" in project.run().err
    project.write_file(".env", "API_TOKEN=second-token-value\n")
    project.run()
    project.run("--params", "token=third-token-value")
    assert sorted(project.read_rows("log")) == [(1, "Norway"), (2, "Sweden")]


@pytest.mark.parametrize("name", ["token", "acme_key"])
def test_another_secret_adds_only_other_rows(project, name):
    define_log(project, f"SELECT length('{{{{ {name} }}}}') AS n FROM input_0", params={name: ""})
    for secret in ("k9Xq-4Tz81", "w3Lm-7Rb52", "h6Vc-2Nd93-longer"):
        run_with_input(project, "id\n1\n", "--params", f"{name}={secret}")
    assert project.read_rows("log") == [(10,), (17,)]


@pytest.mark.parametrize(
    "grown", ["id\n1\n2\n3\n", "id\n3\n2\n1\n", "id\n1\n2\n2.5\n", "id,note\n1,a\n2,b\n3,c\n"]
)
def test_a_grown_input_is_refused_until_the_node_has_keys(project, grown):
    define_log(project)
    run_with_input(project, "id\n1\n2\n")
    error = run_with_input(project, grown, code=1).err
    assert all(name in error for name in ("`keys", "merge", "allow_duplicates: true"))
    assert project.read_rows("log") == [(1,), (2,)]
    project.add_sql_node("log", "FROM input_0", ["source.s"], mode="append", keys=["id"])
    project.run()
    project.run("--full")
    assert project.query_output("log", "SELECT count(*), count(DISTINCT id) FROM t") == [(3, 3)]


def test_allow_duplicates_adds_a_grown_input_but_not_a_rerun(project):
    define_log(project, allow_duplicates=True)
    run_with_input(project, "id\n1\n2\n")
    run_with_input(project, "id\n1\n2\n3\n")
    project.run("--full")
    assert project.read_rows("log") == [(1,), (2,), (1,), (2,), (3,)]


def test_keys_keep_the_first_version_of_a_row(each_store):
    define_log(each_store, keys=["id"])
    run_with_input(each_store, "id,v\n1,a\n,b\n")
    run_with_input(each_store, "id,v\n1,changed\n,changed\n2,c\n")
    assert each_store.read_rows("log") == [(1, "a"), (None, "b"), (2, "c")]
    assert "key id=3" in run_with_input(each_store, "id,v\n3,a\n3,b\n", code=1).err


def test_removing_keys_does_not_add_the_stored_rows_again(project):
    define_log(project, keys=["id"])
    run_with_input(project, "id\n1\n2\n")
    run_with_input(project, "id\n1\n2\n3\n")
    project.add_sql_node("log", "FROM input_0", ["source.s"], mode="append")
    project.run()
    assert "allow_duplicates" in run_with_input(project, "id\n1\n2\n3\n4\n", code=1).err
    assert project.read_rows("log") == [(1,), (2,), (3,)]


def test_a_code_edit_replaces_only_the_latest_batch(each_store):
    project = each_store
    define_log(project)
    run_with_input(project, "id\n1\n")
    run_with_input(project, "id\n2\n")
    for query, expected in [
        ("SELECT id * 10 AS id FROM input_0", [(1,), (20,)]),
        ("FROM input_0 WHERE false", [(1,)]),
        ("SELECT id + 5 AS id FROM input_0 WHERE '{{ today }}' > ''", [(1,), (7,)]),
    ]:
        project.add_sql_node("log", query, ["source.s"], mode="append")
        project.run()
        assert project.read_rows("log") == expected


def test_a_run_time_param_makes_a_new_batch(project):
    define_log(project, "SELECT id * {{ factor }} AS id FROM input_0", params={"factor": 1})
    run_with_input(project, "id\n1\n")
    project.run("--params", "factor=2")
    project.run("--params", "factor=2", "--full")
    assert project.read_rows("log") == [(1,), (2,)]


def test_an_edit_of_an_impure_node_keeps_the_latest_batch(project):
    define_log(project, "SELECT id, random() AS r FROM input_0")
    run_with_input(project, "id\n1\n")
    project.add_sql_node(
        "log", "SELECT id + 1 AS id, random() AS r FROM input_0", ["source.s"], mode="append"
    )
    project.run()
    assert project.query_output("log", "SELECT id FROM t") == [(1,), (2,)]


def test_an_edit_on_another_date_keeps_the_batch_of_the_earlier_date(project):
    for placeholder, day in (("today", "2026-01-01"), ("date", "2026-01-02")):
        define_log(project, f"SELECT '{{{{ {placeholder} }}}}' AS day FROM input_0")
        run_with_input(project, "id\n1\n", "--date", day)
    assert project.read_rows("log") == [("2026-01-01",), ("2026-01-02",)]


def test_several_outputs_are_a_repeat_only_together(project):
    outputs = "-- @output detail\nFROM {{ source }};\n"
    outputs += "-- @output total\nSELECT count(*) FROM {{ source }};"
    project.write_file("templates/both.sql", f"-- @input source\n{outputs}\n")
    project.add_csv_source("s", "id\n")
    project.add_node("transform", "both", ["source.s"], template="both", mode="append")
    run_with_input(project, "id\n1\n")
    run_with_input(project, "id\n2\n")
    project.run("--full")
    assert project.read_rows("transform.both:detail") == [(1,), (2,)]
    assert project.read_rows("transform.both:total") == [(1,), (1,)]


def test_a_reexecution_from_failure_skips_the_partitions_that_committed(project):
    from dagster._core.definitions.job_base import InMemoryJob
    from dagster._core.execution.api import execute_run

    def define_node(failing_key):
        query = f"SELECT if('{{{{ partition }}}}' = '{failing_key}', error('down'), random()) AS r"
        partitions = {"type": "static", "values": ["a", "b"]}
        project.add_sql_node("log", query, mode="append", partitions=partitions)

    define_node("b")
    project.run(code=1)
    define_node("none")
    job = load_definitions(project.root).resolve_implicit_global_asset_job_def()
    with project.open_instance() as instance:
        (failed,) = instance.get_runs()
        tags = {**failed.tags, "dagster/is_asset_resume_retry": "true"}
        retry = instance.create_run_for_job(
            job, tags=tags, parent_run_id=failed.run_id, root_run_id=failed.run_id
        )
        assert execute_run(InMemoryJob(job), retry, instance).success
    assert len(project.read_rows("log")) == 2
