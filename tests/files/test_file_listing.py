import os
import subprocess
import sys

import duckdb
import pytest

from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.engine.sources import file_reads
from tests.projects import ProjectBuilder


def write_parquet(path, query):
    path.parent.mkdir(parents=True, exist_ok=True)
    duckdb.connect().execute(f"COPY ({query}) TO '{path}' (FORMAT parquet)")
    return path


def test_files_are_matched_by_column_name(read_source, project):
    for name, text in {"1": "a,b\n1,x\n", "2": "b;a;c\ny;2.5;z\n", "3": "", "_skip": "?"}.items():
        project.write_file(f"data/å [old]/{name}.csv", text)
    result = read_source(table="data/å [old]", filename=True)
    assert result.rows == [
        (1, "x", None, "data/å [old]/1.csv"),
        (2.5, "y", "z", "data/å [old]/2.csv"),
    ]
    assert "1.csv lacks c" in result.warnings
    with pytest.raises(NodeError, match=r"Did you mean '1\.csv'"):
        read_source(table="data/å [old]/1.cvs")


def test_a_param_in_the_path_is_not_a_reader_option(read_source, project):
    project.write_file("data/a.csv", "n\n1\n")
    assert read_source(table="data/{{ filename }}", filename="a.csv").rows == [(1,)]


def test_many_files_keep_their_order(read_source, project):
    for number in range(1100):
        project.write_file(f"data/{number:04}.csv", f"n\n{number}\n")
    assert read_source(table="data/*.csv").rows == [(number,) for number in range(1100)]


def test_only_directories_inside_the_project_are_columns(tmp_path):
    project = ProjectBuilder(tmp_path / "env=prod" / "tier=1")
    for key in ("007", "a"):
        directory = f"data/key={key}/env=x/year=2026"
        write_parquet(project.root / directory / "0.parquet", "SELECT 'dev' AS env")
        project.write_file(f"{directory}/0.csv", "env\ndev\n")
        project.write_file(f"{directory}/0.json", '{"env": "dev"}')
    project.add_node("source", "parquet", source="parquet", table=str(project.root / "data"))
    project.add_node("source", "hive", source="hive", table="data/**/*.csv")
    project.add_node("source", "json", source="jsonl", table="data")
    project.run()
    for name in ("parquet", "hive", "json"):
        assert project.read_rows(name) == [("dev", "007", 2026), ("dev", "a", 2026)]


def test_one_parquet_file_is_copied_and_not_linked(project):
    path = write_parquet(project.root / "a.parquet", "SELECT 1 AS n")
    project.add_node("source", "a", source="parquet", table="a.parquet")
    project.run()
    assert (project.root / "target/intermediate/source_a.parquet").read_bytes() == path.read_bytes()
    path.write_bytes(b"spoilt")
    assert project.read_rows("a") == [(1,)]
    assert "a.parquet is not a whole parquet file" in project.run(code=1).err


@pytest.mark.parametrize("padding", [0, 600_000], ids=["small", "large"])
def test_an_edit_that_preserves_size_and_mtime_is_detected(project, padding):
    project.add_csv_source("a", "n\n1\n" + "0\n" * padding)
    project.run()
    assert not project.run().computed
    path = project.root / "data/a.csv"
    before = path.stat()
    with path.open("r+b") as file:
        file.write(b"n\n2")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.run().computed == {"source.a"}
    assert project.query_output("a", "SELECT sum(n) FROM t") == [(2,)]


def test_a_file_that_changes_while_it_is_read(project, monkeypatch):
    project.add_csv_source("a", "n\n1\n")
    read_csv, edits = file_reads.read_csv, ["n\n2\n"]

    def read_and_edit(read_context):
        table = read_csv(read_context)
        if edits:
            project.write_file("data/a.csv", edits.pop())
        return table

    monkeypatch.setattr(file_reads, "read_csv", read_and_edit)
    project.run()
    assert project.read_rows("a") == [(2,)]
    project.write_file("data/a.csv", "n\n1\n")  # as it was when the fingerprint was taken
    project.run()
    assert project.read_rows("a") == [(1,)]
    edits += ["n\n3\n"] * 9
    assert "kept changing" in project.run("--full", code=1).err
    assert project.read_rows("a") == [(1,)]


def test_planning_imports_no_reader(project):
    project.add_csv_source("a", "n\n1\n")
    command = [sys.executable, "-X", "importtime", "-m", "seeknal_dagster", "plan"]
    ran = subprocess.run(command, cwd=project.root, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "seeknal_dagster.connectors.files.listing" in imported
    assert not imported & {"duckdb", "pyarrow"}


def test_a_misspelled_param_gets_a_warning(project):
    project.add_csv_source("a", "n\n1\n", params={"delimeter": ";", "region": "north"})
    warnings = project.invoke_cli("validate").err
    assert "Did you mean 'delimiter'" in warnings
    assert "region" not in warnings


@pytest.mark.slow
def test_files_on_s3(project, s3):
    project.write_file("profiles.yml", f"connections: {{lake: {s3.settings}}}")
    s3.put("in/day=1/a.csv", b"n;x\n1;0,5\n")
    s3.put("in/_SUCCESS", b"")
    params = {"connection": "lake"}
    project.add_node("source", "a", source="csv", table=s3.url("in"), params=params)
    project.add_node(
        "exposure", "out", ["source.a"], type="file", params={**params, "path": s3.url("o.csv")}
    )
    project.run()
    assert not project.run().computed
    s3.put("in/day=2/a.csv", b"n;x\n2;1,5\n")
    project.run()
    assert s3.get("o.csv") == b"n,x,day\n1,0.5,1\n2,1.5,2\n"
