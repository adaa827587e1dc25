"""Every kind of automation, under one real daemon. The scenarios run concurrently."""

import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from tests.production.dev_server import start_dev_server
from tests.receiver import run_receiver

pytestmark = pytest.mark.slow
_ZONE = "Pacific/Kiritimati"
_SCENARIOS = {}


def _register_scenario(function):
    _SCENARIOS[function.__name__] = function


def _insert_event(project, number):
    with closing(sqlite3.connect(project.root / "shop.db")) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS events (n INTEGER)")
        database.execute("INSERT INTO events VALUES (?)", [number])


def _list_days():
    return [str(datetime.now(UTC).date() - timedelta(days=age)) for age in (3, 2, 1)]


def _add_daily_totals(project, name, days, **source_keys):
    """Add a source, a daily sum of its column n, and a total of the sums."""
    project.add_node("source", name, **source_keys)
    query = "SELECT day, sum(n)::INT AS n FROM input_0 GROUP BY day"
    project.add_sql_node(f"{name}_days", query, [f"source.{name}"], partitions=days)
    project.add_sql_node(
        f"{name}_total", "SELECT sum(n)::INT FROM input_0", [f"transform.{name}_days"]
    )


def _build_project(project, postgres, s3):
    def add_consumer(name, parent, select="*", **keys):
        project.add_sql_node(name, f"SELECT {select} FROM ref('{parent}')", [parent], **keys)

    project.add_node("source", "drops", source="csv", table="inbox/*.csv")
    add_consumer("dropped", "source.drops", "sum(n)::INT AS n")
    project.add_csv_source("rates", "n\n1\n", freshness={"warn_after": "12h", "error_after": "24h"})
    add_consumer("follower", "source.rates", "n * 10 AS n", automation="eager")
    _insert_event(project, 1)
    project.add_node(
        "source", "events", source="sqlite", table="events", params={"path": "shop.db"}
    )
    project.add_node("source", "absent", source="sqlite", table="t", params={"path": "absent.db"})
    project.add_sql_node("broken", "SELECT error('out of stock') AS n")
    project.add_sql_node("clocked", "SELECT 1 AS n", automation={"cron": "* * * * *"})

    start = str(datetime.now(UTC).date() - timedelta(days=3))
    project.add_sql_node(
        "hours", "SELECT 1 AS n", partitions={"type": "static", "values": ["a", "b"]}
    )
    days = {"type": "daily", "start": start}
    add_consumer(
        "days", "transform.hours", "'{{ partition }}' AS day, sum(n)::INT AS n", partitions=days
    )
    add_consumer("stamped", "transform.days", "*, '{{ run_date }}' AS stamp", tags=["often"])
    days |= {"column": "day"}
    project.write_file("profiles.yml", f"connections: {{lake: {s3.settings}}}")
    postgres.execute("CREATE TABLE sales (id INT, day DATE, n INT, version INT)")
    _add_daily_totals(project, "local", days, source="csv", table="sales/*.csv")
    remote = {"table": s3.url("{{ partition }}.csv"), "connection": "lake", "partitions": days}
    _add_daily_totals(project, "remote", days, source="csv", **remote)
    watermark = {"freshness": {"time_column": "version"}, "keys": ["id"], "deletes": "sync"}
    sales = {"table": "sales", "params": postgres.settings, **watermark}
    _add_daily_totals(project, "database", days, source="postgresql", **sales)
    project.add_csv_source("visits", "day,n\n")
    project.add_sql_node(
        "visit_days", "FROM input_0", ["source.visits"], partitions=days, automation="eager"
    )
    project.configure(
        schedules={"often": {"cron": "* * * * *", "timezone": _ZONE, "select": "tag:often"}},
        sensors={
            "inbox": {"watch": "source.drops", "every": "5s"},
            "lost": {"watch": "source.absent", "every": "20s"},
            "sales": {"watch": ["local", "remote", "database"], "every": "5s"},
            "shop": {"watch": "source.events", "every": "5s"},
        },
        on_failure={"webhook": "${ALERT_URL}"},
    )


def _run_node(project, node_id, code=0):
    with project.start_process(
        "run", "--nodes", node_id, "--types", node_id.partition(".")[0]
    ) as process:
        output, _ = process.communicate()
    assert process.returncode == code, output


def _wait_for_two_ticks(dev, sensor):
    count = len(dev.get_ticks(sensor))
    dev.poll_until(lambda: len(dev.get_ticks(sensor)) >= count + 2)


@_register_scenario
def check_file_sensor_waits_for_a_complete_file(setup):
    project, dev = setup.project, setup.dev
    file = project.write_file("inbox/first.csv", "n\n")
    rows = 0
    with ThreadPoolExecutor(1) as pool, file.open("a", buffering=1) as growing:
        ticks_elapsed = pool.submit(_wait_for_two_ticks, dev, "inbox")
        while not ticks_elapsed.done():
            growing.write("1\n")
            rows += 1
            time.sleep(0.1)
    (run,) = dev.wait_for_runs(sensor_name="inbox")
    assert run["assets"] == {"source/drops", "transform/dropped"}
    assert project.read_rows("dropped") == [(rows,)]

    file.write_text("n\n" + "2\n" * rows)
    os.utime(file, (time.time() - 86400,) * 2)
    dev.wait_for_runs(2, sensor_name="inbox")
    assert project.read_rows("dropped") == [(2 * rows,)]
    assert len(dev.get_runs(sensor_name="inbox")) == 2


@_register_scenario
def check_database_sensor_detects_new_rows(setup):
    setup.dev.wait_for_runs(sensor_name="shop")
    _insert_event(setup.project, 2)
    setup.dev.wait_for_runs(2, sensor_name="shop")
    assert setup.project.read_rows("events") == [(1,), (2,)]
    _wait_for_two_ticks(setup.dev, "shop")
    assert len(setup.dev.get_runs(sensor_name="shop")) == 2


@_register_scenario
def check_eager_follows_data_changes_only(setup):
    project, dev = setup.project, setup.dev

    def get_follower_runs():
        return [run for run in dev.get_runs() if "transform/follower" in run["assets"]]

    dev.poll_until(lambda: dev.get_ticks("demo_automation"))
    _run_node(project, "source.rates")
    dev.poll_until(lambda: project.read_rows("follower") == [(10,)])
    dev.wait_for_run(get_follower_runs()[0]["id"])
    _run_node(project, "source.rates")
    _wait_for_two_ticks(dev, "demo_automation")
    assert len(get_follower_runs()) == 1
    project.write_file("data/rates.csv", "n\n2\n")
    _run_node(project, "source.rates")
    dev.poll_until(lambda: project.read_rows("follower") == [(20,)])


@_register_scenario
def check_each_failed_run_is_posted_once(setup):
    project, dev, posts = setup.project, setup.dev, setup.alerts.posts
    dev.poll_until(lambda: dev.get_ticks("demo_on_failure"))
    _run_node(project, "transform.broken", code=1)
    assert len(posts) == 1
    run_id = dev.launch_materialization("transform/broken")
    dev.poll_until(lambda: run_id in [post["body"]["run_id"] for post in posts])
    assert len(posts) == 2
    for post in posts:
        (failure,) = post["body"]["failures"]
        assert failure["node"] == "transform.broken"
        assert "out of stock" in failure["message"]


@_register_scenario
def check_schedule_runs_two_schemes_and_uses_the_tick_date(setup):
    project, dev = setup.project, setup.dev
    dev.poll_until(lambda: project.read_rows("stamped"))
    first = dev.get_runs(schedule_name="often")[0]
    assert first["assets"] == {"transform/hours", "transform/days", "transform/stamped"}
    *earlier, (day, total, stamp) = sorted(project.read_rows("stamped"))
    assert len(earlier) >= 2
    assert stamp in {run["tags"]["date"] for run in dev.get_runs(schedule_name="often")}
    tick = datetime.fromisoformat(stamp).replace(tzinfo=ZoneInfo(_ZONE))
    assert tick.second == 0
    assert timedelta(0) < datetime.now(UTC) - tick < timedelta(minutes=15)
    assert (day, total) == (str(tick.astimezone(UTC).date() - timedelta(days=1)), 2)


@_register_scenario
def check_cron_condition_and_freshness(setup):
    dev = setup.dev
    dev.poll_until(lambda: setup.project.read_rows("clocked") == [(1,)])
    query = """{ assetNodeOrError(assetKey: {path: ["source", "rates"]}) {
      ... on AssetNode { freshnessStatusInfo { freshnessStatus } } } }"""
    dev.poll_until(lambda: "HEALTHY" in str(dev.execute_query(query)))


@_register_scenario
def check_late_rows_reach_their_partitions_from_files_s3_and_postgresql(setup):
    project, (first, second, third) = setup.project, setup.days

    def wait_for_totals(*totals):
        names = ("local", "remote", "database")
        expected = [[(total,)] for total in totals]
        setup.dev.poll_until(lambda: [project.read_rows(f"{n}_total") for n in names] == expected)

    project.write_file("sales/a.csv", f"day,n\n{first},1\n{third},2\n")
    setup.s3.put(f"{third}.csv", f"day,n\n{third},3\n".encode())
    setup.postgres.execute(
        f"INSERT INTO sales VALUES (1, '{first}', 1, 1), (2, '{first}', 2, 5000)"
    )
    wait_for_totals(3, 3, 3)
    project.write_file("sales/late.csv", f"day,n\n{first},10\n")
    setup.s3.put(f"{first}.csv", f"day,n\n{first},20\n".encode())
    setup.postgres.execute(f"INSERT INTO sales VALUES (3, '{second}', 30, 5001)")
    wait_for_totals(13, 23, 33)
    setup.postgres.execute("DELETE FROM sales WHERE id = 1")  # older than the overlap
    wait_for_totals(13, 23, 32)


@_register_scenario
def check_eager_computes_an_old_partition(setup):
    project, (first, _, third) = setup.project, setup.days
    for rows in (f"{third},1\n", f"{first},2\n{third},1\n"):
        project.write_file("data/visits.csv", f"day,n\n{rows}")
        _run_node(project, "source.visits")
        expected = rows.count("\n")
        setup.dev.poll_until(lambda n=expected: len(project.read_rows("visit_days") or ()) == n)


def test_every_scenario_under_one_daemon(project, postgres, s3, subtests):
    _build_project(project, postgres, s3)
    days = _list_days()
    with run_receiver() as alerts, ThreadPoolExecutor(len(_SCENARIOS)) as pool:
        project.write_file(".env", f"ALERT_URL={alerts.url}/T0KEN\n")
        with start_dev_server(project) as dev:
            setup = SimpleNamespace(
                project=project, dev=dev, alerts=alerts, postgres=postgres, s3=s3, days=days
            )
            futures = {name: pool.submit(scenario, setup) for name, scenario in _SCENARIOS.items()}
            for name, scenario in futures.items():
                with subtests.test(name):
                    scenario.result()
            assert "(inbox): SUCCESS" in dev.output
            assert dev.output.count("error: lost: seeknal/sources/absent.yml:1") == 1
            assert "Traceback" not in dev.output
