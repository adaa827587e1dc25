"""Small real projects for tests, driven through the command line and the public API."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest
from click.testing import CliRunner

from seeknal_dagster.cli.main import cli
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.storage.warehouse import Warehouse

COMMAND = [sys.executable, "-m", "seeknal_dagster"]
REPOSITORY = Path(__file__).parents[1]
# One header for most tests, so that they share one environment.
HEADER = '# /// script\n# dependencies = ["duckdb", "pandas", "polars", "pyarrow"]\n# ///\n'


@dataclass
class CommandResult:
    code: int
    out: str
    err: str

    def get_nodes_with_status(self, status):
        """The ids of the nodes that `run` listed as SUCCESS, CACHED, FAILED or SKIPPED."""
        lines = (line.partition(": ") for line in self.out.splitlines())
        return {node for node, _, rest in lines if rest.startswith(status)}

    @property
    def computed(self):
        return self.get_nodes_with_status("SUCCESS")


class ProjectBuilder:
    def __init__(self, root, **settings):
        self.root = root
        self.configure(**settings)

    def configure(self, **settings):
        self.settings = {**getattr(self, "settings", {"name": "demo"}), **settings}
        self.write_file("seeknal_project.yml", _format_yaml(self.settings))

    def write_file(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode()
        )
        return path

    def add_node(self, kind, name, inputs=(), **keys):
        refs = [{"ref": ref} if isinstance(ref, str) else ref for ref in inputs]
        data = {"kind": kind, "name": name, **({"inputs": refs} if refs else {}), **keys}
        return self.write_file(f"seeknal/{kind}s/{name}.yml", _format_yaml(data))

    def add_csv_source(self, name, text, **keys):
        self.write_file(f"data/{name}.csv", text)
        return self.add_node("source", name, source="csv", table=f"data/{name}.csv", **keys)

    def add_sql_node(self, name, query, inputs=(), **keys):
        return self.add_node("transform", name, inputs, transform=dedent(query), **keys)

    def add_python_node(self, name, body, header=HEADER, top="", **keywords):
        """A @transform whose function has this body."""
        arguments = "".join(f", {key}={value!r}" for key, value in keywords.items())
        lines = "".join(f"    {line}\n" for line in dedent(body).strip().splitlines())
        text = (
            f"{header}from seeknal.pipeline import transform\n{dedent(top)}\n"
            f"@transform(name={name!r}{arguments})\ndef {name}(ctx):\n{lines}"
        )
        return self.write_file(f"seeknal/transforms/{name}.py", text)

    def invoke_cli(self, *arguments, code=0, input=None):
        """Run the command in this process, which reuses its imports. Assert the exit code."""
        command = ["-C", str(self.root), *map(str, arguments)]
        invocation = CliRunner().invoke(cli, command, input=input, catch_exceptions=False)
        result = CommandResult(invocation.exit_code, invocation.stdout, invocation.stderr)
        assert code is None or result.code == code, (
            f"exit {result.code}\n{result.out}\n{result.err}"
        )
        assert "seeknal_dagster/" not in result.err, f"unexpected traceback\n{result.err}"
        return result

    def run(self, *arguments, code=0):
        return self.invoke_cli("run", *arguments, code=code)

    def start_process(self, *arguments, **options):
        """Start the command in a child process."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([*COMMAND, *map(str, arguments)], cwd=self.root, **pipes | options)

    def query_output(self, output, sql="FROM t", env=None):
        """Rows of `sql` over the stored output, which is `t`. None if it is not stored."""
        project = load_project(self.root, env)
        with Warehouse(project) as warehouse:
            table = warehouse.read_output(project.graph.find_output(output))
            if table is None:
                return None
            cursor = warehouse.open_cursor()
            cursor.execute(f"CREATE TEMP VIEW t AS {table.sql}")
            return cursor.execute(sql).fetchall()

    def read_rows(self, output, env=None):
        return self.query_output(output, env=env)

    def read_types(self, output):
        return {row[0]: row[1] for row in self.query_output(output, "DESCRIBE t")}

    def open_instance(self):
        from seeknal_dagster.orchestration.instance.opening import open_instance

        return open_instance(load_project(self.root))


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, (
            f"the condition is still false after {timeout_seconds} s"
        )
        time.sleep(0.05)
    return value


def require_dependency(dependency, name):
    """Skip a test whose server or program is missing, except in CI, where it fails."""
    if not dependency:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return dependency


def _format_yaml(data):
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in data.items())
