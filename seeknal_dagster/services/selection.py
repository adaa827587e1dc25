"""Resolves the options that select nodes, for every command that has them."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.project import Project

# Changes to these leave the rows as they are, but a run has to evaluate or deliver them.
_EXECUTED_ASPECTS = ("checks", "targets", "store")


def select_node_ids(project: Project, selections: Iterable[str]) -> set[str]:
    """Return the nodes with an output that any of `selections`, in Dagster's syntax, matches.

    Raises:
        UsageError: A selection is malformed, or names an unknown node or attribute value.
    """
    from seeknal_dagster.graph.asset_selection import select_outputs

    graph, settings = project.graph, project.settings
    return {
        graph.outputs[output_id].node.id
        for text in selections
        for output_id in select_outputs(text, graph, settings.name, settings.store)
    }


def find_changed_node_ids(project: Project, revision: str) -> set[str]:
    """Return the nodes whose definitions or tracked source files differ from `revision`.

    Their descendants are included.

    Raises:
        UsageError: The project is not in a git repository, or `revision` is not a commit.
    """
    from seeknal_dagster.editing import git
    from seeknal_dagster.services.diff import diff_project

    graph, diff = project.graph, diff_project(project.root, revision)
    changed_ids = {
        change.id
        for change in diff.nodes
        if change.affects_rows or any(d.aspect in _EXECUTED_ASPECTS for d in change.differences)
    }
    paths = git.list_changed_files(project.root, diff.commit)
    changed_ids |= {node.id for node in graph if _reads_any_file(node, paths)}
    changed_ids = (changed_ids | set(diff.downstream_ids)) & graph.nodes.keys()
    return changed_ids | graph.get_descendants(changed_ids)


def select_nodes(
    project: Project, names: Sequence[str], selections: Sequence[str], changed: str | None = None
) -> list[Node]:
    """Return the nodes in `names` or `selections`, or all if both are empty, parents first.

    With `changed`, return only those that `find_changed_node_ids` gives for that revision.
    """
    graph = project.graph
    node_ids = {node.id for name in names for node in graph.find_nodes(name)}
    node_ids |= select_node_ids(project, selections) if names or selections else set(graph.nodes)
    if changed is not None:
        node_ids &= find_changed_node_ids(project, changed)
    return [node for node in graph if node.id in node_ids]


def _reads_any_file(node: Node, paths: Sequence[str]) -> bool:
    if (task := node.task.as_file_source) is None:
        return False
    pattern = str(PurePosixPath(re.sub(r"\{\{.*?\}\}|\*\*/", "*", task.table)))
    return any(
        path == pattern or fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*")
        for path in paths
    )
