import sqlite3
from contextlib import closing


def test_a_source_of_long_rows_may_be_larger_than_memory(project):
    with closing(sqlite3.connect(project.root / "notes.db")) as connection, connection:
        connection.execute(
            "CREATE TABLE notes AS WITH RECURSIVE n(id) AS "
            "(SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 60000) "
            "SELECT id, printf('%.2000c', 'x') || id AS body FROM n"
        )
    project.configure(memory_limit="100MB", threads=1)
    project.add_node("source", "notes", source="sqlite", table="notes", params={"path": "notes.db"})
    project.run()
    summary = "SELECT count(*), bool_and(body = repeat('x', 2000) || id) FROM t"
    assert project.query_output("source.notes", summary) == [(60000, True)]
