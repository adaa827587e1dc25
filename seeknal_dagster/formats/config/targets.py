"""The export targets of a node: `materialization`, `materializations` and `@materialize`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import (
    Diagnostic,
    DiagnosticCode,
    DiagnosticCollector,
    ProjectError,
)
from seeknal_dagster.formats.config.target_config import (
    TARGET_MODES,
    TargetConfig,
    find_target_errors,
    reject_misspelled_mode_key,
)
from seeknal_dagster.formats.config.validation import read_config
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document, KeyPath, get_ignoring_case
from seeknal_dagster.formats.syntax.yaml_parser import read_yaml_mapping
from seeknal_dagster.graph.nodes import Target

_CONNECTION_KEYS = (
    *("connection", "catalog_uri", "warehouse", "host", "port", "database", "user", "password"),
    "sslmode",
)
_PROFILE_DEFAULT_KEYS = (
    *("unique_keys", "partition_by", "create_table", "max_batch_bytes"),
    *("when_matched_update_if", "compare_columns", "when_not_matched"),
)


def read_targets(document: Document, load_context: LoadContext) -> tuple[Target, ...]:
    """Return the node's enabled targets. An invalid target is reported and omitted.

    Raises:
        ProjectError: If a YAML node has both `materialization` and `materializations`.
    """
    targets = []
    for target_document, path in _list_target_entries(document, load_context):
        with load_context.diagnostics.collect_errors():
            if target := _read_target(target_document, path, document, load_context):
                targets.append(target)
    return tuple(targets)


def _list_target_entries(
    document: Document, load_context: LoadContext
) -> Iterator[tuple[Document, KeyPath]]:
    single, multiple = document.get_value("materialization"), document.get_value("materializations")
    is_decorator = document.file.endswith(".py")
    is_feature_group = str(document.get_value("kind")).lower() == "feature_group"
    if is_decorator and isinstance(single, dict):
        single = _merge_with_yaml_file(single, document, load_context)
        document = replace(document, data=document.data | {"materialization": single})
    if is_feature_group and not isinstance(single, list) and not get_ignoring_case(single, "table"):
        single = None
    if single and multiple and not is_decorator:
        message = "Both `materialization` and `materializations` are set."
        hint = "List every target under `materializations`."
        raise ProjectError.at_position(
            document.get_position("materialization"),
            message,
            hint,
            code=DiagnosticCode.CONFLICTING_SETTINGS,
        )
    for key, value in (("materialization", single), ("materializations", multiple)):
        if isinstance(value, list | tuple):
            yield from ((document, (key, index)) for index in range(len(value)))
        elif value:
            yield document, (key,)


def _merge_with_yaml_file(
    arguments: dict[str, Any], document: Document, load_context: LoadContext
) -> dict[str, Any]:
    """Merge a decorator's `materialization=` over that of the YAML file with the node's name.

    The result is disabled by default.
    """
    kind, name = document.data["kind"], document.data["name"]
    files = load_context.files
    path = files.find_yaml_file(files.root / "seeknal" / f"{kind}s" / f"{name}.yml")
    base = read_yaml_mapping(path, files).get_value("materialization") if path else None
    merged = {**(base if isinstance(base, dict) else {})}
    merged |= {key: value for key, value in arguments.items() if value is not None}
    if "enabled" in merged:
        return merged
    if merged.get("table"):
        message = "This materialization is disabled, so nothing is written to it."
        hint = "Add enabled=True, or use @materialize(table=...)."
        load_context.diagnostics.add_warning(
            document.get_position("materialization"),
            message,
            hint,
            code=DiagnosticCode.IGNORED_SETTING,
        )
    return merged | {"enabled": False}


def _read_target(
    target_document: Document, path: KeyPath, node_document: Document, load_context: LoadContext
) -> Target | None:
    config = read_config(TargetConfig, target_document, load_context.diagnostics, *path)
    secrets.register_secret(config.password, "password")
    if not config.enabled:
        return None
    reject_misspelled_mode_key(target_document, *path)
    target_type = "iceberg" if config.type == "iceberg" else "postgresql"
    connection = {key: value for key in _CONNECTION_KEYS if (value := getattr(config, key))}
    profile = load_context.profile
    if target_type == "iceberg":
        profile_defaults = {
            key: value
            for key, value in profile.materialization.items()
            if key in _PROFILE_DEFAULT_KEYS
        }
        profile_defaults["mode"] = profile.materialization.get("default_mode")
        merged = profile_defaults | config.model_dump(include=config.model_fields_set)
        config = read_config(
            TargetConfig,
            Document(target_document.file, merged, {(): target_document.get_range(*path)}),
            DiagnosticCollector(),
        )
        if not config.connection:
            connection = _get_default_catalog(load_context) | connection
    elif not connection:
        defaults = profile.source_defaults
        connection = dict(defaults.get("postgresql") or defaults.get("postgres") or {})
    config.mode = config.mode or next(iter(TARGET_MODES[target_type]))
    if errors := [
        Diagnostic(target_document.get_position(*path, key), message, hint, code=code)
        for key, code, message, hint in find_target_errors(
            config, target_type, bool(connection), node_document
        )
    ]:
        raise ProjectError(errors)
    settings = config.model_dump(include=TargetConfig.model_fields.keys() - set(_CONNECTION_KEYS))
    return Target(
        type=target_type,
        settings=settings | {"connection": connection},
        position=target_document.get_position(*path),
    )


def _get_default_catalog(load_context: LoadContext) -> dict[str, Any]:
    catalog = load_context.profile.materialization.get("catalog")
    names = {"uri": "catalog_uri", "warehouse": "warehouse", "bearer_token": "token"}
    catalog_settings = {
        name: value for key, name in names.items() if (value := get_ignoring_case(catalog, key))
    }
    return {**load_context.profile.source_defaults.get("iceberg", {}), **catalog_settings}
