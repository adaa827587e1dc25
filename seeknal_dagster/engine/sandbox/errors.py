"""The failures of a script, as its error port reports them."""

from typing import Literal

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.graph.tasks import ScriptTask

FailureReason = Literal["exception", "timeout", "max_output_rows", "memory"]


class ScriptError(NodeError):
    """A failure of the script itself, which a reader of its error port can handle."""

    def __init__(
        self, message: str, reason: FailureReason = "exception", line: int | None = None
    ) -> None:
        super().__init__(message)
        self.reason, self.line = reason, line


def create_limit_error(task: ScriptTask, reason: FailureReason) -> ScriptError:
    """Return the error for the limit that `reason` names, which must not be "exception"."""
    description, setting = {
        "timeout": (f"timed out after {task.timeout_ms} ms", "timeoutMs"),
        "max_output_rows": (f"emitted more than {task.max_output_rows} rows", "maxOutputRows"),
        "memory": (f"exceeded its memory limit of {task.memory_mb} MB", "memoryMb"),
    }[reason]
    return ScriptError(f"The script {description}. Increase `{setting}` if it needs more.", reason)
