"""Run one command as a whole process, for its time or for its memory."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import psutil

_SAMPLE_SECONDS = 0.01
# These would make a side recompile imports, flush each line, or see foreign packages or history.
_UNSET = {
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONUNBUFFERED",
    "PYTHONPATH",
    "VIRTUAL_ENV",
    "DAGSTER_HOME",
}
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
}


class BenchmarkError(Exception):
    """A side failed or gave a wrong answer, so its time means nothing."""


@dataclass(frozen=True)
class Command:
    argv: Sequence[str | Path]
    cwd: Path
    environ: Mapping[str, str] = field(default_factory=dict)  # laid over the common environment


@dataclass(frozen=True)
class CommandResult:
    seconds: float
    output: str  # standard output and standard error together
    peak_bytes: int | None = None


def execute_command(command: Command, *, memory: bool = False) -> CommandResult:
    """Run to the end. Watching memory takes CPU, so such a run's time is not one to report."""
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        with start_command(command, log) as process:
            peak = _measure_peak_memory(process) if memory else None
            code = process.wait()
            seconds = time.perf_counter() - began
        log.seek(0)
        output = log.read().decode(errors="replace")
    if code != 0:
        line = shlex.join(map(str, command.argv))
        raise BenchmarkError(f"`{line}` exited with {code} in {command.cwd}\n{output[-3000:]}")
    return CommandResult(seconds, output, peak)


@contextmanager
def start_command(command: Command, log: IO[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command, such as a server, and stop it with its descendants on leaving."""
    environ = {name: value for name, value in os.environ.items() if name not in _UNSET}
    # As if the program's environment were active, with this one behind it to supply uv.
    directories = [Path(command.argv[0]).parent, Path(sys.executable).parent]
    environ["PATH"] = os.pathsep.join([*map(str, directories), *os.get_exec_path()])
    process = subprocess.Popen(
        command.argv,
        cwd=command.cwd,
        env={**environ, **_NO_TELEMETRY, **command.environ},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            _stop_processes(_list_process_tree(process))


def _list_process_tree(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    try:
        root = psutil.Process(process.pid)
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def _stop_processes(tree: list[psutil.Process]) -> None:
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for member in tree:
            with suppress(psutil.NoSuchProcess):
                stop(member)
        _, tree = psutil.wait_procs(tree, timeout=5)


def _measure_peak_memory(process: subprocess.Popen[bytes]) -> int:
    peak = 0
    while process.poll() is None:
        peak = max(peak, sum(map(_get_resident_bytes, _list_process_tree(process))))
        time.sleep(_SAMPLE_SECONDS)
    return peak


def _get_resident_bytes(process: psutil.Process) -> int:
    """The proportional set size, which only Linux has, counts a page shared by forks once."""
    try:
        return process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    except psutil.Error:
        return 0
