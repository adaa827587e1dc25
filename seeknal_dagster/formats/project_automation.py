"""The `schedules`, `sensors` and `on_failure` keys of seeknal_project.yml."""

import re
from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, model_validator

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import DiagnosticCode, Position, ProjectError, UsageError
from seeknal_dagster.formats.config.automation import CronConfig
from seeknal_dagster.formats.config.field_types import Duration, Text, TextList
from seeknal_dagster.formats.config.inputs import normalize_ref
from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.formats.config.validation import ConfigT, read_config
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.graph.asset_selection import select_outputs
from seeknal_dagster.graph.automation import Automation, Schedule, Sensor
from seeknal_dagster.graph.graph import Graph
from seeknal_dagster.graph.names import sanitize_name
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.templates import PATH_TYPES

_FILE_POLL_SECONDS = 10
_DATABASE_POLL_SECONDS = 30


class TriggerConfig(ConfigModel):
    """The keys that schedules and sensors share."""

    description: Text | None = None
    enabled: bool = Field(True, description="Whether it runs until it is stopped in the UI")


class ScheduleConfig(CronConfig, TriggerConfig):
    """One entry of `schedules`."""

    select: TextList = Field(["*"], description="Dagster's selection syntax, as in tag:daily")


class SensorConfig(TriggerConfig):
    """One entry of `sensors`."""

    watch: TextList = Field(min_length=1, description="A source, or several")
    every: Duration | None = Field(None, description="The polling interval")
    settle: Duration | None = Field(None, description="How long the files must be unchanged")


class FailureHookConfig(ConfigModel):
    """The `on_failure` block."""

    webhook: str = Field(description="The URL to notify of failed runs, as in ${ALERT_URL}")

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        return {"webhook": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _validate_url(self) -> Self:
        if not re.match(r"https?://|\$", self.webhook):
            raise ValueError("write the webhook as https://host/path, or as ${VARIABLE}")
        return self


def read_project_automation(
    document: Document, graph: Graph, load_context: LoadContext
) -> Automation:
    """Read the project file `document`, resolving its selections against `graph`.

    An invalid schedule or sensor is reported and omitted.

    Raises:
        ProjectError: If `on_failure` is invalid.
    """
    schedules, sensors, webhook = [], [], None
    names: set[str] = set()
    for name, schedule in _read_entries(ScheduleConfig, "schedules", document, load_context, names):
        with load_context.diagnostics.collect_errors():
            nodes = _resolve_selection(
                schedule, document.get_position("schedules", name, "select"), graph, load_context
            )
            schedules.append(
                Schedule(cron=schedule.to_cron(), **_build_trigger_fields(name, nodes, schedule))
            )
    for name, config in _read_entries(SensorConfig, "sensors", document, load_context, names):
        with load_context.diagnostics.collect_errors():
            sources = _resolve_watched_sources(
                config, document.get_position("sensors", name, "watch"), graph, load_context
            )
            has_only_files = not any(node.task.as_database_source for node in sources)
            interval = config.every or (
                _FILE_POLL_SECONDS if has_only_files else _DATABASE_POLL_SECONDS
            )
            trigger = _build_trigger_fields(name, {node.id for node in sources}, config)
            sensors.append(
                Sensor(
                    interval_seconds=max(int(interval), 1),
                    settle_seconds=config.settle or 0,
                    **trigger,
                )
            )
    if document.get_value("on_failure"):
        webhook = read_config(
            FailureHookConfig, document, load_context.diagnostics, "on_failure"
        ).webhook
        secrets.register_secret(webhook, "webhook")
    return Automation(schedules=tuple(schedules), sensors=tuple(sensors), failure_webhook=webhook)


def _read_entries(
    config_class: type[ConfigT],
    section: str,
    document: Document,
    load_context: LoadContext,
    names: set[str],
) -> Iterator[tuple[str, ConfigT]]:
    entries = document.get_value(section) or {}
    if not isinstance(entries, dict):
        message = f"`{section}` is not a mapping."
        load_context.diagnostics.add_error(
            document.get_position(section),
            message,
            "Name each entry, as in `name: {...}`.",
            code=DiagnosticCode.INVALID_VALUE,
        )
        return
    for name in entries:
        if (normalized_name := sanitize_name(name).lower()) in names:
            message = f"The name '{name}' collides with that of another schedule or sensor."
            load_context.diagnostics.add_error(
                document.get_position(section, name),
                message,
                "Rename one of the two.",
                code=DiagnosticCode.DUPLICATE_NAME,
            )
        names.add(normalized_name)
        with load_context.diagnostics.collect_errors():
            yield name, read_config(config_class, document, load_context.diagnostics, section, name)


def _build_trigger_fields(name: str, nodes: set[str], config: TriggerConfig) -> dict[str, Any]:
    fields = {"description": config.description, "is_enabled": config.enabled}
    return {"name": name, "nodes": frozenset(nodes), **fields}


def _resolve_selection(
    config: ScheduleConfig, position: Position, graph: Graph, load_context: LoadContext
) -> set[str]:
    if load_context.invalid_node_ids:
        return set()  # the selection may refer to a node that failed to load
    name, store = load_context.settings.name, load_context.settings.store
    try:
        selected = [
            output for s in config.select for output in select_outputs(s, graph, name, store)
        ]
    except UsageError as error:
        raise ProjectError.at_position(
            position, "`select` is not valid.", str(error), code=DiagnosticCode.INVALID_VALUE
        ) from None
    if not selected:
        raise ProjectError.at_position(
            position,
            "`select` matches no node.",
            "Use a selection that matches at least one node.",
            code=DiagnosticCode.UNKNOWN_REFERENCE,
        )
    return {graph.outputs[output].node.id for output in selected}


def _resolve_watched_sources(
    config: SensorConfig, position: Position, graph: Graph, load_context: LoadContext
) -> list[Node]:
    names = [
        name
        for name in map(normalize_ref, config.watch)
        if name not in load_context.invalid_node_ids
    ]
    try:
        sources = [graph.nodes.get(f"source.{name}") or graph.find_node(name) for name in names]
    except UsageError as error:
        raise ProjectError.at_position(
            position, "`watch` is not valid.", str(error), code=DiagnosticCode.UNKNOWN_REFERENCE
        ) from None
    for node in sources:
        if node.task.as_file_source or _is_file_template(node):
            continue
        if (task := node.task.as_database_source) is None:
            raise ProjectError.at_position(
                position,
                f"{node.id} is not a file or database source, so it cannot be watched.",
                "Watch a source, or put `automation: eager` on the nodes that read this one.",
                code=DiagnosticCode.INVALID_VALUE,
            )
        has_snapshots = task.type in ("iceberg", "sqlite")
        if not (task.watermark or has_snapshots):
            raise ProjectError.at_position(
                position,
                f"New rows in {node.id} cannot be detected, because it has no watermark column.",
                "Set `freshness: {time_column: NAME}` on the source, or use a schedule.",
                code=DiagnosticCode.MISSING_KEY,
            )
    return sources


def _is_file_template(node: Node) -> bool:
    task = node.task.as_template
    if task is None or node.partitions:
        return False
    types = {parameter.type for parameter in task.template.parameters.values()}
    return task.is_source and not types.isdisjoint(PATH_TYPES)
