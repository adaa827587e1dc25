from datetime import date, datetime
from decimal import Decimal

import pytest

from seeknal_dagster.formats.loader import load_project
from tests.projects import HEADER, ProjectBuilder

SPEND = """
    FROM (VALUES (1, DATE '2026-01-01', 1.1), (1, DATE '2026-01-05', 2.3))
    t(customer_id, paid_on, total)
"""
NODES = """
import pandas as pd
from seeknal.pipeline import (
    FeatureFrame, IcebergTable, Materialization, OfflineConfig, OnlineConfig, PipelineLLM,
    feature_group, transform,
)
from seeknal.pipeline.feature_frame import FeatureFrame as Same
from seeknal.pipeline.materialization_config import MaterializationConfig
from seeknal.pipeline.state import PipelineState

STORE = Materialization(offline=OfflineConfig(format="parquet"), online=OnlineConfig(False))

def build_spine():
    return pd.DataFrame({"customer_id": [1, 1, 2, 1], "day": ["2026-01-04"] * 3 + ["2025-12-31"]})

@feature_group(entity="customer", materialization=STORE, inputs=["transform.payments"])
def visits(ctx):
    return pd.DataFrame({"customer_id": [1, 2], "event_time": "2026-01-03", "n": [5, 2**53 + 1]})

@feature_group(inputs=["transform.payments"])
def described(ctx):
    frame = pd.DataFrame({"customer_id": [1], "seen": ["2026-01-02"], "v": [9]})
    return FeatureFrame(frame, "visitor", ["customer_id"], "seen")

@transform()
def from_yaml(ctx):
    spend = ctx.ref("feature_group.spend")
    assert isinstance(spend, Same) and ctx.duckdb.sql("FROM spend").shape == (2, 3)
    return spend.pit_join(build_spine(), "day").assign(total=lambda rows: rows.total * 1.0)

@transform()
def from_python(ctx):
    joined = ctx.ref("feature_group.visits").pit_join(build_spine(), "day")
    return ctx.ref("feature_group.described").pit_join(joined, "day")[["n", "v"]]

@transform()
def on_spine(ctx):
    spine = build_spine()
    return ctx.features("customer", ["spend.total", "visits.n"], spine=spine, date_col="day")

def get_latest_features(context):
    return context.features("customer", ["spend.total", "visits.n"], as_of="2026-01-04")

@transform()
def as_of_date(ctx):
    return get_latest_features(ctx)

@transform()
def whole(ctx):
    assert len(ctx.features("customer", ["visits.n"])) == len(ctx.entity("customer")) == 4
    return ctx.entity(entity_name="customer", as_of="2026-01-09")

@transform()
def misspelt(ctx):
    return ctx.features("customer", ["spend.totl"])

@transform()
def uses_llm(ctx):
    try:
        answer = ctx.llm.generate_text("Hello")
    except Exception:
        answer = "unknown"
    return pd.DataFrame({"answer": [answer]})
"""


@pytest.fixture(scope="module")
def completed_run(tmp_path_factory):
    project = ProjectBuilder(tmp_path_factory.mktemp("features"))
    project.add_sql_node("payments", SPEND)
    project.add_node(
        "feature_group",
        "spend",
        ["transform.payments"],
        entity={"name": "customer", "join_keys": ["customer_id"]},
        materialization={"event_time_col": "paid_on", "offline": {"enabled": True}},
    )
    project.add_node(
        "feature_group",
        "timeless",
        ["transform.payments"],
        entity="customer",
        transform="SELECT customer_id, count(*) AS n FROM source GROUP BY ALL",
    )
    project.write_file("seeknal/pipelines/features.py", HEADER + NODES)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("DAGSTER_HOME", raising=False)
        return project, project.run(code=1)


def get_january_day(day):
    return datetime(2026, 1, day)


def test_a_group_keeps_its_types(completed_run):
    project, _ = completed_run
    assert project.read_rows("feature_group.spend")[0] == (1, date(2026, 1, 1), Decimal("1.1"))
    assert project.read_rows("feature_group.timeless") == [(1, 2)]


def test_an_entity_has_the_rows_of_every_group(completed_run):
    project, result = completed_run
    assert project.query_output(
        "entity.customer", "SELECT * REPLACE (spend.total AS spend) FROM t"
    ) == [
        (1, get_january_day(1), Decimal("1.1"), None),
        (1, get_january_day(3), None, {"n": 5}),
        (1, get_january_day(5), Decimal("2.3"), None),
        (2, get_january_day(3), None, {"n": 2**53 + 1}),
    ]
    assert "feature_group.timeless is left out" in result.out + result.err


def test_every_group_with_an_entity_can_join_by_time(completed_run):
    project, _ = completed_run
    assert project.query_output("from_yaml", "SELECT total FROM t") == [
        (1.1,),
        (1.1,),
        (None,),
        (None,),
    ]
    assert project.read_rows("from_python") == [(5, 9), (5, 9), (2**53 + 1, None), (None, None)]


def test_each_group_is_looked_up_at_its_own_times(completed_run):
    project, _ = completed_run
    assert list(project.read_types("on_spine")) == [
        "customer_id",
        "day",
        "spend__total",
        "visits__n",
    ]
    assert [row[2:] for row in project.read_rows("on_spine")] == [
        *[(1.1, 5), (1.1, 5), (None, 2**53 + 1), (None, None)]
    ]
    assert project.read_rows("as_of_date") == [
        (1, get_january_day(3), 1.1, 5),
        (2, get_january_day(3), None, 2**53 + 1),
    ]
    assert project.read_rows("whole")[0] == (1, get_january_day(5), {"total": 2.3}, {"n": 5})


def test_entities_are_edges(completed_run):
    graph = load_project(completed_run[0].root).graph
    assert graph.parents["transform.as_of_date"] == graph.parents["transform.whole"]
    assert graph.parents["transform.whole"] == ["entity.customer"]


def test_only_the_invalid_nodes_fail(completed_run):
    _, result = completed_run
    assert result.get_nodes_with_status("FAILED") == {"transform.misspelt", "transform.uses_llm"}
    assert "It has: spend.total, visits.n." in result.out + result.err
    assert "ctx.llm is not supported. Call the provider's" in result.out + result.err


def test_new_keys_rerun_the_readers_of_unchanged_rows(project):
    project.add_sql_node(
        "rows", "SELECT 1 AS a, unnest([1, 2]) AS b, DATE '2026-01-01' AS event_time"
    )
    project.add_python_node("latest", "return ctx.ref('feature_group.g').as_of('2026-01-02')")
    for keys in (["a"], ["a", "b"]):
        entity = {"name": "e", "join_keys": keys}
        project.add_node("feature_group", "g", ["transform.rows"], entity=entity)
        project.run()
        assert len(project.read_rows("latest")) == len(keys)
    assert project.run().computed == set()


def test_a_group_that_reads_its_entity_is_excluded_from_it(project):
    project.add_node("feature_group", "base", entity="shop", transform="SELECT 1")
    project.write_file(
        "seeknal/derived.py",
        """
        from seeknal.pipeline import feature_group

        @feature_group(entity="shop")
        def derived(ctx):
            return model.features("unrelated", ctx.entity("shop"))
        """,
    )
    assert "excluded from that entity" in project.invoke_cli("validate").err
    parents = load_project(project.root).graph.parents
    assert parents["entity.shop"] == ["feature_group.base"]
    assert parents["feature_group.derived"] == ["entity.shop"]


def test_rows_that_share_a_key_and_a_time_are_not_multiplied(project):
    for name, count in (("a", 3), ("b", 2)):
        rows = f"SELECT 1 AS customer_id, DATE '2026-01-01' AS event_time, * FROM range({count})"
        project.add_node("feature_group", name, entity="customer", transform=rows)
    project.run()
    actual = project.query_output("entity.customer", "SELECT a.range, b.range FROM t")
    assert actual == [(0, 0), (1, 1), (2, None)]
