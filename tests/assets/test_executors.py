"""Whole jobs on a real instance, under the threaded executor and under Dagster's own."""

import dagster as dg
import pytest

pytestmark = pytest.mark.slow

JOB = """
import asyncio, os, dagster as dg
from seeknal_dagster import load_definitions, seeknal_executor

ROOT = os.path.dirname(__file__)

@dg.failure_hook
def note_failure(context):
    open(f"{ROOT}/hooked", "a").write(context.op.name)

@dg.asset(deps=[["transform", "a"]])
def by_hand() -> None:
    print("printed by hand")

def build_async_asset(name):
    @dg.asset(name=name)
    async def wait() -> None:
        await asyncio.sleep(0.2)
    return wait

def job():
    executor = {"threaded": seeknal_executor, "in_process": dg.in_process_executor,
                "multiprocess": dg.multiprocess_executor}[os.environ["EXECUTOR"]]
    everything = dg.define_asset_job("everything", hooks={note_failure})
    assets = [by_hand, build_async_asset("x"), build_async_asset("y")]
    own = dg.Definitions(assets, jobs=[everything], executor=executor)
    merged = dg.Definitions.merge(load_definitions(ROOT, executor=False), own)
    return merged.resolve_job_def("everything")
"""


@pytest.fixture
def execute_job(project, monkeypatch):
    def run_job(instance, executor="threaded", **options):
        monkeypatch.setenv("EXECUTOR", executor)
        module = f"job_{abs(hash(project.root))}"
        (project.root / f"{module}.py").write_text(JOB)
        job = dg.build_reconstructable_job(
            module, "job", reconstructor_working_directory=str(project.root)
        )
        with dg.execute_job(job, instance, **options) as result:
            return result

    return run_job


@pytest.mark.parametrize("executor", ["threaded", "in_process", "multiprocess"])
def test_the_same_assets_run_fail_and_resume_on_any_executor(project, execute_job, executor):
    project.add_sql_node("a", "SELECT 1 AS n", store="duckdb")
    body = "print('from b')\nassert not os.path.exists('down')\nreturn ctx.ref('transform.a') + 1"
    project.add_python_node("b", body, top="import os")
    failure_marker = project.write_file("down", "")
    with project.open_instance() as instance:
        failed = execute_job(instance, executor)
        assert failed.get_failed_step_keys() == {"transform_b"}
        assert (project.root / "hooked").read_text() == "transform_b"

        failure_marker.unlink()
        from_failure = dg.ReexecutionOptions.from_failure(failed.run_id, instance)
        resumed = execute_job(instance, executor, reexecution_options=from_failure)

        assert {event.step_key for event in resumed.get_step_success_events()} == {"transform_b"}
        assert project.read_rows("b") == [(2,)]
        assert read_step_stdout("transform_b", instance, resumed.run_id).endswith("from b\n")
        assert "printed by hand" in read_step_stdout("by_hand", instance, failed.run_id)


def read_step_stdout(step_key, instance, run_id):
    captures = instance.all_logs(run_id, of_type=dg.DagsterEventType.LOGS_CAPTURED)
    data = [event.dagster_event.logs_captured_data for event in captures]
    file_key = [capture.file_key for capture in data if step_key in capture.step_keys][-1]
    manager = instance.compute_log_manager
    return manager.get_log_data(manager.build_log_key_for_run(run_id, file_key)).stdout.decode()


def test_a_pool_limits_its_steps(project):
    body = "began = time.time()\ntime.sleep(0.3)\nreturn pd.DataFrame([[began, time.time()]])"
    for name in "xy":
        project.add_python_node(name, body, top="import time, pandas as pd", pool="one at a time")
    with project.open_instance() as instance:
        instance.event_log_storage.set_concurrency_slots("one_at_a_time", 1)
    project.run("--max-workers", 2)
    first, second = sorted(project.read_rows("x") + project.read_rows("y"))
    assert first[1] <= second[0]
