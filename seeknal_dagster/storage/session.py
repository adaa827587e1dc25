"""Open and restrict DuckDB sessions, within a run's resource limits."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from seeknal_dagster.common.cgroups import get_cpu_limit, get_memory_limit
from seeknal_dagster.graph.project import Settings
from seeknal_dagster.sql.text import format_literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@dataclass(frozen=True)
class ResourceLimits:
    """The threads, memory and concurrency of one run."""

    threads: int
    memory_bytes: int
    max_concurrent_steps: int
    """By default two per core, since steps also wait on files and workers."""
    query_weight: int = 1
    """How many steps a query counts as. It never waits, so more than one per core is slower."""

    @classmethod
    def from_settings(cls, settings: Settings) -> "ResourceLimits":
        """Return the configured limits, with defaults from the machine or its container."""
        # The rest of the machine's memory is for Python nodes.
        memory = settings.memory_limit or _get_available_memory() * 3 // 5
        if settings.threads:
            return cls(settings.threads, memory, settings.threads)
        cores = _get_available_cores()
        return cls(cores, memory, 2 * cores, query_weight=2)

    def divide_memory(self, share_count: int) -> "ResourceLimits":
        """Return the limits of one of `share_count` equal shares of the memory."""
        return replace(self, memory_bytes=self.memory_bytes // share_count)


def open_session(
    limits: ResourceLimits,
    spill_directory: Path,
    search_path: Path | None = None,
    read_only_path: Path | None = None,
) -> "DuckDBPyConnection":
    """Open an instance in UTC: in memory, or else the database file `read_only_path`.

    Use its `cursor()` to share it between threads.
    """
    import duckdb

    session = duckdb.connect(
        read_only_path or ":memory:",
        read_only=read_only_path is not None,
        config={
            "threads": limits.threads,
            "memory_limit": f"{limits.memory_bytes}B",
            "temp_directory": str(spill_directory),
            "autoinstall_known_extensions": False,
            "allow_persistent_secrets": False,
            # Otherwise a misspelt table name could resolve to a local Python variable.
            "python_enable_replacements": False,
            # Stored files are read once or twice, and the system caches them already.
            "enable_external_file_cache": False,
        },
    )
    session.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    if search_path:
        session.execute(f"SET GLOBAL file_search_path = {format_literal(str(search_path))}")
    return session


def lock_session(
    session: "DuckDBPyConnection", paths: Sequence[Path] = (), directories: Sequence[Path] = ()
) -> None:
    """Permanently restrict the whole instance to reading and writing `paths` and `directories`."""
    prefixes = [f"{directory}{os.sep}" for directory in directories]
    session.execute(
        f"SET allowed_paths = {format_literal([str(path) for path in paths])};"
        f"SET allowed_directories = {format_literal(prefixes)};"
        "SET autoload_known_extensions = false;"
        "SET enable_external_access = false;"
        "SET lock_configuration = true"
    )


def is_duckdb_error(error: BaseException, class_name: str = "Error") -> bool:
    """Return whether `error` is a `duckdb.<class_name>`, without importing DuckDB."""
    duckdb = sys.modules.get("duckdb")
    return duckdb is not None and isinstance(error, getattr(duckdb, class_name))


def _get_available_memory() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(physical, get_memory_limit() or physical)


def _get_available_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min(cores, get_cpu_limit() or cores)
