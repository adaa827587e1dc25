"""With `--env`, redirect a destination shared with `default` or an ancestor to `target/`."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from seeknal_dagster.common.errors import DiagnosticCollector, NodeError
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.exports.destinations.addresses import Address, is_same_address
from seeknal_dagster.formats.files import DiskFiles
from seeknal_dagster.formats.settings import read_profile
from seeknal_dagster.graph.environments import get_default_environment, get_environment_locations
from seeknal_dagster.graph.names import sanitize_name
from seeknal_dagster.graph.project import DEFAULT_ENV, Project

_REDIRECT_DIRECTORY = "held"


def get_redirect_path(
    request: NodeRequest, get_address: Callable[[Project], Address], file_name: str
) -> Path | None:
    """Return the local path that replaces a destination, or None if it is not redirected.

    Args:
        request: The node and partition that deliver.
        get_address: Returns the destination's address in the environment of a project.
        file_name: The last segment of the returned path.
    """
    project, partition = request.project, request.partition
    if project.env == DEFAULT_ENV:
        return None
    address = get_address(project)
    others = [get_default_environment(project), *_list_ancestor_environments(request)]
    if not any(_has_address(other, get_address, address) for other in others):
        return None
    node_directory = get_redirect_root(project) / sanitize_name(request.node.id, "-.")
    partition_name = quote(partition.key, safe="").replace(".", "%2E") if partition else ""
    return node_directory / partition_name / file_name


def _has_address(
    project: Project, get_address: Callable[[Project], Address], address: Address
) -> bool:
    try:
        other_address = get_address(project)
    except NodeError:  # that environment does not define the connection
        return False
    return is_same_address(address, other_address, if_unresolved=True)


def _list_ancestor_environments(request: NodeRequest) -> list[Project]:
    """Return the named environments that this one was forked from, with their own profiles."""
    project, entry = request.project, request.warehouse.environment
    files, diagnostics = DiskFiles(project.root), DiagnosticCollector()
    return [
        get_environment_locations(
            project, env, read_profile(files, env, None, project.environ, diagnostics)
        )
        for env in (entry.ancestors if entry else ())
        if env != DEFAULT_ENV
    ]


def get_redirect_root(project: Project) -> Path:
    """Return the directory that contains all redirected deliveries of the environment."""
    return project.target_directory / _REDIRECT_DIRECTORY


def report_redirect(execution: ExecutionContext, result: RunnerResult, path: Path) -> None:
    """Record `path` as the destination in `result`, and log a warning."""
    project = execution.request.project
    result.metadata["destination"] = str(path)
    execution.log.log_warning(
        f"The destination is shared with runs outside the environment {project.env}, or may be, so "
        f"the export is redirected to {path.relative_to(project.root)}. To deliver it, give its "
        f"`connection` another address in profiles-{project.env}.yml. If its host is already "
        "another server, add `isolated: true` to the connection."
    )
