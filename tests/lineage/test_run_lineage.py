from seeknal_dagster.analysis.lineage.sql import statements
from tests.lineage.summaries import read_metadata


def get_dependencies(project, output):
    dependencies = read_metadata(project)[output]["dagster/column_lineage"].value.deps_by_column
    return {name: [dep.column_name for dep in deps] for name, deps in dependencies.items()}


def test_sql_is_parsed_again_only_when_it_or_its_inputs_columns_change(project, monkeypatch):
    parsed, trace_sql = [], statements.trace_sql
    monkeypatch.setattr(
        statements, "trace_sql", lambda *arguments: parsed.append(1) or trace_sql(*arguments)
    )
    project.add_csv_source("orders", "id\n1\n")
    project.add_sql_node("paid", "FROM input_0", ["source.orders"])
    project.run()
    project.run("--full")
    assert (len(parsed), get_dependencies(project, "transform.paid")) == (1, {"id": ["id"]})

    project.add_csv_source("orders", "id,tax\n1,2\n")
    project.run()
    assert get_dependencies(project, "transform.paid") == {"id": ["id"], "tax": ["tax"]}

    for path in (project.root / ".seeknal-dagster/lineage").iterdir():
        path.write_bytes(path.read_bytes()[:20])
    project.run("--full")
    assert (len(parsed), len(get_dependencies(project, "transform.paid"))) == (3, 2)


def test_sql_that_cannot_be_traced_still_runs(project):
    project.add_sql_node("deep", f"SELECT {'(' * 210}1{')' * 210} AS one")
    project.run()
    assert project.read_rows("transform.deep") == [(1,)]
    metadata = read_metadata(project)["transform.deep"]
    assert "dagster/column_lineage" not in metadata
    assert metadata["lineage"].value.startswith("Unknown")


def test_secret_in_a_column_name_is_never_stored(project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "s3cr3t-value")
    project.add_sql_node("named", "SELECT md5('{{ env:SHOP_TOKEN }}')")
    project.run()
    project.invoke_cli("lineage")
    paths = [project.root / "target/lineage.html", *project.root.glob(".seeknal-dagster/lineage/*")]
    metadata = read_metadata(project)["transform.named"]
    texts = [path.read_text() for path in paths] + [
        project.invoke_cli("lineage", "named", "--ascii").out
    ]
    texts += [repr(metadata["lineage"]), repr(metadata["dagster/column_lineage"])]
    assert all("md5" in text and "s3cr3t" not in text for text in texts)
