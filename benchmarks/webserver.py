"""A Dagster development server on loopback, driven as its own UI drives it."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import requests

from benchmarks.measure import BenchmarkError, Command, start_command

_TIMEOUT_SECONDS = 180
_ASSETS = "{ assetNodes { assetKey { path } repository { name location { name } } } }"
_LAUNCH = """mutation($params: ExecutionParams!) { launchRun(executionParams: $params) {
  __typename ... on LaunchRunSuccess { run { id } } ... on Error { message } } }"""
_STATUS = "query($id: ID!) { runOrError(runId: $id) { ... on Run { status endTime } } }"


@dataclass(frozen=True)
class Server:
    port: int

    def execute_query(self, text: str, **variables: Any) -> Any:
        with requests.Session() as session:
            session.trust_env = False  # no proxy for loopback
            body: dict[str, Any] = {"query": text, "variables": variables}
            url = f"http://127.0.0.1:{self.port}/graphql"
            answer = session.post(url, json=body, timeout=_TIMEOUT_SECONDS).json()
        if answer.get("errors"):
            raise BenchmarkError(f"GraphQL refused: {answer['errors']}")
        return answer["data"]

    def materialize_all(self) -> float:
        """Seconds from the click to success. The run's own end time keeps polling out of it."""
        assets = self.execute_query(_ASSETS)["assetNodes"]
        selector = {
            "repositoryLocationName": assets[0]["repository"]["location"]["name"],
            "repositoryName": assets[0]["repository"]["name"],
            "jobName": "__ASSET_JOB",
            "assetSelection": [asset["assetKey"] for asset in assets],
        }
        clicked = time.time()
        launch = self.execute_query(_LAUNCH, params={"selector": selector})["launchRun"]
        if "run" not in launch:
            raise BenchmarkError(f"the launch failed: {launch}")
        for _ in _iterate_polls("the run to end"):
            run = self.execute_query(_STATUS, id=launch["run"]["id"])["runOrError"]
            if run["status"] in {"FAILURE", "CANCELED"}:
                raise BenchmarkError(f"the run ended in {run['status']}")
            if run["status"] == "SUCCESS":
                break
        return float(run["endTime"]) - clicked


@contextmanager
def run_server(command: Command) -> Iterator[Server]:
    """Start `command --port N` and wait until its assets have loaded."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        server = Server(probe.getsockname()[1])
    command = replace(command, argv=[*command.argv, "--port", str(server.port)])
    path = command.cwd.with_suffix(".log")
    with path.open("wb") as log, start_command(command, log) as process:
        for _ in _iterate_polls(f"assets to load; see {path}"):
            if process.poll() is not None:
                raise BenchmarkError(f"the server exited with {process.returncode}; see {path}")
            with suppress(requests.ConnectionError):
                if server.execute_query(_ASSETS)["assetNodes"]:
                    break
        yield server


def _iterate_polls(awaited: str) -> Iterator[None]:
    """Seldom, since answering takes CPU from the run."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.5)
        yield
    raise BenchmarkError(f"gave up waiting for {awaited}")
