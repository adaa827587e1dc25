"""Record what became of a request, besides its new tables."""

from contextlib import suppress
from dataclasses import replace

from seeknal_dagster.engine.context.fingerprints import Fingerprint
from seeknal_dagster.engine.context.reasons import ReasonCode, RunReason, format_reason
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import CheckResult, NodeResult
from seeknal_dagster.engine.planning.decisions import Decision
from seeknal_dagster.storage.commits import InputState


def build_unchanged_result(request: NodeRequest, decision: Decision) -> NodeResult:
    """Return the result of a partition that `decision` leaves as it is stored."""
    assert decision.action != "run" and decision.action != "maybe"
    commit = None if decision.action == "skipped" else request.previous_commit
    return NodeResult(
        status="reused" if decision.action == "cached" else decision.action,
        partition=request.partition,
        commit=commit,
        request=request,
        checks=list(map(CheckResult.from_record, commit.checks if commit else ())),
        reason=decision.reason,
    )


def describe_inputs(request: NodeRequest, fingerprint: Fingerprint) -> InputState:
    """Return the state to commit. Call it before the inputs are read, as a window may close."""
    end = request.partition and request.partition.end
    return InputState(
        has_rows=fingerprint.inputs.has_rows if fingerprint.inputs else None,
        is_window_open=bool(end and end > request.clock.now()),
    )


def record_failure(request: NodeRequest) -> None:
    """Mark the commit as not reusable: targets and check results outlast a reverted edit."""
    with suppress(Exception):  # the original error takes priority, and may be a full disk
        if (previous := request.previous_commit) and not previous.not_reusable:
            failed_commit = replace(
                previous,
                sequence=previous.sequence + 1,
                not_reusable=format_reason(RunReason(ReasonCode.LAST_RUN_FAILED)),
            )
            request.node_store.write_commit(request.commit_key, failed_commit, {}, durable=True)
