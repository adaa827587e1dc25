import re
from datetime import UTC, datetime

import duckdb
import pytest

from seeknal_dagster.engine.context.clock import FixedClock, SystemClock
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage.warehouse import Warehouse

ORDERS = """
    id,amount,status,day
    1,10,paid,2020-01-01
    2,,paid,2020-01-02
    2,500,lost,2999-01-01
    4,-1,,2999-01-02
"""
POSITIVE = {"type": "range", "column": "amount", "params": {"min_val": 0}}
WARN = {"severity": "warn"}


def build_assertion(sql):
    return {"type": "sql_assertion", "sql": sql}


def read_stored_checks(project_builder, node_id):
    project = load_project(project_builder.root)
    with Warehouse(project) as warehouse:
        [(_, commit)] = warehouse.list_commits(project.graph.nodes[node_id])
    return {check["name"]: check for check in commit.checks}


def test_every_type_counts_its_violations(project):
    project.add_csv_source("orders", ORDERS)
    project.add_csv_source("known", "status\npaid\n")
    bounded = {"type": "range", "columns": ["amount"], "params": {"min_val": 0, "max_val": 10}}
    rules = {
        "nulls": ({"type": "null", "columns": ["amount", "STATUS"]}, False, 2),
        "bare_null": ({"type": None, "columns": ["id"]}, True, 0),
        "tolerated": (
            {"type": "null", "columns": ["amount"], "params": {"max_null_percentage": 0.25}},
            True,
            1,
        ),
        "bounded": (bounded, False, 2),
        "dated": (
            {"type": "range", "column": "day", "params": {"min_val": "2020-01-02"}},
            False,
            1,
        ),
        "past": ({"type": "range", "column": "day", "params": {"max_val": "today()"}}, False, 2),
        "single": ({"type": "uniqueness", "columns": ["id"]}, False, 1),
        "paired": ({"type": "uniqueness", "columns": ["id", "day"]}, True, 0),
        "fresh": ({"type": "freshness", "column": "day", "params": {"max_age": "2d"}}, False, 2),
        "listed": (
            build_assertion("FROM input_data ANTI JOIN source_known USING (status); -- x"),
            False,
            2,
        ),
        "scripted": (
            build_assertion("CREATE TABLE t AS FROM source_orders; FROM t LIMIT 1"),
            False,
            1,
        ),
        "unreadable": (build_assertion("FROM read_csv('absent.csv')"), False, None),
        "misspelt": ({"type": "null", "columns": ["amuont"]}, False, None),
    }
    for name, (rule, _, _) in rules.items():
        project.add_node("rule", name, ["source.orders", "source.known"], rule=rule, params=WARN)
    project.run()

    actual = read_stored_checks(project, "source.orders")
    assert {name: (check["passed"], check["violations"]) for name, check in actual.items()} == {
        name: (passed, count) for name, (_, passed, count) in rules.items()
    }
    assert [row[:2] for row in actual["bounded"]["sample"]] == [["2", "500"], ["4", "-1"]]
    assert len(actual["single"]["sample"]) == 2
    assert "Did you mean 'amount'?" in actual["misspelt"]["message"]
    assert len(project.read_rows("source.orders")) == 4


def test_a_failure_keeps_the_previous_table_and_skips_descendants(each_store):
    project = each_store
    project.add_csv_source("orders", "id,amount\n1,10\n")
    project.add_sql_node("total", "SELECT sum(amount) FROM input_0", ["source.orders"])
    project.add_sql_node("apart", "SELECT 1")
    params = {"error_message": "Refunds belong elsewhere"}
    project.add_node("rule", "positive", ["source.orders"], rule=POSITIVE, params=params)
    project.run()

    project.write_file("data/orders.csv", "id,amount\n1,10\n2,-5\n")
    failed = project.run("--full", code=1)
    rejected = project.root / "target/rejected/source_orders__positive.parquet"
    assert failed.computed == {"transform.apart"}
    assert "Refunds belong elsewhere. 1 of 2 rows" in failed.out + failed.err
    assert "seeknal/rules/positive.yml:4" in failed.out + failed.err
    assert project.read_rows("source.orders") == [(1, 10)]
    assert project.read_rows("transform.total") == [(10,)]
    assert duckdb.read_parquet(str(rejected)).fetchall() == [(2, -5)]
    assert "-5" in project.invoke_cli("inspect", "rule.positive", "--rejected").out
    project.run(code=1)

    project.write_file("data/orders.csv", "id,amount\n1,10\n2,5\n")
    project.run()
    assert project.read_rows("transform.total") == [(15,)]
    assert not rejected.exists()


def test_all_checks_of_a_list_are_evaluated_and_reach_dagster(project):
    project.add_csv_source("orders", ORDERS)
    project.add_sql_node("nothing", "SELECT 1 AS amount LIMIT 0")
    has_rows = build_assertion("SELECT count(*) AS n FROM input_data HAVING n = 0")
    for node in ("source.orders", "transform.nothing"):
        project.add_node(
            "rule", node.partition(".")[2], [node], rule=[POSITIVE, has_rows, POSITIVE]
        )
    project.run(code=1)

    import dagster as dg

    with project.open_instance() as instance:
        [run] = instance.get_runs()
        events = instance.all_logs(run.run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    actual = {e.dagster_event.event_specific_data.check_name: e.dagster_event for e in events}
    assert {name: event.event_specific_data.passed for name, event in actual.items()} == {
        "orders_range_amount": False,
        "orders_sql_assertion": True,
        "orders_range_amount_2": False,
        "nothing_range_amount": True,
        "nothing_sql_assertion": False,
        "nothing_range_amount_2": True,
    }
    evaluation = actual["orders_range_amount"].event_specific_data
    assert evaluation.asset_key == dg.AssetKey(["source", "orders"])
    assert evaluation.metadata["violations"].value == 1
    assert "| 4 | -1 |" in evaluation.metadata["sample"].value


def test_a_rule_keeps_its_id_and_tags(project):
    project.add_csv_source("orders", "id,amount\n1,10\n")
    project.add_sql_node("apart", "SELECT 1")
    project.add_sql_node("gated", "FROM input_1", ["rule.positive", "transform.apart"])
    project.add_node("rule", "positive", ["source.orders"], rule=POSITIVE, tags=["quality"])
    assert project.run("--tags", "quality").computed == {"source.orders"}
    assert "source.orders" in project.run("--nodes", "rule.positive").computed
    assert project.read_rows("transform.gated") == [(1,)]
    assert project.run().computed == set()

    stricter = {**POSITIVE, "params": {"min_val": 11}}
    project.add_node("rule", "positive", ["source.orders"], rule=stricter)
    assert project.run(code=1).get_nodes_with_status("SKIPPED") == {"transform.gated"}


def test_a_rule_that_cannot_move_to_its_input_runs_as_a_node(project):
    project.add_csv_source("orders", "id,amount\n1,10\n2,-1\n")
    project.add_sql_node("clean", "FROM input_0 WHERE amount > 0", ["source.orders"])
    project.add_sql_node("gated", "SELECT 1", ["rule.nothing_lost"])
    lost = build_assertion("FROM input_data EXCEPT FROM transform_clean")
    project.add_node("rule", "nothing_lost", ["source.orders", "transform.clean"], rule=lost)
    project.add_node("rule", "own", ["source.orders"], rule={"type": "custom"})
    project.add_node("rule", "drafted", rule={"value": "value > 100"})
    result = project.run(code=1)
    assert result.computed == {"source.orders", "transform.clean"}
    assert result.get_nodes_with_status("FAILED") == {
        "rule.nothing_lost",
        "rule.own",
        "rule.drafted",
    }
    assert "type: sql_assertion" in result.out + result.err


def test_rules_that_read_each_others_tables_create_no_cycle(project):
    for name, other in ("ab", "ba"):
        project.add_sql_node(name, "SELECT 1 AS x")
        same = build_assertion(f"FROM input_data EXCEPT FROM transform_{other}")
        project.add_node("rule", name, [f"transform.{name}", f"transform.{other}"], rule=same)
    graph = load_project(project.root).graph
    assert sorted(check.name for node in graph for check in node.checks) == ["a", "b"]


def test_a_fresh_table_is_reused_until_a_row_is_too_old(project, monkeypatch):
    project.add_sql_node(
        "events", "FROM (VALUES (DATE '2020-01-01'), ('2999-01-01'), ('infinity')) t(day)"
    )
    fresh = {"type": "freshness", "column": "day", "params": {"max_age": "36500d"}}
    project.add_node("rule", "fresh", ["transform.events"], rule=fresh)
    project.run()
    assert project.run().computed == set()
    for day, is_stale in ((datetime(2119, 12, 7), False), (datetime(2119, 12, 9), True)):
        monkeypatch.setattr(SystemClock, "now", FixedClock(day.replace(tzinfo=UTC)).now)
        assert ("the clock" in project.invoke_cli("plan").out) == is_stale


def test_each_partition_keeps_its_own_rejected_rows(project):
    partitions = {"type": "static", "values": ["a/b", "c", "d"], "column": "shop"}
    rows = "FROM (VALUES ('a/b', -71), ('c', -72), ('d', 1)) t(shop, amount)"
    project.add_sql_node("sales", rows, partitions=partitions)
    project.add_node("rule", "positive", ["transform.sales"], rule=POSITIVE, params=WARN)
    project.run()
    for flags, amounts in (((), ["-71", "-72"]), (("--partition", "c"), ["-72"])):
        output = project.invoke_cli("inspect", "sales", "--rejected", *flags).out
        assert re.findall(r" (-7\d)\b", output) == amounts


def test_limits_on_a_profile(project):
    project.add_csv_source("orders", ORDERS)
    project.add_node("profile", "orders", ["source.orders"])
    limits = [
        {"metric": "row_count", "fail": "= 0", "warn": "<5"},
        {"metric": "min", "column": "amount", "fail": "<-1"},
        {"metric": "null_percent", "column": "status", "warn": "between 30 and 100"},
    ]
    rule = {"type": "profile_check", "checks": limits}
    project.add_node("rule", "q", ["profile.orders"], rule=rule)
    project.run()
    actual = read_stored_checks(project, "profile.orders")
    assert {name: check["passed"] for name, check in actual.items()} == {
        "q_row_count": False,
        "q_amount_min": True,
        "q_status_null_percent": True,
    }

    limits += [
        {"metric": "max", "column": "amount", "fail": ">= 500", "warn": "> 1"},
        {"metric": "max", "column": "day", "warn": "> 1"},
        {"metric": "avgg", "column": "amount", "warn": "> 1"},
    ]
    project.add_node("rule", "q", ["profile.orders"], rule=rule)
    result = project.run(code=1)
    for expected_text in (
        "3 checks failed",
        "fails when >= 500",
        "not a number",
        "Did you mean 'avg'?",
    ):
        assert expected_text in result.out + result.err


@pytest.mark.parametrize(
    ("rule", "expected_text"),
    [
        ({"type": "rang", "column": "x"}, "Did you mean 'range'?"),
        ({"type": "range", "column": "x"}, "`min_val` or `max_val`"),
        ({"type": "null"}, "needs `columns`"),
        ({"type": "freshness", "column": "x", "params": {"max_age": "soon"}}, "as in 10m"),
        (
            {"type": "profile_check", "checks": [{"metric": "min", "fail": "big"}]},
            "the condition that triggers it",
        ),
        ([], "at least 1 item"),
        ("x > 1", "mapping"),
    ],
)
def test_a_malformed_rule_is_a_load_error(project, rule, expected_text):
    project.add_sql_node("a", "SELECT 1 AS x")
    project.add_node("rule", "r", ["transform.a"], rule=rule)
    error = project.invoke_cli("validate", code=2).err
    assert "seeknal/rules/r.yml:4" in error
    assert expected_text in error
