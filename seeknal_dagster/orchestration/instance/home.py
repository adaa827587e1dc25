"""Locates a project's Dagster instance, and reads its wiped assets, without importing Dagster."""

import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from seeknal_dagster.formats.settings import get_default_env
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.project import DEFAULT_ENV, Project
from seeknal_dagster.storage.warehouse import Warehouse

_WIPED_ASSETS_QUERY = (
    "SELECT asset_key FROM asset_keys "
    "WHERE wipe_timestamp NOT NULL AND last_materialization IS NULL"
)


def get_configured_home(project: Project) -> str | None:
    """Return DAGSTER_HOME, unless --env names a fork, whose events would pass for its parent's."""
    home = project.environ.get("DAGSTER_HOME")
    if not home or project.env in (DEFAULT_ENV, get_default_env(project.settings, project.environ)):
        return home
    with Warehouse(project) as warehouse:
        return None if warehouse.environment and warehouse.environment.ancestors else home


def get_default_home(project: Project) -> Path:
    """Return the instance directory that is used unless `get_configured_home` has one."""
    return project.state_directory / "dagster" / project.env


def find_wiped_nodes(warehouse: Warehouse) -> list[Node]:
    """Return the stored nodes that were wiped in an instance with SQLite storage."""
    project, wiped_keys = warehouse.project, set()
    configured_home = get_configured_home(project)
    home = project.root / Path(configured_home or get_default_home(project)).expanduser()
    if (path := home / "history" / "runs" / "index.db").exists():
        with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as connection:
            rows = connection.execute(_WIPED_ASSETS_QUERY)
            wiped_keys = {tuple(json.loads(key)) for (key,) in rows}
    return [
        node
        for node in project.graph
        if node.outputs[0].asset_key in wiped_keys and warehouse.list_commits(node)
    ]
