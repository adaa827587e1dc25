"""Large projects and long values fit a PostgreSQL history, which indexes every tag."""

import hashlib
import json
from datetime import UTC, datetime
from urllib.parse import quote

import dagster as dg
import pytest

from tests.production.tick_evaluator import TickEvaluator

pytestmark = pytest.mark.slow
TICK = datetime(2026, 2, 1, tzinfo=UTC)


def generate_names(count):
    """PostgreSQL compresses index rows, so the names must not repeat."""
    return [f"n{hashlib.sha256(bytes(index)).hexdigest()}" for index in range(count)]


@pytest.fixture
def instance(project, postgres, monkeypatch):
    settings = postgres.settings
    login = f"{settings['user']}:{quote(settings['password'], safe='')}"
    address = f"{settings['host']}:{settings['port']}/{settings['database']}"
    storage = {"postgres": {"postgres_url": f"postgresql+psycopg2://{login}@{address}"}}
    config = project.write_file("home/dagster.yaml", json.dumps({"storage": storage}))
    monkeypatch.setenv("DAGSTER_HOME", str(config.parent))
    with dg.DagsterInstance.from_config(str(config.parent)) as opened:
        yield opened


def test_a_schedule_over_many_nodes_creates_its_run(project, instance):
    from seeknal_dagster.orchestration.execution import run_tags

    names = generate_names(400)
    project.add_sql_node("base", "SELECT 1")
    for name in names:
        project.add_sql_node(name, "FROM input_0", ["transform.base"], tags=["daily"])
    project.configure(schedules={"daily": {"cron": "0 0 * * *", "select": "tag:daily"}})
    repository = TickEvaluator(project, instance).repository
    context = dg.build_schedule_context(instance, TICK, repository_def=repository)
    (request,) = repository.get_schedule_def("daily").evaluate_tick(context).run_requests
    run = dg.DagsterRun("daily_job", tags=request.tags, run_config=request.run_config)
    instance.add_run(run)
    options = run_tags.parse_run_options(run_tags.read_tags(instance.get_run_by_id(run.run_id)))
    assert set(options.force) == {f"transform.{name}" for name in names}


def test_long_params_run_and_reexecute(project, instance):
    project.add_sql_node("t", "SELECT len({{ ids }})", params={"ids": ["a"]})
    project.run("--params", json.dumps({"ids": generate_names(200)}))
    (run,) = instance.get_runs()
    assert max(map(len, run.tags.values())) < 100
    project.invoke_cli("clean", "--nodes", "t", "--yes")
    job = TickEvaluator(project, instance).definitions.resolve_implicit_global_asset_job_def()
    job.execute_in_process(run.run_config, tags=run.tags, instance=instance)
    assert project.read_rows("t") == [(200,)]
