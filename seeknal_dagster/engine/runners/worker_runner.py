"""The base of the runners whose code runs on a uv worker: decorated functions and code nodes."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TypeVar

from seeknal_dagster.common.errors import NodeError, Position
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.run_resources import RunResources
from seeknal_dagster.engine.context.runner import Runner
from seeknal_dagster.engine.runners.worker_jobs import INSTALLATION_CACHE_KEY
from seeknal_dagster.engine.workers.environments import get_environment
from seeknal_dagster.graph.scripts import Script
from seeknal_dagster.graph.tasks import CodeTask, PythonTask
from seeknal_dagster.sql.purity import find_text_impurity

WorkerTaskT = TypeVar("WorkerTaskT", bound=PythonTask | CodeTask)


class WorkerRunner(Runner[WorkerTaskT]):
    """Starts the worker of a task's script, and waits for its packages."""

    def prepare(self, task: WorkerTaskT, resources: RunResources) -> None:
        """Start the script's worker in the background."""
        resources.workers.get_worker(task.script)

    def resolve_parts(
        self,
        task: WorkerTaskT,
        request: NodeRequest,
        open_execution: Callable[[], AbstractContextManager[ExecutionContext]],
    ) -> None:
        """Wait until uv has built the script's environment. Raises NodeError if uv fails."""
        environment = get_environment(task.script, request.warehouse)
        with open_execution() as execution:
            if environment.installation and not execution.workers.is_starting(task.script):
                return
            worker = execution.workers.wait_until_started(task.script, execution.raise_if_aborted)
        if environment.installation is None and worker.failure:
            raise NodeError(worker.failure, Position(task.script.file))


def build_fingerprint_inputs(
    script: Script, request: NodeRequest, runner_parts: Mapping[str, object], params: object
) -> FingerprintInputs:
    """Add the script's impurity and packages to `runner_parts`.

    Args:
        params: The values that the script receives. Their text is searched for impure SQL.
    """
    impurity = script.impurity or find_text_impurity(params)
    if not request.node.inputs:
        impurity = impurity or "anything, since it has no inputs"
    environment = get_environment(script, request.warehouse)
    installation = request.runner_cache[INSTALLATION_CACHE_KEY] = environment.installation
    parts = dict(runner_parts)
    if environment.local_packages:
        parts[fingerprint_parts.LOCAL_PACKAGE] = sorted(
            (name, package.content_digest) for name, package in environment.local_packages.items()
        )
    if installation is None:
        return FingerprintInputs(parts, impurity, unresolved_parts=(fingerprint_parts.PACKAGES,))
    versions = sorted(installation.versions.items())
    parts[fingerprint_parts.PACKAGES] = installation.python_version, versions
    return FingerprintInputs(parts, impurity)
