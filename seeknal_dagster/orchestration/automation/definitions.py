"""The schedules and sensors that a project declares or implies."""

import dagster as dg

from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.planning.selection import PartitionSelection
from seeknal_dagster.graph.automation import Automation
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.orchestration.assets.conditions import needs_planner
from seeknal_dagster.orchestration.automation.alerts import build_failure_sensor
from seeknal_dagster.orchestration.automation.run_requests import (
    get_asset_keys,
    get_builtin_sensor_name,
)
from seeknal_dagster.orchestration.automation.schedules import build_schedule
from seeknal_dagster.orchestration.automation.sensors import build_sensor
from seeknal_dagster.orchestration.execution.run_tags import (
    serialize_run_options,
    serialize_selection,
)
from seeknal_dagster.orchestration.naming import Naming


def build_automation_definitions(naming: Naming) -> dg.Definitions:
    """Return the declared schedules and sensors, and the built-in sensors that they need."""
    graph = naming.project.graph
    automation = naming.project.settings.automation or Automation()
    sensors = [build_sensor(sensor, naming) for sensor in automation.sensors]
    if automation.failure_webhook:
        sensors.append(build_failure_sensor(naming))
    if automated := [node for node in graph if node.automation and not needs_planner(node)]:
        sensors.append(_build_condition_sensor(naming, "automation", automated))
    if automated := [node for node in graph if needs_planner(node)]:
        sensors.append(_build_condition_sensor(naming, "eager_partitions", automated))
    schedules = [build_schedule(schedule, naming) for schedule in automation.schedules]
    return dg.Definitions(schedules=schedules, sensors=sensors)


def _build_condition_sensor(naming: Naming, purpose: str, nodes: list[Node]) -> dg.SensorDefinition:
    """Dagster's default sensor starts stopped, and its runs would not reuse unchanged nodes."""
    return dg.AutomationConditionSensorDefinition(
        get_builtin_sensor_name(naming, purpose),
        target=get_asset_keys(naming, (node.id for node in nodes)),
        run_tags=serialize_run_options(RunOptions(reuse=True))
        | serialize_selection(PartitionSelection()),
        use_user_code_server=needs_planner(nodes[0]),
        minimum_interval_seconds=10,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Runs the nodes that have `automation:`.",
    )
