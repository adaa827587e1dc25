"""Detects a run whose steps are on machines with separate local stores."""

import uuid

import dagster as dg

from seeknal_dagster.orchestration import dagster_internals
from seeknal_dagster.orchestration.failures import create_failure
from seeknal_dagster.orchestration.naming import Naming
from seeknal_dagster.storage.volumes import LocalVolume

_STORE_ID_FILE = "identity"


def require_shared_store(naming: Naming, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """Fail unless all steps of `run` share a store. They would otherwise read outdated tables."""
    project, settings = naming.project, naming.project.settings
    stores = {node.store or settings.store for node in project.graph}
    is_one_machine = isinstance(instance.run_storage, dagster_internals.SqliteRunStorage)
    if is_one_machine or instance.is_ephemeral or (settings.store_url and stores == {"parquet"}):
        return
    volume = LocalVolume(project.state_directory)
    volume.create_file(_STORE_ID_FILE, uuid.uuid4().hex.encode(), durable=False)
    store_id = volume.read_bytes(_STORE_ID_FILE).decode()[:12]
    # Each step logs its id before it reads the others, so one of any two detects a mismatch.
    key = f"{naming.engine_resource_key}/store_id"
    instance.report_engine_event(
        f"The tables of {naming.engine_resource_key} are in the local store {store_id}",
        run,
        dagster_internals.EngineEventData({key: store_id}),
    )
    entries = instance.all_logs(run.run_id, dg.DagsterEventType.ENGINE_EVENT)
    recorded = (entry.get_dagster_event().engine_event_data.metadata for entry in entries)
    if any(key in metadata and metadata[key].value != store_id for metadata in recorded):
        raise create_failure(
            f"This run's steps are on machines that each keep their own tables of {settings.name}. "
            "Set `store_url` and use no `store: duckdb`, or let them share the project directory.",
            allow_retries=False,
        )
