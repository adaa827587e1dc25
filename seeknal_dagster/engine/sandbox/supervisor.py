"""Exchange frames with a sandbox process, and enforce its limits from outside.

In both directions, a message is a series of frames: a 4-byte length, then that many bytes.
"""

import os
import selectors
import subprocess
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

import psutil

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.sandbox.errors import ScriptError, create_limit_error
from seeknal_dagster.graph.tasks import ScriptTask

_MAX_LOG_BYTES = 4 << 20
_CHECK_INTERVAL_SECONDS = 0.01
# What V8 and Python print when they abort on a failed allocation.
_OUT_OF_MEMORY_MARKERS = ("out of memory", "invalid size error", "memoryerror")


class Supervisor:
    """Runs the I/O loop of one sandbox process, and checks its time and memory."""

    def __init__(
        self, process: "subprocess.Popen[bytes]", task: ScriptTask, execution: ExecutionContext
    ) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._task, self._execution = process, task, execution
        self._stdin, self._stdout = process.stdin.fileno(), process.stdout.fileno()
        self._stderr = process.stderr.fileno()
        self._process_stats = psutil.Process(process.pid)
        self._send_queue: deque[memoryview] = deque()
        self._received = bytearray()
        self._log = _LogForwarder(execution)
        self._start_time: float | None = None
        self._last_check_time = 0.0

    def exchange_frames(self, frames: Iterable[bytes | memoryview]) -> list[memoryview]:
        """Send `frames`, wait for the process to exit, and return the frames of its reply.

        The process sends an empty frame when the script starts, which starts the timeout.

        Raises:
            ScriptError: The script exceeded a limit, or its process crashed.
            NodeError: The sandbox did not start, or the execution was aborted.
        """
        for frame in frames:
            data = memoryview(frame).cast("B")
            self._send_queue += [memoryview(len(data).to_bytes(4, "little")), data]
        try:
            self._run_io_loop()
        finally:
            self._log.flush()
        if self._process.returncode or not self._received:
            raise self._create_exit_error()
        return _split_frames(memoryview(self._received))[1:]

    def _run_io_loop(self) -> None:
        os.set_blocking(self._stdin, False)
        with selectors.DefaultSelector() as pipes:
            pipes.register(self._stdin, selectors.EVENT_WRITE, self._write_stdin)
            pipes.register(self._stdout, selectors.EVENT_READ, self._read_stdout)
            pipes.register(self._stderr, selectors.EVENT_READ, self._read_stderr)
            while pipes.get_map() or self._process.poll() is None:
                for pipe, _ in pipes.select(_CHECK_INTERVAL_SECONDS if pipes.get_map() else 0.001):
                    if not pipe.data():
                        pipes.unregister(pipe.fd)
                self._check_limits()

    def _write_stdin(self) -> bool:
        try:
            self._send_queue[0] = self._send_queue[0][os.write(self._stdin, self._send_queue[0]) :]
        except BrokenPipeError:
            return False
        if not self._send_queue[0]:
            self._send_queue.popleft()
        return bool(self._send_queue)

    def _read_stdout(self) -> bool:
        self._received += (data := os.read(self._stdout, 1 << 18))
        self._start_time = self._start_time or time.monotonic()
        return bool(data)

    def _read_stderr(self) -> bool:
        self._log.write(data := os.read(self._stderr, 1 << 16))
        return bool(data)

    def _check_limits(self) -> None:
        if (now := time.monotonic()) < self._last_check_time + _CHECK_INTERVAL_SECONDS:
            return
        self._last_check_time = now
        self._execution.raise_if_aborted()
        if self._start_time and now - self._start_time > self._task.timeout_ms / 1000:
            raise create_limit_error(self._task, "timeout")
        # V8's heap limit does not cover typed arrays and WebAssembly.
        with suppress(psutil.NoSuchProcess):
            used_bytes = max(self._process_stats.memory_info().rss, len(self._received))
            if used_bytes > self._task.memory_mb << 20:
                raise create_limit_error(self._task, "memory")

    def _create_exit_error(self) -> NodeError:
        output = self._log.tail.decode(errors="replace").strip()
        if any(marker in output.lower() for marker in _OUT_OF_MEMORY_MARKERS):
            return create_limit_error(self._task, "memory")
        if self._received:
            return ScriptError(f"The script's process exited with code {self._process.returncode}.")
        return NodeError(f"The sandbox could not start:\n{output[-2000:]}")


class _LogForwarder:
    """Forwards only whole lines, since a secret split across writes would not be masked."""

    def __init__(self, execution: ExecutionContext) -> None:
        self._log = execution.log
        self._partial_line = b""
        self._byte_count = 0
        self.tail = b""

    def write(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-16_000:]
        if self._byte_count > _MAX_LOG_BYTES:
            return
        self._byte_count += len(data)
        lines, newline, self._partial_line = (self._partial_line + data).rpartition(b"\n")
        if newline:
            self._log.write_output((lines + newline).decode(errors="replace"))
        if self._byte_count > _MAX_LOG_BYTES:
            self._partial_line = f"(The log is truncated at {_MAX_LOG_BYTES >> 20} MiB.)".encode()

    def flush(self) -> None:
        if self._partial_line:
            self._log.write_output(self._partial_line.decode(errors="replace") + "\n")


def _split_frames(message: memoryview) -> list[memoryview]:
    frames = []
    while message:
        end = 4 + int.from_bytes(message[:4], "little")
        frames.append(message[4:end])
        message = message[end:]
    return frames
