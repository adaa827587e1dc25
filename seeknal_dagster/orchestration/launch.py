"""Starts a Dagster run in this process, for the command line."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import dagster as dg

from seeknal_dagster.common.errors import SeeknalDagsterError
from seeknal_dagster.engine.context.error_translation import describe_full_disk
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.progress import ProgressListener
from seeknal_dagster.engine.context.run_locks import hold_run_lock
from seeknal_dagster.engine.execution.engine import Engine
from seeknal_dagster.engine.planning.planner import PlanEntry
from seeknal_dagster.engine.planning.selection import PartitionSelection
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.assets.specs import build_partitions_definition
from seeknal_dagster.orchestration.definitions import build_definitions, suppress_beta_warnings
from seeknal_dagster.orchestration.dev_location import build_job_origin
from seeknal_dagster.orchestration.execution.project_run import ProjectRun
from seeknal_dagster.orchestration.execution.run_tags import (
    COMMAND_TAG,
    move_long_tags,
    serialize_run_options,
    serialize_selection,
)
from seeknal_dagster.orchestration.naming import Naming

_QUIET_CONSOLE_CONFIG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def launch_run(
    instance: dg.DagsterInstance,
    engine: Engine,
    entries: Sequence[PlanEntry],
    options: RunOptions,
    selection: PartitionSelection,
    progress: ProgressListener,
    on_warning: Callable[[str], None],
) -> bool:
    """Execute `entries` as one Dagster run, and post to the failure webhook if it fails.

    Returns:
        Whether the run was cancelled.

    Raises:
        SeeknalDagsterError: If the run fails outside its steps.
    """
    naming = Naming(engine.project)
    run_id = str(uuid.uuid4())
    project_run = ProjectRun(naming, engine, replace(options, dagster_run_id=run_id), progress)
    project_run.selection = selection
    project_run.scopes = {entry.node.id: entry.scope for entry in entries}
    nodes = {naming.get_step_key(entry.node): entry.node for entry in entries}
    with (
        suppress_beta_warnings(),
        hold_run_lock(engine.project, run_id),
        dagster_internals.capture_interrupts(),
    ):
        definitions = build_definitions(naming, list(nodes.values()), project_run=project_run)
        job = definitions.resolve_implicit_global_asset_job_def()
        tags = {COMMAND_TAG: "run", **serialize_run_options(options)}
        tags |= _build_partition_tags(entries, selection)
        _report_failures(_execute_job(instance, job, naming, run_id, tags), nodes, progress)
    finished_run = instance.get_run_by_id(run_id)
    if finished_run and finished_run.is_failure and engine.project.settings.automation:
        from seeknal_dagster.orchestration.automation.alerts import post_failure

        try:
            post_failure(naming, instance, finished_run)
        except SeeknalDagsterError as error:
            on_warning(f"on_failure: {error}")
    return finished_run is None or finished_run.status == dg.DagsterRunStatus.CANCELED


def _build_partition_tags(
    entries: Sequence[PlanEntry], selection: PartitionSelection
) -> dict[str, str]:
    """Dagster's own tags give all nodes one range, and fail each partition that is not computed."""
    scopes = [(entry.node.partitions, entry.scope) for entry in entries if entry.node.partitions]
    keys = {(scheme.scheme_id, each.key) for scheme, scope in scopes for each, _ in scope if each}
    definitions = {build_partitions_definition(scheme) for scheme, _ in scopes}
    if len(keys) == len(definitions) == 1 and all(scope for _, scope in scopes):
        return {dagster_internals.PARTITION_NAME_TAG: keys.pop()[1]}
    return serialize_selection(selection) if scopes else {}


def _execute_job(
    instance: dg.DagsterInstance,
    job: dg.JobDefinition,
    naming: Naming,
    run_id: str,
    tags: dict[str, str],
) -> Iterable[dg.DagsterEvent]:
    """Create and execute the run directly, since Dagster's API would subset and plan it twice."""
    tags, run_config = move_long_tags(naming, tags)
    run_config |= _QUIET_CONSOLE_CONFIG
    plan = dagster_internals.create_execution_plan(job, run_config=run_config, tags=tags)
    run = instance.create_run(
        job_name=job.name,
        run_id=run_id,
        run_config=run_config,
        status=None,
        tags=tags,
        root_run_id=None,
        parent_run_id=None,
        step_keys_to_execute=plan.step_keys_to_execute,
        execution_plan_snapshot=dagster_internals.snapshot_from_execution_plan(
            plan, job.get_job_snapshot_id()
        ),
        job_snapshot=job.get_job_snapshot(),
        parent_job_snapshot=None,
        asset_selection=frozenset(job.asset_layer.executable_asset_keys),
        asset_check_selection=None,
        resolved_op_selection=None,
        op_selection=None,
        remote_job_origin=build_job_origin(naming.project, job.name),
        job_code_origin=None,
        asset_graph=job.asset_layer.asset_graph,
    )
    return dagster_internals.ExecuteRunWithPlanIterable(
        execution_plan=plan,
        iterator=dagster_internals.job_execution_iterator,
        execution_context_manager=dagster_internals.PlanOrchestrationContextManager(
            context_event_generator=dagster_internals.orchestration_context_event_generator,
            job=dagster_internals.InMemoryJob(job),
            execution_plan=plan,
            dagster_run=run,
            instance=instance,
            run_config=run_config,
        ),
    )


def _report_failures(
    events: Iterable[dg.DagsterEvent], nodes: Mapping[str, Node], progress: ProgressListener
) -> None:
    """Report step failures, including unexpected ones, and raise for a failure outside steps."""
    has_failed_step = False
    for event in events:
        if event.is_step_failure and (error := event.step_failure_data.error):
            has_failed_step = True
            details = error.to_string()
            progress.on_crash(nodes[event.step_key or ""], describe_full_disk(details) or details)
        elif event.is_job_failure and not has_failed_step:
            error = event.job_failure_data.error
            if error and error.cls_name == dg.DagsterExecutionInterruptedError.__name__:
                raise KeyboardInterrupt  # the signal arrived before the scheduler started
            cause = error.to_string() if error else event.message
            raise SeeknalDagsterError(f"Dagster could not finish the run.\n{cause}")
