"""Identify a writer and its batches across retries, reruns and moves of the project."""

from collections.abc import Collection

from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.accumulation.batches import describe_origin
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult

_WRITER_ID_STATE_KEY = "writer_id"


def compute_writer_hash(request: NodeRequest) -> str:
    """Return a hash of the project name, the environment, the node and the partition."""
    project = request.project
    return compute_digest(project.settings.name, project.env, tuple(request.commit_key))


def get_writer_id(request: NodeRequest, result: RunnerResult) -> str:
    """Return the id in the node's receipts, adding it to `result.state` on first use.

    It is stored because a project without `name` takes the name of its directory.
    """
    return str(result.state.setdefault(_WRITER_ID_STATE_KEY, compute_writer_hash(request)[:12]))


def rotate_writer_id(result: RunnerResult) -> None:
    """Invalidate the node's receipts, after a write that replaced the rows they describe."""
    if _WRITER_ID_STATE_KEY in result.state:
        result.state[_WRITER_ID_STATE_KEY] = compute_digest(result.state[_WRITER_ID_STATE_KEY])[:12]


def hash_batch_values(execution: ExecutionContext, ignored_params: Collection[str]) -> str:
    """Hash the node's dates and params, except secrets and `ignored_params`."""
    origin = describe_origin(execution)
    values = {**origin.declared_values, **origin.runtime_values}
    return compute_digest(sorted(item for item in values.items() if item[0] not in ignored_params))


def list_changed_parts(execution: ExecutionContext) -> set[str]:
    """Return the names of the fingerprint parts that differ from the previous commit's."""
    commit = execution.request.previous_commit
    current, previous = execution.compute_fingerprint().parts, commit.fingerprint if commit else {}
    return {name for name in {*current, *previous} if current.get(name) != previous.get(name)}
