"""The runner of decorated Python functions."""

from typing import Any, TypeVar

from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.runners.entity_keys import (
    RETURNED_ENTITY_KEY,
    get_input_entities,
    get_input_entity,
    serialize_entity,
)
from seeknal_dagster.engine.runners.worker_jobs import describe_input, run_job
from seeknal_dagster.engine.runners.worker_runner import WorkerRunner, build_fingerprint_inputs
from seeknal_dagster.graph.nodes import Input, Node, find_input
from seeknal_dagster.graph.tasks import PythonTask

PythonTaskT = TypeVar("PythonTaskT", bound=PythonTask)


class PythonRunner(WorkerRunner[PythonTaskT]):
    """Calls a decorated function on a worker."""

    def get_fingerprint_inputs(self, task: PythonTaskT, request: NodeRequest) -> FingerprintInputs:
        """Return the node's saved state, input entities, run-time params and packages."""
        runtime_params = {
            name: request.runtime_params[name]
            for name in task.script.keywords
            if name in request.runtime_params
        }
        params = [request.params, runtime_params]
        parts = {
            fingerprint_parts.SAVED_STATE: _get_user_state(request),
            fingerprint_parts.ENTITY_KEYS: get_input_entities(request),
            fingerprint_parts.FUNCTION_PARAMS: runtime_params,
        }
        return build_fingerprint_inputs(task.script, request, parts, params)

    def compute(self, task: PythonTaskT, execution: ExecutionContext) -> RunnerResult:
        """Return the function's table, and the state that it left in `ctx.state`."""
        arguments = _build_job_arguments(task, execution)
        result, reply = run_job(execution, task.script, "decorated", arguments)
        result.state = reply["state"]
        if execution.node.kind == "feature_group" and reply["entity"]:
            result.state[RETURNED_ENTITY_KEY] = reply["entity"]
        return result


def _build_job_arguments(task: PythonTask, execution: ExecutionContext) -> dict[str, Any]:
    request, node = execution.request, execution.node
    outputs = request.project.graph.outputs
    edges = [edge for edge in node.inputs if edge.is_asset or outputs[edge.ref].port.has_table]

    def get_name(edge: Input) -> str:
        """A ref that is listed with several windows names only one of them."""
        primary = find_input(edges, edge.ref)
        return edge.ref if primary and primary.key == edge.key else f"{edge.ref} as {edge.alias}"

    named = {get_name(edge): edge for edge in edges}
    return {
        "function": task.function,
        "inputs": {name: _describe_function_input(execution, edge) for name, edge in named.items()},
        "aliases": {edge.alias: get_name(edge) for edge in edges if edge.alias},
        "params": request.params,
        "runtime_params": request.runtime_params,
        "state": _get_user_state(request),
        "target": str(request.project.target_directory),
        "node": {
            "id": node.id,
            "kind": node.kind,
            "name": node.name,
            "description": node.description,
            "tags": node.tags,
            "inputs": [{"ref": edge.ref} for edge in node.inputs],
        },
    }


def _get_user_state(request: NodeRequest) -> dict[str, Any]:
    return {key: value for key, value in request.saved_state.items() if key != RETURNED_ENTITY_KEY}


def _describe_function_input(execution: ExecutionContext, edge: Input) -> dict[str, Any]:
    output = execution.request.project.graph.outputs.get(edge.ref)
    entity = get_input_entity(execution.request, edge)
    return describe_input(execution, edge) | {
        "has_feature_dtypes": output is not None and _has_feature_dtypes(output.node),
        "entity": entity and serialize_entity(entity),
    }


def _has_feature_dtypes(node: Node) -> bool:
    """Return whether Seeknal gives pandas the node's dates and decimals as datetimes and floats."""
    is_sql_feature_group = node.task.is_feature_group and node.task.as_sql is not None
    return is_sql_feature_group or node.kind.endswith("aggregation")
