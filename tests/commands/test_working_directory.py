"""DuckDB prefers the working directory to its search path, so `run` changes to the project's."""

from pathlib import Path


def test_a_relative_path_in_sql_resolves_in_the_project(project, tmp_path, monkeypatch):
    project.write_file("rates.csv", "n\n1\n")
    project.add_sql_node("rates", "FROM read_csv('rates.csv')")
    (tmp_path / "rates.csv").write_text("n\n2\n")
    monkeypatch.chdir(tmp_path)
    project.run()
    assert project.read_rows("rates") == [(1,)]
    assert Path.cwd() == tmp_path
