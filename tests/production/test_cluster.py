"""The example on Celery, Redis, PostgreSQL and S3, set up with the files in docs/deployment.md."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote

import pytest

from seeknal_dagster.formats.loader import load_project
from tests.production.example_project import copy_example_project
from tests.projects import REPOSITORY, ProjectBuilder, wait_until

pytestmark = pytest.mark.slow

_STALLS_ONCE = """
    marker = Path({marker!r})
    if {stalls} and not marker.exists():
        marker.with_suffix(".new").write_text(str(Path(__file__).parents[2]))
        marker.with_suffix(".new").rename(marker)
        time.sleep(600)
    return ctx.ref("transform.daily_revenue")
"""


class _Cluster(ExitStack):
    def __init__(self, directory, postgres, redis_url):
        super().__init__()
        self.directory, self.workers = directory, {}
        page = (REPOSITORY / "docs/deployment.md").read_text()
        self.files = {m[2]: m[1] for m in re.finditer(r"```\w+\n(# (\S+)\n.*?)```", page, re.S)}
        short_timeout = 'broker_transport_options = {"visibility_timeout": 1}'
        self.files["dagster_celery_config.py"] += short_timeout
        settings = postgres.settings
        login = f"{settings['user']}:{quote(settings['password'], safe='')}"
        address = f"{settings['host']}:{settings['port']}/{settings['database']}"
        self.variables = {
            "REDIS_URL": redis_url,
            "POSTGRES_URL": f"postgresql+psycopg2://{login}@{address}",
        }

    def start_process(self, name, project, *arguments):
        """Start a process that has its own DAGSTER_HOME and copy of the project."""
        machine = ProjectBuilder(self.directory / name)
        shutil.copytree(project.root, machine.root / "project")
        for file, text in self.files.items():
            machine.write_file(file, text)
        directories = {"DAGSTER_HOME": machine.root, "PROJECT_DIR": machine.root / "project"}
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=machine.root,
            env=os.environ | self.variables | directories,
            stdout=self.enter_context((self.directory / f"{name}.log").open("w")),
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.callback(self.kill_process, process)
        return process

    def start_worker(self, name, project):
        celery = ["-m", "celery", "-A", "dagster_celery.app", "-b", self.variables["REDIS_URL"]]
        worker = [
            "worker",
            "-Q",
            "dagster",
            "-c",
            "1",
            "-n",
            name,
            "--without-mingle",
            "-l",
            "INFO",
        ]
        self.workers[name] = self.start_process(name, project, *celery, *worker)

    def read_log(self, name):
        return (self.directory / f"{name}.log").read_text()

    def kill_process(self, process):
        with suppress(ProcessLookupError):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _build_example(root, marker, stalls):
    project = copy_example_project(root)
    body = _STALLS_ONCE.format(marker=str(marker), stalls=stalls)
    project.add_python_node(
        "ledger", body, top="import time\nfrom pathlib import Path", mode="append"
    )
    project.add_sql_node(
        "entries", "SELECT count(*) FROM ref('transform.ledger')", ["transform.ledger"]
    )
    return project


def test_the_example_survives_a_killed_worker(tmp_path, postgres, redis_url, s3, monkeypatch):
    marker = tmp_path / "stalled"
    local = _build_example(tmp_path / "local", marker, stalls=False)
    local.run("--latest")
    graph = load_project(local.root).graph
    launch = ["-m", "dagster", "asset", "materialize", "-f", "definitions.py", "--select", "*"]
    if scheme := next((node.partitions for node in graph if node.partitions), None):
        launch += ["--partition", scheme.get_latest().key]

    shared = _build_example(tmp_path / "shared", marker, stalls=True)
    with (shared.root / "seeknal_project.yml").open("a") as settings:
        settings.write(f"store_url: {s3.url('lake')}\nstore_connection: lake\n")
    for name in ("endpoint", "key_id", "secret"):
        monkeypatch.setenv(f"S3_{name.upper()}", s3.settings[name])
    with _Cluster(tmp_path, postgres, redis_url) as cluster:
        shared.write_file("profiles.yml", cluster.files["profiles.yml"])
        for name in ("first", "second"):
            cluster.start_worker(name, shared)
        wait_until(lambda: all("ready." in cluster.read_log(name) for name in cluster.workers))
        run = cluster.start_process("launcher", shared, *launch)
        wait_until(lambda: marker.exists() or run.poll() is not None, 400)
        assert marker.exists(), cluster.read_log("launcher")

        cluster.kill_process(cluster.workers[Path(marker.read_text()).parent.name])
        assert shared.read_rows("ledger") is None
        cluster.start_worker("replacement", shared)
        assert run.wait(400) == 0, cluster.read_log("launcher")
        assert all("succeeded" in cluster.read_log(name) for name in ("first", "second"))

    assert postgres.read_rows("SELECT status FROM runs") == [("SUCCESS",)]
    assert not list(tmp_path.glob("*/project/.seeknal-dagster/store-*/*/parquet"))
    assert shared.read_rows("entries") == [(len(local.read_rows("transform.daily_revenue")),)]
    for output in graph.outputs.values():
        assert shared.read_rows(output.id) == local.read_rows(output.id), output.id
