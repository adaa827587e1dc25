"""Check a runner's result, write it to the node's targets, and commit it."""

from contextlib import suppress
from dataclasses import replace

from seeknal_dagster.engine.accumulation.guard import WATERMARK
from seeknal_dagster.engine.context.execution_context import ExecutionContext, NodeLog
from seeknal_dagster.engine.context.fingerprints import Fingerprint
from seeknal_dagster.engine.context.reasons import ReasonCode, RunReason
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import CheckResult, NodeResult, RunnerResult
from seeknal_dagster.engine.execution.output_tables import (
    build_commit,
    create_builder,
    is_emptied,
    prepare_tables,
)
from seeknal_dagster.engine.planning.fingerprint import compute_targets_digest
from seeknal_dagster.graph.names import format_output_id
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.storage.commit_builder import CommitBuilder
from seeknal_dagster.storage.commits import BatchOrigin, Commit, InputState
from seeknal_dagster.storage.mirror import delete_mirrors, refresh_mirror
from seeknal_dagster.storage.warehouse import Warehouse

ADOPTED_FROM_KEY = "adopted from"
_UNTRACKED_CODES = (ReasonCode.CLOCK_DEPENDENT_PROFILE, ReasonCode.UNTRACKED_IMPORT)


def commit_outputs(
    execution: ExecutionContext,
    result: RunnerResult,
    fingerprint: Fingerprint,
    origin: BatchOrigin | None,
    input_state: InputState,
) -> NodeResult:
    """Build the next commit, evaluate its checks, write the targets, and publish it.

    Args:
        execution: The execution that produced `result`.
        result: The runner's result. Checks and targets add to its state and metadata.
        fingerprint: The node's fingerprint from before the computation.
        origin: What the batch was computed from, or None unless the node accumulates rows.
        input_state: What the inputs were like when they were read.

    Raises:
        ChecksFailedError: A blocking check failed.
        CommitConflictError: A concurrent run committed first.
    """
    prepare_tables(execution, result)
    if (previous := execution.request.previous_commit) and is_emptied(execution, result, previous):
        return _retain_commit(execution.request, previous, fingerprint, input_state)
    builder, origin = build_commit(execution, result, fingerprint, origin)
    if result.not_reusable and result.not_reusable.code in _UNTRACKED_CODES:
        input_state = input_state._replace(is_untracked=True)
    if execution.node.checks:
        from seeknal_dagster.engine.checks import evaluation

        evaluation.enforce_checks(execution, result, builder)
    return _deliver_and_publish(execution, result, builder, fingerprint, origin, input_state)


def adopt_commit(
    execution: ExecutionContext, commit: Commit, fingerprint: Fingerprint
) -> NodeResult:
    """Write another environment's `commit` to this one's targets, and publish it here.

    Its rows are read only for the targets. The errors are those of `commit_outputs`.
    """
    node, builder = execution.node, create_builder(execution.request)
    builder.tables = dict(commit.tables)
    is_watermarked = commit.is_accumulated and WATERMARK in commit.state and node.kind == "source"
    result = RunnerResult(
        mode=("merge" if node.keys else "append") if is_watermarked else node.mode,
        state=dict(commit.state),
        skipped_ports={
            each.port.name for each in node.outputs if each.id in commit.skipped_outputs
        },
        contexts=dict(commit.contexts),
        check_results=list(map(CheckResult.from_record, commit.checks)),
        metadata={ADOPTED_FROM_KEY: execution.request.options.promoted_env},
    )
    if node.targets and (table := builder.read_table(node.outputs[0].table_name)):
        result.tables[node.outputs[0].port.name] = table
    origin = (commit.batch_origin or BatchOrigin()) if commit.is_accumulated else None
    return _deliver_and_publish(execution, result, builder, fingerprint, origin, commit.input_state)


def update_mirror(warehouse: Warehouse, node: Node, log: NodeLog, commit: Commit | None) -> None:
    """Call `refresh_mirror`, and log its failure, which does not fail the node."""
    try:
        refresh_mirror(warehouse, node, commit)
    except OSError as error:
        log.log_warning(f"The table is stored, but its copy under target/ is not: {error}")


def _retain_commit(
    request: NodeRequest, previous: Commit, fingerprint: Fingerprint, input_state: InputState
) -> NodeResult:
    """Keep the stored tables under the new fingerprint, so that the plan can report them."""
    retained = replace(
        previous,
        sequence=previous.sequence + 1,
        fingerprint=fingerprint.parts,
        not_reusable=None,
        input_state=input_state._replace(is_retained=True),
    )
    commit = request.node_store.write_commit(request.commit_key, retained, {}, durable=True)
    return NodeResult(
        status="retained",
        partition=request.partition,
        commit=commit,
        checks=list(map(CheckResult.from_record, commit.checks)),
        reason=RunReason(ReasonCode.SOURCE_EMPTY),
    )


def _deliver_and_publish(
    execution: ExecutionContext,
    result: RunnerResult,
    builder: CommitBuilder,
    fingerprint: Fingerprint,
    origin: BatchOrigin | None,
    input_state: InputState,
) -> NodeResult:
    request, node, previous = execution.request, execution.node, builder.previous_commit
    if node.targets and request.options.materialize:
        from seeknal_dagster.engine.exports.targets import delivery

        delivery.write_targets(execution, result, builder)
    execution.raise_if_aborted()
    commit = builder.publish_commit(
        durable=origin is not None or bool(result.state),
        dagster_run_id=request.options.attempt_id,
        command_id=request.options.drawn_run_id,
        fingerprint=fingerprint.parts,
        not_reusable=str(result.not_reusable) if result.not_reusable else None,
        is_accumulated=origin is not None,
        run_id=request.options.attempt_id if origin else "",
        batch_origin=origin,
        skipped_outputs=tuple(
            sorted(format_output_id(node.id, port) for port in result.skipped_ports)
        ),
        state=result.state,
        contexts=result.contexts,
        checks=tuple(map(CheckResult.to_record, result.check_results)),
        base_digest=_get_base_digest(builder, fingerprint)
        if origin or result.skipped_ports
        else "",
        targets_digest=compute_targets_digest(node) if request.options.materialize else "",
        input_state=input_state,
    )
    with suppress(OSError):
        delete_mirrors(
            request.warehouse, previous.tables.keys() - commit.tables if previous else ()
        )
    if not node.partitions:  # `Engine.finish_partitions` copies all partitions at once
        update_mirror(request.warehouse, node, execution.log, commit)
    return NodeResult(
        status="computed",
        partition=request.partition,
        commit=commit,
        checks=result.check_results,
        metadata=result.metadata,
    )


def _get_base_digest(builder: CommitBuilder, fingerprint: Fingerprint) -> str:
    """A rerun that changes nothing keeps its base, so that a promotion can still adopt it."""
    if (previous := builder.previous_commit) is None:
        return ""
    is_repeat = previous.fingerprint == fingerprint.parts and all(
        previous.get_data_version(name) == table.data_version
        for name, table in builder.tables.items()
    )
    return previous.base_digest if is_repeat else previous.successor_digest
