"""A run whose terminal, directories or history are in an unusual state."""

import os
import shutil
import signal
import subprocess
import sys

import dagster as dg
import pytest

from seeknal_dagster.orchestration.execution.run_tags import parse_run_options
from tests.projects import wait_until


@pytest.fixture
def two_node_project(project):
    project.add_sql_node("a", "SELECT 1 AS n")
    project.add_sql_node("b", "FROM input_0", ["transform.a"])
    return project


def test_a_run_completes_after_its_stdout_is_closed(two_node_project):
    with two_node_project.start_process("run") as run:
        run.stdout.close()
    assert run.returncode == 0
    assert two_node_project.read_rows("b") == [(1,)]
    with two_node_project.open_instance() as instance:
        assert instance.get_runs()[0].is_success


def test_ctrl_c_before_the_first_step_is_a_cancel(project):
    project.add_sql_node("long_running", "SELECT sum(hash(i)) FROM range(1::BIGINT << 50) t(i)")
    run = project.start_process(
        "run", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    try:
        wait_until(lambda: any(project.root.glob(".seeknal-dagster/scratch/*/owner.lock")))
        run.send_signal(signal.SIGINT)
        assert (run.communicate(timeout=30)[0], run.returncode) == ("Cancelled.\n", 130)
    finally:
        run.kill()


# Python ignores what a finalizer raises, as it does in the callbacks of an import.
INTERRUPT_SCRIPT = """
import runpy, signal, weakref
from seeknal_dagster.{0} import {1} as module

signal.signal(signal.SIGINT, signal.default_int_handler)
original = module.{2}
def interrupted(*arguments, **keywords):
    weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
    return original(*arguments, **keywords)
module.{2} = interrupted
runpy.run_module("seeknal_dagster", run_name="__main__")
"""


@pytest.mark.parametrize(
    "patch_target",
    [
        ("orchestration.instance", "opening", "open_instance"),
        ("orchestration", "launch", "build_job_origin"),
    ],
    ids=["start-up", "dagster's set-up"],
)
def test_no_ctrl_c_is_lost_or_shown_as_an_error(two_node_project, patch_target):
    command = [sys.executable, "-c", INTERRUPT_SCRIPT.format(*patch_target), "run"]
    completed = subprocess.run(
        command, cwd=two_node_project.root, capture_output=True, text=True, check=False
    )
    assert (completed.stderr, completed.returncode) == ("Cancelled.\n", 130)
    assert len(two_node_project.run().computed) == 2


def test_an_unwritable_mirror_only_warns(two_node_project):
    two_node_project.write_file("target", "not a directory")
    assert "target/" in two_node_project.run().err
    assert two_node_project.run().err.count("warning") == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [(None, "is not a directory"), ("storge: {}", '"storge"'), ("a: b: c", "dagster.yaml:1")],
)
def test_an_invalid_dagster_home_is_reported(two_node_project, monkeypatch, settings, message):
    if settings:
        two_node_project.write_file("home/dagster.yaml", settings)
    monkeypatch.setitem(os.environ, "DAGSTER_HOME", str(two_node_project.root / "home"))
    assert message in two_node_project.run(code=2).err


def test_a_corrupt_history_is_reported_and_a_deleted_one_is_recreated(two_node_project):
    two_node_project.run()
    (runs,) = two_node_project.root.glob(".seeknal-dagster/dagster/*/history/runs.db")
    runs.write_text("damaged" * 1000)
    assert "rename the `history` directory" in two_node_project.run("--full", code=1).err
    runs.unlink()
    shutil.rmtree(runs.parent / "runs")
    assert len(two_node_project.run("--full").computed) == 2


def test_a_tag_with_invalid_json_is_reported():
    with pytest.raises(dg.Failure, match="seeknal/reuse takes JSON, such as false"):
        parse_run_options({"seeknal/reuse": "True"})
