"""Describes a node's outputs and checks to Dagster."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import dagster as dg

from seeknal_dagster.common import secrets
from seeknal_dagster.engine.planning.fingerprint import get_code_version
from seeknal_dagster.graph.names import sanitize_name
from seeknal_dagster.graph.nodes import Check, Input, Node, Output
from seeknal_dagster.graph.partitions import Partitions
from seeknal_dagster.orchestration.naming import Naming

OUTPUT_ID_KEY = "seeknal/id"
_EMAIL_PATTERN = re.compile(r"[\w.%+-]+@[A-Za-z0-9.-]+\.[A-Za-z]{2,7}", re.ASCII)
_MAX_TAG_LENGTH = 63


def build_asset_specs(node: Node, naming: Naming) -> list[dg.AssetSpec]:
    """Return a spec for each of the node's outputs, in order."""
    project = naming.project
    store = node.store or project.settings.store
    version = get_code_version(node, project)
    automation: dict[str, Any] = {}
    if node.automation or node.freshness:
        from seeknal_dagster.orchestration.assets.conditions import build_automation_arguments

        automation = build_automation_arguments(node, naming)
    return [
        dg.AssetSpec(
            naming.get_asset_key(output),
            deps=[
                *_build_dependencies(output, naming),
                *(naming.get_asset_key(node.get_output(port)) for port in output.port.reads_ports),
            ],
            description=_build_description(output),
            metadata=_build_metadata(output, naming)
            | {"dagster/io_manager_key": naming.get_io_manager_key(store)},
            skippable=True,
            group_name=sanitize_name(node.group or project.settings.name),
            code_version=version,
            owners=[_convert_owner(node.owner)] if node.owner else None,
            tags=dict(map(convert_tag, node.tags)),
            kinds={*node.task.asset_kinds, *([store] if output.port.has_table else [node.kind])},
            partitions_def=build_partitions_definition(node.partitions)
            if node.partitions
            else None,
            **automation,
        )
        for output in node.outputs
    ]


def get_check_name(check: Check | str) -> str:
    """Return the name of `check`, restricted to the characters that Dagster allows."""
    return sanitize_name(check if isinstance(check, str) else check.name)


def build_check_specs(node: Node, naming: Naming) -> list[dg.AssetCheckSpec]:
    """Return a spec for each of the node's checks."""
    return [
        dg.AssetCheckSpec(
            get_check_name(check),
            asset=naming.get_asset_key(node.get_output(check.port)),
            description=check.description,
            blocking=check.blocking,
            metadata={"defined_at": str(check.position)},
        )
        for check in node.checks
    ]


def convert_tag(tag: str) -> tuple[str, str]:
    """Return a Dagster tag. `pii:high` has the key `pii.high`, which differs from `pii:low`'s."""
    return sanitize_name(tag.replace(":", "."), ".-", _MAX_TAG_LENGTH), ""


def build_table_schema(types: Mapping[str, str], descriptions: Mapping[str, str]) -> dg.TableSchema:
    """Return a schema from each column's type and description. Column names are masked."""
    return dg.TableSchema(
        [
            dg.TableColumn(secrets.mask_secrets(name), data_type, descriptions.get(name))
            for name, data_type in types.items()
        ]
    )


@cache
def build_partitions_definition(scheme: Partitions) -> dg.PartitionsDefinition[str]:
    """Return the Dagster definition that has the same partition keys as `scheme`."""
    if scheme.start is None:
        return dg.StaticPartitionsDefinition(scheme.values)
    key_format = "%Y-%m-%d-%H:%M" if scheme.type == "hourly" else "%Y-%m-%d"
    cron_schedules = {
        "hourly": "0 * * * *",
        "daily": "0 0 * * *",
        "weekly": f"0 0 * * {scheme.start.isoweekday() % 7}",
        "monthly": "0 0 1 * *",
    }
    return dg.TimeWindowPartitionsDefinition(
        start=scheme.get_first_start().strftime(key_format),
        end=scheme.end and scheme.end.strftime(key_format),
        fmt=key_format,
        timezone=scheme.timezone,
        cron_schedule=cron_schedules[scheme.type],
        end_offset=scheme.end_offset,
    )


def _build_dependencies(output: Output, naming: Naming) -> Iterator[dg.AssetKey | dg.AssetDep]:
    """An asset that is read through several windows gets a mapping that spans them."""
    node, outputs = output.node, naming.project.graph.outputs
    edges_by_key: dict[dg.AssetKey, list[Input]] = {}
    for edge in node.edges:
        # Dagster allows an asset to depend only on its own earlier partitions.
        if edge not in node.self_inputs or (edge.window and edge.ref == output.id):
            edges_by_key.setdefault(naming.get_input_key(edge), []).append(edge)
    for key, edges in edges_by_key.items():
        upstream = None if edges[0].is_asset else outputs[edges[0].ref].node.partitions
        if not (upstream and upstream.start and any(edge.window for edge in edges)):
            yield key
            continue
        offsets = [offset for edge in edges for offset in edge.window or (0, 0)]
        mapping = dg.TimeWindowPartitionMapping(
            min(offsets), max(offsets), allow_nonexistent_upstream_partitions=True
        )
        yield dg.AssetDep(key, partition_mapping=mapping)


def _convert_owner(owner: str) -> str:
    return (
        owner
        if _EMAIL_PATTERN.fullmatch(owner)
        else f"team:{sanitize_name(owner.removeprefix('team:'))}"
    )


def _build_description(output: Output) -> str | None:
    node = output.node
    parts = dict.fromkeys(filter(None, [node.label, output.port.description, node.description]))
    return "\n\n".join(parts) or None


def _build_metadata(output: Output, naming: Naming) -> dict[str, Any]:
    node, port = output.node, output.port
    source = dg.LocalFileCodeReference(
        file_path=str(naming.project.root / node.position.file), line_number=node.position.line
    )
    metadata: dict[str, Any] = {
        OUTPUT_ID_KEY: output.id,
        "dagster/code_references": dg.CodeReferencesMetadataValue(code_references=[source]),
    }
    # The original text, since Dagster restricts the characters in its own fields.
    declared = {"label": node.label, "owner": node.owner, "group": node.group}
    metadata |= {
        key: text for key, text in {**declared, "tags": ", ".join(node.tags)}.items() if text
    }
    if port.has_table:
        metadata["dagster/table_name"] = output.table_name
    declared_types = node.contract if node.contract and port is node.ports[0] else port.column_types
    if declared_types or port.column_descriptions:
        types = declared_types or dict.fromkeys(port.column_descriptions, "unknown")
        metadata["dagster/column_schema"] = build_table_schema(types, port.column_descriptions)
    return metadata
