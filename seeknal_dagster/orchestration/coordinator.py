"""A run queue that launches a run immediately when no other run is active.

Existing dagster.yaml files name this module and its class, so neither may be renamed.
"""

import threading

import dagster as dg

_STATUS = dg.DagsterRunStatus
_ACTIVE_STATUSES = [_STATUS.QUEUED, _STATUS.STARTING, _STATUS.STARTED, _STATUS.CANCELING]
_submit_lock = threading.Lock()


class QueuedRunCoordinator(dg.QueuedRunCoordinator):
    """It has its base class's name, because Dagster validates queue settings only for that name."""

    def submit_run(self, context: dg.SubmitRunContext) -> dg.DagsterRun:
        """Launch the run without waiting for the daemon's next poll, unless it has to be queued."""
        run, instance = context.dagster_run, self._instance
        with _submit_lock:
            is_busy = instance.get_run_ids(dg.RunsFilter(statuses=_ACTIVE_STATUSES), limit=1)
            queue_config = instance.get_concurrency_config().run_queue_config
            is_paused = queue_config is not None and queue_config.max_concurrent_runs == 0
            if is_busy or is_paused or run.status != _STATUS.NOT_STARTED:
                return super().submit_run(context)
            instance.launch_run(run.run_id, context.workspace)
        return instance.get_run_by_id(run.run_id) or run
