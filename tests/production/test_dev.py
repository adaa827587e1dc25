import socket
from http.client import HTTPConnection

import psutil
import pytest

from tests.production.dev_server import filter_running, start_dev_server
from tests.projects import wait_until

_REEXECUTE = """mutation($id: String!) {
  launchRunReexecution(reexecutionParams: {parentRunId: $id, strategy: FROM_FAILURE}) {
    __typename ... on LaunchRunSuccess { run { id } } ... on Error { message } } }"""
_ENDLESS = "SELECT sum(hash(i)) AS n FROM range(10000000000000) AS r(i)"


@pytest.mark.slow
def test_reload_reexecution_cancellation_and_restart(project):
    project.add_sql_node("one", "SELECT 1 AS n")
    project.add_sql_node(
        "two", "SELECT error('not yet') AS n FROM ref('transform.one')", ["transform.one"]
    )
    project.run(code=1)
    with start_dev_server(project) as dev:
        assert dev.get_assets() == {"transform/one", "transform/two"}
        assert "running for this project already" in project.invoke_cli("dev", code=2).err
        _assert_loopback_only(dev)
        (cli_run,) = dev.get_runs(command="run")
        assert cli_run["status"] == "FAILURE"

        project.add_sql_node("two", "FROM ref('transform.on')", ["transform.on"])
        assert "seeknal/transforms/two.yml:3" in dev.poll_until(dev.get_load_error)
        assert dev.get_assets() == set()
        dev.poll_until(lambda: "Did you mean 'transform.one'?" in dev.output)

        project.add_sql_node(
            "two", "SELECT n + 1 AS n FROM ref('transform.one')", ["transform.one"]
        )
        project.write_file(
            "seeknal/new directory/slow.yml", f"kind: transform\nname: slow\ntransform: {_ENDLESS}"
        )
        dev.poll_until(
            lambda: dev.get_assets() == {"transform/one", "transform/two", "transform/slow"}
        )
        reexecution = dev.execute_query(_REEXECUTE, id=cli_run["id"])["launchRunReexecution"]
        assert dev.wait_for_run(reexecution["run"]["id"]) == "SUCCESS"
        assert project.read_rows("two") == [(2,)]

        with project.start_process("run", "--nodes", "slow") as killed:
            started_runs = dev.poll_until(
                lambda: [run for run in dev.get_runs() if run["status"] == "STARTED"]
            )
            killed.kill()
        assert dev.wait_for_run(started_runs[0]["id"]) == "FAILURE"

        ui_run_id = dev.launch_materialization("transform/slow")
        dev.poll_until(lambda: dev.get_status(ui_run_id) == "STARTED")
        processes = dev.get_processes()
        assert dev.stop_server() == 0
        assert filter_running(processes) == []
        assert "Traceback" not in dev.output
    with project.open_instance() as instance:
        assert instance.get_run_by_id(ui_run_id).status.value == "CANCELED"
        assert not instance.telemetry_enabled

    with start_dev_server(project) as dev:
        assert len(dev.get_runs()) == 4
        processes = dev.get_processes()
        dev.process.kill()
        wait_until(lambda: not filter_running(processes), 60)


def _assert_loopback_only(dev):
    sockets = [s for process in dev.get_processes() for s in process.net_connections("inet")]
    listening = {tuple(s.laddr) for s in sockets if s.status == psutil.CONN_LISTEN}
    assert listening == {("127.0.0.1", dev.port)}
    connection = HTTPConnection("127.0.0.1", dev.port)
    connection.request("GET", "/server_info", headers={"Host": "elsewhere.example"})
    assert connection.getresponse().status == 400
    connection.close()


def test_an_occupied_port_and_an_invalid_project_are_rejected(project):
    project.add_sql_node("one", "SELECT 1 AS n")
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = occupied.getsockname()[1]
        assert (
            f"Port {port} cannot be used" in project.invoke_cli("dev", "--port", port, code=2).err
        )
    project.add_sql_node("two", "SELECT 1", ["transform.none"])
    assert "two.yml" in project.invoke_cli("dev", code=2).err
