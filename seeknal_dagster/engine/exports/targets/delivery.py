"""Write a node's output to its targets, before the output is committed."""

from dataclasses import replace
from functools import partial
from typing import Any

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.connectors.base.append_history import AppendPlanner
from seeknal_dagster.connectors.base.database import (
    WriteRequest,
)
from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.connection_settings import render_setting
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.exports.destinations.identity import compute_writer_hash
from seeknal_dagster.engine.exports.destinations.pending_batches import call_on_success
from seeknal_dagster.engine.exports.tables.delivery import (
    TableDestination,
    deliver_table,
    resolve_target_table,
)
from seeknal_dagster.engine.exports.targets.append_planning import TargetAppender, get_attempt_id
from seeknal_dagster.engine.exports.targets.journal import JournalEntry, TargetJournal
from seeknal_dagster.engine.exports.targets.output_changes import OutputChange
from seeknal_dagster.engine.exports.targets.replacement_scopes import (
    find_partition_window,
    restrict_replacement,
)
from seeknal_dagster.engine.exports.targets.upsert_planning import plan_upsert
from seeknal_dagster.engine.sources import databases
from seeknal_dagster.graph.nodes import Target
from seeknal_dagster.storage.commit_builder import CommitBuilder

_MODES: dict[str, Any] = {
    "full": "replace",
    "overwrite": "replace",
    "append": "append",
    "upsert": "upsert",
    "upsert_by_key": "upsert",
    "incremental_by_time": "replace_span",
    "insert_overwrite": "replace_partitions",
}


def get_target_fingerprint_inputs(request: NodeRequest) -> FingerprintInputs:
    """Return each target's table and settings, without secrets."""
    return FingerprintInputs({fingerprint_parts.TARGETS: _describe_targets(request)})


def write_targets(
    execution: ExecutionContext, result: RunnerResult, builder: CommitBuilder
) -> None:
    """Write the first output of the commit in `builder` to each of the node's targets.

    Raises:
        NodeError: A target failed. It is raised after all targets have been attempted.
    """
    import duckdb

    output = execution.node.outputs[0]
    if output.port.name in result.skipped_ports or output.port.name not in result.tables:
        return
    change = OutputChange(execution, builder, output.table_name, result.mode)
    failures, written_tables = [], []
    for target in execution.node.targets:
        try:
            destination = _resolve_destination(target, execution.request)
            plan_write = partial(_plan_write, change, target, destination.name)
            deliver_table(execution, result, change.current_table, destination, plan_write)
            written_tables.append(destination.name)
        except (NodeError, duckdb.ProgrammingError, duckdb.DataError) as error:
            execution.raise_if_aborted()
            failures.append((target, f"The target {target.settings['table']} failed. {error}"))
    if failures:
        lines = [message for _, message in failures]
        if written_tables:
            lines.append(f"The next run adds no duplicate rows to {', '.join(written_tables)}.")
        raise NodeError("\n".join(lines), failures[0][0].position)
    result.metadata["targets"] = ", ".join(written_tables)


def _plan_write(change: OutputChange, target: Target, table_name: str) -> WriteRequest:
    request, options = change.execution.request, target.settings
    predicate = options["when_matched_update_if"]
    write = WriteRequest(
        table=table_name,
        rows=change.rows,
        mode=_MODES[options["mode"]],
        keys=options["unique_keys"],
        time_column=options["time_column"] or "",
        partition_by=options["partition_by"],
        create_table=options["create_table"],
        cascade=options["cascade"],
        update_if=predicate and request.scope.render_sql(predicate),
        inserts_unmatched=options["when_not_matched"] == "insert",
        batch_bytes=int(options["max_batch_bytes"]),
    )
    if write.mode == "replace":
        return replace(write, window=find_partition_window(change, is_required=True))

    journal = TargetJournal(request, target.type, table_name)
    unpublished = [entry.table for entry in journal.entries]
    if write.mode == "append":
        appender = TargetAppender(change, table_name, journal.entries)
        planner = AppendPlanner(compute_writer_hash(request), appender.plan_append)
        write = replace(write, append_planner=planner)
    elif write.mode == "upsert":
        is_synchronized = not unpublished and _is_synchronized(request)
        write = plan_upsert(change, write, unpublished, is_synchronized)
    else:
        write = restrict_replacement(change, write, unpublished)

    def record_attempt() -> None:
        rows = change.added_rows if change.is_accumulating else change.current_table
        data_version = change.stored_table.data_version
        journal.add_entry(JournalEntry(get_attempt_id(request), data_version, rows))

    call_on_success(change.execution, journal.clear_entries)
    return replace(write, before_commit=record_attempt)


def _is_synchronized(request: NodeRequest) -> bool:
    """Return whether the same targets received the previous commit, and no run failed since."""
    previous = request.previous_commit
    if previous is None or previous.not_reusable or request.options.full:
        return False
    targets_hash = compute_digest(_describe_targets(request))
    return previous.fingerprint.get(fingerprint_parts.TARGETS) == targets_hash


def _resolve_destination(target: Target, request: NodeRequest) -> TableDestination:
    params = render_setting(request, target.settings["connection"], "params")
    settings = databases.resolve_settings(request.project, target.type, params)
    name = request.scope.render_text(target.settings["table"])
    return resolve_target_table(request.project, settings, name)


def _describe_targets(request: NodeRequest) -> list[object]:
    return [_describe_target(target, request) for target in request.node.targets]


def _describe_target(target: Target, request: NodeRequest) -> object:
    try:
        destination = _resolve_destination(target, request)
        predicate = request.scope.render_sql(target.settings["when_matched_update_if"] or "")
    except NodeError:  # `write_targets` reports it, after writing the other targets
        return None
    settings = destination.settings.items()
    location = sorted((key, value) for key, value in settings if not secrets.is_secret_name(key))
    return location, destination.name, predicate, {**target.settings, "connection": None}
