"""The interface of a runner, which computes one kind of task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.reasons import RunReason
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.context.run_resources import RunResources
from seeknal_dagster.graph.project import Project
from seeknal_dagster.graph.tasks import Task
from seeknal_dagster.storage.commits import Commit

TaskT = TypeVar("TaskT", bound=Task)


class Runner(ABC, Generic[TaskT]):
    """Computes one kind of task, and describes what the result depends on.

    Planning imports every runner in use, so import heavy libraries inside `compute`.
    """

    def get_code(self, task: TaskT, project: Project) -> object:
        """Return the value that is hashed into the node's code version."""
        return task

    def get_fingerprint_inputs(self, task: TaskT, request: NodeRequest) -> FingerprintInputs:
        """Return what the result depends on, besides the node's code, params and inputs."""
        return FingerprintInputs()

    def check_external_output(
        self, task: TaskT, request: NodeRequest, previous: Commit
    ) -> RunReason | None:
        """Return why an unchanged node must run again, such as a missing export file."""
        return None

    def prepare(self, task: TaskT, resources: RunResources) -> None:
        """Start slow preparations in the background, once the node is known to run."""

    def resolve_parts(
        self,
        task: TaskT,
        request: NodeRequest,
        open_execution: Callable[[], AbstractContextManager[ExecutionContext]],
    ) -> None:
        """Determine `unresolved_parts`, as by installing packages. Planning skips this.

        Wait inside `open_execution()`, so that a cancel or the node's timeout interrupts the wait.
        """

    def list_unassigned_rows(self, task: TaskT, request: NodeRequest) -> list[str]:
        """Describe the source's rows that are in no partition, if that needs no read."""
        return []

    def is_side_effect_free(self, task: TaskT, request: NodeRequest) -> bool:
        """Return whether `compute` only produces one table, from what the fingerprint covers."""
        return False

    @abstractmethod
    def compute(self, task: TaskT, execution: ExecutionContext) -> RunnerResult:
        """Compute the node's outputs into scratch files. The engine checks and commits them.

        Raises:
            NodeError: The node's definition or data is invalid.
        """
