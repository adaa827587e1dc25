"""Decide which nodes receive the params that are set for a whole run."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from seeknal_dagster.common.errors import find_closest_match
from seeknal_dagster.common.hashing import serialize_value
from seeknal_dagster.compiler.placeholders import DATE_FUNCTIONS, PARTITION_VALUES, PLACEHOLDER
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.graph.project import Project


def select_params(request: NodeRequest, names: Iterable[str]) -> dict[str, Any]:
    """Return the node's declared params, plus the run-time values of `names`.

    A run-time value reaches only the nodes that may read it, so the others stay cached.
    """
    runtime_values = {
        name: request.runtime_params[name] for name in names if name in request.runtime_params
    }
    # Like a placeholder's value, a value that the user set distinguishes appended batches.
    for name in runtime_values.keys() & {*request.options.params, *request.overrides}:
        request.scope.used_values[name] = runtime_values[name]
    return runtime_values | request.params


def uses_partition_values(request: NodeRequest) -> bool:
    """Return whether a placeholder rendered so far has another value in each partition."""
    if request.partition is None:
        return False
    date_names = ("date", "run_date", *DATE_FUNCTIONS) if request.partition.start else ()
    names = (*PARTITION_VALUES, *date_names)
    return any(re.split(r"\W", name.strip("{ "))[0] in names for name in request.scope.used_values)


def describe_unused_params(names: Collection[str], project: Project) -> list[str]:
    """Return a warning for each of `names` that no node declares or uses in a placeholder."""
    if not names:
        return []
    known = {name for node in project.graph for name in [*node.params, *(node.param_types or ())]}
    scripts = (task.script for node in project.graph if (task := node.task.as_python))
    known |= {name for script in scripts for name in script.keywords}
    texts = [
        *project.common.values(),
        *(serialize_value((node.task, node.params)) for node in project.graph),
    ]
    known |= {match["name"] or "" for text in texts for match in PLACEHOLDER.finditer(text)}
    warnings = []
    for name in (name for name in names if name not in known):
        hint = f" Did you mean '{match}'?" if (match := find_closest_match(name, known)) else ""
        warnings.append(f"no node declares the param '{name}'.{hint}")
    return warnings
