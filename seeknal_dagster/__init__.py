"""Run a directory of YAML, decorated Python and SQL templates as Dagster assets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seeknal_dagster.common.errors import ProjectError, SeeknalDagsterError
    from seeknal_dagster.orchestration.assets.io_managers import (
        DuckDBStoreIOManager,
        ParquetIOManager,
    )
    from seeknal_dagster.orchestration.component import SeeknalProjectComponent
    from seeknal_dagster.orchestration.definitions import load_definitions
    from seeknal_dagster.orchestration.execution.executor import seeknal_executor
    from seeknal_dagster.services.connect import connect

__all__ = [
    "DuckDBStoreIOManager",
    "ParquetIOManager",
    "ProjectError",
    "SeeknalDagsterError",
    "SeeknalProjectComponent",
    "connect",
    "load_definitions",
    "seeknal_executor",
]

# Imported on first use, because most commands finish sooner than Dagster imports.
_EXPORT_MODULES = {
    "DuckDBStoreIOManager": "orchestration.assets.io_managers",
    "ParquetIOManager": "orchestration.assets.io_managers",
    "ProjectError": "common.errors",
    "SeeknalDagsterError": "common.errors",
    "SeeknalProjectComponent": "orchestration.component",
    "connect": "services.connect",
    "load_definitions": "orchestration.definitions",
    "seeknal_executor": "orchestration.execution.executor",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)
