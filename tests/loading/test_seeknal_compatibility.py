"""What Seeknal accepts although its documentation does not promise it."""

import pytest

from seeknal_dagster.formats.loader import load_project


def test_keys_that_seeknal_ignores_accept_any_value(project):
    foreign_settings = {
        "owner": {"team": "a"},
        "mode": "incremental",
        "timeout": 0,
        "cache": {"ttl": 3},
    }
    foreign_settings |= {"partitions": ["day"], "params": [], "description": ["a"]}
    foreign_settings |= {"store": "oslo", "automation": "manual", "retries": "none"}
    project.add_sql_node("x", "SELECT 1", tags=["daily", {"pii": "high"}], **foreign_settings)

    loaded = load_project(project.root)

    node = loaded.graph.nodes["transform.x"]
    assert (node.mode, node.timeout, node.tags) == ("replace", None, ("daily", "pii:high"))
    assert {diagnostic.message for diagnostic in loaded.warnings} == {
        f"`{key}` is not valid, so it is ignored." for key in foreign_settings
    }


@pytest.mark.parametrize(
    ("key", "value", "hint"),
    [
        ("mode", "apend", "'append'?"),
        ("mode", "upsert", "merge"),
        ("store", "duck", "'duckdb'?"),
        ("automation", {"corn": "0 2 * * *"}, "'cron'?"),
    ],
)
def test_misspelled_setting_value_is_rejected(project, key, value, hint):
    project.add_sql_node("x", "SELECT 1", **{key: value})
    assert hint in project.invoke_cli("validate", code=2).err


def test_an_unknown_kind_does_not_stop_the_other_nodes(project):
    project.add_sql_node("x", "SELECT 1")
    project.add_node("glossary", "terms", entries=[])
    assert "'glossary' is not a kind of node" in project.run().err
    project.add_node("dashboard", "sales", ["transform.x"], owner=["a"], mode="append")
    project.add_sql_node("x", "SELECT 2")
    result = project.run(code=1)
    assert (result.computed, result.get_nodes_with_status("FAILED")) == (
        {"transform.x"},
        {"dashboard.sales"},
    )
    assert "Unknown kind 'dashboard'" in result.err


@pytest.mark.parametrize("key", ["user_id", "id"])
def test_the_tests_in_seeknal_s_draft_of_a_feature_group_only_warn(project, key):
    project.add_csv_source("visits", "user_id,day,n\n1,2026-01-01,2\n1,2026-01-02,3\n")
    store = {"event_time_col": "day", "offline": {"enabled": True, "format": "parquet"}}
    keys = {"entity": "user", "materialization": store}
    tests = [{"not_null": [key]}, {"unique": [key]}]
    project.add_node("feature_group", "visits", ["source.visits"], tests=tests, **keys)
    assert f"unique_{key}" in project.run().err
    assert len(project.read_rows("feature_group.visits")) == 2
    tests[1]["severity"] = "error"
    project.add_node("feature_group", "visits", ["source.visits"], tests=tests, **keys)
    project.run(code=1)


def test_keyword_read_by_the_code_is_a_param_not_a_setting(project):
    project.write_file("helpers.py", "def pick(context):\n    return context.get_param('cache')\n")
    body = (
        "values = ctx.params\nreturn values['mode'], pick(ctx), ctx.ref('transform.y')['retries']"
    )
    project.add_sql_node("y", "SELECT 1")
    project.add_python_node(
        "x", body, top="from helpers import pick", mode="append", cache=True, retries=2
    )
    node = load_project(project.root).graph.nodes["transform.x"]
    assert (node.mode, node.cache, node.retries) == ("replace", None, 2)
    assert node.params == {"mode": "append", "cache": True}


def test_any_node_can_describe_its_columns(project):
    project.add_sql_node("x", "SELECT 1 AS n", columns={"n": "A count"})
    project.add_python_node("y", "pass", columns={"n": {"description": "A count"}})
    for output in load_project(project.root).graph.outputs.values():
        assert output.port.column_descriptions == {"n": "A count"}


def test_files_for_other_tools_only_warn(project):
    project.write_file("seeknal/skills/a.yml", "kind: glossary\nterms: []\n")
    project.write_file("seeknal/tests/b.yml", "expected:\n  kind: number\n  kind: text\n")
    project.write_file(
        "seeknal/c.py", "from seeknal.pipeline import service\n@service()\ndef c(): ...\n"
    )
    project.add_sql_node("d", "SELECT '{{ run_id | upper }}', '{{1,2},{3,4}}'")
    warnings = load_project(project.root).warnings
    assert [str(diagnostic.position) for diagnostic in warnings] == [
        "seeknal/c.py:2",
        "seeknal/skills/a.yml:1",
        "seeknal/tests/b.yml:3",
        "seeknal/transforms/d.yml:3",
    ]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('str(Path(__file__).resolve().parent.parent / "data" / "a.csv")', "data/a.csv"),
        ('Path(__file__).parents[1] / "a.csv"', "a.csv"),
        ('os.path.join(os.path.dirname(os.path.abspath(__file__)), "a.csv")', "seeknal/a.csv"),
        ('f"{DATA}/a.csv"', "{{ env:DATA|data }}/a.csv"),
        ('os.environ["FILE"]', "{{ env:FILE }}"),
        ("Files.ORDERS", "raw/orders.csv"),
        ("DATA.upper()", None),
        ('NESTED["a"]["b"]', None),
        ("LATER", None),
    ],
)
def test_source_path_is_evaluated_statically(project, table, expected):
    project.write_file(
        "seeknal/a.py",
        f"""
        import os
        from pathlib import Path
        from seeknal.pipeline import source
        DATA, NESTED, LATER = os.getenv("DATA", "data"), {{"a": {{"b": "old"}}}}, "old"
        NESTED["a"]["b"] = "new"
        def set_up():
            global LATER
            LATER = "new"
        set_up()
        class Files:
            BASE = "raw"
            ORDERS = BASE + "/orders.csv"
        @source(name="a", table={table})
        def a(): ...
        """,
    )
    if expected:
        assert load_project(project.root).graph.nodes["source.a"].task.table == expected
    else:
        assert "cannot be determined without running" in project.invoke_cli("validate", code=2).err


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("FROM source.a, source.b", "ab"),
        ('FROM (SELECT 1) x, "source"."b" JOIN Source.A ON true', "ba"),
        ("FROM {{ first.ref }}", "a"),
        ("SELECT 1, source.a FROM t source WHERE 1 IS DISTINCT FROM source.b", ""),
        ("FROM t source JOIN u ON f(1, source.a) ORDER BY 1, source.b", ""),
    ],
)
def test_a_table_that_sql_reads_is_an_input(project, sql, expected):
    project.add_csv_source("a", "n\n1\n")
    project.add_csv_source("b", "n\n1\n")
    project.write_file("seeknal/common/sources.yml", "sources: [{id: first, ref: source.a}]")
    project.add_sql_node("x", sql)
    inputs = load_project(project.root).graph.nodes["transform.x"].inputs
    assert [edge.ref for edge in inputs] == [f"source.{name}" for name in expected]
