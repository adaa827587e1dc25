"""Compact representations of lineage, for assertions."""

import dagster as dg

from seeknal_dagster.engine.lineage.observed import trace_observed_lineage
from seeknal_dagster.formats.loader import load_project

_SYMBOLS = {"unknown": "?", "outside the project": "!", "no input column": "-", "opaque": "opaque"}


def trace_project(project):
    """Return the lineage that the `lineage` command shows, by output id."""
    return trace_observed_lineage(load_project(project.root)).outputs


def format_origins(lineage, prefix=""):
    return {
        name: " ".join(
            [
                f"{origin.output.removeprefix(prefix)}.{origin.column}"
                for origin in trace.source_columns
            ]
            + [_SYMBOLS[annotation] for annotation in trace.annotations]
        )
        for name, trace in lineage.relation.columns
    }


def read_metadata(project):
    """Return the metadata of each output's latest materialization, by output id."""
    outputs = load_project(project.root).graph.outputs
    keys = {name: dg.AssetKey(output.asset_key) for name, output in outputs.items()}
    with project.open_instance() as instance:
        events = instance.get_latest_materialization_events(list(keys.values()))
    return {
        name: event.asset_materialization.metadata
        for name, key in keys.items()
        if (event := events.get(key))
    }
