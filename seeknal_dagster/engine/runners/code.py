"""The runner of code nodes."""

from typing import Any

from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.context.run_params import select_params
from seeknal_dagster.engine.runners.code_contexts import resolve_inherited_contexts
from seeknal_dagster.engine.runners.worker_jobs import describe_input, run_job
from seeknal_dagster.engine.runners.worker_runner import WorkerRunner, build_fingerprint_inputs
from seeknal_dagster.graph.tasks import CodeTask


class CodeRunner(WorkerRunner[CodeTask]):
    """Calls a file's `run` function on a worker."""

    def get_fingerprint_inputs(self, task: CodeTask, request: NodeRequest) -> FingerprintInputs:
        """Return the node's options, inherited contexts and packages."""
        options = _resolve_options(task, request)
        parts = {
            fingerprint_parts.OPTIONS: sorted(options.items()),
            fingerprint_parts.CONTEXTS: resolve_inherited_contexts(request),
        }
        return build_fingerprint_inputs(task.script, request, parts, options)

    def compute(self, task: CodeTask, execution: ExecutionContext) -> RunnerResult:
        """Return the function's output, and the contexts that it changed."""
        request, edges = execution.request, execution.node.inputs
        arguments = {
            "inputs": [(edge.alias, describe_input(execution, edge)) for edge in edges],
            "options": _resolve_options(task, request),
            "contexts": resolve_inherited_contexts(request),
        }
        result, reply = run_job(execution, task.script, "code", arguments)
        result.contexts = reply["contexts"]
        return result


def _resolve_options(task: CodeTask, request: NodeRequest) -> dict[str, Any]:
    names = request.runtime_params if task.option_names is None else task.option_names
    return select_params(request, names)
