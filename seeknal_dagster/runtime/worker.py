"""The worker loop: imports the heavy libraries once, then forks a new process per node.

Requests are JSON lines on stdin. The end of stdin means that the run has finished or died.
"""

from __future__ import annotations

import ctypes
import gc
import importlib
import json
import os
import select
import signal
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import child
from .packages import list_packages

# These start no threads when imported, other than pools that they rebuild after a fork.
_SAFE_TO_PRELOAD = {
    *("duckdb", "numpy", "pandas", "polars", "pyarrow", "scipy", "sklearn"),
    *("geopandas", "h3", "pyproj", "rdflib", "shapely"),
}
_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    """Serve requests, or run the one job on stdin. The launcher script calls this by name."""
    del sys.path[0]  # the launcher's directory
    if sys.argv[2:]:
        child.run_job(json.load(sys.stdin))
    Worker().serve_requests()


class Worker:
    """Starts, kills and reaps the child processes of one environment."""

    def __init__(self) -> None:
        self._requests, self._replies = os.dup(0), os.dup(1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._wakeup_reader, self._wakeup_writer = os.pipe()
        self._job_id_by_pid: dict[int, int] = {}
        self._cancelled_job_ids: set[int] = set()
        # On macOS, system libraries break in a forked process.
        self._uses_fork = sys.platform == "linux" and not os.environ.get("SEEKNAL_DAGSTER_NO_FORK")
        if sys.platform == "linux":
            # Processes that a node detaches are reparented here, so that they can be killed.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def serve_requests(self) -> None:
        """Handle requests until stdin ends, then kill all descendants and exit."""
        os.set_blocking(self._wakeup_writer, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wakeup_writer, warn_on_full_buffer=False)
        partial_line = b""
        try:
            self._send_reply(report=_describe_environment())
            while True:
                ready, _, _ = select.select([self._requests, self._wakeup_reader], [], [])
                if self._wakeup_reader in ready:
                    os.read(self._wakeup_reader, 4096)
                    self._reap_children()
                if self._requests in ready:
                    received = os.read(self._requests, 1 << 20)
                    if not received:
                        return
                    *lines, partial_line = (partial_line + received).split(b"\n")
                    for line in lines:
                        self._handle_request(json.loads(line))
        finally:
            self._kill_descendants()
            os._exit(0)

    def _handle_request(self, request: dict[str, Any]) -> None:
        if "preload" in request:
            if self._uses_fork:
                _preload_modules(request["preload"])
        elif "kill" in request:
            self._cancelled_job_ids.add(request["kill"])
            for pid, job_id in self._job_id_by_pid.items():
                if job_id == request["kill"]:
                    _kill_process_group(pid)
        elif request["start"] not in self._cancelled_job_ids:
            pid = self._start_child(request["job"])
            self._job_id_by_pid[pid] = request["start"]
            self._send_reply(child=request["start"], pid=pid)

    def _start_child(self, job: dict[str, Any]) -> int:
        if not self._uses_fork:
            return _spawn_child(job)
        pid = os.fork()
        if pid == 0:
            try:
                os.setsid()
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for descriptor in (
                    self._requests,
                    self._replies,
                    self._wakeup_reader,
                    self._wakeup_writer,
                ):
                    os.close(descriptor)
                child.run_job(job)
            finally:
                os._exit(1)
        return pid

    def _reap_children(self) -> None:
        with suppress(ChildProcessError):
            while (wait_result := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = wait_result
                if pid in self._job_id_by_pid:
                    with suppress(OSError):
                        os.killpg(pid, signal.SIGKILL)  # any processes that it left running
                    exit_code = os.waitstatus_to_exitcode(status)
                    self._send_reply(
                        child=self._job_id_by_pid.pop(pid), pid=pid, exit_code=exit_code
                    )

    def _send_reply(self, **reply: object) -> None:
        with open(self._replies, "wb", closefd=False) as replies:
            replies.write(json.dumps(reply).encode() + b"\n")

    def _kill_descendants(self) -> None:
        pids = {*self._job_id_by_pid, *_list_child_pids()}
        while pids:
            for pid in pids:
                _kill_process_group(pid)
                with suppress(ChildProcessError):
                    os.waitpid(pid, 0)
            pids = _list_child_pids()


def _describe_environment() -> dict[str, Any]:
    site_packages = sysconfig.get_path("purelib")
    return {
        "site_packages": site_packages,
        "python_version": sysconfig.get_python_version(),
        "versions": list_packages(site_packages),
    }


def _preload_modules(modules: list[str]) -> None:
    gc.disable()  # collecting during imports frees nothing, and takes a tenth of their time
    for module in sorted(_SAFE_TO_PRELOAD.intersection(modules)):
        with suppress(Exception):  # the node's own import will fail, with a proper message
            importlib.import_module(module)
    with suppress(Exception):
        from . import results

        results.preload_conversions()
    gc.freeze()
    gc.enable()


def _spawn_child(job: dict[str, Any]) -> int:
    read_descriptor, write_descriptor = os.pipe()
    command = [sys.executable, *sys.argv, "--single-job"]
    redirect = [(os.POSIX_SPAWN_DUP2, read_descriptor, 0)]
    pid = os.posix_spawn(sys.executable, command, os.environ, file_actions=redirect, setpgroup=0)
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as pipe:
        json.dump(job, pipe)
    return pid


def _kill_process_group(pid: int) -> None:
    for kill in (os.killpg, os.kill):
        with suppress(OSError):
            kill(pid, signal.SIGKILL)


def _list_child_pids() -> set[int]:
    pids = set()
    for stat_path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat_path.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                pids.add(int(stat_path.parent.name))
    return pids
