"""SIGKILL during forks, promotions, restores, garbage collection and format upgrades.

Another process runs the project meanwhile.
"""

import json
from contextlib import contextmanager
from functools import partial

import pytest

from tests.faults.injection import start_forked
from tests.faults.kills import iterate_kills
from tests.faults.pipeline import (
    NEW,
    OLD,
    assert_next_run_is_clean,
    build_expected_tables,
    define_pipeline,
    extract_format_1_store,
    find_inconsistent_tables,
    read_stored_tables,
)
from tests.versions.pipelines import list_part_files, read_history

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

SHARE = 1 / 6
FIRST, BOTH = build_expected_tables(1), build_expected_tables(1, 2)
WRITE_FUNCTIONS = {
    "parquet": {"write_commit", "_pin_parts", "_create_record", "create_file"},
    "duckdb": {"write_commit", "insert_record", "open_transaction", "_detach_database"},
}
UPGRADE_FUNCTIONS = {
    "parquet": {"upgrade_local_stores", "_move_directory", "_move_commit", "move_part"},
    "duckdb": {"_upgrade_database", "_import_commits", "_convert_catalog"},
}


@contextmanager
def run_beside(project, tmp_path, *arguments):
    with start_forked(project, ["run", *arguments], tmp_path / "beside.log") as wait:
        yield
        result = wait()
    assert result.code == 0, result.output


def get_functions(project, *others):
    return WRITE_FUNCTIONS[project.settings["store"]] | set(others)


def test_a_killed_fork_is_complete_or_refused(each_store, tmp_path):
    define_pipeline(project := each_store)
    project.configure(retention={"versions": 1, "days": 0})
    project.run(*OLD)
    command, beside = ["env", "create", "dev"], partial(run_beside, project, tmp_path, *NEW)
    functions = get_functions(project, "fork_environment")
    for _ in iterate_kills(project, tmp_path, command, SHARE, functions, beside=beside):
        entries = json.loads(project.invoke_cli("env", "list", "--json").out)[1:]
        if entries and not entries[0]["complete"]:
            assert "is incomplete" in project.run("--env", "dev", code=2).err
        if not (entries and entries[0]["complete"]):
            project.invoke_cli(*command)
        assert find_inconsistent_tables(read_stored_tables(project, "dev"), FIRST, BOTH) == []
        assert read_stored_tables(project) == BOTH


def test_a_killed_promotion_is_completed_by_the_next(each_store, tmp_path):
    define_pipeline(project := each_store)
    project.run(*OLD)
    project.invoke_cli("env", "create", "dev")
    project.run("--env", "dev", *NEW)
    command = ["env", "promote", "dev", *NEW]
    beside = partial(run_beside, project, tmp_path, "--env", "dev", "--full", *NEW)
    for _ in iterate_kills(
        project, tmp_path, command, SHARE, get_functions(project), beside=beside
    ):
        assert find_inconsistent_tables(read_stored_tables(project), FIRST, BOTH) == []
        assert project.invoke_cli(*command).computed == set()
        project.invoke_cli("env", "delete", "dev")
        assert_next_run_is_clean(project, BOTH)


def test_a_killed_restore_is_completed_by_the_next(each_store, tmp_path):
    define_pipeline(project := each_store)
    project.run(*OLD)
    project.invoke_cli("env", "create", "dev")
    project.run(*NEW)
    command = ["restore", "--yes", "--before-run", read_history(project, "log")[0]["run_id"]]
    beside = partial(run_beside, project, tmp_path, "--env", "dev", *NEW)
    functions = get_functions(project, "apply_restoration")
    for _ in iterate_kills(project, tmp_path, command, SHARE, functions, beside=beside):
        assert find_inconsistent_tables(read_stored_tables(project), FIRST, BOTH) == []
        project.invoke_cli(*command)
        assert (read_stored_tables(project), read_stored_tables(project, "dev")) == (FIRST, BOTH)


def test_a_killed_collection_spares_other_environments_and_is_completed(each_store, tmp_path):
    define_pipeline(project := each_store)
    project.configure(retention={"versions": 1, "days": 0})
    project.run(*OLD)
    part_count = len(list_part_files(project))
    project.invoke_cli("env", "create", "dev")
    project.run("--env", "dev", *NEW)
    command = ["env", "delete", "dev", "--yes"]
    beside = partial(run_beside, project, tmp_path, "--full", *OLD)
    functions = {"collect_garbage", "delete_commits"}
    for _ in iterate_kills(project, tmp_path, command, SHARE, functions, beside=beside):
        assert read_stored_tables(project) == FIRST
        project.invoke_cli(*command, code=None)
        project.run("--full", *OLD)
        assert (read_stored_tables(project), len(list_part_files(project))) == (FIRST, part_count)


@pytest.mark.parametrize("has_other_run", [False, True])
def test_a_killed_format_upgrade_loses_no_row(each_store, tmp_path, has_other_run):
    extract_format_1_store(project := each_store)
    options = {"beside": partial(run_beside, project, tmp_path, *NEW)} if has_other_run else {}
    functions = UPGRADE_FUNCTIONS[project.settings["store"]]
    for _ in iterate_kills(project, tmp_path, ["inspect"], SHARE, functions, **options):
        assert (read_stored_tables(project), read_stored_tables(project, "dev")) == (BOTH, FIRST)
        assert (project.root / ".seeknal-dagster/store-v1").is_file()
