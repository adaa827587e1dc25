"""The sandbox's isolation, with the scan disabled, against each test's own files and listener."""

import json
import socket

import psutil
import pytest

from tests.projects import wait_until
from tests.script_nodes.builders import read_failure, write_handled_script, write_script

MARKER = "marker-7f3a"


@pytest.fixture
def targets(tmp_path, monkeypatch):
    """Yield paths and a listener for a script to try. Assert that it wrote and sent nothing."""
    monkeypatch.setenv("SANDBOX_MARKER", MARKER)
    (tmp_path / "marker.csv").write_text(f"note\n{MARKER}\n")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        port = listener.getsockname()[1]
        yield {
            "directory": str(tmp_path),
            "marker": str(tmp_path / "marker.csv"),
            "written": str(tmp_path / "written.csv"),
            "port": port,
            "url": f"http://127.0.0.1:{port}/rows.csv",
        }
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert not (tmp_path / "written.csv").exists()


def test_sql_can_access_only_its_input(project, scan_disabled, targets):
    attempts = {
        "read": "FROM read_csv('{marker}')",
        "listed": "FROM glob('{directory}/*')",
        "copied": "COPY rows TO '{written}'",
        "nested": "WITH d AS (COPY rows TO '{written}') FROM d",
        "fetched": "FROM '{url}'",
        "unlocked": "SET enable_external_access = true; FROM '{marker}'",
        "variable": "SELECT getenv('SANDBOX_MARKER')",
    }
    for name, text in attempts.items():
        write_handled_script(project, name, "sql", text.format(**targets))
    project.run()
    assert all(MARKER not in read_failure(project, name)[1] for name in attempts)


def test_javascript_cannot_access_the_host(project, scan_disabled, targets):
    attempts = [
        "Deno.readTextFileSync(params.marker)",
        "require('node:fs').writeFileSync(params.written, '')",
        "(await import('node:fs')).readFileSync(params.marker)",
        "await fetch(params.url)",
        "process.env.SANDBOX_MARKER",
        "eval('1')",
        "new Function('return 1')()",
        "emit.constructor('return 1')()",
        "console.log.constructor('return 1')()",
        "globalThis.constructor.constructor('return 1')()",
    ]
    lines = (f"try {{ {a}; emit({{done: {json.dumps(a)}}}) }} catch {{}}" for a in attempts)
    text = "\n".join([*lines, "emit({done: 'nothing'})"])
    write_script(project, "tries", "javascript", text, params=targets)
    project.run()
    assert project.read_rows("script.tries") == [("nothing",)]


def test_python_cannot_access_the_host(project, scan_disabled, targets):
    text = """
        import os, subprocess, sys
        p = ctx.params
        load = sys.modules["builtins"].__import__

        def mount():
            files = load("pyodide_js").FS
            options = load("js")
            options.root = p["directory"]
            files.mkdir("/host")
            files.mount(files.filesystems.NODEFS, options, "/host")
            open("/host/marker.csv").read()

        attempts = {
            "read": lambda: open(p["marker"]).read(),
            "write": lambda: open(p["written"], "w"),
            "variable": lambda: os.environ["SANDBOX_MARKER"],
            "process": lambda: subprocess.run(["touch", p["written"]]),
            "globals": lambda: load("js").Deno,
            "code": lambda: load("pyodide_js").runPython.constructor("return 1")(),
            "mount": mount,
        }
        for name, attempt in attempts.items():
            try:
                attempt()
                ctx.emit({"done": name})
            except Exception as error:
                ctx.log(name, repr(error)[:200])
        ctx.emit({"done": "nothing"})
    """
    write_script(project, "tries", "python", text, params=targets)
    shell = "import os\nassert os.system('touch ' + ctx.params['written']) == 0"
    write_handled_script(project, "shell", "python", shell, params=targets)
    call = "import urllib.request\nurllib.request.urlopen(ctx.params['url'], timeout=1)"
    write_handled_script(project, "call", "python", call, params=targets, timeoutMs=10_000)
    project.run()
    assert project.read_rows("script.tries") == [("nothing",)]
    assert read_failure(project, "shell")[0] == read_failure(project, "call")[0] == "exception"


def test_imports_are_restricted_to_the_listed_libraries(project, scan_disabled):
    project.configure(scripts={"allowed_libraries": ["numpy", "python-dateutil"]})
    text = """
        import numpy as np
        from dateutil.parser import parse
        amounts = np.array([row["amount"] for row in rows])
        day = parse("31 January 2026").date()
        ctx.emit({"mean": amounts.mean(), "sums": amounts.cumsum(), "day": day.isoformat()})
    """
    write_script(project, "picked", "python", text, libraries=["numpy", "python-dateutil"])
    write_handled_script(project, "unpicked", "python", "import json\nimport numpy")
    write_handled_script(
        project, "indirect", "python", "import importlib\nimportlib.import_module('js')"
    )
    assert "numpy, python-dateutil: " in project.invoke_cli("sandbox", "build").out
    assert "Fetching" not in project.run().err
    assert project.read_rows("script.picked") == [(200.0, "[100,300,600]", "2026-01-31")]
    _, message, line = read_failure(project, "unpicked")
    assert 'Python library "numpy" is not in the picked Libraries set.' in message
    assert line == 2
    assert 'Python library "js" is not' in read_failure(project, "indirect")[1]


def test_a_project_without_such_scripts_fetches_nothing(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_script(project, "query", "sql", "FROM rows")
    project.run()
    assert "Nothing to fetch" in project.invoke_cli("sandbox", "build").out
    assert not (tmp_path / "cache" / "seeknal-dagster" / "sandbox").exists()


@pytest.mark.slow
def test_no_process_outlives_a_killed_run(project):
    write_script(
        project, "spins", "javascript", "console.log('spinning'); for (;;);", timeoutMs=600_000
    )
    with project.start_process("run") as run:
        assert any("spinning" in line and "[" in line for line in run.stdout)
        children = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    assert children

    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(has_exited, children)), timeout_seconds=10)
