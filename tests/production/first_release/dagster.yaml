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
      base_dir: "/old/project/.seeknal-dagster/dagster/default"
run_coordinator:
  module: seeknal_dagster.orchestration.coordinator
  class: QueuedRunCoordinator
  config:
    dequeue_interval_seconds: 1
