"""Opens Dagster's history for the services that change the store without a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from seeknal_dagster.common.garbage_collection import pause_gc
from seeknal_dagster.graph.project import Project

if TYPE_CHECKING:
    from seeknal_dagster.orchestration.assets.asset_history import AssetHistory


@contextmanager
def open_asset_history(project: Project) -> Iterator["AssetHistory"]:
    """Open the instance that `run` would record in. Importing Dagster takes about a second."""
    with pause_gc():
        from seeknal_dagster.orchestration.assets.asset_history import AssetHistory
        from seeknal_dagster.orchestration.instance.opening import open_instance
        from seeknal_dagster.orchestration.naming import Naming

    with open_instance(project) as instance:
        yield AssetHistory(instance, Naming(project))
