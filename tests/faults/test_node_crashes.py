"""A failure of a node's process leaves its table intact, and the next run succeeds."""

import sys

import pytest

from tests.projects import HEADER, wait_until
from tests.running.test_cancellation import has_exited

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="its nodes read /proc")

IMPORTS = "import ctypes, os, resource, signal, time, pandas as pd"
EXHAUST_MEMORY = """
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (64 << 20),) * 2)
        buffers = [bytearray(1 << 20) for _ in range(1024)]"""
FAILURES = {
    "exhausts": (EXHAUST_MEMORY, "MemoryError"),
    "killed": ("os.kill(os.getpid(), signal.SIGKILL)", "lack of memory"),
    "crashes": ("ctypes.string_at(0)", "crashed (SIGSEGV)"),
}


def write_failing_node(project, name, failure_code="pass", header=HEADER):
    body = f"""
    if ctx.params["n"] == 2:
        {failure_code.strip()}
    return pd.DataFrame({{"n": [ctx.params["n"]]}})
    """
    project.add_python_node(name, body, header=header, top=IMPORTS, n=1, mode="append")


def test_a_node_that_crashes_exhausts_memory_or_cannot_be_installed(project):
    for name, (failure_code, _) in FAILURES.items():
        write_failing_node(project, name, failure_code)
    write_failing_node(project, "unresolvable")
    project.run()

    write_failing_node(project, "unresolvable", header=HEADER.replace('"pandas"', '"pandas>=9000"'))
    errors = project.run("--params", "n=2", code=1).err

    assert [name for name, (_, message) in FAILURES.items() if message not in errors] == []
    assert "uv could not set up its environment" in errors
    names = [*FAILURES, "unresolvable"]
    assert [project.read_rows(name) for name in names] == [[(1,)]] * 4
    write_failing_node(project, "unresolvable")
    project.run("--params", "n=3")
    assert [project.read_rows(name) for name in names] == [[(1,), (3,)]] * 4


def test_a_killed_worker_fails_its_node_and_is_replaced(project):
    failure_code = """
        open("pid", "w").write(str(os.getpid()))
        while open(f"/proc/{os.getppid()}/stat").read().rpartition(")")[2].split()[0] != "S":
            time.sleep(0.01)  # until the worker has announced this process
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(300)"""
    write_failing_node(project, "a_orphan", failure_code)
    write_failing_node(project, "b_later")
    project.run()

    result = project.run("--params", "n=2", "--max-workers", 1, code=1)

    assert "transform.a_orphan: Its worker process ended unexpectedly" in result.err
    wait_until(lambda: has_exited(int((project.root / "pid").read_text())), timeout_seconds=20)
    assert (project.read_rows("a_orphan"), project.read_rows("b_later")) == ([(1,)], [(1,), (2,)])
    project.run("--params", "n=3")
    assert project.read_rows("a_orphan") == [(1,), (3,)]


def test_a_query_that_exhausts_its_memory_limit(each_store):
    each_store.configure(memory_limit="128MB", threads=1)
    query = "SELECT len(list(range::VARCHAR)) AS n FROM range({{ n }})"
    each_store.add_sql_node("large", query, params={"n": 1})
    each_store.run()
    assert "Raise `memory_limit`" in each_store.run("--params", "n=30000000", code=1).err
    assert each_store.read_rows("large") == [(1,)]
    each_store.run("--params", "n=3")
    assert each_store.read_rows("large") == [(3,)]
