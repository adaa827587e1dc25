"""The runner of valid nodes that this package cannot compute."""

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.context.runner import Runner
from seeknal_dagster.graph.tasks import UnsupportedTask


class UnsupportedRunner(Runner[UnsupportedTask]):
    """Fails its node at run time, so that the rest of the project still runs."""

    def compute(self, task: UnsupportedTask, execution: ExecutionContext) -> RunnerResult:
        """Raise NodeError with `task.reason`."""
        raise NodeError(task.reason)
