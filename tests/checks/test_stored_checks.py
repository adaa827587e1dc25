"""A check that is executed without its asset reads the stored table and writes nothing."""

import dagster as dg
import pytest

from seeknal_dagster import load_definitions
from tests.templates.flows import write_template_node

DAYS = {"type": "daily", "start": "2026-01-01", "end": "2026-01-04", "column": "day"}


def read_stored_files(project):
    directories = [project.root / "target", *project.root.glob(".seeknal-dagster/store-*")]
    paths = (path for directory in directories for path in directory.rglob("*"))
    return {path: path.read_bytes() for path in paths if path.is_file() and path.stat().st_size}


def execute_checks(project, selection=None, **options):
    """The run, and its check evaluations by name."""
    definitions = load_definitions(project.root)
    job = dg.define_asset_job("checks", selection or dg.AssetSelection.all_asset_checks())
    job = dg.Definitions.merge(definitions, dg.Definitions(jobs=[job])).resolve_job_def("checks")
    files_before = read_stored_files(project)
    result = job.execute_in_process(raise_on_error=False, **options)
    assert result.get_asset_materialization_events() == []
    assert read_stored_files(project) == files_before
    return result, {each.check_name: each for each in result.get_asset_check_evaluations()}


def test_the_stored_rows_are_checked_after_an_edit(each_store):
    project = each_store
    tests = [{"not_null": ["id"], "severity": "warn"}, {"unique": ["id"]}]
    project.add_sql_node("t", "SELECT {{ id }}::INT AS id", params={"id": 1}, tests=tests)
    project.run("--params", "id=null")
    project.add_sql_node("t", "SELECT 5 AS id FROM range(2)", tests=tests)
    result, checks = execute_checks(project)
    assert result.success
    assert {name: each.passed for name, each in checks.items()} == {
        "not_null_id": False,
        "unique_id": True,
    }
    assert project.read_rows("t") == [(None,)]


def test_a_new_failing_check_fails_the_run_and_only_selected_checks_run(project):
    project.add_csv_source("s", "id,name\n1,\n1,\n")
    project.run()
    project.add_csv_source(
        "s", "id,name\n1,a\n", tests=[{"unique": ["id"]}, {"not_null": ["name"]}]
    )
    key = dg.AssetCheckKey(dg.AssetKey(["source", "s"]), "unique_id")
    result, checks = execute_checks(project, dg.AssetSelection.checks(key))
    assert not result.success
    assert [(name, each.passed) for name, each in checks.items()] == [("unique_id", False)]


@pytest.mark.parametrize("partitions", [None, DAYS])
def test_a_table_that_is_not_stored_is_not_computed(project, partitions):
    keys = {"partitions": partitions} if partitions else {}
    project.add_csv_source("s", "day\n2026-01-01\n", tests=[{"not_null": ["day"]}], **keys)
    result, checks = execute_checks(project)
    (failure,) = result.get_step_failure_events()
    assert "Materialize" in failure.step_failure_data.user_failure_data.description
    assert checks == {}


def test_every_stored_partition_is_checked(project):
    tests = [{"not_null": ["n"], "severity": "warn"}]
    project.add_csv_source("s", "day,n\n2026-01-01,\n2026-01-02,2\n", partitions=DAYS, tests=tests)
    project.run("--start", "2026-01-01", "--end", "2026-01-02")
    project.write_file("data/s.csv", "day,n\n2026-01-01,1\n2026-01-02,\n2026-01-03,3\n")
    check = execute_checks(project)[1]["not_null_n"]
    assert not check.passed
    assert check.description.startswith("Partition 2026-01-01: 1 of 1 rows")
    assert execute_checks(project, tags={"dagster/partition": "2026-01-02"})[1]["not_null_n"].passed


def test_template_tests_read_the_stored_outputs_and_inputs(project):
    project.add_csv_source("s", "n\n1\n2\n")
    text = """
        -- @input numbers
        -- @param factor: number = 1
        -- @output scaled
        SELECT n * {{ factor }} AS n FROM {{ numbers }};
        -- @output total
        SELECT sum(n) AS n FROM {{ scaled }};
        -- @test known: warning
        FROM {{ scaled }} ANTI JOIN {{ numbers }} USING (n);
        -- @test positive
        FROM {{ total }} WHERE n < 0;
    """
    write_template_node(project, "t", text, [{"ref": "source.s", "alias": "numbers"}])
    project.run("--params", "factor=10")
    _, checks = execute_checks(project)
    assert checks["known"].metadata["violations"].value == 2
    assert checks["positive"].passed


def test_the_test_of_an_export_exports_nothing(project):
    project.add_csv_source("s", "n\n1\n")
    text = """
        -- @kind export
        -- @input rows
        -- @param path: destination = out.csv
        COPY {{ rows }} TO {{ path }};
        -- @test positive
        FROM {{ rows }} WHERE n < 0;
    """
    write_template_node(project, "t", text, [{"ref": "source.s", "alias": "rows"}])
    project.run()
    (exported,) = project.root.rglob("out.csv")
    exported.unlink()
    assert execute_checks(project)[1]["positive"].passed
    assert not exported.exists()


def test_rules_read_the_stored_tables(project):
    project.add_csv_source("s", "n\n1\n2\n")
    project.add_sql_node("t", "FROM input_0 WHERE n > 1", ["source.s"])
    missing = {"type": "sql_assertion", "sql": "FROM input_data EXCEPT FROM transform_t"}
    warn = {"severity": "warn"}
    project.add_node("rule", "separate", ["source.s", "transform.t"], rule=missing, params=warn)
    in_range = {"type": "range", "column": "n", "params": {"max_val": 1}}
    project.add_node("rule", "merged", ["source.s"], rule=in_range, params=warn)
    project.run()
    project.write_file("data/s.csv", "n\n0\n")
    _, checks = execute_checks(project)
    assert {name: each.metadata["violations"].value for name, each in checks.items()} == {
        "separate": 1,
        "merged": 1,
    }
