import signal

import dagster as dg
import psutil
import pytest

from tests.projects import wait_until

SIGNAL_IGNORING_BODY = """
    frame = pd.DataFrame({"n": [ctx.params["n"]]})
    if ctx.params["n"] > 1:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sleepers = [subprocess.Popen(["sleep", "300"], start_new_session=own) for own in (0, 1)]
        pids = [os.getpid(), os.getppid(), *(sleeper.pid for sleeper in sleepers)]
        open("pids", "w").write(" ".join(map(str, pids)) + "\\n")
        time.sleep(300)
    return frame
"""
TOP = "import os, signal, subprocess, time, pandas as pd"
LONG_RUNNING_SQL = "SELECT sum(hash(i)) AS n FROM range(1::BIGINT << (({{ n }} - 1) * 50)) t(i)"


def wait_for_pids(project):
    path = project.root / "pids"
    wait_until(lambda: path.exists() and path.read_text().endswith("\n"))
    return [int(pid) for pid in path.read_text().split()]


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("stop_method", "status"),
    [
        (signal.SIGINT, dg.DagsterRunStatus.CANCELED),
        ("from the UI", dg.DagsterRunStatus.CANCELED),
        (signal.SIGKILL, dg.DagsterRunStatus.FAILURE),
    ],
)
def test_a_stopped_run_leaves_no_process_and_publishes_nothing(project, stop_method, status):
    project.add_python_node("sleeper", SIGNAL_IGNORING_BODY, top=TOP, n=1, cache=True)
    project.add_sql_node("long_running", LONG_RUNNING_SQL, params={"n": 1}, pool="single")
    project.run()
    with project.open_instance() as instance:
        instance.event_log_storage.set_concurrency_slots("single", 1)
    run = project.start_process("run", "--params", "n=2", "--max-workers", 2)
    pids = wait_for_pids(project)

    with project.open_instance() as instance:
        stopped_run = instance.get_runs(limit=1)[0]
        if stop_method == "from the UI":
            instance.report_run_canceling(stopped_run)
        else:
            run.send_signal(stop_method)
        output, _ = run.communicate(timeout=60)
        wait_until(lambda: all(map(has_exited, pids)), timeout_seconds=20)

        assert run.returncode == (-9 if stop_method == signal.SIGKILL else 130), output
        assert "seeknal_dagster/" not in output
        assert project.read_rows("sleeper") == [(1,)]
        project.run()
        assert instance.get_run_by_id(stopped_run.run_id).status == status
        assert instance.event_log_storage.get_concurrency_info("single").active_slot_count == 0
    project.run("--full")
    assert [path.name for path in project.root.glob(".seeknal-dagster/scratch/*")] == ["sweep.lock"]


def test_timeouts_terminate_sql_and_python(project):
    project.add_python_node("sleeper", SIGNAL_IGNORING_BODY, top=TOP, n=1, timeout="4s")
    project.run()
    project.add_sql_node("long_running", LONG_RUNNING_SQL, params={"n": 1}, timeout="200ms")

    result = project.run("--params", "n=2", code=1)

    assert "transform.long_running: Timed out after 0.2s" in result.err
    assert "transform.sleeper: Timed out after 4s" in result.err
    assert all(map(has_exited, wait_for_pids(project)))
    assert project.read_rows("sleeper") == [(1,)]


def test_a_node_is_retried_up_to_its_retry_count(project):
    body = """
        with open(ctx.node_id, "a") as tries:
            tries.write("x")
        assert os.path.getsize(ctx.node_id) >= 3
        return pd.DataFrame({"n": [1]})
    """
    project.add_python_node("with_retries", body, top=TOP, retries=2)
    project.add_python_node("without_retries", body, top=TOP)
    assert project.run(code=1).computed == {"transform.with_retries"}
    assert project.run("--nodes", "without_retries", "--retry", 1).computed == {
        "transform.without_retries"
    }
