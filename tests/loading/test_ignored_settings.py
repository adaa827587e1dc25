"""A setting that has no effect, or that Dagster would reject, is reported by `validate`."""

import pytest
from dagster._utils.schedules import get_smallest_cron_interval

from seeknal_dagster import load_definitions


@pytest.mark.parametrize(
    ("keys", "code", "expected"),
    [
        ({"mode": "mrege"}, 2, "merge"),
        ({"mode": "apepnd"}, 2, "append"),
        ({"mdoe": "append"}, 0, "Did you mean 'mode'"),
        ({"unique_key": "id"}, 0, "`mode: merge` with `keys"),
        ({"materialized": "incremental"}, 0, "Use `mode`"),
        ({"config": {"unique_key": "id"}}, 0, "top level"),
        ({"data_tests": ["unique"]}, 0, "Use `tests`"),
        ({"columns": [{"name": "id", "tests": ["unique"]}]}, 0, "Use `tests` on the node"),
        ({"columns": {"id": {"data_tests": ["unique"]}}}, 0, "Use `tests` on the node"),
        ({"inputs": [{"ref": "source.s", "lookback": 6}]}, 0, "`lookback` is ignored"),
        ({"freshness": {"time_column": "id", "lookback": "soon"}}, 2, "freshness.lookback"),
    ],
)
def test_a_setting_is_never_ignored_silently(project, keys, code, expected):
    project.add_csv_source("s", "id\n1\n")
    project.add_sql_node("t", "SELECT 1", **keys)
    error = project.invoke_cli("validate", code=code).err
    assert expected in error
    assert "seeknal/transforms/t.yml:" in error


@pytest.mark.parametrize(
    "cron",
    [
        "0 * * * *",
        "0 9,17 * * 1-5",
        "0 9 * * 1,4",
        "0 0 1 * *",
        "0 0 L * *",
        "0 6 * * 1#2",
        "5 1,23 * * *",
    ],
)
def test_validate_accepts_exactly_the_freshness_windows_that_dagster_does(project, cron):
    limit = get_smallest_cron_interval(cron).total_seconds()
    project.add_sql_node("t", "SELECT 1", freshness={"cron": cron, "within": limit})
    load_definitions(project.root)
    project.add_sql_node("t", "SELECT 1", freshness={"cron": cron, "within": limit + 60})
    assert "shortest interval" in project.invoke_cli("validate", code=2).err
