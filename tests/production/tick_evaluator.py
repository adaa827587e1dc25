"""Evaluates schedules and sensors as the daemon does, and runs what they request."""

import dagster as dg

from seeknal_dagster import load_definitions


class TickEvaluator:
    def __init__(self, project, instance, **options):
        self.definitions = load_definitions(project.root, **options)
        self.repository = self.definitions.get_repository_def()
        self.instance, self._cursors = instance, {}

    def run_schedule(self, name, tick_time):
        schedule = self.repository.get_schedule_def(name)
        context = dg.build_schedule_context(
            self.instance, scheduled_execution_time=tick_time, repository_def=self.repository
        )
        requests = schedule.evaluate_tick(context).run_requests
        return [self.execute_request(request, schedule.job_name) for request in requests]

    def evaluate_sensor(self, name):
        context = dg.build_sensor_context(
            self.instance, cursor=self._cursors.get(name), repository_def=self.repository
        )
        tick = self.repository.get_sensor_def(name).evaluate_tick(context)
        self._cursors[name], self.skip_message = tick.cursor, tick.skip_message
        return tick.run_requests

    def run_sensor(self, name, tick_count=1):
        requests = (request for _ in range(tick_count) for request in self.evaluate_sensor(name))
        return [self.execute_request(request, request.job_name) for request in requests]

    def execute_request(self, request, job_name):
        """Run `request` and return the materialized keys, with any partition after an @."""
        result = self.repository.get_job(job_name).execute_in_process(
            instance=self.instance,
            asset_selection=request.asset_selection,
            tags=request.tags,
            run_config=request.run_config,
            raise_on_error=False,
        )
        materializations = (
            event.materialization for event in result.get_asset_materialization_events()
        )
        return {
            "@".join(filter(None, [m.asset_key.path[-1], m.partition])) for m in materializations
        }
