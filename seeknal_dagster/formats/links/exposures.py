"""Reports exposures that would overwrite the same destination."""

import posixpath

from seeknal_dagster.common.errors import DiagnosticCode
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.graph.environments import LOCATION_SETTINGS
from seeknal_dagster.graph.nodes import Node

INCREMENTAL_MODES = ("append", "upsert")


def check_exposure_destinations(nodes: list[Node], load_context: LoadContext) -> list[Node]:
    """Report each exposure that replaces the same file or table as another.

    Return `nodes` unchanged.
    """
    writers: dict[tuple[str, ...], Node] = {}
    for node in nodes:
        params = node.params
        delivery = task.delivery if (task := node.task.as_exposure) else None
        if delivery == "file":
            destination, settings = posixpath.normpath(params["path"]), ["connection"]
        elif delivery == "database" and params.get("mode") not in INCREMENTAL_MODES:
            destination, settings = params["table"], ["connection", *LOCATION_SETTINGS]
        else:
            continue
        destination_key = (destination, *(str(params.get(key)) for key in settings))
        if (
            "{{" not in str(destination_key)
            and (other := writers.setdefault(destination_key, node)) is not node
        ):
            message = f"{node.id} and {other.id} would overwrite each other's {destination}."
            load_context.diagnostics.add_error(
                node.position,
                message,
                "Use a different destination for each exposure.",
                code=DiagnosticCode.CONFLICTING_DESTINATION,
            )
    return nodes
