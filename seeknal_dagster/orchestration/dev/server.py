"""The process behind `dev`: Dagster's UI and daemon on one workspace, so both reload together.

Its arguments are a listening socket and the project to load. It exits when its standard input
closes, which also happens if its parent process is killed.
"""

import json
import logging
import os
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import dagster as dg
import psutil
import uvicorn
from dagster_webserver.app import create_app_from_workspace_process_context
from starlette.middleware.trustedhost import TrustedHostMiddleware

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import SeeknalDagsterError
from seeknal_dagster.formats.file_watcher import watch_definitions
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.graph.project import Project
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.assets.asset_history import AssetHistory
from seeknal_dagster.orchestration.automation.run_requests import INTERRUPTED_TAG, TRIGGER_TAG
from seeknal_dagster.orchestration.dev.launchpad_yaml import parse_run_config
from seeknal_dagster.orchestration.dev_location import (
    LOAD_ARGUMENTS_VARIABLE,
    build_location_origin,
)
from seeknal_dagster.orchestration.execution.run_tags import is_from_command_line
from seeknal_dagster.orchestration.instance.home import get_configured_home
from seeknal_dagster.orchestration.instance.opening import (
    fail_dead_runs,
    open_instance,
)
from seeknal_dagster.orchestration.naming import Naming
from seeknal_dagster.storage.warehouse import Warehouse

_POLL_INTERVAL_SECONDS = 3.0
_MAX_RUNS_PER_POLL = 20
_SHUTDOWN_DELAY_SECONDS = 5.0
_CANCEL_TIMEOUT_SECONDS = 10.0
_REPEAT_SUPPRESSION_SECONDS = 600.0
_RELOAD_ERROR_CLASS = dagster_internals.DagsterUserCodeUnreachableError.__name__
_STATUS = dg.DagsterRunStatus
_ACTIVE_STATUSES = [_STATUS.STARTING, _STATUS.STARTED, _STATUS.CANCELING]
_FINISHED_STATUSES = [_STATUS.SUCCESS, _STATUS.FAILURE, _STATUS.CANCELED]


class _WorkspaceTarget(dagster_internals.WorkspaceLoadTarget):
    def __init__(self, origin: dagster_internals.ManagedGrpcPythonEnvCodeLocationOrigin) -> None:
        self._origin = origin

    def create_origins(self) -> list[dagster_internals.ManagedGrpcPythonEnvCodeLocationOrigin]:
        return [self._origin]


class DevServer:
    """Serves one project, reloads it after each save, and prints the status of its runs."""

    def __init__(self, project: Project, profile: Path | None) -> None:
        self._project, self._profile = project, profile
        self._stop_event = threading.Event()
        self._file_changes = watch_definitions(project.root, profile, self._stop_event)
        self._instance = open_instance(project)
        self._origin = build_location_origin(project)
        self._workspace: Any = None

    def serve_forever(self, server_socket: socket.socket) -> None:
        """Serve until standard input closes, then cancel the runs that this server launched."""
        workspace_type, controller_type, create_daemons = dagster_internals.import_server_classes()
        dagster_internals.set_run_config_parser(parse_run_config)
        instance = self._instance
        for run in self._get_launched_runs():
            instance.report_run_failed(run, "The server that launched this run was killed.")
        if not get_configured_home(self._project):
            instance.wipe_daemon_heartbeats()  # stale ones would look like a second daemon
        # An unreadable store fails the runs that use it, with the same message.
        with suppress(SeeknalDagsterError), Warehouse(self._project) as warehouse:
            history = AssetHistory(instance, Naming(self._project))
            history.report_unrecorded(warehouse, self._project.graph)
        with workspace_type(
            instance,
            _WorkspaceTarget(self._origin),
            dg.__version__,
            code_server_log_level="CRITICAL",
        ) as self._workspace:
            app = create_app_from_workspace_process_context(self._workspace)
            # Prevents DNS rebinding, by which a web page could reach a loopback server.
            restricted_app = TrustedHostMiddleware(app, ["127.0.0.1", "localhost"])
            config = uvicorn.Config(
                restricted_app, log_level="critical", timeout_graceful_shutdown=1
            )
            server = uvicorn.Server(config)
            with controller_type(self._workspace, create_daemons(instance)):
                _start_thread(self._reload_on_save)
                _start_thread(self._monitor_runs)
                _start_thread(self._monitor_ticks)
                _start_thread(lambda: _exit_on_stdin_close(server))
                _print_line("Ready. Saving a file reloads the project, and Ctrl-C stops.")
                server.run([server_socket])
                self._stop_event.set()
            self._cancel_runs()

    def _reload_on_save(self) -> None:
        name = self._origin.location_name
        for _ in self._file_changes:
            previous_entry = self._workspace.get_current_workspace().code_location_entries[name]
            self._workspace.reload_code_location(name)
            if previous_entry.code_location:
                _start_thread(partial(_shut_down_location, previous_entry.code_location))
            _print_line(self._describe_reload(), sys.stderr)

    def _describe_reload(self) -> str:
        try:
            project = load_project(self._project.root, self._project.env, self._profile)
        except SeeknalDagsterError as error:
            return f"{error}\nNothing runs until that is corrected."
        entries = self._workspace.get_current_workspace().code_location_entries
        if failure := entries[self._origin.location_name].load_error:
            return f"Dagster could not load the project.\n{failure.message}"
        return "\n".join([*map(str, project.warnings), "Reloaded."])

    def _monitor_runs(self) -> None:
        """Mark runs whose process died as failed, and print a line for each finished run."""
        finished_filter = dg.RunsFilter(
            statuses=_FINISHED_STATUSES, updated_after=datetime.now(UTC)
        )
        reported_ids: set[str] = set()
        while not self._stop_event.is_set():
            fail_dead_runs(self._instance, self._project)
            for run in reversed(self._instance.get_runs(finished_filter, limit=_MAX_RUNS_PER_POLL)):
                if run.run_id not in reported_ids:
                    reported_ids.add(run.run_id)
                    cause = f" ({run.tags[TRIGGER_TAG]})" if TRIGGER_TAG in run.tags else ""
                    _print_line(f"Run {run.run_id[:8]}{cause}: {run.status.value}")
            self._stop_event.wait(_POLL_INTERVAL_SECONDS)

    def _monitor_ticks(self) -> None:
        """Print the errors of schedule and sensor ticks, suppressing repeats."""
        start_time, last_seen = time.time(), dict[str, float]()
        while not self._stop_event.wait(_POLL_INTERVAL_SECONDS):
            for state in self._instance.all_instigator_state():
                ids = state.instigator_origin_id, state.selector_id
                for tick in self._instance.get_ticks(*ids, after=start_time, limit=2):
                    if tick.error and tick.error.cls_name != _RELOAD_ERROR_CLASS:
                        error = tick.error.cause or tick.error
                        text = f"{state.name}: {error.message.partition(': ')[2].strip()}"
                        if time.time() - last_seen.get(text, 0) > _REPEAT_SUPPRESSION_SECONDS:
                            _print_line(f"error: {text}", sys.stderr)
                        last_seen[text] = time.time()

    def _get_launched_runs(self) -> list[dg.DagsterRun]:
        return [
            run
            for run in self._instance.get_runs(dg.RunsFilter(statuses=_ACTIVE_STATUSES))
            if run.remote_job_origin
            and run.remote_job_origin.repository_origin.code_location_origin == self._origin
            and not is_from_command_line(run)
        ]

    def _cancel_runs(self) -> None:
        for run in self._get_launched_runs():
            self._instance.add_run_tags(run.run_id, {INTERRUPTED_TAG: "dev was stopped"})
            with suppress(dg.DagsterError):  # it also sees the change of status by itself
                self._instance.run_launcher.terminate(run.run_id)
        deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
        while self._get_launched_runs() and time.monotonic() < deadline:
            time.sleep(0.1)
        for run in self._get_launched_runs():
            self._instance.report_run_canceled(run, "The server was stopped.")


def _print_line(text: str, stream: TextIO | None = None) -> None:
    """Write to the terminal, with secrets masked. `stream` defaults to standard output."""
    print(secrets.mask_secrets(text), file=stream, flush=True)


def _start_thread(target: Callable[[], None]) -> None:
    threading.Thread(target=target, daemon=True).start()


def _exit_on_stdin_close(server: uvicorn.Server) -> None:
    os.read(sys.stdin.fileno(), 1)
    server.should_exit = True


def _shut_down_location(location: Any) -> None:
    """Stop a replaced code server after its runs finish, allowing for requests in flight."""
    time.sleep(_SHUTDOWN_DELAY_SECONDS)
    with suppress(dg.DagsterError):
        location.client.shutdown_server()
    location.cleanup()


def _kill_descendants() -> None:
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(descendants, timeout=1)


def _redirect_child_output(log_path: Path) -> None:
    """Redirect the verbose output of child processes to a file. This one keeps the terminal."""
    sys.stdout, sys.stderr = (os.fdopen(os.dup(stream), "w", buffering=1) for stream in (1, 2))
    with log_path.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)


def main(descriptor: str, load_arguments: str) -> None:
    """Serve on the inherited socket `descriptor`. `load_arguments` is JSON for the loader."""
    os.environ[LOAD_ARGUMENTS_VARIABLE] = load_arguments
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    _redirect_child_output(Path("dev.log"))
    warnings.simplefilter("ignore")
    logging.basicConfig(level=logging.ERROR, stream=sys.__stderr__)
    arguments = json.loads(load_arguments)
    profile = arguments["profile"] and Path(arguments["profile"])
    server_socket = socket.socket(fileno=int(descriptor))
    server_socket.set_inheritable(False)
    try:
        project = load_project(arguments["path"], arguments["env"], profile)
        DevServer(project, profile).serve_forever(server_socket)
    except (SeeknalDagsterError, dg.DagsterError) as error:
        _print_line(f"error: {error}", sys.stderr)
        sys.exit(1)
    finally:
        _kill_descendants()
    os._exit(0)  # unloading Dagster is slow, and its threads wait for the killed processes


if __name__ == "__main__":
    main(*sys.argv[1:])
