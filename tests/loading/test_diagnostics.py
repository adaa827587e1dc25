import subprocess
import sys

import pytest

from seeknal_dagster import ProjectError, load_definitions

NODE_FILE = "seeknal/transforms/x.yml"
HEADER = "kind: transform\nname: x\n"


def test_all_errors_are_reported_and_nothing_runs(project):
    project.add_csv_source("orders", "id\n1\n")
    project.write_file("seeknal/broken.yml", "kind: transform\nname: broken\ntransform: [SELECT\n")
    project.write_file("seeknal/twice.yml", HEADER + "transform: SELECT 1\ntransform: SELECT 2\n")
    project.add_sql_node("typo", "FROM input_0", ["source.ordrs"])
    project.add_sql_node("a", "FROM input_0", ["transform.b"])
    project.add_sql_node("b", "FROM input_0", ["transform.a"])
    project.write_file("seeknal/z.yaml", "kind: source\nname: orders\nsource: csv\ntable: x.csv\n")
    project.add_sql_node("reader", "FROM input_0", ["transform.broken"])

    err = project.run(code=2).err

    assert "seeknal/broken.yml:3: error: Invalid YAML" in err
    assert "seeknal/twice.yml:4: error: Duplicate key 'transform': it is already on line 3" in err
    assert "typo.yml:3: error: Unknown ref 'source.ordrs'" in err
    assert "Did you mean 'source.orders'?" in err
    assert "transform.a -> transform.b -> transform.a" in err
    assert "z.yaml:1: error: Duplicate id: source.orders is already defined at" in err
    assert "5 errors" in err
    assert not (project.root / ".seeknal-dagster").exists()
    with pytest.raises(ProjectError) as raised:
        load_definitions(project.root)
    assert len(raised.value.diagnostics) == 5


@pytest.mark.parametrize(
    ("text", "line", "expected"),
    [
        ("kind: transfrom\nname: x\n", 1, "Did you mean 'transform'?"),
        ("kind: transform\ntransform: SELECT 1\n", 1, "`name` is missing"),
        (HEADER, 1, "`transform` is missing"),
        (HEADER + "transform: SELECT 1\nstore: duckbd\n", 4, "Did you mean 'duckdb'?"),
        (HEADER + "transform: SELECT 1\ntimeout: soon\n", 4, "as in 10m"),
        (HEADER + "transform: SELECT 1\nmode: merge\n", 4, "Add `keys: [column]`"),
        (HEADER + "transform: SELECT 1\ninputs:\n  - alias: a\n", 5, "`ref: kind.name`"),
        (HEADER + "transform: |\n  SELECT *\n  FROM ref('source.a')\n", 5, "Add `- ref: source.a`"),
        (HEADER + "transform: FROM __THIS__\n", 3, "exactly one input"),
        (HEADER + "transform: SELECT {{ rules.none }}\n", 3, "has no value"),
        (HEADER + "transform: SELECT 1\nparams:\n  d: {{ today() }}\n", 5, "quote it"),
        (HEADER + "transform: SELECT 1\nparams:\n\td: 1\n", 5, "Indent with spaces"),
        (HEADER + "transform: SELECT 1\npartitions: {type: daily}\n", 4, "need `start`"),
        (HEADER + "transform: x\npartitions:\n  type: static\n  valeus: [a]\n", 4, "need `values`"),
        (
            HEADER + "transform: x\npartitions:\n  type: static\n  values: a\n  colum: a\n",
            7,
            "'column'",
        ),
        ("kind: transform\nname:\xa0x\ntransform: SELECT 1\n", 2, "no-break space"),
        (HEADER + "transform: SELECT 1\nparams:\n\xa0\xa0n: 1\n", 5, "no-break space"),
        (HEADER.encode() + b"transform: SELECT '\xe9'\n", 3, "Save it as UTF-8"),
    ],
)
def test_error_has_line_and_hint(project, text, line, expected):
    project.write_file(NODE_FILE, text)
    err = project.invoke_cli("validate", code=2).err
    assert f"{NODE_FILE}:{line}: error" in err
    assert expected in err


def test_colliding_table_names_are_rejected(project):
    project.add_sql_node("a b", "SELECT 1")
    project.add_sql_node("A_b", "SELECT 1")
    assert "would share the table name" in project.invoke_cli("validate", code=2).err


def test_only_misspelled_unknown_keys_are_reported(project):
    project.add_sql_node("x", "SELECT 1", descripton="d", reviewed_by="ops", output={"a": 1})
    err = project.invoke_cli("validate").err
    assert "warning: Unknown key `descripton` is ignored" in err
    assert "reviewed_by" not in err


def test_yaml_without_kind_is_not_loaded(project):
    project.write_file("seeknal/skills/chat.yml", "question: [unclosed\n")
    project.write_file("seeknal/tests/case.yml", "name: a\nexpected:\n  kind: number\n")
    project.write_file("seeknal/forgot.yml", "name: forgot\ntransform: SELECT 1\n")
    result = project.invoke_cli("validate")
    assert "0 nodes" in result.out
    assert result.err.count("warning") == 1
    assert "forgot.yml:1" in result.err


def test_alias_bombs_and_deep_nesting_are_rejected(project):
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12)]
    project.write_file(NODE_FILE, HEADER + "l0: &l0 x\n" + "\n".join(levels))
    project.write_file("seeknal/deep.yml", HEADER + "a: " + "[" * 500 + "]" * 500)
    project.write_file("seeknal/big.yml", HEADER + "#" * (17 << 20))
    err = project.invoke_cli("validate", code=2).err
    assert "more than 1,000,000 values" in err
    assert "nest past 100 levels" in err
    assert "limit of 16 MiB" in err


def test_usage_errors_exit_with_code_2(project, tmp_path):
    project.add_sql_node("paid", "SELECT 1")
    assert "is not a project" in project.invoke_cli("plan", "-C", tmp_path, code=2).err
    assert "Did you mean 'paid'?" in project.run("--nodes", "piad", code=2).err
    assert "No node has the tag" in project.run("--tags", "daily", code=2).err
    assert "not UTF-8" in project.run("--params", "a=\udce9", code=2).err
    backwards = ("--start-date", "2026-02-01", "--end-date", "2026-01-01")
    assert "Swap them" in project.run(*backwards, code=2).err
    assert "it is empty" in project.run("--nodes", "", code=2).err
    assert "excludes nothing" in project.invoke_cli("plan", "--exclude-tags", "slow").err
    assert "conflicts with" in project.run("--full", "--nodes", "paid", code=2).err
    assert "2026-01-31" in project.run("--date", "31/01/2026", code=2).err
    assert "cannot name an environment" in project.run("--env", "../x", code=2).err
    assert "Did you mean 'plan'?" in project.invoke_cli("paln", code=2).err


def test_read_only_commands_import_no_dagster_and_run_no_user_code(project):
    project.add_sql_node("one", "SELECT 1 AS n")
    project.add_python_node(
        "two", "return ctx.ref('transform.one')", cache=True, top="open('ran', 'w')"
    )
    project.run()
    (project.root / "ran").unlink()
    probe = (
        "import sys; from seeknal_dagster.cli.main import cli\n"
        "for call in ['validate'], ['plan'], ['run'], ['repl', '-e', 'FROM one']:\n"
        "    cli(call, standalone_mode=False)\n"
        "    assert not {'dagster', 'pandas', 'uv'} & sys.modules.keys(), call\n"
    )
    subprocess.run([sys.executable, "-c", probe], cwd=project.root, check=True)
    assert not (project.root / "ran").exists()


@pytest.mark.parametrize("password", ["*hunter2", "!hunter2"])
def test_password_with_yaml_indicator_is_rejected_and_not_printed(project, password):
    project.write_file("profiles.yml", f"connections:\n  db:\n    password: {password}\n")
    err = project.invoke_cli("validate", code=2).err
    assert "profiles.yml:3: error" in err
    assert "hunter2" not in err
