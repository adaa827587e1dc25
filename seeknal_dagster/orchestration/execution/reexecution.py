"""Reads what a re-execution inherits from its ancestor runs."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import dagster as dg

from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.execution.launchpad import is_same_value


def get_retried_run_ids(instance: dg.DagsterInstance, run: dg.DagsterRun) -> tuple[str, ...]:
    """Return the ancestors that `run` resumes. A re-execution of all steps is a new attempt."""
    run_ids = []
    for parent in _iterate_ancestors(instance, run):
        if not any(tag in run.tags for tag in dagster_internals.RETRY_TAGS):
            break
        run_ids.append(parent.run_id)
        run = parent
    return tuple(run_ids)


def find_stale_defaults(
    instance: dg.DagsterInstance, run: dg.DagsterRun
) -> dict[str, dict[str, Any]]:
    """Return, by step key, the values that the launchpad prefilled for an ancestor of `run`.

    A re-execution inherits them in its run config, although the files may have new defaults.
    """
    stale_defaults: dict[str, dict[str, Any]] = {}
    inherited = _get_step_configs(run)
    for ancestor in _iterate_ancestors(instance, run) if inherited else ():
        configs, defaults = _get_step_configs(ancestor), _read_defaults(instance, ancestor)
        for step_key, config in inherited.items():
            ancestor_config, step_defaults = configs.get(step_key, {}), defaults.get(step_key, {})
            for name, value in list(config.items()):
                if name not in ancestor_config or not is_same_value(value, ancestor_config[name]):
                    del config[name]
                elif name in step_defaults and _is_prefilled(value, step_defaults[name]):
                    stale_defaults.setdefault(step_key, {})[name] = value
                else:  # the oldest run that has the value determines its origin
                    stale_defaults.get(step_key, {}).pop(name, None)
    return stale_defaults


def _iterate_ancestors(instance: dg.DagsterInstance, run: dg.DagsterRun) -> Iterator[dg.DagsterRun]:
    while run.parent_run_id and (parent := instance.get_run_by_id(run.parent_run_id)):
        yield parent
        run = parent


def _get_step_configs(run: dg.DagsterRun) -> dict[str, dict[str, Any]]:
    op_settings: Any = run.run_config.get("ops") or {}
    configs = {
        step_key: (settings or {}).get("config") for step_key, settings in op_settings.items()
    }
    return {
        step_key: dict(config) for step_key, config in configs.items() if isinstance(config, dict)
    }


def _read_defaults(instance: dg.DagsterInstance, run: dg.DagsterRun) -> dict[str, dict[str, Any]]:
    if not run.job_snapshot_id:
        return {}
    defaults = {}
    for op in instance.get_job_snapshot(run.job_snapshot_id).node_defs_snapshot.op_def_snaps:
        text = op.config_field_snap and op.config_field_snap.default_value_as_json_str
        if text and isinstance(values := json.loads(text), dict):
            defaults[op.name] = values
    return defaults


def _is_prefilled(value: object, default: object) -> bool:
    # JavaScript writes a large float as its shortest digits, padded with zeros.
    if isinstance(default, float) and type(value) is int:
        return value in (default, Decimal(repr(default)))
    return is_same_value(value, default)
