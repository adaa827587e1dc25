"""Records a node's output under its step, with secrets masked and a fixed number of events."""

import uuid
from contextlib import ExitStack
from typing import IO, Any

import dagster as dg

from seeknal_dagster.common import secrets
from seeknal_dagster.engine.context.execution_context import NodeLog, Stream
from seeknal_dagster.engine.context.progress import ProgressListener
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.orchestration.dagster_internals import CapturedLogContext, ComputeIOType

_MAX_EVENT_LENGTH = 4000


class DagsterStepLog(NodeLog):
    """Writes all output to the step's stdout and stderr tabs, and its tail to the event log."""

    def __init__(
        self, context: dg.AssetExecutionContext, node: Node, progress: ProgressListener
    ) -> None:
        self._context, self._node, self._progress = context, node, progress
        self._files: dict[Stream, IO[Any] | None] = {}
        self._exit_stack = ExitStack()
        self._tail = ""

    def write_output(self, lines: str, stream: Stream = "stdout") -> None:
        """Append complete `lines` to the step's captured `stream`."""
        lines = secrets.mask_secrets(lines)
        if not self._files:
            self._begin_capture()
        if file := self._files[stream]:
            file.write(lines)
            file.flush()
        self._tail = (self._tail + lines)[-_MAX_EVENT_LENGTH - 1 :]
        self._progress.on_output(self._node, lines)

    def log_warning(self, message: str) -> None:
        """Log `message` as a warning event."""
        self._context.log.warning(secrets.mask_secrets(message))
        self._progress.on_output(self._node, f"warning: {secrets.mask_secrets(message)}\n")

    def close(self) -> None:
        """Close the captured streams, and log the tail of the output as one event."""
        self._exit_stack.close()
        if len(self._tail) > _MAX_EVENT_LENGTH:
            complete_lines = self._tail.partition("\n")[2] or self._tail
            self._tail = f"(Earlier lines are in the stdout and stderr tabs.)\n{complete_lines}"
        if self._tail:
            self._context.log.info(self._tail.rstrip())

    def _begin_capture(self) -> None:
        step_context = self._context.get_step_execution_context()
        manager = self._context.instance.compute_log_manager
        key = manager.build_log_key_for_run(step_context.run_id, uuid.uuid4().hex[:12])
        io_types: dict[Stream, ComputeIOType] = {
            "stdout": ComputeIOType.STDOUT,
            "stderr": ComputeIOType.STDERR,
        }
        for stream, io_type in io_types.items():
            self._files[stream] = self._exit_stack.enter_context(
                manager.open_log_stream(key, io_type)
            )
        dg.DagsterEvent.capture_logs(
            step_context, [step_context.step.key], key, CapturedLogContext(key)
        )
