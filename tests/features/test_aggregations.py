from datetime import date

import pytest

from seeknal_dagster.formats.loader import load_project
from tests.projects import HEADER

# With the application on the 10th, the first rider's fares lie -1, 0, 6 and 7 days back.
FARES = """
    rider,day,applied,fare,kind
    2,2026-01-01,2026-01-10,0,bus
    1,2026-01-11,2026-01-10,1,bus
    1,2026-01-10,2026-01-10,2,tram
    1,2026-01-04,2026-01-10,4,bus
    1,2026-01-03,2026-01-10,8,bus
"""
DATES = {"id_col": "rider", "feature_date_col": "day", "application_date_col": "applied"}
SECOND_ORDER = {
    "fare": {
        "basic": ["sum", "mean"],
        "window": [0, 6],
        "ratio": {"numerator": [0, 0], "denominator": [1, 30]},
    },
    "buses": {"source_feature": "fare", "since": {"condition": "kind == 'bus'"}},
}


def read_records(project, output):
    return [
        dict(zip(project.read_types(output), row, strict=True)) for row in project.read_rows(output)
    ]


def test_both_kinds_are_ordinary_tables(project):
    project.add_csv_source("fares", FARES)
    feature = {
        "name": "paid",
        "column": "fare",
        "basic": ["SUM", "mean"],
        "rolling": [{"window": [1, 7], "aggs": ["sum"]}],
        "ratio": [{"numerator": [7], "denominator": [30]}],
        "since": [{"condition": "kind == 'tram' -- only", "aggs": ["count", "sum"]}],
    }
    project.add_node("aggregation", "first", ["source.fares"], features=[feature], **DATES)
    project.add_sql_node("reader", "SELECT sum(paid_sum) FROM input_0", ["aggregation.first"])
    second = {"source": "source.fares", **DATES}
    project.add_node("second_order_aggregation", "second", features=SECOND_ORDER, **second)
    latest = {"fare": {"basic": "sum", "window": [0, 1]}}
    undated = {**second, "application_date_col": None}
    project.add_node("second_order_aggregation", "undated", features=latest, **undated)
    project.write_file(
        "seeknal/called.py",
        f"{HEADER}from seeknal.pipeline import second_order_aggregation\n"
        f"@second_order_aggregation('called', 'rider', 'day', {SECOND_ORDER}, 'applied')\n"
        "def called(ctx):\n    return ctx.ref('source.fares')\n",
    )
    project.run()

    applied = {"applied": date(2026, 1, 10)}
    assert read_records(project, "aggregation.first") == [
        {"rider": 1, **applied, "paid_sum": 15, "paid_avg": 3.75, "paid_sum_1d": 2}
        | {"paid_sum_7d": 6, "paid_sum_ratio_7d_30d": 6 / 14, "paid_count_if": 1, "paid_sum_if": 2},
        {"rider": 2, **applied, "paid_sum": 0, "paid_avg": 0, "paid_sum_1d": None}
        | {
            "paid_sum_7d": None,
            "paid_sum_ratio_7d_30d": None,
            "paid_count_if": 0,
            "paid_sum_if": 0,
        },
    ]
    assert project.read_rows("transform.reader") == [(15,)]
    assert list(read_records(project, "second")[0].items()) == [
        *[("rider", 1), ("fare_SUM", 14), ("fare_MEAN", 14 / 3), ("fare_SUM_0_6", 6)],
        *[("fare_MEAN_0_6", 3), ("fare_SUM0_0_SUM1_30", 2 / 12), ("SINCE_COUNT_fare_GEO_D", 3)],
    ]
    assert read_records(project, "called") == read_records(project, "second")
    assert project.read_rows("undated") == [(1, 15, 3), (2, 0, None)]

    latest["fare"]["window"] = [0, 7]
    project.add_node("second_order_aggregation", "undated", features=latest, **undated)
    assert project.run().computed == {"second_order_aggregation.undated"}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"features": {"fare": {"basic": ["sum"]}}}, "`source` is missing"),
        ({"features": {"fare": {"basic": ["sum"], "window": [7, 1]}}}, "as in [0, 6]"),
        ({"features": {"fare": {"basic": ["sum(fare)"]}}}, "features.fare.basic[0]"),
        ({"features": [{"name": "fare"}]}, "mapping"),
    ],
)
def test_a_malformed_aggregation_is_a_load_error(project, keys, expected):
    project.add_node("second_order_aggregation", "a", **DATES, **keys)
    assert expected in project.invoke_cli("validate", code=2).err


def test_a_failure_reports_the_line_of_its_config_key(project):
    project.add_csv_source("fares", FARES)
    cases = {
        "column": ({}, "{name: faer, basic: sum}", 9, "Did you mean 'fare'?"),
        "key": ({"id_col": "ridr"}, "{name: fare, basic: sum}", 4, "Did you mean 'rider'?"),
        "text": ({}, "{name: kind, basic: sum}", 9, "sum(VARCHAR)"),
        "when": ({}, "{name: fare, since: [{condition: knd = 1}]}", 9, "knd"),
        "dated": ({"feature_date_col": "kind"}, "{name: day, basic: max}", 5, "bus"),
    }
    for name, (keys, feature, _, _) in cases.items():
        path = project.add_node("aggregation", name, source="source.fares", **DATES | keys)
        first_feature = "{name: fare, rolling: [{window: [7], aggs: sum}]}"
        path.write_text(f"{path.read_text()}features:\n  - {first_feature}\n  - {feature}\n")
    stderr = project.run(code=1).err
    assert "LINE" not in stderr
    for name, (_, _, line, expected) in cases.items():
        assert expected in stderr.partition(f"{name}.yml:{line}: ")[2].partition("\n")[0], stderr


def test_semantic_nodes_add_lineage_and_only_the_model_node_fails(project):
    project.add_csv_source("fares", FARES)
    measures = [{"name": "revenue", "expr": "fare", "agg": "sum"}]
    project.add_node("semantic_model", "fares", model="ref('source.fares')", measures=measures)
    project.add_node("metric", "revenue_to_date", type="cumulative", measure="revenue")
    parts = [{"metric": "revenue_to_date", "alias": "r"}]
    project.add_node("metric", "doubled", parts, type="derived", expr="r * 2")
    project.add_node("model", "churn", ["source.fares"], training={"algorithm": "svm"})
    graph = load_project(project.root).graph
    assert graph.get_ancestors(["metric.doubled"]) == {
        *("metric.revenue_to_date", "semantic_model.fares", "source.fares")
    }
    result = project.run(code=1)
    assert result.get_nodes_with_status("FAILED") == {"model.churn"}
    assert len(result.computed) == 4
    assert "Train the model in a Python transform" in result.out + result.err


def test_a_partition_with_an_all_null_column_is_aggregated(project):
    partitions = {"type": "static", "values": ["a"]}
    project.write_file("data/a.csv", "rider,day,applied,fare\n1,2026-01-01,2026-01-10,\n")
    project.add_node(
        "source", "fares", source="csv", table="data/{{ partition }}.csv", partitions=partitions
    )
    features = [{"name": "fare", "basic": "sum"}]
    project.add_node(
        "aggregation", "total", ["source.fares"], features=features, partitions=partitions, **DATES
    )
    project.add_sql_node(
        "mixed_references",
        "SELECT sum(fare) FROM source.fares SEMI JOIN input_0 USING (rider)",
        ["source.fares"],
        partitions=partitions,
    )
    project.run()
    assert project.query_output("aggregation.total", "SELECT fare_sum FROM t") == [(None,)]
    assert project.read_rows("mixed_references") == [(None,)]
