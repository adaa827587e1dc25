"""Declared sensors as Dagster sensors, which run the descendants of changed, stable sources."""

import json
import time
import uuid
from dataclasses import dataclass, field

import dagster as dg

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.planning.planner import plan_run
from seeknal_dagster.engine.planning.triggers import get_source_state
from seeknal_dagster.graph.automation import Sensor
from seeknal_dagster.orchestration.automation.run_requests import (
    CAUSE_TAG,
    INTERRUPTED_TAG,
    TRIGGER_TAG,
    UNFINISHED_STATUSES,
    build_run_request,
    describe_idle_plan,
    get_asset_keys,
)
from seeknal_dagster.orchestration.failures import convert_errors_to_failures
from seeknal_dagster.orchestration.naming import Naming
from seeknal_dagster.storage.warehouse import Warehouse

_MAX_ATTEMPTS = 3
_WINDOWS_KEY = "windows"
"""Beside the source ids in a cursor, the key for the newest partitions of the watched nodes."""
_SourceStates = dict[str, str | None]


@dataclass
class _SensorCursor:
    handled_states: _SourceStates = field(default_factory=dict)
    """By source id, the last state that needs no further run."""
    requested_states: _SourceStates = field(default_factory=dict)
    """The states that count as handled once the requested runs finish."""
    cause_id: str = ""
    """The value of `CAUSE_TAG` on the requested runs."""
    attempt_count: int = 0
    file_states: _SourceStates = field(default_factory=dict)
    """The states of the file sources at the previous tick."""
    stable_since: float = 0

    @classmethod
    def from_json(cls, text: str | None) -> "_SensorCursor":
        """Parse a cursor that Dagster stored. A sensor that has not ticked yet has none."""
        stored = json.loads(text or "{}")
        return cls(
            handled_states=stored.get("handled", {}),
            requested_states=stored.get("requested", {}),
            cause_id=stored.get("cause", ""),
            attempt_count=stored.get("tries", 0),
            file_states=stored.get("files", {}),
            stable_since=stored.get("still_since", 0),
        )

    def to_json(self) -> str:
        """Serialize the cursor. Existing instances store these keys, so they must not change."""
        return json.dumps(
            {
                "handled": self.handled_states,
                "requested": self.requested_states,
                "cause": self.cause_id,
                "tries": self.attempt_count,
                "files": self.file_states,
                "still_since": self.stable_since,
            }
        )


def build_sensor(sensor: Sensor, naming: Naming) -> dg.SensorDefinition:
    """Return a sensor that polls the sources of `sensor`."""

    def evaluate_tick(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        cursor = _SensorCursor.from_json(context.cursor)
        try:
            with convert_errors_to_failures(), Warehouse(naming.project) as warehouse:
                tick = _SensorTick(sensor, naming, warehouse, context.instance, cursor)
                decision = tick.evaluate_sources()
        except FileNotFoundError:
            decision = "A watched file was deleted during this tick."
        requests, skip_reason = (None, decision) if isinstance(decision, str) else (decision, None)
        return dg.SensorResult(requests, skip_reason, cursor.to_json())

    node_ids = sensor.nodes | naming.project.graph.get_descendants(sensor.nodes)
    return dg.SensorDefinition(
        naming.get_definition_name(sensor.name),
        evaluation_fn=evaluate_tick,
        # Ancestors are included, since one that has never run is computed with its consumer.
        asset_selection=get_asset_keys(
            naming, node_ids | naming.project.graph.get_ancestors(node_ids)
        ),
        minimum_interval_seconds=sensor.interval_seconds,
        description=sensor.description or f"Watches {', '.join(sorted(sensor.nodes))}.",
        default_status=dg.DefaultSensorStatus["RUNNING" if sensor.is_enabled else "STOPPED"],
    )


class _SensorTick:
    def __init__(
        self,
        sensor: Sensor,
        naming: Naming,
        warehouse: Warehouse,
        instance: dg.DagsterInstance,
        cursor: _SensorCursor,
    ) -> None:
        self._sensor, self._naming, self._warehouse = sensor, naming, warehouse
        self._instance, self._cursor = instance, cursor
        self._name, self._graph = naming.get_definition_name(sensor.name), naming.project.graph

    def evaluate_sources(self) -> list[dg.RunRequest] | str:
        """Return the runs to start, or a skip reason, and update the cursor."""
        cursor, now = self._cursor, time.time()
        states, errors = self._read_source_states()
        file_states = {
            node_id: state for node_id, state in states.items() if not self._is_database(node_id)
        }
        is_changing = file_states != cursor.file_states
        if is_changing:
            cursor.file_states, cursor.stable_since = file_states, now
        if self._has_unfinished_runs({TRIGGER_TAG: self._name}):
            return "Waiting for this sensor's last run to end."
        self._resolve_previous_request()
        available = {node_id for node_id, state in states.items() if state}
        changed = {each for each in available if states[each] != cursor.handled_states.get(each)}
        # Rows may arrive before their window closes, and are then loaded without another change.
        states[_WINDOWS_KEY] = self._hash_newest_partitions()
        has_new_window = states[_WINDOWS_KEY] != cursor.handled_states.get(_WINDOWS_KEY)
        source_ids = available if has_new_window else changed
        if not source_ids:
            if errors:
                raise NodeError("\n".join(errors))
            cursor.handled_states = states
            if absent := sorted(self._sensor.nodes - available):
                return f"No file matches {', '.join(absent)}. Any stored table is kept."
            return "Nothing has changed."
        if is_changing or now - cursor.stable_since < self._sensor.settle_seconds:
            return "Waiting for the files to stop changing."
        is_busy = self._has_unfinished_runs({})
        # A database's fingerprint may not cover its rows, so a detected change forces it.
        forced_ids = filter(self._is_database, changed & cursor.handled_states.keys())
        options = RunOptions(reuse=True, force=tuple(sorted(forced_ids)))
        entries = plan_run(
            self._warehouse, source_ids | self._graph.get_descendants(source_ids), options
        )
        tags = {TRIGGER_TAG: self._name, CAUSE_TAG: uuid.uuid4().hex}
        if request := build_run_request(self._naming, entries, options, tags):
            cursor.requested_states, cursor.cause_id = states, tags[CAUSE_TAG]
            cursor.attempt_count += 1
            return [request]
        if not is_busy:  # an unfinished run may be storing an earlier state
            cursor.handled_states |= states
        return describe_idle_plan(entries)

    def _hash_newest_partitions(self) -> str | None:
        node_ids = self._sensor.nodes | self._graph.get_descendants(self._sensor.nodes)
        schemes = (self._graph.nodes[node_id].partitions for node_id in sorted(node_ids))
        keys = [newest.key for scheme in schemes if scheme and (newest := scheme.get_latest())]
        return compute_digest(keys) if keys else None

    def _read_source_states(self) -> tuple[_SourceStates, list[str]]:
        """Return the sources' states and errors, so that one failure does not block the rest."""
        states, errors = {}, []
        for node_id in sorted(self._sensor.nodes):
            try:
                states[node_id] = get_source_state(self._warehouse, self._graph.nodes[node_id])
            except NodeError as error:
                errors.append(str(error))
        return states, errors

    def _resolve_previous_request(self) -> None:
        cursor = self._cursor
        if cursor.requested_states:
            runs = self._instance.get_runs(dg.RunsFilter(tags={CAUSE_TAG: cursor.cause_id}))
            if cursor.attempt_count >= _MAX_ATTEMPTS or (
                runs and not any(map(self._was_interrupted, runs))
            ):
                cursor.handled_states |= cursor.requested_states
                cursor.attempt_count = 0
            cursor.requested_states = {}

    def _was_interrupted(self, run: dg.DagsterRun) -> bool:
        """Return whether `run` ended for a reason unrelated to its data, such as a restart."""
        return (INTERRUPTED_TAG in run.tags and not run.is_success) or (
            run.is_failure
            and not self._instance.all_logs(run.run_id, dg.DagsterEventType.STEP_FAILURE)
        )

    def _is_database(self, node_id: str) -> bool:
        return self._graph.nodes[node_id].task.as_database_source is not None

    def _has_unfinished_runs(self, tags: dict[str, str]) -> bool:
        runs_filter = dg.RunsFilter(statuses=UNFINISHED_STATUSES, tags=tags)
        return self._instance.get_runs_count(runs_filter) > 0
