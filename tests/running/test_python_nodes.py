import pytest

PANDAS = "import pandas as pd"


def format_header(*dependencies, extra=""):
    return f"# /// script\n{extra}# dependencies = {list(dependencies)}\n# ///\n".replace("'", '"')


@pytest.mark.parametrize("no_fork", ["", "1"])
def test_every_frame_format_can_be_read_and_returned(project, monkeypatch, no_fork):
    monkeypatch.setenv("SEEKNAL_DAGSTER_NO_FORK", no_fork)
    project.add_sql_node("n", "SELECT 2 AS n")
    bodies = {
        "polars": "return ctx.ref('transform.n', 'polars').lazy()",
        "arrow": "return ctx.ref('transform.n', format='arrow')",
        "relation": "return ctx.ref('transform.n', format='duckdb').filter('n > 0')",
        "local": "rows = ctx.ref('transform.n')\nreturn ctx.duckdb.sql('FROM rows').df()",
        "edited": "rows = ctx.ref('transform.n')\nrows.loc[0, 'n'] = 2\nreturn rows",
    }
    for name, body in bodies.items():
        project.add_python_node(f"as_{name}", body)
    project.run()
    assert {name: project.read_rows(f"as_{name}") for name in bodies} == {
        name: [(2,)] for name in bodies
    }


def test_each_failure_names_its_line_and_fix(project):
    project.add_sql_node("n", "SELECT 2 AS n")
    cases = {
        "missing": ("import rdflib", 'Add "rdflib" to the header'),
        "no_local": ("return ctx.duckdb.sql('FROM data')", 'data = ctx.ref("kind.name")'),
        "gives_dict": ("return {'a': [1]}", "return pd.DataFrame(data)"),
        "gives_none": ("pass", "returned None"),
        "mixed": (
            "return pd.DataFrame({'a': [1, 'x']})",
            "'a' holds values that fit no single type",
        ),
        "duplicates": ("return pd.DataFrame({'a': [1], 'A': [2]})", "two columns named"),
        "exits": ("import os; os._exit(0)", "exited with code 0 before returning"),
        "crashes": (
            "import ctypes; ctypes.string_at(0)",
            "crashes.py:8: transform.crashes: Its process crashed (SIGSEGV)",
        ),
        "killed": ("import os; os.kill(os.getpid(), 9)", "lack of memory"),
        "raises": (
            "x = 1\nraise KeyError('boom')",
            "raises.py:9: transform.raises: KeyError: 'boom'",
        ),
    }
    for name, (body, _) in cases.items():
        project.add_python_node(name, body, top=PANDAS)
    project.add_python_node(
        "undeclared", "return ctx.ref(str.lower('A.b'))", inputs=["transform.n"]
    )
    project.add_python_node("unresolvable", "pass", header=format_header("pandas>=9000"))
    project.add_python_node("fine", "return ctx.ref('transform.n')")

    result = project.run(code=1)

    assert result.computed == {"transform.n", "transform.fine"}
    assert [name for name, (_, expected) in cases.items() if expected not in result.err] == []
    assert "inputs=['a.b']" in result.err
    assert "uv could not set up its environment" in result.err
    assert "raise KeyError('boom')" in result.err


def test_the_header_alone_decides_what_is_installed(project, monkeypatch):
    outer = '[project]\nname = "outer"\nversion = "1"\ndependencies = ["pandas>=9000"]\n'
    outer += '[tool.uv]\noverride-dependencies = ["six==1.17.0"]\n'
    project.write_file("../pyproject.toml", outer)
    project.write_file("../.python-version", "3.9\n")
    project.write_file("../leak/leaked.py", "")
    monkeypatch.setenv("PYTHONPATH", str(project.root.parent / "leak"))
    body = """
        import importlib.util, sys, six, pyarrow as pa
        leaks = [m for m in ("dagster", "leaked", "seeknal_dagster") if importlib.util.find_spec(m)]
        is_new = sys.version_info >= (3, 11)
        return pa.table({"six": [six.__version__], "new": [is_new], "leaks": [len(leaks)]})
    """
    python = "# requires-python = '>=3.11'\n"
    project.add_python_node(
        "old", body, header=format_header("six==1.15.0", "seeknal", extra=python)
    )
    project.add_python_node("new", body, header=format_header("six==1.16.0", extra=python))

    project.run()

    assert (project.read_rows("old"), project.read_rows("new")) == (
        [("1.15.0", True, 0)],
        [("1.16.0", True, 0)],
    )
    sibling_names = {path.name for path in project.root.parent.iterdir()}
    assert sibling_names == {"project", "pyproject.toml", ".python-version", "leak"}


def test_a_file_without_a_header_gets_the_usual_libraries(project):
    project.add_python_node(
        "x", "return duckdb.sql('SELECT 1').df()", header="", top="import duckdb, numpy"
    )
    project.run()
    assert project.read_rows("x") == [(1,)]


def test_nodes_share_a_worker_and_nothing_else(project):
    body = """
        seen = hasattr(pd, "marked")
        pd.marked = True
        return pd.DataFrame([[os.getppid(), seen, np.random.rand(), random.random()]])
    """
    for name in "xy":
        project.add_python_node(name, body, top="import os, random, numpy as np, pandas as pd")
    project.run("--max-workers", 1)
    [x], [y] = project.read_rows("x"), project.read_rows("y")
    assert (x[0], x[1], y[1]) == (y[0], False, False)
    assert x[2] != y[2]
    assert x[3] != y[3]


def test_state_is_saved_only_with_an_output(each_store):
    body = """
        ctx.state.set("runs", ctx.state.get("runs", 0) + 1)
        ctx.state.save()
        assert not ctx.params["fail"]
        return pd.DataFrame({"runs": [ctx.state.get("runs")]})
    """
    each_store.add_python_node("counter", body, top=PANDAS, fail=False)
    each_store.run()
    each_store.run("--params", "fail=true", code=1)
    assert each_store.read_rows("counter") == [(1,)]
    each_store.run()
    assert each_store.read_rows("counter") == [(2,)]


def test_the_event_count_is_independent_of_output_volume(project):
    def count_events():
        with project.open_instance() as instance:
            return len(instance.all_logs(instance.get_runs(limit=1)[0].run_id))

    body = "for n in range(ctx.params['lines']):\n    print('line', n)\nreturn pd.DataFrame([1])"
    for index in range(16):
        project.add_python_node(f"p{index}", body, top=PANDAS, lines=1)
    project.run("--max-workers", 16)
    baseline_count = count_events()
    result = project.run("--max-workers", 16, "--params", "lines=2000")
    assert len(result.computed) == 16
    assert result.err.count("] line ") == 16 * 2000
    assert count_events() == baseline_count
