from tests.receiver import run_receiver


def write_draft(project, text):
    return project.write_file("draft.yml", text).name


def read_files(project):
    files = (path for path in project.root.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if "scratch" not in path.parts}


DOUBLED = """
    kind: transform
    name: doubled
    inputs: [{ref: transform.b}]
    transform: SELECT n * 2 AS n FROM input_0
"""


def test_dry_run_reuses_current_outputs_and_publishes_nothing(each_store):
    project = each_store
    project.add_sql_node("a", "SELECT 1 AS n, uuid()::VARCHAR AS mark", cache=True)
    project.add_sql_node("b", "SELECT 10 AS n", ["transform.a"])
    project.run()
    ((_, mark),) = project.read_rows("a")
    project.add_sql_node("b", "SELECT n + 20 AS n, mark FROM input_0", ["transform.a"])
    name = write_draft(project, DOUBLED.replace("AS n", "AS n, mark"))
    before = read_files(project)
    output = project.invoke_cli("dry-run", name).out
    assert f"42  {mark}" in output
    assert "VARCHAR" in output
    assert read_files(project) == before


def test_dry_run_writes_no_export_or_target(project):
    target = {"type": "postgresql", "connection": "absent", "table": "public.b"}
    project.add_sql_node("b", "SELECT 21 AS n", materialization=target)
    project.write_file(
        "templates/save.sql",
        "-- @kind export\n-- @input source\n-- @param to: destination\n\n"
        "COPY {{ source }} TO {{ to }};",
    )
    with run_receiver() as server:
        for keys in (
            "kind: exposure\ntype: file\nparams: {path: out.csv}",
            f"kind: exposure\ntype: api\nurl: {server.url}",
            "kind: transform\ntemplate: save\nparams: {to: out.csv}",
        ):
            name = write_draft(project, f"name: x\ninputs: [{{ref: transform.b}}]\n{keys}")
            assert "21" in project.invoke_cli("dry-run", name).out
    assert not server.posts
    assert not list(project.root.rglob("out.csv"))
    assert not (project.root / "target").exists()


def test_rule_is_evaluated_on_its_input(project):
    project.add_csv_source("a", "id,n\n1,5\n77,\n")
    rule = "kind: rule\nname: filled\ninputs: [{ref: source.a}]\nrule: {type: 'null', column: %s}"
    assert (
        "Check filled passed"
        in project.invoke_cli("dry-run", write_draft(project, rule % "id")).out
    )
    assert "77  NULL" in project.invoke_cli("dry-run", write_draft(project, rule % "n"), code=1).out
    assert not (project.root / "target").exists()


def test_failures_have_exit_codes(project):
    name = write_draft(project, DOUBLED)
    assert "transform.b" in project.invoke_cli("dry-run", name, code=2).err
    project.add_sql_node("b", "SELECT 'x' AS m")
    project.invoke_cli("dry-run", name, "--schema-only")
    assert "draft.yml:4" in project.invoke_cli("dry-run", name, code=1).err
    project.add_sql_node("b", "SELECT sum(hash(range)) AS n FROM range(1000000000000)")
    assert "Timed out" in project.invoke_cli("dry-run", name, "--timeout", "0.2", code=1).err
    assert (
        "defines no node" in project.invoke_cli("dry-run", write_draft(project, "a: 1"), code=2).err
    )


def test_preview_masks_secrets(project, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "open-sesame")
    name = write_draft(
        project, "kind: transform\nname: a\ntransform: SELECT '{{ env:SHOP_PASSWORD }}' n"
    )
    output = project.invoke_cli("dry-run", name).out
    assert "********" in output
    assert "sesame" not in output
