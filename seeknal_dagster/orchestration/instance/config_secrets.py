"""Keeps a run config's secrets out of the history, in a file that is deleted after the run."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import dagster as dg

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.permissions import create_private_directory
from seeknal_dagster.graph.names import sanitize_name
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.naming import RESOURCE_PREFIX


def mask_run_config(instance: dg.DagsterInstance, run: dg.DagsterRun) -> Mapping[str, object]:
    """Return the config to store for `run`. That of hand-written ops and resources is unchanged."""
    config: Any = run.run_config
    if config and (backfill_id := run.tags.get(dagster_internals.BACKFILL_ID_TAG)):
        config = _unmask_value(config, _read_original(instance, backfill_id))
    if not run.job_snapshot_id or _mask_value(config, "") == config:
        return dict(config)
    ops = instance.get_job_snapshot(run.job_snapshot_id).node_defs_snapshot.op_def_snaps
    step_keys = {op.name for op in ops if _filter_own_resources(op.required_resource_keys)}
    resources = _filter_own_resources(config.get("resources") or {})
    masked = dict(config)
    for section, names in (("ops", step_keys), ("resources", resources)):
        if config.get(section):
            masked[section] = {
                name: _mask_value(settings, "") if name in names else settings
                for name, settings in config[section].items()
            }
    if masked != config:
        _write_original(instance, run.run_id, config)
    return masked


def mask_backfill_config(instance: dg.DagsterInstance, backfill_id: str, config: object) -> Any:
    """Return the config to store for a backfill. `mask_run_config` restores it for each run."""
    masked = _mask_value(config, "")
    if masked != config:
        _write_original(instance, backfill_id, config)
    return masked


def restore_secrets(
    instance: dg.DagsterInstance, run_id: str, keys: tuple[str, ...], values: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `values`, the params at the path `keys` in the run's config, unmasked.

    Raises:
        NodeError: If a value is masked and its original is not stored, as in a re-execution.
    """
    restored = dict(values)
    for name in (name for name, value in values.items() if secrets.MASK in repr(value)):
        try:
            original = _read_original(instance, run_id)
            for key in (*keys, name):
                original = original[key]
        except KeyError:
            raise NodeError(describe_missing_secret(name)) from None
        restored[name] = original
    return restored


def describe_missing_secret(name: str) -> str:
    """Return the error message for the param `name`, whose masked value cannot be restored."""
    return (
        f"The param '{name}' held a secret, which the run history does not store. Set it again "
        "in the launchpad, or put the secret in .env and write {{ env:NAME }}."
    )


def delete_secrets(instance: dg.DagsterInstance, owner_id: str) -> None:
    """Delete the unmasked config of the run or backfill `owner_id`, if there is one."""
    _get_path(instance, owner_id).unlink(missing_ok=True)


def _get_path(instance: dg.DagsterInstance, owner_id: str) -> Path:
    return Path(instance.root_directory) / "run_secrets" / sanitize_name(owner_id)


def _write_original(instance: dg.DagsterInstance, owner_id: str, config: object) -> None:
    path = _get_path(instance, owner_id)
    create_private_directory(path.parent)
    path.write_text(json.dumps(config), encoding="utf-8")


def _read_original(instance: dg.DagsterInstance, owner_id: str) -> Any:
    try:
        return json.loads(_get_path(instance, owner_id).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def _unmask_value(value: object, original: object) -> object:
    if isinstance(value, Mapping) and isinstance(original, Mapping):
        return {key: _unmask_value(item, original.get(key, item)) for key, item in value.items()}
    return original if secrets.MASK in repr(value) else value


def _filter_own_resources(keys: Collection[str]) -> list[str]:
    return [key for key in keys if key.startswith(RESOURCE_PREFIX)]


def _mask_value(value: object, name: str) -> object:
    if isinstance(value, Mapping):
        is_secret = secrets.is_secret_name(name)
        return {k: _mask_value(item, name if is_secret else str(k)) for k, item in value.items()}
    if isinstance(value, list):
        return [_mask_value(item, name) for item in value]
    # A mask would not be valid in the number field of an ambiguous name.
    is_maskable = isinstance(value, str) or secrets.is_secret_name(name)
    if is_maskable and any(secrets.find_secrets(value, name)):
        return secrets.MASK
    return secrets.mask_secrets(value) if isinstance(value, str) else value
