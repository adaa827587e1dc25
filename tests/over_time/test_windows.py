"""Windows, self-inputs and contracts."""

from decimal import Decimal

import dagster as dg
import pytest

from seeknal_dagster import load_definitions
from tests.over_time.pipelines import (
    DAILY,
    add_daily_totals,
    format_events,
    list_computed_days,
    read_by_day,
)

ROWS = [(day, day) for day in range(1, 11)]
CONTRACT = {"day": "date", "balance": "bigint"}
PREVIOUS = {"ref": "transform.balance", "window": [-1, -1], "alias": "previous"}
WINDOW_SUM = "SELECT DATE '{{ partition }}' AS day, sum(n) AS n FROM input_0"


def add_balance(project, expression="sum(n)"):
    query = f"""
        SELECT DATE '{{{{ partition }}}}' AS day, {expression} AS balance
        FROM (SELECT n FROM input_0 UNION ALL SELECT balance FROM previous)
    """
    inputs = ["transform.daily", PREVIOUS]
    project.add_sql_node("balance", query, inputs, partitions=DAILY, contract=CONTRACT)


@pytest.mark.parametrize("ref", ["source.events", "transform.daily"])
def test_a_late_row_recomputes_the_windows_that_include_it(project, ref):
    add_daily_totals(project, ROWS)
    project.add_sql_node("rolling", WINDOW_SUM, [{"ref": ref, "window": [-2, 0]}], partitions=DAILY)
    project.run()
    assert read_by_day(project, "rolling") == {1: 1, 2: 3} | {d: 3 * d - 3 for d in range(3, 11)}
    project.write_file("data/events.csv", format_events(*ROWS, (4, 100)) + "2025-12-31,1000\n")
    project.run()
    assert list_computed_days(project) == {"daily": [4], "rolling": [4, 5, 6]}
    assert read_by_day(project, "rolling")[6] == 115


def test_a_balance_is_recomputed_until_a_result_is_unchanged(each_store):
    project = each_store
    add_daily_totals(project, ROWS)
    add_balance(project, "least(sum(n), 20)")
    project.run("--partition", "2026-01-03")  # the earlier partitions are added
    assert read_by_day(project, "balance") == {1: 1, 2: 3, 3: 6}
    project.run()
    project.write_file("data/events.csv", format_events(*ROWS, (3, 2)))
    project.run()
    assert list_computed_days(project) == {"daily": [3], "balance": [3, 4, 5, 6]}
    assert list(read_by_day(project, "balance").values()) == [1, 3, 8, 12, 17, *[20] * 5]
    assert project.read_types("balance") == {"day": "DATE", "balance": "BIGINT"}
    assert "Nothing to run" in project.run().out
    assert "transform.balance" in project.invoke_cli("lineage", "transform.balance", "--ascii").out


def test_one_input_may_be_read_through_several_windows(project):
    add_daily_totals(project, ROWS)
    inputs = [{"ref": "transform.daily", "window": [-1, -1], "alias": "before"}, "transform.daily"]
    query = (
        "SELECT day, n * 100 + coalesce((SELECT n FROM {before}), 0) FROM ref('transform.daily')"
    )
    project.add_sql_node("in_sql", query, inputs, partitions=DAILY)
    body = """
        today = ctx.ref("transform.daily")
        return today.assign(n=today.n * 100 + ctx.ref("before").n.sum())
    """
    project.add_python_node("in_python", body, inputs=inputs, partitions=DAILY)
    project.run("--end", "2026-01-03")
    assert read_by_day(project, "in_sql") == {1: 100, 2: 201, 3: 302}
    assert read_by_day(project, "in_python") == {1: 100, 2: 201, 3: 302}


def test_every_kind_of_node_reads_itself(project):
    project.add_csv_source("events", format_events(*ROWS))
    keys = {"partitions": DAILY, "contract": {"day": "date", "n": "bigint"}}

    def list_inputs(node_id):
        previous = {"ref": node_id, "window": [-1, -1], "alias": "previous"}
        return [{"ref": "source.events", "alias": "events"}, previous]

    project.write_file(
        "templates/running.sql",
        """
        -- @input events
        -- @input previous
        -- @output result
        SELECT day, n + coalesce((SELECT n FROM {{ previous }}), 0) AS n FROM {{ events }}
        """,
    )
    project.add_node(
        "transform", "template", list_inputs("transform.template"), template="running", **keys
    )
    body = """
        events = ctx.ref("events")
        return events.assign(n=events.n + ctx.ref("previous").n.sum())
    """
    project.add_python_node("decorated", body, inputs=list_inputs("transform.decorated"), **keys)
    code = """
        def run(events, previous):
            return {"output": events.with_columns(n=events["n"] + previous["n"].sum())}
    """
    project.write_file("seeknal/codes/code.py", code)
    project.add_node("code", "code", list_inputs("code.code"), code="code.py", **keys)
    project.run("--end", "2026-01-03")
    for name in ("template", "decorated", "code.code"):
        assert read_by_day(project, name) == {1: 1, 2: 3, 3: 6}


def test_an_unpartitioned_merge_reads_its_own_rows_and_a_rerun_changes_nothing(each_store):
    project = each_store
    query = """
        SELECT id, sum(n) AS n FROM (FROM input_0 UNION ALL FROM stored) GROUP BY id
    """
    inputs = ["source.batch", {"ref": "transform.counts", "alias": "stored"}]
    contract = {"id": "bigint", "n": "bigint"}
    project.add_sql_node("counts", query, inputs, mode="merge", keys=["id"], contract=contract)
    for rows in ("1,1\n", "1,2\n2,5\n"):
        project.add_csv_source("batch", f"id,n\n{rows}")
        project.run()
    assert "Nothing to run" in project.run().out
    project.run("--full")
    assert sorted(project.read_rows("counts")) == [(1, 3), (2, 5)]
    assert load_definitions(project.root).get_repository_def()


def test_windows_are_partition_mappings_and_run_under_any_executor(project):
    add_daily_totals(project, ROWS)
    add_balance(project)
    inputs = [{"ref": "transform.daily", "window": [-6, 0]}]
    project.add_sql_node("rolling", WINDOW_SUM, inputs, partitions=DAILY)
    definitions = load_definitions(project.root)

    def get_offsets(name, parent):
        spec = (
            definitions.resolve_asset_graph().get(dg.AssetKey(["transform", name])).to_asset_spec()
        )
        mapping = next(d.partition_mapping for d in spec.deps if d.asset_key.path[-1] == parent)
        return mapping.start_offset, mapping.end_offset

    assert get_offsets("rolling", "daily") == (-6, 0)
    assert get_offsets("balance", "balance") == (-1, -1)
    job = definitions.resolve_implicit_global_asset_job_def()
    failed = job.execute_in_process(partition_key="2026-01-03", raise_on_error=False)
    assert (
        "is not stored" in failed.get_step_failure_events()[0].step_failure_data.error.to_string()
    )
    assert job.execute_in_process().success
    assert (read_by_day(project, "rolling")[10], read_by_day(project, "balance")[10]) == (49, 55)


@pytest.mark.parametrize(
    ("edge", "keys", "message"),
    [
        ({"ref": "source.events", "window": [0, -6]}, {"partitions": DAILY}, "[-6, 0]"),
        ({"ref": "source.events", "window": 7}, {"partitions": DAILY}, "first and last offset"),
        ({"ref": "source.events", "window": [-1, 0]}, {}, "counts time partitions"),
        ({"ref": "transform.t"}, {"contract": CONTRACT}, "form a cycle"),
        (
            {"ref": "transform.t", "window": [-1, 0]},
            {"partitions": DAILY},
            "earlier time partitions",
        ),
        ({"ref": "transform.t", "window": [-1, -1]}, {"partitions": DAILY}, "needs a `contract`"),
        ({"ref": "source.events"}, {"contract": {"n": "bigin"}}, "'bigin' is not a DuckDB type"),
        ({"ref": "source.events"}, {"mode": "history"}, "needs keys"),
        ({"ref": "source.events"}, {"deletes": "sync"}, "needs a database source"),
        (
            {"ref": "source.events"},
            {"mode": "history", "keys": "n", "partitions": DAILY},
            "cannot have",
        ),
    ],
)
def test_an_invalid_setting_is_reported_with_its_line(project, edge, keys, message):
    project.add_csv_source("events", format_events())
    project.add_sql_node("t", "FROM input_0", [edge], **keys)
    error = project.invoke_cli("validate", code=2).err
    assert message in error
    assert "seeknal/transforms/t.yml:" in error


def test_a_window_that_selects_nothing_is_an_error(project):
    project.add_csv_source("events", "n\n1\n")
    inputs = [{"ref": "source.events", "window": [-1, 0]}]
    project.add_sql_node("t", WINDOW_SUM, inputs, partitions=DAILY)
    assert "`window` cannot select rows of source.events" in project.run("--latest", code=1).err


def test_a_contract_casts_exact_values_and_lists_every_difference(project):
    contract = {"id": "bigint", "amount": "decimal(12,2)", "note": "text"}
    project.add_sql_node(
        "t", "SELECT NULL AS note, 1.5::DOUBLE AS AMOUNT, 1 AS id", contract=contract
    )
    project.run()
    assert project.read_rows("t") == [(1, Decimal("1.50"), None)]
    project.add_sql_node("t", "SELECT '1' AS id, 1.005 AS amount, 2 AS extra", contract=contract)
    error = project.run(code=1).err
    for difference in (
        "extra is not listed",
        "id is VARCHAR, not BIGINT",
        "1.005",
        "note is missing",
    ):
        assert difference in error
    assert project.read_rows("t") == [(1, Decimal("1.50"), None)]
