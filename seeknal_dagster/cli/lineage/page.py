"""Renders lineage as one self-contained HTML file."""

import base64
import hashlib
import html
import json
from collections.abc import Sequence
from importlib.resources import files
from string import Template

from seeknal_dagster.analysis.lineage.chart import ChartColumn, ChartTable
from seeknal_dagster.common.secrets import mask_secrets

_SCRIPTS = ("layout.js", "state.js", "chart.js", "panel.js", "main.js")
"""Concatenated in this order into one script, so they share a scope."""


def render_page(
    title: str,
    description: str,
    tables: Sequence[ChartTable],
    focus: ChartTable | ChartColumn | None,
) -> str:
    """Return the HTML for `tables`, with `focus` initially selected and secrets masked.

    In the embedded data, tables and columns refer to each other by their indexes in two flat lists.
    """
    columns = [column for table in tables for column in table.columns.values()]
    indexes = {item: index for items in (tables, columns) for index, item in enumerate(items)}
    data = {
        "description": mask_secrets(description),
        "tables": [
            {
                "id": table.id,
                "label": mask_secrets(table.label),
                "kind": table.kind,
                "status": table.status,
                "note": mask_secrets(table.note),
                "description": mask_secrets(table.description),
                "position": table.position,
                "hasUnknownColumns": table.has_unknown_columns,
                "hasUntracedInputs": table.has_untraced_inputs,
                "parents": [indexes[parent] for parent in table.parents],
            }
            for table in tables
        ],
        "columns": [
            [
                indexes[column.table],
                *map(mask_secrets, (column.name, column.type, column.description)),
                column.is_copy,
                list(map(mask_secrets, column.annotations)),
                [indexes[parent] for parent in column.parents],
            ]
            for column in columns
        ],
        "focus": focus
        and ["tables" if isinstance(focus, ChartTable) else "columns", indexes[focus]],
    }
    script = "".join(map(_read_resource, _SCRIPTS))
    return Template(_read_resource("page.html")).substitute(
        title=html.escape(title),
        style=_read_resource("page.css"),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _read_resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
