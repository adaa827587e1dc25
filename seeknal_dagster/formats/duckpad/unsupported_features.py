"""Errors for the features of later Duckpad versions that are not supported."""

import re
from collections.abc import Sequence

from seeknal_dagster.common.errors import (
    DiagnosticCode,
    DiagnosticCollector,
    Position,
    ProjectError,
)
from seeknal_dagster.formats.duckpad.definitions import FlowDefinition
from seeknal_dagster.formats.files import ProjectFiles

# Matches the end of a string or object value. An empty list under a key requests no extension.
_NON_EMPTY_JSON = re.compile(r'"\s*[,\]}]|\}\s*[,\]}]')
_ALTERNATIVES = {
    "@message": "Write it as `-- @test name: warning`, with a query for the offending rows.",
    "variables": "Put the value in the node's `params`. `run --params` changes it for one run.",
    "flow partitions": "Use the template from a YAML transform that has `partitions:`.",
    "Python flow nodes": 'Write it as a @transform, and refer to it with a "ref" node.',
    "extensions": "No DuckDB extension is loaded. Remove the file, and the SQL that needs it.",
    'the connection ""': "Name a connection in profiles.yml, as in `own: {type: local, root: .}`.",
}


def create_unsupported_error(feature: str, position: Position) -> ProjectError:
    """Return the error for `feature`, which is a key of `_ALTERNATIVES`."""
    message = f"This uses {feature}, a feature of Duckpad after 0.2 that is not supported."
    return ProjectError.at_position(
        position, message, _ALTERNATIVES[feature], code=DiagnosticCode.UNSUPPORTED_FEATURE
    )


def report_unsupported_features(
    files: ProjectFiles, definitions: Sequence[FlowDefinition], diagnostics: DiagnosticCollector
) -> None:
    """Report the unsupported features in the keys and files of a flow.

    Templates and values are checked where they are read.
    """
    uses = []
    for definition in definitions:
        if definition.document.data.get("partitions"):
            uses.append(("flow partitions", definition.get_position("partitions")))
        for index, node in enumerate(definition.document.data["nodes"]):
            if node.get("partitions") or "'partition'" in repr(node.get("outputs")):
                uses.append(("flow partitions", definition.get_position("nodes", index)))
    extensions = files.root / "extensions.json"
    if files.is_file(extensions) and _NON_EMPTY_JSON.search(files.read_text(extensions)):
        uses.append(("extensions", Position(extensions.name)))
    for feature, position in uses:
        with diagnostics.collect_errors():
            raise create_unsupported_error(feature, position)
