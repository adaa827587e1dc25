"""Compute a node's fingerprint, and decide whether its stored result is current."""

from collections.abc import Sequence

from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.accumulation.guard import hash_history_keys
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.fingerprints import Fingerprint, FingerprintInputs
from seeknal_dagster.engine.context.reasons import ReasonCode, RunReason
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.write_intents import has_unpublished_overwrite
from seeknal_dagster.engine.planning.input_digests import hash_inputs
from seeknal_dagster.engine.runners.registry import get_runner
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.project import Project
from seeknal_dagster.storage.commits import Commit


def get_code_version(node: Node, project: Project) -> str:
    """Return a hash of the node's code, inputs, ports, declared params and write mode."""
    return compute_digest(
        get_runner(node).get_code(node.task, project),
        node.inputs,
        [port.name for port in node.ports],
        node.params,
        node.mode,
        node.keys,
        node.partitions and (node.partitions.column, node.partitions.timezone),
        # A setting that is not used adds nothing, so that stored fingerprints remain valid.
        *filter(None, (node.history, dict(node.contract), node.syncs_deletes)),
    )


def compute_fingerprint(request: NodeRequest) -> Fingerprint:
    """Hash the node's code, params and input versions, and what its runner depends on."""
    node = request.node
    all_inputs = [
        get_runner(node).get_fingerprint_inputs(node.task, request),
        *_get_check_and_target_inputs(request),
    ]
    input_digest, input_rows = hash_inputs(request)
    parts = {
        fingerprint_parts.CODE: request.cache.get_or_compute(
            ("code version", node.id), lambda: get_code_version(node, request.project)
        ),
        fingerprint_parts.PARAMETERS: compute_digest(
            request.params, sorted(request.used_values.items())
        ),
        fingerprint_parts.INPUT_DATA: input_digest,
    }
    if node.history:
        parts[fingerprint_parts.HISTORY_KEYS] = hash_history_keys(node)
    parts |= {
        name: compute_digest(part) for inputs in all_inputs for name, part in inputs.parts.items()
    }
    unresolved = tuple(name for inputs in all_inputs for name in inputs.unresolved_parts)
    return Fingerprint(parts, _find_impurity(node, all_inputs), unresolved, input_rows)


class NodeFingerprinter:
    """The `Fingerprinter` that asks the node's registered runner."""

    def compute_fingerprint(self, request: NodeRequest) -> Fingerprint:
        """Return the node's current fingerprint."""
        return compute_fingerprint(request)

    def get_code_version(self, request: NodeRequest) -> str:
        """Return the hash of the node's definition."""
        return get_code_version(request.node, request.project)

    def get_runner_inputs(self, request: NodeRequest) -> FingerprintInputs:
        """Return the runner's fingerprint inputs, without those of checks and targets."""
        return get_runner(request.node).get_fingerprint_inputs(request.node.task, request)


def is_reusable(request: NodeRequest, current: Fingerprint) -> bool:
    """Return whether the run allows reuse and the stored result is current."""
    return request.options.may_reuse(request.node.id) and not find_reason_to_run(request, current)


def find_reason_to_run(request: NodeRequest, current: Fingerprint) -> RunReason | None:
    """Return why the node must be computed, or None if its stored result is current."""
    node, previous = request.node, request.previous_commit
    if previous is None:
        return RunReason(ReasonCode.NEVER_RUN)
    ignored_parts = {*current.unresolved_parts, *_list_inherited_parts(request, previous)}
    if not request.policy.is_requested:  # only its own last run changed it
        ignored_parts.add(fingerprint_parts.SAVED_STATE)
    for name in {**current.parts, **previous.fingerprint}:
        if name not in ignored_parts and current.parts.get(name) != previous.fingerprint.get(name):
            return RunReason(ReasonCode.PART_CHANGED, name)
    if current.impurity:
        return current.impurity
    if previous.not_reusable:
        return RunReason(ReasonCode.STORED, previous.not_reusable)
    if not request.cache.get_store(node).is_intact(request.commit_key, previous):
        return RunReason(ReasonCode.DATA_MISSING)
    if has_unpublished_overwrite(request):
        return RunReason(ReasonCode.WRITE_UNFINISHED)
    if current.unresolved_parts:
        return RunReason(ReasonCode.PART_UNRESOLVED, current.unresolved_parts[0])
    if previous.is_inherited:
        return None
    return get_runner(node).check_external_output(node.task, request, previous)


def compute_targets_digest(node: Node) -> str:
    """Return a hash of the declared targets without their connections, or '' if there are none."""
    targets = [(target.type, {**target.settings, "connection": None}) for target in node.targets]
    return compute_digest(targets) if targets else ""


def _list_inherited_parts(request: NodeRequest, previous: Commit) -> frozenset[str]:
    """A fork has other destinations than its parent, which is no reason to compute a node."""
    if not previous.is_inherited:
        return frozenset()
    if request.options.materialize and previous.targets_digest != compute_targets_digest(
        request.node
    ):
        return fingerprint_parts.ENVIRONMENT_PARTS - {fingerprint_parts.TARGETS}
    return fingerprint_parts.ENVIRONMENT_PARTS


def _find_impurity(node: Node, all_inputs: Sequence[FingerprintInputs]) -> RunReason | None:
    if node.cache is not None:
        return None if node.cache else RunReason(ReasonCode.CACHE_DISABLED)
    for inputs in all_inputs:
        if inputs.is_live_database:
            return RunReason(ReasonCode.LIVE_DATABASE)
        if inputs.impurity:
            return RunReason(ReasonCode.IMPURE, inputs.impurity)
    return None


def _get_check_and_target_inputs(request: NodeRequest) -> list[FingerprintInputs]:
    all_inputs = []
    if request.node.checks:
        from seeknal_dagster.engine.checks import evaluation

        all_inputs.append(evaluation.get_check_fingerprint_inputs(request))
    if request.node.targets and request.options.materialize:
        from seeknal_dagster.engine.exports.targets import delivery

        all_inputs.append(delivery.get_target_fingerprint_inputs(request))
    return all_inputs
