"""Names that users' Dagster instances store. The files in first_release/ come from that release."""

import json
import time
from importlib import import_module
from pathlib import Path

import dagster as dg

from seeknal_dagster import load_definitions
from seeknal_dagster.orchestration.dev_location import LOAD_ARGUMENTS_VARIABLE

FIRST_RELEASE = Path(__file__).with_name("first_release")


def test_a_run_of_the_first_release_opens_and_reexecutes(project, monkeypatch):
    project.add_sql_node("one", "SELECT {{ n }} AS n", params={"n": 1})
    project.add_sql_node("two", "SELECT n, '{{ today }}' FROM input_0", ["transform.one"])
    settings = (FIRST_RELEASE / "dagster.yaml").read_text()
    project.write_file(".seeknal-dagster/dagster/default/dagster.yaml", settings)
    stored_run = dg.deserialize_value((FIRST_RELEASE / "run.json").read_text(), dg.DagsterRun)
    stored_origin = stored_run.remote_job_origin.repository_origin
    target = stored_origin.code_location_origin.loadable_target_origin
    monkeypatch.setenv(LOAD_ARGUMENTS_VARIABLE, json.dumps({"path": str(project.root)}))
    monkeypatch.chdir(project.root.parent)
    definitions = getattr(import_module(target.module_name), target.attribute)()
    assert Path.cwd() == project.root  # so that relative paths in SQL resolve as they do in `run`
    job = definitions.get_repository_def().get_job(stored_run.job_name)

    with project.open_instance() as instance:
        assert instance.run_coordinator.__module__ == "seeknal_dagster.orchestration.coordinator"
        instance.add_run(stored_run._replace(job_snapshot_id=None))
        parent = instance.get_run_by_id(stored_run.run_id)
        result = job.execute_in_process(
            parent.run_config, instance, asset_selection=[*parent.asset_selection], tags=parent.tags
        )
    step_keys = {event.step_key for event in result.get_step_success_events()}
    assert step_keys == set(stored_run.step_keys_to_execute)
    assert project.read_rows("two") == [(7, "2026-01-31")]

    project.run("--full", "--params", "n=7", "--date", "2026-01-31")
    with project.open_instance() as instance:
        new_run = instance.get_runs(limit=1)[0]
    assert new_run.job_name == stored_run.job_name
    assert (
        new_run.remote_job_origin.repository_origin.get_selector() == stored_origin.get_selector()
    )
    for tag in ("seeknal/command", "seeknal/date", "seeknal/params"):
        assert new_run.tags[tag] == stored_run.tags[tag]


def test_definition_names_are_stable(project):
    project.add_csv_source("orders", "n\n1\n", automation="eager")
    project.add_sql_node("days", "SELECT 1", partitions={"type": "daily", "start": "2026-01-01"})
    project.add_sql_node("shops", "SELECT 1", partitions={"type": "static", "values": ["a"]})
    project.configure(
        schedules={"nightly": {"cron": "@daily", "select": "source.orders"}},
        sensors={"new": {"watch": "orders"}},
        on_failure="${ALERT_URL:}",
    )
    definitions = load_definitions(project.root)
    assert {sensor.name for sensor in definitions.sensors} == {
        *("new", "demo_on_failure", "demo_automation")
    }
    assert [(each.name, each.job_name) for each in definitions.schedules] == [
        ("nightly", "nightly_job")
    ]
    assert definitions.resources.keys() == {
        *("seeknal_demo", "seeknal_demo_parquet", "seeknal_demo_duckdb")
    }
    assert definitions.executor.name == "seeknal"


def test_a_sensor_keeps_the_keys_and_values_of_a_stored_cursor(project):
    project.add_csv_source("orders", "n\n1\n")
    project.configure(sensors={"new": {"watch": "orders"}})
    repository = load_definitions(project.root).get_repository_def()
    stored = {
        "handled": {"source.orders": "a"},
        "requested": {"source.orders": "b"},
        "cause": "c",
        "tries": 2,
        "unchanged_at": 1.5,
        "files": {},
        "still_since": 0,
    }
    with dg.DagsterInstance.ephemeral() as instance:
        # While a run of the sensor is unfinished, a tick updates only the file states.
        instance.add_run(dg.DagsterRun("job", tags={"seeknal/trigger": "new"}))
        context = dg.build_sensor_context(instance, json.dumps(stored), repository_def=repository)
        start_time = time.time()
        cursor = json.loads(repository.get_sensor_def("new").evaluate_tick(context).cursor)
    assert cursor["files"].keys() == {"source.orders"}
    assert cursor["still_since"] >= start_time
    assert cursor | {"files": {}, "still_since": 0, "unchanged_at": 1.5} == stored
