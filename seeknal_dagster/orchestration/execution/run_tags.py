"""A run's options as tags, which schedules and sensors can set and re-executions keep.

Dagster indexes tag values, and PostgreSQL limits the size of an index row. A long value is
therefore stored in the run config, and its tag holds only a reference.
"""

import json
from collections.abc import Mapping
from typing import Any

import dagster as dg

from seeknal_dagster.common import secrets
from seeknal_dagster.engine.context.options import RunOptions, normalize_date
from seeknal_dagster.engine.planning.selection import PartitionSelection
from seeknal_dagster.formats.syntax.exact_numbers import format_json, parse_json
from seeknal_dagster.graph.partitions import Partition, Partitions
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.failures import create_failure
from seeknal_dagster.orchestration.naming import Naming

COMMAND_TAG = "seeknal/command"
SELECTION_TAG = "seeknal/partitions"
"""Set on a run whose steps get their partitions from the planner, and not from Dagster."""
LONG_TAGS_FIELD = "long_tags"
DATE_OPTIONS = ("date", "start_date", "end_date")

_PREFIX = "seeknal/"
_MAX_TAG_BYTES = 500
_CONFIG_REFERENCE = f"(see {LONG_TAGS_FIELD} in the run config)"
_JSON_TYPES: dict[str, type] = {
    "params": dict,
    "force": list,
    "retries": int,
    "scheduled_at": float,
}
_JSON_TYPES |= dict.fromkeys(("reuse", "full", "restate", "materialize"), bool)


def _get_tag_values(options: RunOptions) -> dict[str, Any]:
    """Map each tag's name to its value. Run histories store these names, so they cannot change."""
    return {
        "params": options.params,
        "force": options.force,
        "retries": options.retries,
        "reuse": options.reuse,
        "full": options.full,
        "restate": options.restate,
        "scheduled_at": options.scheduled_at,
        "materialize": options.materialize,
        "date": options.date,
        "start_date": options.start_date,
        "end_date": options.end_date,
        "run_id": options.run_id,
        "promote": options.promoted_env,
    }


def _build_options(values: Mapping[str, Any]) -> RunOptions:
    return RunOptions(
        params=values["params"],
        force=values["force"],
        retries=values["retries"],
        reuse=values["reuse"],
        full=values["full"],
        restate=values["restate"],
        scheduled_at=values["scheduled_at"],
        materialize=values["materialize"],
        date=values["date"],
        start_date=values["start_date"],
        end_date=values["end_date"],
        run_id=values["run_id"],
        promoted_env=values["promote"],
    )


_DEFAULTS = _get_tag_values(RunOptions())


def serialize_run_options(options: RunOptions) -> dict[str, str]:
    """Return a tag for each option that differs from its default, with secrets masked."""
    secrets.register_secret(options.params, "params")
    return {
        _PREFIX + name: format_json(secrets.mask_data(value) if name == "params" else value)
        if name in _JSON_TYPES
        else secrets.mask_secrets(value)
        for name, value in _get_tag_values(options).items()
        if value != _DEFAULTS[name]
    }


def parse_run_options(tags: Mapping[str, str]) -> RunOptions:
    """Parse the options in a run's `tags`. Raises dagster.Failure for an invalid value."""
    texts = {name: tags[_PREFIX + name] for name in _DEFAULTS if _PREFIX + name in tags}
    if texts.get("force") == _CONFIG_REFERENCE:
        # The list was removed from the run config. Computing every node includes those in it.
        texts |= {"force": "[]", "reuse": "false"}
    values = {name: _parse_option(name, text) for name, text in texts.items()}
    return _build_options(_DEFAULTS | values)


def is_from_command_line(run: dg.DagsterRun) -> bool:
    """Return whether `run` was started by the `run` command. Re-executions inherit its tag."""
    return COMMAND_TAG in run.tags and run.parent_run_id is None


def move_long_tags(
    naming: Naming, tags: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, Any]]:
    """Split `tags` into short tags and a run config that holds the long values."""
    long_tags = {
        key: text
        for key, text in tags.items()
        if key.startswith(_PREFIX) and len(text.encode()) > _MAX_TAG_BYTES
    }
    resources = {naming.engine_resource_key: {"config": {LONG_TAGS_FIELD: long_tags}}}
    run_config = {"resources": resources} if long_tags else {}
    return {**tags, **dict.fromkeys(long_tags, _CONFIG_REFERENCE)}, run_config


def read_tags(run: dg.DagsterRun) -> dict[str, str]:
    """Return the tags of `run`, with the values that `move_long_tags` moved restored."""
    tags = dict(run.tags)
    for config in get_resource_configs(run).values():
        for key, text in (config.get(LONG_TAGS_FIELD) or {}).items():
            if tags.get(key) == _CONFIG_REFERENCE:
                tags[key] = text
    return tags


def get_resource_configs(run: dg.DagsterRun) -> dict[str, Mapping[str, Any]]:
    """Return the config of each resource in the run config, by resource key."""
    resources: Any = run.run_config.get("resources") or {}
    configs = {key: (settings or {}).get("config") for key, settings in resources.items()}
    return {key: config for key, config in configs.items() if isinstance(config, Mapping)}


def _parse_option(name: str, text: str) -> Any:
    if text == _CONFIG_REFERENCE:
        raise create_failure(f"The run config has no {LONG_TAGS_FIELD} entry for {_PREFIX}{name}.")
    if name in DATE_OPTIONS:
        return parse_date_option(f"The tag {_PREFIX}{name}", text)
    if name not in _JSON_TYPES:
        return text
    try:
        value = parse_json(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, int if _JSON_TYPES[name] is bool else _JSON_TYPES[name]):
        example = json.dumps(_DEFAULTS[name])
        raise create_failure(f"The tag {_PREFIX}{name} takes JSON, such as {example}.")
    return tuple(map(str, value)) if isinstance(value, list) else value


def parse_date_option(subject: str, text: str) -> str:
    """Normalize the date `text`, or raise a dagster.Failure that names `subject`."""
    try:
        return normalize_date(text)
    except ValueError:
        raise create_failure(
            f"{subject} is '{text}'. Expected a date, such as 2026-01-31."
        ) from None


def get_tagged_partitions(scheme: Partitions, tags: Mapping[str, str]) -> list[Partition] | None:
    """Return the partitions of `scheme` that a run's `tags` select, or None if there are none."""
    key = tags.get(dagster_internals.PARTITION_NAME_TAG)
    first = tags.get(dagster_internals.ASSET_PARTITION_RANGE_START_TAG, key)
    last = tags.get(dagster_internals.ASSET_PARTITION_RANGE_END_TAG, key)
    partitions = scheme.list_partitions()
    indexes: dict[str | None, int] = {
        partition.key: index for index, partition in enumerate(partitions)
    }
    if first not in indexes or last not in indexes:
        return None
    return partitions[indexes[first] : indexes[last] + 1]


def serialize_selection(selection: PartitionSelection) -> dict[str, str]:
    """Return the tag from which a step, or its re-execution, reads `selection`."""
    fields = {
        "key": selection.key,
        "start": selection.start,
        "end": selection.end,
        "all": selection.includes_all,
        "latest": selection.is_latest,
    }
    return {SELECTION_TAG: json.dumps({name: value for name, value in fields.items() if value})}


def parse_selection(tags: Mapping[str, str]) -> PartitionSelection | None:
    """Return the selection in a run's `tags`, if any. Raises dagster.Failure if it is invalid."""
    if SELECTION_TAG not in tags:
        return None
    try:
        fields = json.loads(tags[SELECTION_TAG])
        texts = (fields.get(name) and str(fields[name]) for name in ("key", "start", "end"))
        key, start, end = texts
    except (ValueError, AttributeError):
        raise create_failure(
            f'The tag {SELECTION_TAG} takes JSON, such as {{"start": "2026-01-31"}}.'
        ) from None
    return PartitionSelection(key, start, end, bool(fields.get("all")), bool(fields.get("latest")))
