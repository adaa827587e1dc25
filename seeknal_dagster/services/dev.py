"""Starts Dagster's UI and daemon for a project, in a child process."""

import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.common.locks import hold_lock
from seeknal_dagster.common.permissions import create_private_directory
from seeknal_dagster.graph.names import sanitize_name
from seeknal_dagster.graph.project import Project

_HOST = "127.0.0.1"
_DEFAULT_PORT = 3000
_STOP_TIMEOUT_SECONDS = 45
_MAX_EXPANDED_OUTPUTS = 100
_SERVER_MODULE = "seeknal_dagster.orchestration.dev.server"


@dataclass(frozen=True)
class DevServerProcess:
    """A started server. Requests to `url` wait at the socket until it is ready."""

    url: str
    _process: "subprocess.Popen[bytes]"

    def wait_for_exit(self) -> None:
        """Block until the server exits, which it does by itself only after an error."""
        self._process.wait()

    def shut_down(self) -> None:
        """Ask the server to cancel its runs and exit, and wait for it up to a timeout."""
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=_STOP_TIMEOUT_SECONDS)  # closes its stdin


@contextmanager
def start_dev_server(
    project: Project, profile: Path | None = None, port: int | None = None
) -> Iterator[DevServerProcess]:
    """Serve `project` on loopback, and kill the server's process group when the block exits.

    The server writes to this process's standard output and standard error.

    Args:
        project: The project, which the server loads again after each save.
        profile: The absolute path of the profiles.yml that `project` was loaded with, if any.
        port: None selects 3000, or a free port if that is in use.

    Raises:
        UsageError: If `port` is not available, or the project's environment is served already.
    """

    def raise_already_running() -> None:
        raise UsageError("`dev` is running for this project already. Use that one, or stop it.")

    create_private_directory(project.state_directory)
    server_directory = project.state_directory / "dagster" / project.env
    arguments = {"path": str(project.root), "env": project.env, "profile": profile and str(profile)}
    # Two daemons on one history would each launch every schedule.
    with hold_lock(server_directory / "dev.lock", raise_already_running):
        with _bind_socket(port) as server_socket:
            url = f"http://{_HOST}:{server_socket.getsockname()[1]}"
            descriptor = server_socket.fileno()
            process = subprocess.Popen(
                [sys.executable, "-m", _SERVER_MODULE, str(descriptor), json.dumps(arguments)],
                cwd=server_directory,
                stdin=subprocess.PIPE,
                pass_fds=[descriptor],
                start_new_session=True,  # Ctrl-C must not interrupt its orderly shutdown
            )
        try:
            yield DevServerProcess(url, process)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def get_graph_page_path(project: Project) -> str:
    """Return the URL path of the asset graph, with its groups expanded unless it is large."""
    if len(project.graph.outputs) > _MAX_EXPANDED_OUTPUTS:
        return "/asset-groups"
    groups = {sanitize_name(node.group or project.settings.name) for node in project.graph}
    return "/asset-groups?expanded=" + ",".join(f"global@global:{name}" for name in sorted(groups))


def _bind_socket(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, _DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return socket.create_server((_HOST, 0))
        cause = os.strerror(error.errno or 0)
        raise UsageError(f"Port {port} cannot be used: {cause}. Choose another --port.") from None
