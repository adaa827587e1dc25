"""Column lineage as metadata: under Dagster's key, and as a table that the open-source UI shows."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import dagster as dg

from seeknal_dagster.analysis.lineage.outputs import Lineage
from seeknal_dagster.analysis.lineage.relations import UNKNOWN, ColumnTrace
from seeknal_dagster.common import secrets
from seeknal_dagster.common.markdown import escape_markdown
from seeknal_dagster.engine.context.results import NodeResult
from seeknal_dagster.engine.lineage.tracing import trace_commit, trace_declared_lineage
from seeknal_dagster.graph.nodes import Input, Output
from seeknal_dagster.orchestration.naming import Naming

_COLUMN_LINEAGE_KEY = "dagster/column_lineage"
_LINEAGE_TABLE_KEY = "lineage"


def build_materialized_lineage(
    output: Output, result: NodeResult, naming: Naming
) -> dict[str, Any]:
    """Return the lineage metadata of a committed `output`. A tracing error becomes a note."""
    assert result.request and result.commit
    try:
        return _build_lineage_metadata(trace_commit(output, result.request, result.commit), naming)
    except Exception as error:  # the table is committed, so the step must not fail
        return {_LINEAGE_TABLE_KEY: secrets.mask_secrets(f"Unknown. {error}")}


def add_declared_lineage(
    specs: Mapping[str, dg.AssetSpec], naming: Naming
) -> dict[str, dg.AssetSpec]:
    """Add the lineage that the project's files imply to `specs`. The UI shows it before a run."""
    lineages = trace_declared_lineage(naming.project).outputs
    return {
        output: spec.merge_attributes(metadata=_build_lineage_metadata(lineages[output], naming))
        for output, spec in specs.items()
    }


def _build_lineage_metadata(lineage: Lineage, naming: Naming) -> dict[str, Any]:
    if lineage.status in ("source", "no table"):
        return {}
    if lineage.status == "opaque":
        return {_LINEAGE_TABLE_KEY: "Opaque: code computes these columns, so they are not traced."}
    if lineage.status == "unknown":
        return {_LINEAGE_TABLE_KEY: f"Unknown. {lineage.reason}"}
    columns = lineage.relation.columns
    refs = {origin.output for _, value in columns for origin in value.source_columns}
    keys = {ref: naming.get_input_key(Input(ref)) for ref in refs}
    links = {
        ref: f"[{escape_markdown(key.to_user_string())}](/assets/{'/'.join(map(quote, key.path))})"
        for ref, key in keys.items()
    }
    rows = [
        f"| {escape_markdown(name)} | {_format_origins(value, links)} |" for name, value in columns
    ]
    if lineage.relation.wildcards:
        rows.append("| *others* | *known after a run* |")
    # An empty list means no dependencies, so a column with unknown origins is omitted.
    dependencies = {
        secrets.mask_secrets(name): list(
            {
                dg.TableColumnDep(keys[ref], secrets.mask_secrets(column))
                for ref, column in value.source_columns
            }
        )
        for name, value in columns
        if value.source_columns or UNKNOWN not in value.origins
    }
    return {
        _COLUMN_LINEAGE_KEY: dg.TableColumnLineage(dependencies),
        _LINEAGE_TABLE_KEY: dg.MetadataValue.md(
            "\n".join(["| Column | Comes from |", "|---|---|", *rows])
        ),
    }


def _format_origins(value: ColumnTrace, links: Mapping[str, str]) -> str:
    columns_by_output: dict[str, list[str]] = {}
    for origin in value.source_columns:
        columns_by_output.setdefault(origin.output, []).append(escape_markdown(origin.column))
    linked_columns = [
        f"{links[ref]}: {', '.join(columns)}" for ref, columns in columns_by_output.items()
    ]
    return "; ".join([*linked_columns, *(f"*{remark}*" for remark in value.annotations)])
