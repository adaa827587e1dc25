"""An export that appends delivers each batch once."""

import shutil

import pytest

from tests.exposures.destinations import (
    COPY,
    INSERT,
    Destination,
    discard_commits,
    fail_before_commit,
    remove_receipts,
)
from tests.templates.flows import write_profile

LOCAL = ["insert-duckdb", "exposure-sqlite", "copy-parquet"]
SLOW = ["insert-postgres", "exposure-mariadb", "exposure-iceberg"]
ALL_VARIANTS = [*LOCAL, *(pytest.param(variant, marks=pytest.mark.slow) for variant in SLOW)]


@pytest.fixture
def destination(project, request):
    return Destination(project, request.param, request)


def parametrize_destination(variants):
    return pytest.mark.parametrize("destination", variants, indirect=True)


@parametrize_destination(ALL_VARIANTS)
def test_a_rerun_adds_nothing_even_if_the_commit_was_lost(project, destination):
    with discard_commits(project):
        project.run()
    project.run()
    assert destination.read_numbers() == [1, 2]
    destination.set_rows(2, 1)
    project.run("--full")
    assert destination.read_numbers() == [1, 2]

    destination.set_rows(3)
    fail_before_commit(project, destination.node_id)
    destination.set_rows(3, 4)
    assert "already appended" in project.run(code=1).err
    destination.set_rows(1, 2)
    project.run("--full")
    assert destination.read_numbers() == [1, 1, 2, 2, 3]


@parametrize_destination(LOCAL)
def test_a_grown_input_is_rejected_unless_duplicates_are_allowed(project, destination):
    project.run()
    destination.set_rows(1, 2, 3)
    assert "allow_duplicates: true" in project.run(code=1).err
    assert destination.read_numbers() == [1, 2]
    destination.define_export(allow_duplicates=True)
    project.run()
    assert destination.read_numbers() == [1, 1, 2, 2, 3]


@parametrize_destination([variant for variant in ALL_VARIANTS if variant != "copy-parquet"])
def test_with_keys_only_new_keys_are_added(project, destination):
    destination.define_export(keys=["n"])
    project.run()
    destination.set_rows(1, 2, 3)
    project.run()
    assert destination.read_numbers() == [1, 2, 3]


@parametrize_destination(LOCAL)
def test_the_same_rows_with_another_param_are_a_new_batch(project, destination):
    project.run()
    for _ in range(2):
        project.run("--full", "--params", "day=second")
    assert destination.read_numbers() == [1, 1, 2, 2]


@parametrize_destination(LOCAL)
def test_a_moved_project_adds_nothing(project, destination):
    project.write_file("seeknal_project.yml", "store: parquet")
    project.run()
    project.root = shutil.move(project.root, project.root.with_name("moved"))
    project.run("--full")
    assert destination.read_numbers() == [1, 2]


@parametrize_destination([*LOCAL, "copy-csv", "copy-json"])
def test_a_commit_without_a_receipt_is_compared_with_the_destination(project, destination):
    project.run()
    remove_receipts(destination)
    destination.set_rows(1, 2, 3)
    assert "2 of these 3 rows" in project.run(code=1).err
    destination.set_rows(2, 1)
    project.run("--full")
    assert destination.read_numbers() == [1, 2]


def test_files_without_a_receipt_match_whether_or_not_formulas_were_escaped(project):
    directory = Destination(project, "copy-csv")
    project.add_csv_source("rows", "n,label\n@a,b\n")
    project.run()
    remove_receipts(directory)
    [path] = project.root.glob("exports/parts/*/*")
    path.write_text("n\n@a\n")
    project.add_csv_source("rows", "n,label,unused\n@a,b,c\n")
    project.run("--full")
    assert list(path.parent.iterdir()) == [path]


@parametrize_destination(["insert-duckdb", "insert-sqlite"])
def test_an_emptied_table_gets_every_partition_again(project, destination):
    destination.define_export(
        partitions={"type": "static", "values": ["a0", "a1"], "column": "label"}
    )
    project.run("--backfill")
    destination.execute_sql("DELETE FROM kept")
    for _ in range(2):
        project.run("--backfill", "--full")
        assert destination.read_numbers() == [1, 2]


@parametrize_destination(["insert-duckdb", "exposure-sqlite"])
def test_rows_that_a_consumer_deleted_are_not_delivered_again(project, destination):
    destination.define_export(cache=False)
    project.run()
    destination.execute_sql("DELETE FROM kept")
    assert destination.node_id in project.run().computed
    assert destination.read_numbers() == []


def test_edited_sql_does_not_deliver_the_same_input_twice(project):
    table = Destination(project, "insert-duckdb")
    project.run()
    table.define_export(INSERT.replace("SELECT n", "SELECT n * 10"))
    assert "The SQL changed" in project.run(code=1).err
    assert table.read_numbers() == [1, 2]


def test_edited_sql_replaces_the_latest_files(project):
    directory = Destination(project, "copy-csv")
    project.run()
    directory.set_rows(3)
    project.run()
    directory.define_export((COPY % "csv").replace("SELECT n", "SELECT n * 10 AS n"))
    project.run()
    assert directory.read_numbers() == [1, 2, 30]


def test_a_batch_of_files_that_was_partly_moved_is_completed(project):
    directory = Destination(project, "copy-csv")
    with discard_commits(project):
        project.run()
    shutil.rmtree(project.root / "exports/parts/label=a0")
    project.run()
    assert directory.read_numbers() == [1, 2]


def test_a_retry_of_impure_sql_adds_nothing(project):
    table = Destination(project, "insert-duckdb")
    table.define_export(INSERT.replace("label", "uuid()::VARCHAR"))
    with discard_commits(project):
        project.run()
    project.run()
    assert table.read_numbers() == [1, 2]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("FROM {{ rows }} ON CONFLICT DO UPDATE SET label = label || '+' RETURNING n", [1, 2, 3]),
        ("VALUES ((SELECT max(n) FROM {{ rows }}), DEFAULT)", [2, 3]),
        ("BY NAME SELECT max(n) AS n FROM {{ rows }}", [2, 3]),
    ],
)
def test_other_forms_of_insert_run_once_per_batch(project, statement, expected):
    table = Destination(project, "insert-duckdb")
    table.execute_sql("ALTER TABLE kept ADD PRIMARY KEY (n)")
    table.define_export("INSERT INTO {{ db }}.main.kept " + statement)
    project.run()
    table.set_rows(1, 2, 3)
    project.run()
    rows = table.execute_sql("FROM kept")
    project.run("--full")
    assert (table.execute_sql("FROM kept"), table.read_numbers()) == (rows, expected)


@pytest.mark.slow
def test_a_login_that_cannot_create_the_receipt_table_still_appends_once(project, request):
    table = Destination(project, "exposure-postgres", request)
    user = f"writer_{table.server.settings['database']}"
    table.server.execute(
        "CREATE TABLE kept (n BIGINT, label TEXT)",
        f"CREATE USER {user} PASSWORD 'appending'",
        f"GRANT SELECT, INSERT ON kept TO {user}",
    )
    write_profile(project, db=table.server.settings | {"user": user, "password": "appending"})
    fail_before_commit(project, table.node_id)
    project.run()
    project.run("--full")
    assert table.read_numbers() == [1, 2]


@pytest.mark.slow
def test_rows_that_a_policy_hides_are_not_appended_again(project, request):
    table = Destination(project, "insert-postgres", request)
    user = f"writer_{table.server.settings['database']}"
    table.server.execute(
        f"CREATE USER {user} PASSWORD 'appending'",
        f"GRANT SELECT, INSERT ON kept TO {user}; GRANT CREATE ON SCHEMA public TO {user}",
        "ALTER TABLE kept ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY inserts ON kept FOR INSERT WITH CHECK (true)",
    )
    write_profile(project, db=table.server.settings | {"user": user, "password": "appending"})
    project.run()
    project.run("--full")
    assert table.read_numbers() == [1, 2]
