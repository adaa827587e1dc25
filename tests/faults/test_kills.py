"""SIGKILL during runs."""

import pytest

from tests.faults.kills import iterate_kills
from tests.faults.pipeline import (
    NEW,
    OLD,
    assert_next_run_is_clean,
    build_expected_tables,
    define_pipeline,
    find_inconsistent_tables,
    read_mirrored_tables,
    read_stored_tables,
)

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

# By store. Kills are six times as likely in these functions as elsewhere.
COMMIT_FUNCTIONS = {
    "parquet": {"_create_record", "create_file", "put_file", "delete_files", "_publish_path"},
    "duckdb": {"write_commit", "open_transaction", "delete_records", "_detach_database"},
}
CREATION_FUNCTIONS = {
    "parquet": {"__init__", "_create_tables", "prepare_dagster_home", "put_file"},
    "duckdb": {"__init__", "_create_tables", "_create_database", "open_transaction"},
}
MIGRATION_FUNCTIONS = {"migrate_node", "_copy_versions", "_move_from_other_store"}


def iterate_killed_runs(project, tmp_path, share, functions=None):
    """Yield after each kill, in `functions` or at any traced line. Each run starts afresh."""
    favored = () if functions else COMMIT_FUNCTIONS[project.settings["store"]]
    return iterate_kills(project, tmp_path, ["run", *NEW], share, functions, favored)


def test_a_killed_run_leaves_each_table_old_or_new(each_store, tmp_path):
    define_pipeline(project := each_store)
    project.run(*OLD)
    old, new = build_expected_tables(1), build_expected_tables(1, 2)
    for _ in iterate_killed_runs(project, tmp_path, share=0.325):
        assert find_inconsistent_tables(read_stored_tables(project), old, new) == []
        assert all(
            rows in (old[name], new[name]) for name, rows in read_mirrored_tables(project).items()
        )
        assert_next_run_is_clean(project, new)


def test_a_killed_first_run_leaves_a_store_and_a_history_that_open(each_store, tmp_path):
    define_pipeline(project := each_store)
    functions = CREATION_FUNCTIONS[project.settings["store"]]
    for _ in iterate_killed_runs(project, tmp_path, 0.075, functions):
        assert (
            find_inconsistent_tables(read_stored_tables(project), {}, build_expected_tables(2))
            == []
        )
        assert_next_run_is_clean(project, build_expected_tables(2))


def test_a_killed_change_of_store_loses_no_row(each_store, tmp_path):
    define_pipeline(project := each_store)
    project.run(*OLD)
    first = project.settings["store"]
    second = "duckdb" if first == "parquet" else "parquet"
    project.configure(store=second)
    for _ in iterate_killed_runs(project, tmp_path, 0.1, MIGRATION_FUNCTIONS):
        assert_next_run_is_clean(project, build_expected_tables(1, 2))
        project.configure(store=first)
        assert_next_run_is_clean(project, build_expected_tables(1, 2))
        project.configure(store=second)
