"""Run the command in a forked process, and inject a fault at a chosen source line."""

import linecache
import multiprocessing
import os
import signal
import sys
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import seeknal_dagster
from seeknal_dagster.cli.main import cli

_PACKAGE = f"{Path(seeknal_dagster.__file__).parent}/"
TRACED_FILES = {
    "common/atomic_files.py",
    "engine/execution/commit.py",
    "engine/execution/output_tables.py",
    "engine/context/run_locks.py",
    "orchestration/instance/event_log.py",
    "orchestration/history.py",
    "orchestration/instance/opening.py",
    "engine/versions/forks.py",
    "engine/versions/restoration.py",
    "storage/duckdb_catalog.py",
    "storage/duckdb_file.py",
    "storage/duckdb_store.py",
    "storage/format_upgrade.py",
    "storage/mirror.py",
    "storage/migration.py",
    "storage/parquet_garbage.py",
    "storage/parquet_store.py",
    "storage/scratch.py",
    "storage/volumes.py",
}
_PRELOADED_MODULES = [
    *("pytest", "duckdb", "pandas", "seeknal_dagster.cli.commands.run"),
    *("seeknal_dagster.orchestration.launch", "seeknal_dagster.orchestration.history"),
]
# A missing file would silently not be traced, and a missing module not be preloaded.
assert [name for name in TRACED_FILES if not Path(_PACKAGE, name).is_file()] == []
assert [name for name in _PRELOADED_MODULES if not find_spec(name)] == []

# Importing takes longer than a run, and the test's own process has threads, so it cannot fork.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(_PRELOADED_MODULES)


class Line(NamedTuple):
    file: str
    function: str
    number: int

    @property
    def text(self):
        return linecache.getline(_PACKAGE + self.file, self.number)


class RunResult(NamedTuple):
    code: int
    output: str
    visits: Counter[Line]
    """The execution count of each traced line. Empty for a killed run."""


def select_lines(visits, functions):
    """Return the visited lines of `functions`. Each function must have been visited."""
    assert functions - {line.function for line in visits} == set(), "renamed, or no longer called"
    return [line for line in visits if line.function in functions]


def find_line(visits, file, text):
    """Return the first visited line of `file` that contains `text`."""
    lines = [line for line in visits if line.file == file and text in line.text]
    assert lines, f"the run executed no line of {file} with {text!r}"
    return min(lines)


def kill_process(delay):
    """With a delay, the signal lands inside DuckDB, SQLite or a system call."""
    if delay:
        threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
    else:
        os.kill(os.getpid(), signal.SIGKILL)


def fill_disk(filler_path):
    with suppress(OSError), filler_path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))


@contextmanager
def start_forked(project, arguments, log, line=None, visit=1, inject_fault=None):
    """Start the command `arguments`, and yield a function that waits for its result."""
    receiver, sender = _processes.Pipe(duplex=False)
    command = ["-C", str(project.root), *arguments]
    process = _processes.Process(
        target=_run_traced,
        args=(command, dict(os.environ), log, sender, (line, visit), inject_fault),
    )

    def wait_for_result():
        visits = Counter()
        with suppress(EOFError):
            visits = receiver.recv()
        process.join()
        return RunResult(process.exitcode, log.read_text(), visits)

    process.start()
    sender.close()
    try:
        with receiver:
            yield wait_for_result
    finally:
        process.kill()


def run_forked(project, arguments, log, line=None, visit=1, inject_fault=None):
    """Call `inject_fault` just before execution number `visit` of `line`."""
    with start_forked(project, arguments, log, line, visit, inject_fault) as wait_for_result:
        return wait_for_result()


def _run_traced(command, environ, log, sender, injection_point, inject_fault):
    os.environ.clear()
    os.environ.update(environ)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    watched = {_PACKAGE + name for name in TRACED_FILES}
    visits = Counter()

    def trace_line(frame, event, _):
        code = frame.f_code
        line = Line(code.co_filename.removeprefix(_PACKAGE), code.co_name, frame.f_lineno)
        if event == "line":
            visits[line] += 1
            if (line, visits[line]) == injection_point:
                inject_fault()
        return trace_line

    def trace_call(frame, *_):
        return trace_line if frame.f_code.co_filename in watched else None

    threading.settrace(trace_call)
    sys.settrace(trace_call)
    try:
        cli(command)
    finally:
        sys.settrace(None)
        sender.send(Counter(dict(visits)))
