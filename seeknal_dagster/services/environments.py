"""Creates, lists and deletes environments."""

from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.engine.versions import forks
from seeknal_dagster.formats.loader import validate_env_name
from seeknal_dagster.graph.project import Project
from seeknal_dagster.storage.environments import Environment
from seeknal_dagster.storage.warehouse import Warehouse

__all__ = ["Environment", "create_environment", "delete_environment", "list_environments"]


def list_environments(project: Project) -> list[Environment]:
    """Return the default environment, and then the others by name."""
    with Warehouse(project) as warehouse:
        return warehouse.stores.environments.list_environments()


def create_environment(parent: Project, name: str) -> int:
    """Fork the environment of `parent` as `name`. Return the number of results that it inherits.

    Raises:
        UsageError: If `name` is invalid or exists, or the parent environment does not exist.
    """
    validate_env_name(name)
    with Warehouse(parent) as warehouse:
        return forks.fork_environment(warehouse, name)


def delete_environment(project: Project, name: str) -> None:
    """Delete the tables, run history and target directory of the environment `name`.

    Raises:
        UsageError: If `name` is the default environment, does not exist or has an active run.
    """
    validate_env_name(name)
    with Warehouse(project) as warehouse:
        forks.delete_environment(warehouse, name)


def require_other_environment(warehouse: Warehouse, name: str, option: str) -> None:
    """Raise UsageError unless `name` exists and is not the warehouse's, which `option` sets."""
    validate_env_name(name)
    if name == warehouse.project.env:
        raise UsageError(f"Both environments are '{name}'. Name another one with {option}.")
    forks.require_environment(warehouse, name)
    warehouse.stores.environments.require_complete(name)
