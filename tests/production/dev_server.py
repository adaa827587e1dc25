"""`seeknal-dagster dev` on a free port, driven through the GraphQL that its UI uses."""

import json
import os
import re
import signal
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

import psutil

from tests.projects import wait_until

_RUNS = """{ runsOrError { ... on Runs { results {
  id status parentRunId tags { key value } assetSelection { path } } } } }"""
_LOCATIONS = """{ workspaceOrError { ... on Workspace { locationEntries {
  name locationOrLoadError { ... on PythonError { message } } } } } }"""
_LAUNCH = """mutation($params: ExecutionParams!) { launchRun(executionParams: $params) {
  __typename ... on LaunchRunSuccess { run { id } } ... on Error { message } } }"""
_TICKS = """query($sensor: SensorSelector!) { sensorOrError(sensorSelector: $sensor) {
  ... on Sensor { sensorState { ticks(limit: 200) { status skipReason error { message } } } } } }"""


class DevClient:
    def __init__(self, process, log_path):
        self.process, self._log_path = process, log_path
        match = wait_until(lambda: re.search(r"http://127\.0\.0\.1:(\d+)", self.output))
        self.url, self.port = match[0], int(match[1])
        wait_until(lambda: "Ready." in self.output, 240)
        self.location = self._get_location_entry()["name"]

    @property
    def output(self):
        text = self._log_path.read_text()
        assert self.process.poll() in (None, 0), text
        return text

    def execute_query(self, text, **variables):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        body = json.dumps({"query": text, "variables": variables})
        connection.request("POST", "/graphql", body, {"Content-Type": "application/json"})
        response = json.load(connection.getresponse())
        connection.close()
        assert "errors" not in response, response
        return response["data"]

    def poll_until(self, condition, timeout_seconds=240):
        """Poll once a second, since queries take CPU time from the runs."""
        return wait_until(lambda: condition() or time.sleep(1), timeout_seconds)

    def get_assets(self):
        nodes = self.execute_query("{ assetNodes { assetKey { path } } }")["assetNodes"]
        return {"/".join(node["assetKey"]["path"]) for node in nodes}

    def get_load_error(self):
        return self._get_location_entry()["locationOrLoadError"].get("message")

    def get_runs(self, **tags):
        """Return the runs that have `tags`, oldest first. Tag names omit their prefix."""
        runs = self.execute_query(_RUNS)["runsOrError"]["results"][::-1]
        for run in runs:
            run["tags"] = {tag["key"].partition("/")[2]: tag["value"] for tag in run["tags"]}
            run["assets"] = {"/".join(key["path"]) for key in run["assetSelection"] or []}
        return [run for run in runs if tags.items() <= run["tags"].items()]

    def wait_for_runs(self, count=1, **tags):
        """Wait until `count` runs with `tags` have finished, and return all that have."""

        def get_finished_runs():
            runs = [r for r in self.get_runs(**tags) if r["status"] in ("SUCCESS", "FAILURE")]
            return runs if len(runs) >= count else None

        return self.poll_until(get_finished_runs)

    def get_status(self, run_id):
        return next(run["status"] for run in self.get_runs() if run["id"] == run_id)

    def wait_for_run(self, run_id):
        self.poll_until(lambda: self.get_status(run_id) in ("SUCCESS", "FAILURE", "CANCELED"))
        return self.get_status(run_id)

    def launch_materialization(self, *keys):
        selection = [{"path": key.split("/")} for key in keys]
        selector = self._build_selector(jobName="__ASSET_JOB", assetSelection=selection)
        launch = self.execute_query(_LAUNCH, params={"selector": selector})["launchRun"]
        assert "run" in launch, launch
        return launch["run"]["id"]

    def get_ticks(self, sensor):
        result = self.execute_query(_TICKS, sensor=self._build_selector(sensorName=sensor))[
            "sensorOrError"
        ]
        ticks = [tick for tick in result["sensorState"]["ticks"] if tick["status"] != "STARTED"]
        assert not any(tick["error"] for tick in ticks), ticks
        return ticks

    def get_processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop_server(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(90)

    def _get_location_entry(self):
        return self.execute_query(_LOCATIONS)["workspaceOrError"]["locationEntries"][0]

    def _build_selector(self, **fields):
        return {
            "repositoryLocationName": self.location,
            "repositoryName": "__repository__",
            **fields,
        }


@contextmanager
def start_dev_server(project, **variables):
    environ = {name: value for name, value in os.environ.items() if name != "DAGSTER_HOME"}
    environ |= {"SEEKNAL_BASE_CONFIG_PATH": str(project.root.parent / "user_config"), **variables}
    log_path = project.root.parent / "dev.log"
    with log_path.open("w") as file:
        process = project.start_process("dev", "--port", 0, "--no-open", stdout=file, env=environ)
    try:
        yield DevClient(process, log_path)
    finally:
        process.terminate()
        process.wait(90)


def filter_running(processes):
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running
