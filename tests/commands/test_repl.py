import json
import os
import pty
import select
import subprocess

import pytest


@pytest.fixture
def stored_project(each_store):
    query = "SELECT {{ n }} AS n, 9007199254740993::HUGEINT AS big, 'a,\x1b[2J' AS text"
    each_store.add_sql_node("t", query, params={"n": 1})
    each_store.run()
    each_store.add_sql_node("later", "SELECT 1")
    return each_store


def test_output_formats_and_rejected_statements(stored_project, tmp_path):
    def run_query(sql, *flags, code=0):
        return stored_project.invoke_cli("repl", "-e", sql, *flags, code=code)

    assert json.loads(run_query("FROM transform_t", "-f", "json").out) == [
        {"n": 1, "big": 9007199254740993, "text": "a,\x1b[2J"}
    ]
    assert run_query("SELECT n, 'a,b' AS s FROM t", "-f", "csv").out == 'n,s\n1,"a,b"\n'
    assert "\\x1b[2J" in run_query("FROM t").out
    run_query("FROM range(9)", "-o", tmp_path / "out.csv", "--limit", 1)
    assert (tmp_path / "out.csv").read_text() == "range\n0\n"
    assert "not stored yet" in run_query("FROM later", code=1).err
    for sql in ("DROP VIEW t", "COPY t TO 'x.csv'", "WITH d AS (COPY t TO 'x.csv') FROM d"):
        assert "read-only" in run_query(sql, code=1).err
    piped = stored_project.invoke_cli(
        "repl", input=".tables\n.schema t\nSELECT\n41 + n FROM t;\n.quit\nnonsense;"
    )
    assert piped.out.startswith("transform_t\n")
    assert "HUGEINT" in piped.out
    assert "42" in piped.out


def test_inspect_and_clean(stored_project):
    assert "9007199254740993" in stored_project.invoke_cli("inspect", "t").out
    assert "HUGEINT" in stored_project.invoke_cli("inspect", "transform.t", "--schema").out
    assert "not stored" in stored_project.invoke_cli("inspect", "--list").out
    stored_project.invoke_cli("clean", "--nodes", "t", input="n\n", code=1)
    assert stored_project.read_rows("t") is not None
    stored_project.invoke_cli("clean", "--nodes", "t", "--yes")
    assert "not stored yet" in stored_project.invoke_cli("inspect", "t", code=1).err
    assert not list(stored_project.root.glob("target/intermediate/*"))


def test_an_open_repl_completes_names_blocks_no_run_and_sees_its_result(stored_project):
    controller_fd, terminal_fd = pty.openpty()
    environ = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    repl = stored_project.start_process(
        "repl", stdin=terminal_fd, stdout=terminal_fd, stderr=subprocess.STDOUT, env=environ
    )

    def send_and_expect(keys, expected):
        os.write(controller_fd, keys.encode())
        output = b""
        while expected.encode() not in output:
            assert select.select([controller_fd], [], [], 60)[0], output
            output += os.read(controller_fd, 4096)

    with repl:
        try:
            send_and_expect("", "sql>")
            send_and_expect("SELECT n + 700 FROM transf\t", "orm_t")
            send_and_expect(";\r", "701")
            stored_project.run("--params", "n=2")
            send_and_expect("\x1b[A", "700")
            send_and_expect("\r", "702")
        finally:
            repl.kill()
    assert "transform_t" in (stored_project.root / ".seeknal-dagster/repl_history").read_text()
