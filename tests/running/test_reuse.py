import os
import shutil

import duckdb


def get_computed_names(result):
    return {node.partition(".")[2] for node in result.computed}


def test_only_affected_nodes_run(each_store):
    project = each_store
    project.add_csv_source("raw", "n\n10\n")
    project.write_file("rates.py", "RATE = 2\n")
    project.write_file("seeknal/common/rules.yml", "rules: [{id: rate, value: 2}]")
    project.add_python_node(
        "by_module", "return ctx.ref('source.raw') * RATE", top="from rates import RATE"
    )
    project.add_sql_node("by_snippet", "SELECT n * {{ rules.rate }} FROM input_0", ["source.raw"])
    project.add_sql_node(
        "by_param", "SELECT n * {{ rate }} FROM input_0", ["source.raw"], params={"rate": 2}
    )
    project.add_sql_node("positive", "SELECT n > 0 AS yes FROM input_0", ["source.raw"])
    last = project.add_sql_node("last", "FROM input_0", ["transform.positive"])
    assert len(project.run().computed) == 6
    assert project.run().out == "Nothing to run: 6 up to date.\n"

    project.write_file("rates.py", "# A comment.\nRATE = 2\n")
    project.add_sql_node(
        "positive", "SELECT n > 0\n  AS yes FROM input_0 -- why", ["source.raw"], owner="me"
    )
    assert get_computed_names(project.run()) == set()

    project.write_file("rates.py", "# A comment.\nRATE = 3\n")
    project.write_file("seeknal/common/rules.yml", "rules: [{id: rate, value: 3}]")
    assert get_computed_names(project.run("--params", "rate=3")) == {
        "by_module",
        "by_snippet",
        "by_param",
    }
    assert [project.read_rows(name) for name in ("by_module", "by_snippet", "by_param")] == [
        [(30,)]
    ] * 3

    data_path = project.root / "data/raw.csv"
    before = data_path.stat()
    data_path.write_text("n\n20\n")
    os.utime(data_path, ns=(before.st_atime_ns, before.st_mtime_ns))
    plan = project.invoke_cli("plan").out
    assert "its source file changed" in plan
    assert "MAYBE   transform.last" in plan
    result = project.run()
    assert get_computed_names(result) == {"raw", "by_module", "by_snippet", "by_param", "positive"}
    assert result.get_nodes_with_status("CACHED") == {"transform.last"}

    last.unlink()
    assert "Nothing to run: 5" in project.run().out


def test_editing_one_function_does_not_rerun_others_in_its_file(project):
    project.add_sql_node("n", "SELECT 1 AS n")
    text = "from seeknal.pipeline import transform\n" + "".join(
        f"@transform()\ndef {name}(ctx):\n    return ctx.ref('transform.n') + {amount}\n"
        for name, amount in (("a", 1), ("b", 2))
    )
    project.write_file("seeknal/both.py", text)
    project.run()
    project.write_file("seeknal/both.py", text.replace("+ 2", "+ 3"))
    assert get_computed_names(project.run()) == {"b"}


def test_impure_nodes_are_never_reused(project):
    project.write_file("data/side.csv", "n\n1\n")
    project.add_sql_node("n", "SELECT 1 AS n")
    project.add_sql_node("clock", "SELECT now() IS NULL")
    project.add_sql_node("side_file", "FROM 'data/side.csv'")
    project.add_sql_node("stamped", "SELECT '{{ run_date }}'")
    project.add_sql_node("trusted", "SELECT random()", cache=True)
    project.add_sql_node("distrusted", "SELECT 1", cache=False)
    project.add_python_node("no_inputs", "import pandas\nreturn pandas.DataFrame({'a': [1]})")
    project.run()
    assert get_computed_names(project.run()) == {
        "clock",
        "side_file",
        "stamped",
        "distrusted",
        "no_inputs",
    }
    assert "it may read the clock" in project.invoke_cli("plan").out


def test_a_failed_node_runs_again(project):
    body = "assert not os.path.exists('down')\nreturn ctx.ref('transform.n')"
    project.add_sql_node("n", "SELECT 1 AS n")
    project.add_python_node("flaky", body, top="import os", cache=True)
    project.run()
    project.write_file("down", "")
    project.run("--full", code=1)
    assert "its last run failed" in project.invoke_cli("plan").out
    project.run(code=1)
    assert project.read_rows("flaky") == [(1,)]


def test_selection_flags(project):
    project.add_sql_node("a", "SELECT 1")
    project.add_sql_node("b", "FROM input_0", ["transform.a"], tags=["daily"])
    project.add_sql_node("c", "FROM input_0", ["transform.b"], tags=["slow"])
    project.add_csv_source("d", "n\n1\n", tags=["hourly"])
    assert get_computed_names(project.run("--nodes", "b")) == {"a", "b", "c"}  # a has never run
    assert get_computed_names(project.run("-n", "transform.b")) == {"b", "c"}
    assert get_computed_names(project.run("--tags", "daily,hourly")) == {"a", "b", "d"}
    assert get_computed_names(
        project.run("--full", "--exclude-tags", "slow", "--types", "transform")
    ) == {
        "a",
        "b",
    }
    project.add_sql_node("a", "SELECT 2")
    assert "transform.a is not selected" in project.run("--nodes", "c").err
    assert "4 to run" in project.run("--full", "--dry-run", "--parallel").out


def test_runs_write_the_mirror_but_never_read_it(project):
    project.add_sql_node("a", "SELECT 9007199254740993::HUGEINT AS n")
    project.add_sql_node("b", "FROM input_0", ["transform.a"])
    mirror = project.root / "target/intermediate/transform_a.parquet"
    project.run()
    mirror.write_bytes(b"corrupted by another tool")
    assert get_computed_names(project.run("--nodes", "b")) == {"b"}
    shutil.rmtree(project.root / "target")
    assert get_computed_names(project.run()) == set()
    assert (
        duckdb.read_parquet(str(mirror)).fetchall()
        == project.read_rows("b")
        == [(9007199254740993,)]
    )


def test_a_missing_file_is_rebuilt_in_a_moved_project(project, tmp_path):
    project.add_csv_source("a", "n\n1\n")
    project.add_sql_node("b", "FROM input_0", ["source.a"])
    project.run()
    project.root = project.root.rename(tmp_path / "moved")
    next(project.root.glob(".seeknal-dagster/store/parquet/transform.b/*/*.parquet")).unlink()
    assert get_computed_names(project.run()) == {"b"}
    assert not (tmp_path / "project").exists()
    with project.open_instance() as instance:
        assert len(instance.get_runs()) == 2


def test_indirect_changes_in_params_are_detected(project):
    def write_node(release):
        project.write_file(
            "seeknal/literal.yml",
            f"kind: transform\nname: literal\nparams: {{v: {release}}}\n"
            "transform: SELECT '{{ v }}'\n",
        )

    project.add_sql_node("n", "SELECT 1 AS n")
    query = "return ctx.duckdb.sql(ctx.params['query'])"
    project.add_python_node("side", query, inputs=["transform.n"], query="FROM 'data/side.csv'")
    project.write_file(
        "seeknal/late.py",
        """
        from seeknal.pipeline import transform
        @transform(size=len("abc"), pair=(1, 2))
        def late(ctx):
            return ctx.ref("transform.n").assign(n=repr([ctx.params["size"], ctx.params["pair"]]))
        """,
    )
    project.write_file("data/side.csv", "n\n1\n")
    write_node("1.1")
    project.run()
    assert project.read_rows("late") == [("[3, (1, 2)]",)]

    project.write_file("data/side.csv", "n\n2\n")
    write_node("1.10")
    assert "no node declares" not in project.run("--params", "size=5").err
    rows = [project.read_rows(name) for name in ("literal", "side", "late")]
    assert rows == [[("1.10",)], [(2,)], [("[5, (1, 2)]",)]]


def test_reverting_a_failed_edit_clears_the_failure(project):
    project.add_sql_node("n", "SELECT 1 AS n")
    project.run()
    project.add_sql_node("n", "SELECT error('no')")
    project.run(code=1)
    project.add_sql_node("n", "SELECT 1 AS n")
    assert get_computed_names(project.run()) == {"n"}
    assert get_computed_names(project.run()) == set()
