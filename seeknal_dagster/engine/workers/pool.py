"""Manage the workers: one `uv run` per distinct environment, which forks a process per node."""

import itertools
import json
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from seeknal_dagster.common import secrets
from seeknal_dagster.engine.workers.environments import get_environment
from seeknal_dagster.engine.workers.uv_command import LaunchSpec
from seeknal_dagster.graph.scripts import Script
from seeknal_dagster.storage.warehouse import Warehouse

_SHUTDOWN_TIMEOUT_SECONDS = 2.0
_ABORT_POLL_SECONDS = 0.05


@dataclass
class ChildProcess:
    """The process that computes one node."""

    worker: "Worker"
    job_id: int
    pid: int | None = None
    exit_code: int | None = None
    failure: str | None = None
    """The error message if the worker itself failed."""
    exited: threading.Event = field(default_factory=threading.Event)

    def kill(self) -> None:
        """Kill the process and its descendants, unless it has already exited."""
        if not self.exited.is_set():
            self.worker.send_message({"kill": self.job_id})
            if self.pid:
                self.exited.wait(_SHUTDOWN_TIMEOUT_SECONDS)


class Worker:
    """A running `runtime.worker` process, controlled by JSON lines on its stdin and stdout."""

    def __init__(self, launch: LaunchSpec, log_path: Path) -> None:
        self._log = log_path.open("w+", errors="replace")
        # The worker kills its children at the end of its stdin, so none outlives this process.
        self._process = subprocess.Popen(
            launch.command,
            cwd=launch.working_directory,
            env=launch.environ,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
        )
        self._children: dict[int, ChildProcess] = {}
        self._job_ids = itertools.count()
        self._send_queue: SimpleQueue[Mapping[str, Any] | None] = SimpleQueue()
        self._has_started_job = False
        self.preloaded_modules: set[str] = set()
        self.failure: str | None = None
        self.report: Mapping[str, Any] | None = None
        """The interpreter and package versions that the worker started with."""
        self.is_registered = False
        self.started = threading.Event()
        """Set once it has a `report` or a `failure`."""
        self._reader_thread = threading.Thread(target=self._read_replies, daemon=True)
        self._reader_thread.start()
        threading.Thread(target=self._write_requests, daemon=True).start()

    def start_job(self, job: Mapping[str, Any]) -> ChildProcess:
        """Queue `job` without waiting. If the worker has died, the child has a `failure`."""
        child = ChildProcess(self, next(self._job_ids))
        self._children[child.job_id] = child
        self.send_message({"start": child.job_id, "job": job})
        if self.failure:
            self._fail_child(child)
        return child

    def send_message(self, message: Mapping[str, Any]) -> None:
        """Queue `message` for the worker's stdin."""
        self._send_queue.put(message)

    def close(self) -> None:
        """Stop the worker and its children, and wait until it has exited."""
        self._send_queue.put(None)
        if self._has_started_job:
            self._reader_thread.join(_SHUTDOWN_TIMEOUT_SECONDS)
        self._kill_process_group(self._process.pid)
        self._reader_thread.join()
        self._process.wait()
        self._log.close()

    def _write_requests(self) -> None:
        """Runs on its own thread, since a write blocks while uv installs packages."""
        assert self._process.stdin
        # `_read_replies` reports a dead worker.
        with suppress(OSError), self._process.stdin as requests:
            while (message := self._send_queue.get()) is not None:
                requests.write(json.dumps(message, default=str).encode() + b"\n")
                requests.flush()

    def _read_replies(self) -> None:
        assert self._process.stdout
        with self._process.stdout as replies:
            for line in replies:
                if line.startswith(b'{"report"'):
                    self.report = json.loads(line)["report"]
                    self.started.set()
                if not line.startswith(b'{"child"'):
                    continue  # output of start-up code that ran before the worker redirected stdout
                reply = json.loads(line)
                self._has_started_job = True
                child = self._children[reply["child"]]
                child.pid = reply["pid"]
                if "exit_code" in reply:
                    child.exit_code = reply["exit_code"]
                    del self._children[child.job_id]
                    child.exited.set()
        self.failure = self._describe_exit()
        self.started.set()
        for child in tuple(self._children.values()):
            self._fail_child(child)

    def _fail_child(self, child: ChildProcess) -> None:
        if child.pid:
            self._kill_process_group(child.pid)
        child.failure = self.failure
        child.exited.set()

    def _describe_exit(self) -> str:
        self._log.seek(0)
        # Masked before truncation, which could split a secret.
        output = secrets.mask_secrets(self._log.read())[-4000:].strip()
        if self.report or not output:  # uv always prints an error when it fails
            return f"Its worker process ended unexpectedly. {output or 'Run it again.'}"
        return (
            f"uv could not set up its environment:\n{output}\n"
            "Correct `dependencies` or `requires-python` in the file's `# /// script` header, "
            "or the lock file or constraint that conflicts with them."
        )

    @staticmethod
    def _kill_process_group(pid: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


class WorkerPool:
    """The workers of one run, by environment. It is thread-safe."""

    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        self._workers: dict[str, Worker] = {}
        self._lock = threading.Lock()

    def get_worker(self, script: Script) -> Worker:
        """Return the script's worker without waiting, starting one if none is alive."""
        environment = get_environment(script, self._warehouse)
        key = environment.key
        with self._lock:
            worker = self._workers.get(key)
            if worker is None or worker.failure:
                if worker:
                    worker.close()
                launch = environment.build_launch_spec(self._warehouse.project)
                worker = self._workers[key] = Worker(
                    launch, self._warehouse.scratch.create_path(".log")
                )
            if new_imports := set(script.imports) - worker.preloaded_modules:
                worker.preloaded_modules |= new_imports
                worker.send_message({"preload": sorted(new_imports)})
            return worker

    def is_starting(self, script: Script) -> bool:
        """Return whether uv may still change the packages of the script's environment."""
        worker = self._workers.get(get_environment(script, self._warehouse).key)
        return worker is not None and not (worker.is_registered or worker.failure)

    def wait_until_started(self, script: Script, raise_if_aborted: Callable[[], None]) -> Worker:
        """Return the script's worker once it has failed, or reported compatible packages."""
        environment = get_environment(script, self._warehouse)
        while True:
            worker = self.get_worker(script)
            while not worker.started.wait(_ABORT_POLL_SECONDS):
                raise_if_aborted()
            with self._lock:
                if worker.report is None or worker.is_registered:
                    return worker
                if self._workers.get(environment.key) is not worker:
                    continue  # another thread has replaced it
                if environment.register_report(worker.report):
                    worker.is_registered = True
                    return worker
                self._workers.pop(environment.key).close()

    def close(self) -> None:
        """Stop all workers."""
        for worker in self._workers.values():
            worker.close()
