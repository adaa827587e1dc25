"""Posts failed runs to the project's `on_failure` webhook."""

import time

import dagster as dg

from seeknal_dagster.connectors.http.webhooks import WebhookError, post_json
from seeknal_dagster.orchestration.automation.run_requests import get_builtin_sensor_name
from seeknal_dagster.orchestration.execution.run_tags import is_from_command_line
from seeknal_dagster.orchestration.instance.opening import PROCESS_DIED_TAG
from seeknal_dagster.orchestration.naming import Naming

_RETRY_DELAYS_SECONDS = (1, 2)
_MAX_MESSAGE_LENGTH = 2000


def build_failure_sensor(naming: Naming) -> dg.SensorDefinition:
    """Return a sensor that posts each failed run that includes one of the project's steps."""
    step_keys = {naming.get_step_key(node) for node in naming.project.graph}

    @dg.run_failure_sensor(
        name=get_builtin_sensor_name(naming, "on_failure"),
        description="Posts each failed run to the project's webhook.",
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def report_failure(context: dg.RunFailureSensorContext) -> None:
        instance, run = context.instance, context.dagster_run
        if run.execution_plan_snapshot_id:
            plan_snapshot = instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
            if step_keys.isdisjoint(plan_snapshot.step_keys_to_execute):
                return
        # The command posts its own failures, unless it was killed.
        if PROCESS_DIED_TAG in run.tags or not is_from_command_line(run):
            post_failure(naming, instance, run, context.failure_event.message)

    return report_failure


def post_failure(
    naming: Naming, instance: dg.DagsterInstance, run: dg.DagsterRun, reason: str | None = None
) -> None:
    """Post the step failures of `run`, or else `reason`. Do nothing if there is no webhook URL.

    Raises:
        NodeError: If the URL cannot be expanded, or the last attempt fails.
    """
    project, automation = naming.project, naming.project.settings.automation
    url_template = automation.failure_webhook if automation else None
    if not (url := url_template and project.expand_variables(url_template, "webhook")):
        return
    node_ids = {naming.get_step_key(node): node.id for node in project.graph}
    failures = [
        {
            "node": node_ids.get(entry.step_key or "", entry.step_key),
            "message": _get_failure_message(event),
        }
        for entry in instance.all_logs(run.run_id, dg.DagsterEventType.STEP_FAILURE)
        if (event := entry.dagster_event)
    ]
    failed_nodes = ", ".join(str(failure["node"]) for failure in failures) or "a run"
    body = {
        "text": f"{project.settings.name}: {failed_nodes} failed (run {run.run_id[:8]}).",
        "project": project.settings.name,
        "environment": project.env,
        "run_id": run.run_id,
        "failures": failures or [{"node": None, "message": reason}],
    }
    for delay in _RETRY_DELAYS_SECONDS:
        try:
            post_json(url, body)
            return
        except WebhookError:
            time.sleep(delay)
    post_json(url, body)


def _get_failure_message(event: dg.DagsterEvent) -> str:
    details = event.step_failure_data
    if details.user_failure_data and details.user_failure_data.description:
        return details.user_failure_data.description[-_MAX_MESSAGE_LENGTH:]
    error = details.error and (details.error.cause or details.error)
    return error.message.strip()[-_MAX_MESSAGE_LENGTH:] if error else ""
