import pytest

from seeknal_dagster import load_definitions
from tests.receiver import run_receiver
from tests.script_nodes.builders import read_failure, write_handled_script, write_script

FAILING_SCRIPTS = {
    "sql": {
        "exception": "SELECT id,\n  missing\nFROM rows",
        "timeout": "SELECT sum(hash(i)) FROM range(1000000000000) t(i)",
        "max_output_rows": "FROM range(1000000000000)",
        "memory": "SELECT list(i) FROM range(100000000) t(i)",
    },
    "javascript": {
        "exception": "emit(rows[0])\nrows.forEach(async (row) => row.missing.x)",
        "timeout": "Promise.resolve().then(() => { for (;;); })",
        "max_output_rows": "try { for (;;) emit({a: 1}) } catch {}",
        "memory": "const kept = []; for (;;) kept.push(new Uint8Array(1 << 24).fill(1))",
    },
    "python": {
        "exception": "ctx.emit(rows[0])\nrows[0]['missing']",
        "timeout": "while True: pass",
        "max_output_rows": "while True: ctx.emit({'a': 1})",
        "memory": "kept = []\nwhile True: kept.append(b'x' * (1 << 24))",
    },
}
LIMITS = {
    "exception": {},
    "timeout": {"timeoutMs": 200},
    "max_output_rows": {"maxOutputRows": 2},
    "memory": {"memoryMb": 400},
}
CONDITIONALLY_FAILING_SQL = (
    "SELECT CASE WHEN $fail THEN error('requested failure') ELSE id END AS id FROM rows"
)


@pytest.mark.parametrize("language", FAILING_SCRIPTS)
def test_each_reason_reaches_the_error_port(project, language):
    for reason, text in FAILING_SCRIPTS[language].items():
        write_handled_script(project, reason, language, text, **LIMITS[reason])
    project.run()
    assert [read_failure(project, reason)[0] for reason in LIMITS] == list(LIMITS)
    assert read_failure(project, "exception")[2] == 2
    assert project.read_rows("script.exception") is None


def test_a_handler_runs_only_on_failure(each_store):
    project = each_store
    tests = [{"type": "not_null", "column": "id"}]
    write_handled_script(
        project,
        "risky",
        "sql",
        CONDITIONALLY_FAILING_SQL,
        params={"fail": False},
        maxOutputRows=3,
        tests=tests,
    )
    project.add_sql_node("reader", "FROM input_0", ["script.risky"])
    for _ in range(2):
        result = project.run("--params", "fail=true")
        assert "script.risky" in result.computed
        assert result.get_nodes_with_status("SKIPPED") == {"transform.reader"}
        assert "requested failure" in read_failure(project, "risky")[1]

    assert project.run().get_nodes_with_status("SKIPPED") == {"transform.on_risky"}
    assert project.read_rows("script.risky:error") == []
    assert project.read_rows("transform.reader") == [(1,), (2,), (3,)]
    assert project.run().computed == set()

    assert project.run("--params", "fail=true").get_nodes_with_status("SKIPPED") == {
        "transform.reader"
    }
    assert project.read_rows("script.risky") == [(1,), (2,), (3,)]


def test_a_handler_outside_the_run_handles_nothing(project):
    import dagster as dg

    write_handled_script(project, "risky", "sql", CONDITIONALLY_FAILING_SQL, params={"fail": True})
    assert "transform.on_risky would handle" in project.run("--types", "script", code=1).err
    project.invoke_cli("dry-run", project.root / "seeknal/scripts/risky.yml", code=1)

    definitions = load_definitions(project.root)
    job = definitions.resolve_implicit_global_asset_job_def()
    selection = [dg.AssetKey(["script", "risky"])]
    assert not job.execute_in_process(asset_selection=selection, raise_on_error=False).success
    assert job.execute_in_process().success
    assert "requested failure" in read_failure(project, "risky")[1]


def test_a_write_mode_applies_to_the_rows_only(each_store):
    project = each_store
    text = "SELECT CASE WHEN $n = 0 THEN error('no') ELSE 1 END AS id, $n::INT AS n"
    write_handled_script(project, "added", "sql", text, mode="append")
    write_handled_script(project, "merged", "sql", text, mode="merge", keys=["id"])
    late_script = "if (params.n > 1) emit({key: 'a', n: params.n})"
    write_script(project, "late", "javascript", late_script, mode="merge", keys=["key"])
    for n in (1, 0, 2, 2):
        project.run("--full", "--params", f"n={n}")
    assert project.read_rows("script.added") == [(1, 1), (1, 2)]
    assert project.read_rows("script.merged") == [(1, 2)]
    assert project.read_rows("script.late") == [("a", 2)]
    assert project.read_rows("script.added:error") == project.read_rows("script.merged:error") == []


def test_a_partition_column_may_share_a_name_with_one_of_a_port(project):
    partitions = {"type": "static", "values": ["paid"], "column": "status"}
    text = "SELECT 'paid' AS status"
    write_script(
        project, "partitioned", "sql", text, partitions=partitions, notify={"when": "success"}
    )
    project.run()
    assert project.query_output("script.partitioned:notify", "SELECT status FROM t") == [
        ("success",)
    ]


def test_without_a_handler_the_node_fails_at_its_line(project):
    write_script(
        project, "throws", "javascript", "console.log('got', rows.length)\nthrow Error('no')"
    )
    write_script(project, "returns", "javascript", "return rows")
    result = project.run(code=1)
    assert "seeknal/scripts/throws.yml:6: script.throws: Error: no" in result.err
    assert "got 3" in result.err
    assert "returns.yml:4: warning: The script never emits" in result.err
    assert "Call emit(row) for each row" in result.err


def test_an_error_names_the_line_that_raised_it(project):
    write_handled_script(
        project, "quoting", "javascript", "emit({})\n\nJSON.parse('at script:1:1')"
    )
    write_handled_script(
        project, "twice", "javascript", "let a\nif (a) {\n}\nlet a\nemit({a})\n// end"
    )
    recursive_script = "import functools\nf = functools.cache(lambda n: f(n + 1))\nctx.emit(f(0))"
    write_handled_script(project, "deep", "python", recursive_script)
    project.run()
    assert [read_failure(project, name)[2] for name in ("quoting", "twice")] == [3, 4]
    assert read_failure(project, "deep")[1:] == (
        "RecursionError: maximum recursion depth exceeded",
        2,
    )


def test_the_nodes_own_timeout_is_not_handled(project):
    write_handled_script(project, "spins", "javascript", "for (;;);", timeout="1s")
    assert "Timed out after 1s" in project.run(code=1).err
    assert project.read_rows("transform.on_spins") is None


def test_notify_posts_and_fires_by_when(project, monkeypatch):
    notify = {"when": ["failure"], "url": "${ALERT_URL}"}
    write_script(
        project, "watched", "sql", CONDITIONALLY_FAILING_SQL, params={"fail": False}, notify=notify
    )
    write_script(project, "successful", "sql", "FROM rows", notify={**notify, "when": "success"})
    project.add_sql_node(
        "notified", "SELECT status, rows FROM input_0", ["script.successful:notify"]
    )
    with run_receiver() as server:
        monkeypatch.setenv("ALERT_URL", f"{server.url}/hook")
        project.run()
        project.run("--params", "fail=true", code=1)
    first, second = (post["body"] for post in server.posts)
    assert (first["node"], first["status"], first["rows"]) == ("script.successful", "success", 3)
    assert (second["node"], second["reason"]) == ("script.watched", "exception")
    assert first["environment"] == "default"
    assert project.read_rows("transform.notified") == [("success", 3)]

    with run_receiver(status=500) as server:
        monkeypatch.setenv("ALERT_URL", f"{server.url}/hook")
        stderr = project.run("--nodes", "script.successful").err
    assert "The notification was not sent" in stderr
    assert "/hook" not in stderr


def test_only_a_script_that_may_differ_runs_again(project):
    write_script(
        project,
        "deterministic",
        "javascript",
        "emit({n: params.n, at: new Date(0)})",
        params={"n": 1},
    )
    write_script(project, "random", "javascript", "emit({n: Math.random()})")
    write_script(
        project, "python_random", "python", "import random\nctx.emit({'n': random.random()})"
    )
    project.run()
    first_rows = project.read_rows("script.python_random")
    text = "// a comment\nemit({n: params.n,\n  at: new Date(0)})"
    write_script(project, "deterministic", "javascript", text, params={"n": 1})
    assert project.run().computed == {"script.random", "script.python_random"}
    assert project.read_rows("script.python_random") != first_rows
    project.run("--nodes", "script.deterministic", "--params", "n=9007199254740993")
    assert project.query_output("script.deterministic", "SELECT n FROM t") == [(9007199254740993,)]


def test_each_partition_gets_its_own_rows(project):
    partitions = {"type": "static", "values": ["1", "2"], "column": "id"}
    text = "rows.forEach((row) => emit({...row, seen: rows.length}))"
    write_script(project, "partitioned", "javascript", text, partitions=partitions)
    project.run()
    assert project.read_rows("script.partitioned") == [(1, 100, 1), (2, 200, 1)]


def test_the_schema_shows_before_any_run(project):
    write_script(project, "typed", "sql", "FROM rows", schema=[{"name": "id", "type": "Number"}])
    specs = load_definitions(project.root).resolve_all_asset_specs()
    metadata_by_key = {spec.key.to_user_string(): spec.metadata for spec in specs}
    (column,) = metadata_by_key["script/typed"]["dagster/column_schema"].columns
    assert (column.name, column.type) == ("id", "number")
    assert {"script/typed/error", "script/typed/notify"} <= metadata_by_key.keys()
