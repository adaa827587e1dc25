from datetime import UTC, date, datetime, timedelta

import dagster as dg
import pytest

from seeknal_dagster.graph.partitions import Partitions
from seeknal_dagster.orchestration.assets.specs import build_partitions_definition

DAILY = {"type": "daily", "start": "2026-01-01", "end": "2026-01-09", "column": "day"}
EVENTS = "day,n\n2026-01-01,1\n2026-01-01,2\n2026-01-03,3\n2026-01-08,8\n"


@pytest.mark.parametrize("partition_type", ["hourly", "daily", "weekly", "monthly"])
@pytest.mark.parametrize("zone", ["UTC", "Europe/Oslo", "America/Santiago", "Asia/Kolkata"])
def test_keys_and_windows_match_dagster(partition_type, zone):
    scheme = Partitions(partition_type, datetime(2025, 8, 27, 5), datetime(2025, 11, 3), zone)
    dagster_definition = build_partitions_definition(scheme)
    partitions = scheme.list_partitions()
    assert [partition.key for partition in partitions] == dagster_definition.get_partition_keys()
    for partition in partitions[:: len(partitions) // 20 + 1] + [
        p for p in partitions if len(p.key) > 16
    ]:
        window = dagster_definition.time_window_for_partition_key(partition.key)
        assert (partition.start.timestamp(), partition.end.timestamp()) == (
            window.start.timestamp(),
            window.end.timestamp(),
        )
        assert scheme.get_partition(partition.key).start.timestamp() == partition.start.timestamp()


@pytest.mark.parametrize("partition_type", ["hourly", "daily", "weekly", "monthly"])
@pytest.mark.parametrize("end_days", [None, -40, 400])
def test_the_open_window_matches_dagster(partition_type, end_days):
    today = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0)
    end = end_days and today + timedelta(end_days)
    scheme = Partitions(partition_type, today - timedelta(100), end, "Asia/Kolkata", end_offset=1)
    definition = build_partitions_definition(scheme)
    keys = [[each.key for each in scheme.list_partitions()]]
    dagster_keys = definition.get_partition_keys()
    keys.append([each.key for each in scheme.list_partitions()])  # a window may have closed
    assert dagster_keys in keys


def test_a_range_is_one_run_and_a_rerun_replaces_its_slice(each_store):
    project = each_store
    project.add_csv_source("events", EVENTS)
    project.add_sql_node(
        "sliced",
        "SELECT *, '{{ partition }} {{ yesterday }}' AS note FROM input_0",
        ["source.events"],
        partitions=DAILY,
    )
    body = """
        rows = len(ctx.ref("transform.sliced"))
        return pd.DataFrame({"day": [ctx.partition.start.date()], "rows": [rows]})
    """
    project.add_python_node("counted", body, top="import pandas as pd", partitions=DAILY)
    project.add_sql_node("total", "SELECT sum(rows) FROM input_0", ["transform.counted"])

    project.run("--start", "2026-01-01", "--end", "2026-01-03")

    assert project.read_rows("counted") == [
        (date(2026, 1, d), n) for d, n in ((1, 2), (2, 0), (3, 1))
    ]
    assert project.read_rows("sliced")[0] == (date(2026, 1, 1), 1, "2026-01-01 2025-12-31")
    assert project.read_rows("total") == [(3,)]
    with project.open_instance() as instance:
        assert len(instance.get_runs()) == 1
        recorded = instance.get_materialized_partitions(dg.AssetKey(["transform", "counted"]))
        assert recorded == {"2026-01-01", "2026-01-02", "2026-01-03"}

    project.write_file("data/events.csv", "day,n\n2026-01-01,100\n2026-01-03,300\n2026-01-08,8\n")
    project.run("--partition", "2026-01-01")
    assert project.query_output("sliced", "SELECT n FROM t") == [(100,), (3,)]
    project.run("--latest")
    assert project.query_output("sliced", "SELECT n FROM t") == [(100,), (3,), (8,)]
    project.run("--backfill")
    assert project.query_output("sliced", "SELECT n FROM t") == [(100,), (300,), (8,)]
    assert "Nothing to run" in project.run("--backfill").out
    assert "2 partitions" in project.run("--restate", "--start", "2026-01-07").out
    assert "from 2026-01-01 to 2026-01-08" in project.run("--partition", "2026-02-01", code=2).err
    assert "1 of 1 rows" in project.invoke_cli("inspect", "sliced", "--partition", "2026-01-03").out


def test_the_system_time_zone_does_not_change_a_rows_partition(each_store, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Jakarta")
    query = "SELECT TIMESTAMPTZ '2026-01-01 23:30:00+00' AS day"
    each_store.add_sql_node("utc", query, partitions=DAILY)
    each_store.add_sql_node("oslo", query, partitions=DAILY | {"timezone": "Europe/Oslo"})
    for _ in range(2):
        with each_store.start_process("run", "--restate", "--end", "2026-01-02") as run:
            assert run.wait() == 0
    assert (
        each_store.read_rows("utc")
        == each_store.read_rows("oslo")
        == [(datetime(2026, 1, 1, 23, 30, tzinfo=UTC),)]
    )
    assert "1 of 1" in each_store.invoke_cli("inspect", "utc", "--partition", "2026-01-01").out
    assert "1 of 1" in each_store.invoke_cli("inspect", "oslo", "--partition", "2026-01-02").out


def test_columns_may_change_between_partitions_and_partitioning_may_end(each_store):
    project = each_store
    frames = "{'007': dict(a=1, b=2, note=None), 'a': dict(b=4, a=3, c=5, note='x')}"
    body = f"return pd.DataFrame([{frames}[ctx.partition.key]])"
    project.add_python_node(
        "t", body, top="import pandas as pd", partitions={"type": "static", "values": ["007", "a"]}
    )
    project.run()
    assert project.read_rows("t") == [(1, 2, None, None), (3, 4, "x", 5)]
    assert project.read_types("t")["note"] == "VARCHAR"

    project.add_python_node("t", "return pd.DataFrame({'a': [9]})", top="import pandas as pd")
    project.run()
    assert project.read_rows("t") == [(9,)]


def test_a_coarser_node_gets_every_partition_in_its_window(project):
    project.add_csv_source("events", EVENTS, partitions=DAILY)
    weekly = DAILY | {"type": "weekly"}
    project.add_sql_node("week", "SELECT sum(n) FROM input_0", ["source.events"], partitions=weekly)
    project.run()
    assert project.read_rows("week") == [(6,)]
    assert len(project.read_rows("events")) == 4


def test_rows_outside_the_partition_are_refused(project):
    project.add_csv_source("events", EVENTS)
    project.add_sql_node(
        "shifted", "SELECT day + 1 AS day FROM input_0", ["source.events"], partitions=DAILY
    )
    assert "outside the partition 2026-01-08" in project.run(code=1).err


def test_old_partitions_expire(each_store):
    each_store.add_sql_node(
        "t", "SELECT DATE '{{ partition }}' AS day", partitions=DAILY | {"keep": 3}
    )
    each_store.run("--start", "2026-01-01")
    assert each_store.read_rows("t") == [(date(2026, 1, 6) + timedelta(n),) for n in range(3)]
    each_store.invoke_cli("clean", "--nodes", "t", "--before", "2026-01-08", "--yes")
    assert each_store.read_rows("t") == [(date(2026, 1, 8),)]


@pytest.mark.slow
def test_eight_concurrent_runs_lose_no_rows(project):
    for store in ("parquet", "duckdb"):
        project.add_sql_node(
            f"in_{store}", "SELECT DATE '{{ partition }}' AS day", partitions=DAILY, store=store
        )
        project.add_sql_node(
            f"log_{store}", "SELECT {{ n }} AS n", params={"n": 0}, mode="append", store=store
        )
    runs = [
        project.start_process("run", "--partition", f"2026-01-0{n}", "--params", f"n={n}")
        for n in range(1, 9)
    ]
    outputs = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0] * 8, outputs
    for store in ("parquet", "duckdb"):
        assert len(project.read_rows(f"in_{store}")) == 8
        assert sorted(project.read_rows(f"log_{store}")) == [(n,) for n in range(1, 9)]
