"""Opens the Dagster instance that stores a project's run history."""

import json
import re
import sqlite3
from pathlib import Path

import dagster as dg
import sqlalchemy
import yaml

from seeknal_dagster.common.atomic_files import write_atomically
from seeknal_dagster.common.errors import StorageError, UsageError
from seeknal_dagster.common.permissions import create_private_directory
from seeknal_dagster.engine.context.error_translation import describe_full_disk
from seeknal_dagster.engine.context.run_locks import find_dead_runs
from seeknal_dagster.graph.project import Project
from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.instance.home import get_configured_home, get_default_home

PROCESS_DIED_TAG = "seeknal/process_died"
"""Set on a run whose process was killed before it could record its own failure."""

_DEFAULT_SETTINGS = """\
# Written once by seeknal-dagster. Any Dagster instance setting can be added.
telemetry:
  enabled: false
nux:
  enabled: false
storage:
  custom:
    module: seeknal_dagster.orchestration.history
    class: SqliteHistory
    config:
      base_dir: kept up to date
run_coordinator:
  module: seeknal_dagster.orchestration.coordinator
  class: QueuedRunCoordinator
  config:
    dequeue_interval_seconds: 1
"""
_BASE_DIR_PATTERN = re.compile(r"(SqliteHistory\s+config:\s+base_dir: ).*")


def prepare_dagster_home(project: Project) -> Path:
    """Return `get_configured_home`, or else the project's instance directory, initialized."""
    if configured_home := get_configured_home(project):
        if not (home := project.root / Path(configured_home).expanduser()).is_dir():
            raise UsageError(
                f"DAGSTER_HOME is {home}, which is not a directory. Create it, or unset it."
            )
        return home
    create_private_directory(project.state_directory)
    home = get_default_home(project)
    path = home / "dagster.yaml"
    current_settings = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    # Dagster requires an absolute path, and a project may be moved or copied.
    settings = _BASE_DIR_PATTERN.sub(
        lambda match: match[1] + json.dumps(str(home)), current_settings or _DEFAULT_SETTINGS
    )
    if settings != current_settings:
        home.mkdir(parents=True, exist_ok=True)
        (project.state_directory / ".gitignore").write_text("*\n")
        write_atomically(path, settings)
    return home


def open_instance(project: Project) -> dg.DagsterInstance:
    """Open the project's instance, and check that its databases are readable.

    Raises:
        UsageError: If DAGSTER_HOME or dagster.yaml is invalid.
        StorageError: If the history cannot be opened.
    """
    home = prepare_dagster_home(project)
    try:
        instance = dg.DagsterInstance.from_config(str(home))
        instance.get_run_ids(limit=1)  # detects a damaged run database
        instance.event_log_storage.has_asset_key(dg.AssetKey("probe"))  # and event index
    except ModuleNotFoundError as error:
        if error.name != "psycopg":
            raise
        raise UsageError(
            f"{home / 'dagster.yaml'}: Dagster's PostgreSQL storage needs the psycopg2 driver. "
            "Start `postgres_url` with postgresql+psycopg2://, or set "
            "`scheme: postgresql+psycopg2` in `postgres_db`."
        ) from None
    except dg.DagsterInvalidConfigError as error:
        causes = " ".join(
            config_error.message.partition(" Expected: ")[0] for config_error in error.errors
        )
        raise UsageError(f"{home / 'dagster.yaml'}: {causes}") from None
    except (dagster_internals.CheckError, UnicodeError, yaml.reader.ReaderError) as error:
        raise UsageError(f"{home / 'dagster.yaml'} is not valid. {error}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{home / 'dagster.yaml'}:{line}: {error.problem}.") from None
    except (sqlalchemy.exc.DatabaseError, sqlite3.DatabaseError) as error:
        cause = str(getattr(error, "orig", error)).strip()
        raise StorageError(
            describe_full_disk(error)
            or f"Dagster cannot open its history ({cause}). Check that {home} is writable. To "
            "start a new history, rename the `history` directory there. It contains no tables."
        ) from None
    return instance


def fail_dead_runs(instance: dg.DagsterInstance, project: Project) -> None:
    """Mark runs whose process was killed as failed, which frees their queue and pool slots."""
    for marker in find_dead_runs(project):
        run = instance.get_run_by_id(marker.name)
        if run and not run.is_finished:
            instance.add_run_tags(run.run_id, {PROCESS_DIED_TAG: "true"})
            instance.report_run_failed(run, "The run's process died before it could finish.")
            if instance.event_log_storage.supports_global_concurrency_limits:
                instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)
        marker.unlink(missing_ok=True)
