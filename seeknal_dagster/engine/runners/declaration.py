"""The runner of nodes that exist only for lineage or checks."""

from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.context.runner import Runner
from seeknal_dagster.graph.tasks import DeclarationTask


class DeclarationRunner(Runner[DeclarationTask]):
    """Computes no table."""

    def compute(self, task: DeclarationTask, execution: ExecutionContext) -> RunnerResult:
        """Return an empty result. The engine then evaluates the node's checks."""
        return execution.create_result()
