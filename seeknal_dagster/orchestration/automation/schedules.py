"""Declared schedules as Dagster schedules, which plan their run at each tick."""

from datetime import datetime
from zoneinfo import ZoneInfo

import dagster as dg

from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.planning.planner import plan_run
from seeknal_dagster.graph.automation import Schedule
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.automation.run_requests import (
    TRIGGER_TAG,
    build_run_request,
    count_partition_schemes,
    describe_idle_plan,
    get_asset_keys,
)
from seeknal_dagster.orchestration.failures import convert_errors_to_failures
from seeknal_dagster.orchestration.naming import Naming
from seeknal_dagster.storage.warehouse import Warehouse


def build_schedule(schedule: Schedule, naming: Naming) -> dg.ScheduleDefinition:
    """Return a schedule that computes the selected nodes and their stale ancestors."""
    name, cron = naming.get_definition_name(schedule.name), schedule.cron
    node_ids = schedule.nodes | naming.project.graph.get_ancestors(schedule.nodes)

    def evaluate_tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        tick = context.scheduled_execution_time.astimezone(ZoneInfo(cron.timezone))
        with convert_errors_to_failures():
            return _build_tick_request(schedule, node_ids, naming, tick)

    # An explicit asset job supports only one partition scheme.
    has_job = count_partition_schemes(naming, node_ids) <= 1
    selection = dg.AssetSelection.assets(*get_asset_keys(naming, node_ids))
    return dg.ScheduleDefinition(
        name,
        cron_schedule=cron.expression,
        execution_timezone=cron.timezone,
        job=dg.define_asset_job(f"{name}_job", selection) if has_job else None,
        job_name=None if has_job else dagster_internals.IMPLICIT_ASSET_JOB_NAME,
        execution_fn=evaluate_tick,
        description=schedule.description,
        default_status=dg.DefaultScheduleStatus["RUNNING" if schedule.is_enabled else "STOPPED"],
    )


def _build_tick_request(
    schedule: Schedule, node_ids: frozenset[str], naming: Naming, tick: datetime
) -> dg.RunRequest | dg.SkipReason:
    options = RunOptions(
        reuse=True,
        force=tuple(sorted(schedule.nodes)),
        date=tick.replace(tzinfo=None, microsecond=0).isoformat(),
        scheduled_at=tick.timestamp(),
    )
    with Warehouse(naming.project) as warehouse:
        entries = plan_run(warehouse, node_ids, options)
    tags = {TRIGGER_TAG: naming.get_definition_name(schedule.name)}
    request = build_run_request(naming, entries, options, tags)
    return request or dg.SkipReason(describe_idle_plan(entries))
