"""The recorded and displayed lineage of each kind of node."""

import json

import pytest

from tests.lineage.summaries import format_origins, read_metadata, trace_project
from tests.projects import ProjectBuilder

SPLIT = """
    -- @input orders
    -- @param measure: column(orders)
    -- @param least: number = 1
    -- @output big
    WITH orders AS (FROM {{ orders }}) SELECT id, {{ measure }} * {{ least }} AS size FROM orders;
    -- @output total
    SELECT sum(size) AS total, max(day) AS last FROM {{ big }} JOIN {{ orders }} USING (id);
"""
LOAD = """
    -- @kind source
    -- @param file: file
    -- @output rows
    SELECT *, amount * 2 AS twice FROM read_csv({{ file }});
"""
INPUT_REFERENCES = [
    "ref('source.orders')",
    "{{ ref('source.orders') }}",
    "__THIS__",
    "input_0",
    "{o}",
]
INPUT_REFERENCES += ["$o", "o", "source.orders", "source_orders"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    project, orders = ProjectBuilder(tmp_path_factory.mktemp("kinds")), ["source.orders"]
    project.add_csv_source("orders", "id,day,amount,tax\n1,2026-01-01,10,2\n")
    for index, reference in enumerate(INPUT_REFERENCES):
        query = f"SELECT amount AS paid FROM {reference}"
        project.add_sql_node(f"named_{index}", query, [{"ref": "source.orders", "alias": "o"}])
    project.add_sql_node(
        "chosen", "SELECT {{ what }} AS v FROM input_0", orders, params={"what": "amount"}
    )
    project.write_file("templates/split.sql", SPLIT)
    inputs = [{"ref": "source.orders", "alias": "orders"}]
    project.add_node("transform", "split", inputs, template="split", params={"measure": "tax"})
    project.add_node(
        "script", "net", orders, language="sql", script="SELECT amount - tax AS n FROM rows"
    )
    project.write_file("templates/load.sql", LOAD)
    project.write_file("target/exports/orders.csv", "id,day,amount\n1,2026-01-01,10\n")
    handles = {"sourceHandle": "rows", "targetHandle": "orders"}
    flow = {
        "nodes": [
            {"id": "load", "template": "load", "params": {"file": "orders.csv"}},
            {"id": "split", "template": "split", "params": {"measure": "twice"}},
        ],
        "edges": [{"id": "e", "source": "load", "target": "split", **handles}],
    }
    project.write_file("flow.json", json.dumps(flow))
    project.add_python_node("scored", "return ctx.ref('source.orders')")
    project.write_file("seeknal/codes/coded.py", "def run(o):\n    return {'output': o}\n")
    project.add_node("code", "coded", [{"ref": "source.orders", "alias": "o"}], code="coded.py")
    project.add_sql_node("after", "SELECT amount + 1 AS more FROM input_0", ["transform.scored"])
    project.add_node("profile", "stats", orders, profile={"columns": ["tax"]})
    project.add_node(
        "feature_group",
        "spend",
        orders,
        entity={"name": "buyer", "join_keys": ["id"]},
        materialization={"event_time_col": "day"},
        transform="SELECT id, day, amount + tax AS gross FROM input_0",
    )
    dates = {"id_col": "id", "feature_date_col": "day", "application_date_col": "day"}
    feature = {"name": "paid", "column": "amount", "rolling": [{"window": [7], "aggs": ["sum"]}]}
    project.add_node("aggregation", "weekly", orders, features=[feature], **dates)
    before = trace_project(project)
    project.run("--params", '{"what": "tax"}')
    return before, trace_project(project), read_metadata(project)


EXPECTED = {
    **{
        f"transform.named_{n}": {"paid": "source.orders.amount"}
        for n in range(len(INPUT_REFERENCES))
    },
    "transform.split:big": {"id": "source.orders.id", "size": "source.orders.tax"},
    "transform.split:total": {"total": "transform.split:big.size", "last": "source.orders.day"},
    "flow.split:big": {"id": "flow.load:rows.id", "size": "flow.load:rows.twice"},
    "script.net": {"n": "source.orders.amount source.orders.tax"},
    "transform.after": {"more": "transform.scored.amount"},
    "profile.stats": {"column_name": "-", "metric": "-"}
    | dict.fromkeys(["value", "detail"], "source.orders.tax"),
    "entity.buyer": {
        "id": "feature_group.spend.id",
        "event_time": "feature_group.spend.day",
        "spend": "feature_group.spend.gross",
    },
    "aggregation.weekly": {
        "id": "source.orders.id",
        "day": "source.orders.day",
        "paid_sum_7d": "source.orders.amount source.orders.day",
    },
}


@pytest.mark.parametrize("output", EXPECTED)
def test_output_is_traced_before_and_after_a_run(results, output):
    before, after, metadata = results
    assert format_origins(before[output]) == format_origins(after[output]) == EXPECTED[output]
    dependencies = metadata[output]["dagster/column_lineage"].value.deps_by_column
    assert dependencies.keys() == EXPECTED[output].keys()


def test_run_traces_the_sql_rendered_with_its_params(results):
    _, after, metadata = results
    assert format_origins(after["transform.chosen"]) == {"v": "source.orders.amount"}
    assert metadata["transform.chosen"]["lineage"].value.splitlines()[2:] == [
        "| v | [source/orders](/assets/source/orders): tax |"
    ]


@pytest.mark.parametrize("output", ["transform.scored", "code.coded"])
def test_python_pass_through_is_opaque(results, output):
    _, after, metadata = results
    assert set(format_origins(after[output]).values()) == {"opaque"}
    assert "dagster/column_lineage" not in metadata[output]
    assert metadata[output]["lineage"].value.startswith("Opaque")
