"""Run one node as a job on a worker: send the job, relay its output, and import its result."""

import errno
import json
import os
import re
import shutil
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from seeknal_dagster.common.errors import NodeError, Position
from seeknal_dagster.engine.context.execution_context import ExecutionContext, Stream
from seeknal_dagster.engine.context.reasons import ReasonCode, RunReason
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.workers.environments import get_environment
from seeknal_dagster.engine.workers.pool import ChildProcess
from seeknal_dagster.engine.workers.table_transfer import describe_table, import_result_table
from seeknal_dagster.graph.nodes import Input
from seeknal_dagster.graph.scripts import Script
from seeknal_dagster.storage.tables import Table

INSTALLATION_CACHE_KEY = "installation"
"""The key in `NodeRequest.runner_cache` of the package versions that the fingerprint covers."""

_RELAY_INTERVAL_SECONDS = 0.25
_START_POLL_SECONDS = 0.02
_RELAY_CHUNK_SIZE = 1 << 20
_HOST_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "PATH")


def run_job(
    execution: ExecutionContext, script: Script, entry_point: str, arguments: Mapping[str, Any]
) -> tuple[RunnerResult, dict[str, Any]]:
    """Call `run_node(job)` of `runtime.entry_points.<entry_point>` in the script's environment.

    Args:
        arguments: The JSON values that the entry point needs, which are added to the job.

    Returns:
        A result with the output table, and the entry point's whole reply.

    Raises:
        NodeError: The user's code raised an exception, or its process or worker died.
    """
    request = execution.request
    job_directory = execution.create_scratch_path(".job")
    job_directory.mkdir()
    execution.cleanup.callback(shutil.rmtree, job_directory, ignore_errors=True)
    environment = get_environment(script, request.warehouse)
    environ = {k: v for k, v in request.project.environ.items() if k not in _HOST_VARIABLES}
    limits = request.warehouse.limits
    job = {
        "entry_point": entry_point,
        "root": str(request.project.root),
        "file": script.file,
        "sources": dict(script.sources),
        "local_packages": [str(package.path) for package in environment.local_packages.values()],
        "directory": str(job_directory),
        "output": str(execution.create_scratch_path()),
        "environ": environ | {"SEEKNAL_PROJECT_PATH": str(request.project.root)},
        "partition": request.partition_values,
        "threads": limits.threads,
        "memory_bytes": limits.divide_memory(2 * limits.threads).memory_bytes,
        **arguments,
    }
    child = _run_child(execution, script, job, job_directory)
    reply = _read_reply(child, script, job_directory, request.project.root)

    table = import_result_table(request.warehouse, reply["output"])
    result = execution.create_result(table or _create_empty_like_stored(execution))
    if environment.has_changed_since(request.runner_cache.get(INSTALLATION_CACHE_KEY)):
        result.not_reusable = RunReason(ReasonCode.PACKAGES_CHANGED)
    elif reply["untracked_modules"] and not execution.node.cache:
        result.not_reusable = RunReason(ReasonCode.UNTRACKED_IMPORT, reply["untracked_modules"][0])
    return result, reply


def describe_input(execution: ExecutionContext, edge: Input) -> dict[str, Any]:
    """Return the descriptor from which a job reads the input `edge`."""
    return describe_table(execution.request.warehouse, execution.read_input(edge))


def _run_child(
    execution: ExecutionContext, script: Script, job: Mapping[str, Any], job_directory: Path
) -> ChildProcess:
    """Start `job`, and relay its output until it exits. An abort kills it."""
    relays = [_LogRelay(job_directory / stream, stream, execution) for stream in get_args(Stream)]
    worker = execution.workers.wait_until_started(script, execution.raise_if_aborted)
    child = worker.start_job(job)
    try:
        while not child.exited.wait(_RELAY_INTERVAL_SECONDS if child.pid else _START_POLL_SECONDS):
            execution.raise_if_aborted()
            for relay in relays:
                relay.forward_lines()
    finally:
        child.kill()
        for relay in relays:
            relay.forward_lines(is_final=True)
    return child


def _read_reply(
    child: ChildProcess, script: Script, job_directory: Path, root: Path
) -> dict[str, Any]:
    reply_path = job_directory / "result.json"
    if child.failure or child.exit_code or not reply_path.exists():
        if not shutil.disk_usage(job_directory).free:  # the child could not write its error
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if child.failure:
            raise NodeError(child.failure, Position(script.file))
        position = _find_crash_position(job_directory / "crash", root)
        raise NodeError(_describe_exit(child.exit_code or 0), position)
    reply: dict[str, Any] = json.loads(reply_path.read_bytes())
    if failure := reply.get("failure"):
        position = Position(failure["file"], failure["line"]) if failure["line"] else None
        raise NodeError(failure["message"], position)
    return reply


def _create_empty_like_stored(execution: ExecutionContext) -> Table:
    """Return an empty table with the columns of this partition, or else of any stored one."""
    request, output = execution.request, execution.node.outputs[0]
    partitions = [request.partition] if request.partition else None
    read_output = request.warehouse.read_output
    stored_table = read_output(output, partitions) or read_output(output)
    if stored_table is None:
        raise NodeError(
            "The result has no columns, and there is no stored table to take them from. "
            "Specify them: pd.DataFrame(columns=[...])."
        )
    return execution.write_table(f"{stored_table.sql} LIMIT 0")


def _describe_exit(exit_code: int) -> str:
    if exit_code >= 0:
        return f"Its process exited with code {exit_code} before returning a table."
    name = signal.Signals(-exit_code).name
    if name == "SIGKILL":
        return (
            "Its process was killed (SIGKILL), most likely for lack of memory. Read inputs lazily "
            "with ctx.ref(..., format='duckdb'), or lower `threads` in seeknal_project.yml."
        )
    return (
        f"Its process crashed ({name}) in native code. Try other package versions in the file's "
        "header."
    )


def _find_crash_position(dump_path: Path, root: Path) -> Position | None:
    """Return the innermost frame under `root` in faulthandler's dump."""
    text = dump_path.read_text(errors="replace") if dump_path.exists() else ""
    frame = re.search(rf'File "{re.escape(str(root))}/(.*)", line (\d+)', text)
    return Position(frame[1], int(frame[2])) if frame else None


class _LogRelay:
    """Tails a file that the node's process writes, and forwards it to the node's log."""

    def __init__(self, path: Path, stream: Stream, execution: ExecutionContext) -> None:
        path.touch()
        self._file = execution.cleanup.enter_context(path.open(errors="replace"))
        self._stream, self._log = stream, execution.log
        self._partial_line: list[str] = []

    def forward_lines(self, is_final: bool = False) -> None:
        # Only whole lines are forwarded, since a secret split across writes would not be masked.
        while text := self._file.read(_RELAY_CHUNK_SIZE):
            lines, newline, rest = text.rpartition("\n")
            if newline:
                self._log.write_output("".join([*self._partial_line, lines, newline]), self._stream)
                self._partial_line.clear()
            self._partial_line.append(rest)
            if not is_final:
                return
        if is_final and any(self._partial_line):
            self._log.write_output("".join([*self._partial_line, "\n"]), self._stream)
