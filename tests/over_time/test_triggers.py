"""Sensors and conditions on partitions that are late, open or missing."""

from collections import Counter

import dagster as dg
import pytest

from seeknal_dagster.connectors.s3.client import S3Client
from seeknal_dagster.formats.loader import load_project
from tests.over_time.pipelines import (
    DAILY,
    SUM_BY_DAY,
    add_daily_files,
    format_day,
    format_events,
    read_by_day,
)
from tests.production.tick_evaluator import TickEvaluator


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as ephemeral:
        yield ephemeral


def test_a_sensor_loads_a_late_file_and_rows_whose_window_closes_later(project, instance):
    def set_end(day):
        partitions = DAILY | {"end": format_day(day)}
        project.add_node(
            "source", "inbox", source="csv", table="inbox/*.csv", partitions=partitions
        )
        evaluator.repository = TickEvaluator(project, instance).repository

    project.add_node("source", "inbox", source="csv", table="inbox/*.csv")
    project.configure(sensors={"new": {"watch": "inbox"}})
    evaluator = TickEvaluator(project, instance)
    set_end(3)
    project.write_file("inbox/a.csv", format_events((2, 2), (3, 3)))
    assert evaluator.run_sensor("new", 3) == [{"inbox@2026-01-01", "inbox@2026-01-02"}]
    project.write_file("inbox/late.csv", format_events((1, 1)))
    assert evaluator.run_sensor("new", 3) == [{"inbox@2026-01-01"}]
    set_end(4)
    assert evaluator.run_sensor("new", 3) == [{"inbox@2026-01-03"}]
    assert read_by_day(project, "inbox") == {1: 1, 2: 2, 3: 3}


def test_a_sensor_says_why_a_removed_file_starts_no_run(project, instance):
    add_daily_files(project, range(1, 11))
    project.configure(sensors={"new": {"watch": "files"}})
    evaluator = TickEvaluator(project, instance)
    evaluator.run_sensor("new", 3)
    (project.root / "in/2026-01-02.csv").unlink()
    assert evaluator.run_sensor("new", 2) == []
    assert "1 partition is retained (2026-01-02): no file matches" in evaluator.skip_message


@pytest.mark.filterwarnings("ignore::dagster.BetaWarning")
def test_eager_runs_despite_a_gap_and_follows_an_old_partition(project, instance):
    add_daily_files(project, [1, 3, 10])
    keys = {"automation": "eager"}
    project.add_sql_node("total", "SELECT sum(n) FROM input_0", ["source.files"], **keys)
    project.add_sql_node("daily", SUM_BY_DAY, ["source.files"], partitions=DAILY, **keys)
    evaluator, cursor = TickEvaluator(project, instance), None
    job = evaluator.definitions.resolve_implicit_global_asset_job_def()

    def run_assets(*keys, **arguments):
        tags = evaluator.repository.get_sensor_def("demo_automation").run_tags
        job.execute_in_process(instance=instance, asset_selection=keys, tags=tags, **arguments)

    def run_requested():
        nonlocal cursor
        result = dg.evaluate_automation_conditions(evaluator.definitions, instance, cursor=cursor)
        cursor, names = result.cursor, set()
        for key in (dg.AssetKey(["transform", name]) for name in ("total", "daily")):
            for partition in result.get_requested_partitions(key):
                run_assets(key, partition_key=partition)
                names.add(key.path[-1])
        return names

    for number in (1, 100):
        project.write_file("in/2026-01-01.csv", format_events((1, number)))
        run_assets(dg.AssetKey(["source", "files"]))
        assert run_requested() == {"total", "daily"}
        assert run_requested() == set()
        assert project.read_rows("total") == [(13 + number,)]
        assert read_by_day(project, "daily") == {1: number, 3: 3, 10: 10}


@pytest.mark.slow
def test_the_requests_of_a_tick_do_not_grow_with_the_partitions_on_s3(project, instance, s3):
    project.write_file("profiles.yml", f"connections: {{lake: {s3.settings}}}")
    hours = {"type": "hourly", "start": "2026-01-01", "end": "2026-03-02"}
    table = s3.url("in/{{ partition }}.csv")
    project.add_node(
        "source", "hours", source="csv", table=table, connection="lake", partitions=hours
    )
    project.configure(
        sensors={"new": {"watch": "hours"}}, store_url=s3.url("store"), store_connection="lake"
    )
    for hour in range(20):
        s3.put(f"in/2026-01-05-{hour:02}:00.csv", b"n\n1\n")
    evaluator = TickEvaluator(project, instance)
    assert len(evaluator.run_sensor("new", 2)[0]) == 20
    project.invoke_cli("plan")
    s3.put("in/2026-01-01-07:00.csv", b"n\n1\n")
    evaluator.evaluate_sensor("new")

    requests = Counter()
    events = S3Client(s3.settings, load_project(project.root).environ).client.meta.events

    def count_request(model, **_):
        requests[model.name] += 1

    events.register("before-call.s3", count_request)
    try:
        (request,) = evaluator.evaluate_sensor("new")
    finally:
        events.unregister("before-call.s3", count_request)
    assert 0 < requests.total() < 30, requests
    assert evaluator.execute_request(request, request.job_name) == {"hours@2026-01-01-07:00"}
