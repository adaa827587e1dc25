"""Decide what a run does with one partition. The plan and the engine both call these."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from seeknal_dagster.common.errors import MissingFileError
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.fingerprints import Fingerprint
from seeknal_dagster.engine.context.reasons import ReasonCode, RunReason
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.run_params import uses_partition_values
from seeknal_dagster.engine.planning.fingerprint import find_reason_to_run
from seeknal_dagster.graph.nodes import Input
from seeknal_dagster.storage.commits import Commit

Action = Literal["run", "maybe", "cached", "skipped", "waiting", "retained", "frozen"]
"""`maybe` runs only if the rows of an input change. The last three leave a table incomplete."""
PENDING_ACTIONS = ("run", "maybe")
HELD_ACTIONS = ("waiting", "retained", "frozen")


class Decision(NamedTuple):
    """What a run does with one partition, and why."""

    action: Action
    reason: RunReason


UP_TO_DATE = Decision("cached", RunReason(ReasonCode.UP_TO_DATE))


def is_forced(request: NodeRequest) -> bool:
    """Return whether the run computes the partition even if it is current."""
    is_requested = request.policy.is_requested and not request.options.may_reuse(request.node.id)
    return is_requested or request.is_restated


def find_unavailable_input(
    request: NodeRequest, pending: Mapping[str, Collection[str]]
) -> tuple[Input, list[str]] | None:
    """Return the first input that lacks partitions, with their keys.

    `pending` has, by node id, the keys that will be stored before the request is computed.
    """
    outputs = request.project.graph.outputs
    for edge in request.node.edges:
        if missing := request.resolve_input(edge).missing:
            expected = () if edge.is_asset else pending.get(outputs[edge.ref].node.id, ())
            if keys := [key for key in missing if not (key in expected or (expected and not key))]:
                return edge, keys
    return None


def decide_without_input(request: NodeRequest, edge: Input, keys: list[str]) -> Decision | None:
    """Return the decision for a request that lacks `keys` of `edge`, or None if it must fail."""
    if not request.policy.waits_for_inputs or (edge.is_asset and keys == [""]):
        return None
    return _hold_partition(request, RunReason(ReasonCode.INPUT_MISSING, edge.ref))


def decide_without_file(request: NodeRequest, error: Exception) -> Decision | None:
    """Return the decision if `error` says that the partition's own file has not arrived."""
    if not (isinstance(error, MissingFileError) and uses_partition_values(request)):
        return None
    source = request.node.task.as_file_source
    path = source.table if source else "the path in its params"
    return _hold_partition(request, RunReason(ReasonCode.FILE_MISSING, path))


def decide_from_fingerprint(request: NodeRequest, current: Fingerprint) -> Decision:
    """Return the decision for a request whose inputs are available."""
    node, previous = request.node, request.previous_commit
    reason = find_reason_to_run(request, current)
    # A node that adds to its own rows would count the same batch twice.
    is_repeatable = bool(node.partitions) or not node.self_inputs
    if reason is None and not (is_forced(request) and is_repeatable):
        if previous and previous.input_state.is_retained:
            return Decision("retained", RunReason(ReasonCode.SOURCE_EMPTY))
        return UP_TO_DATE
    reason = reason or RunReason(ReasonCode.REQUESTED)
    if previous and node.partitions and not request.is_restated:
        if code := _find_freeze_cause(request, current, previous):
            if reason.code is ReasonCode.REQUESTED:
                return UP_TO_DATE
            return Decision("frozen", RunReason(code, str(reason)))
        if key := _find_emptied_slice(current, previous):
            return Decision("retained", RunReason(ReasonCode.SLICE_EMPTY, key))
    return Decision("run", RunReason(ReasonCode.REQUESTED) if is_forced(request) else reason)


def _hold_partition(request: NodeRequest, reason: RunReason) -> Decision:
    return Decision("retained" if request.previous_commit else "waiting", reason)


def _find_freeze_cause(
    request: NodeRequest, current: Fingerprint, previous: Commit
) -> ReasonCode | None:
    policy, state = request.policy, previous.input_state
    is_never_reused = current.impurity or state.is_untracked or "run_id" in request.used_values
    if not (policy.is_past_lookback or (policy.has_default_lookback and is_never_reused)):
        return None
    is_incomplete = state.is_window_open or (previous.not_reusable and not state.is_untracked)
    store = request.cache.get_store(request.node)
    if is_incomplete or not store.is_intact(request.commit_key, previous):
        return None
    return ReasonCode.PAST_LOOKBACK if policy.is_past_lookback else ReasonCode.NEVER_REUSED


def _find_emptied_slice(current: Fingerprint, previous: Commit) -> str | None:
    """Return an input that had rows for the partition, as a file of recent days once did."""
    name, inputs, had_rows = (
        fingerprint_parts.INPUT_DATA,
        current.inputs,
        previous.input_state.has_rows,
    )
    if not (inputs and inputs.empty_slices) or current.parts[name] == previous.fingerprint.get(
        name
    ):
        return None
    if previous.tables and not previous.has_rows:
        return None
    if had_rows is None:
        return None if inputs.has_own_rows else inputs.empty_slices[0]
    # An input with a new key may be an earlier one under another name or window.
    has_lost_input = any(had_rows[key] for key in had_rows.keys() - inputs.has_rows.keys())
    return next((key for key in inputs.empty_slices if had_rows.get(key, has_lost_input)), None)
