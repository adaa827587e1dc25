"""Credentials are masked under any spelling of their name, and ordinary values are not."""

import base64
import json

import pytest

from seeknal_dagster import load_definitions
from seeknal_dagster.common import secrets


def find_history_leaks(project, text):
    paths = (project.root / ".seeknal-dagster/dagster").rglob("*")
    return [path for path in paths if path.is_file() and text.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "name",
    [
        *("API_TOKEN_PROD", "STRIPE_KEY", "ACME_KEY", "ACME_KEY_2", "TOKEN_GITHUB", "GITHUB_PAT"),
        *("accessToken", "dbPass", "DB_PWD_STAGING", "X-Auth-Token", "APITOKEN", "signingKey"),
        *("acme_key", "token2", "SENTRY_DSN_EU", "PGPASSWORD", "jwt", "apiKeys"),
    ],
)
def test_a_credential_is_masked(name):
    secrets.register_secret({name: "plantedZq7value"})
    assert secrets.mask_secrets("is plantedZq7value.") == "is ********."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sort_key", "created_at"),
        ("SORT_KEY", "amount"),
        ("primary_key", "id"),
        ("partitionKey", "2026-01-31"),
        ("customer_key", "9e107d9d372bb6826bd81d3542a419d6"),
        ("S3_KEY", "exports/2026/orders.csv"),
        ("order_line_key", "line_number"),
        ("key", "customer_id"),
        ("max_tokens", 4096),
        ("token_count", 123456),
        ("page_token", 100200),
        ("password_min_length", 1024),
        ("secretary", "Alice Smith"),
        ("first_pass", "draft"),
        ("keyword", "holiday2026"),
        ("WEBHOOK_RETRIES", "100"),
        ("AUTH_PROVIDER", "google"),
        ("KEY_PREFIX", "exports/daily"),
        ("AWS_SECRET_REGION", "eu-west-1"),
    ],
)
def test_an_ordinary_value_is_not_masked(name, value):
    secrets.register_secret({name: value})
    assert secrets.mask_secrets(f"is {value}") == f"is {value}"
    assert not secrets.is_secret_name(name)


def test_short_encoded_and_recognizable_secrets_are_masked():
    secrets.register_secret(
        {"password": "k9z", "token": "plantedZq7value", "billing": "sk_live_Zq7Zq7Zq7"}
    )
    assert secrets.mask_secrets("k9z ak9z sk_live_Zq7Zq7Zq7") == "******** ak9z ********"
    for user in ("a", "ab", "abc"):
        header = base64.b64encode(f"{user}:plantedZq7value".encode()).decode()
        assert len(secrets.mask_secrets(header).replace(secrets.MASK, "")) <= 12


def test_no_spelling_reaches_the_output_or_the_history(project):
    variables = {"API_TOKEN_PROD": "oneZq7one", "STRIPE_KEY": "twoZq7two", "DB_PASSWORD": "Zq7x"}
    project.write_file(".env", "".join(f"{name}={value}\n" for name, value in variables.items()))
    body = f"values = [*map(os.getenv, {list(variables)}), ctx.params]\nprint(values)\n"
    project.add_python_node(
        "t", body + "raise ValueError(values)", top="import os", accessToken="none"
    )
    params = {"accessToken": "threeZq7three", "sort_key": "created_at"}
    result = project.run("--params", json.dumps(params), code=1)
    assert secrets.MASK in result.out + result.err
    assert "Zq7" not in result.out + result.err
    assert find_history_leaks(project, "Zq7") == []
    assert find_history_leaks(project, "created_at") != []


def test_a_secret_in_run_config_is_used_and_not_stored(project):
    from dagster._core.definitions.job_base import InMemoryJob
    from dagster._core.execution.api import execute_run

    params = {"token": "unset-token", "pin_secret": 1, "n": 1}
    project.add_sql_node(
        "t", "SELECT '{{ token }}', {{ pin_secret }}, {{ n }}, '{{ dbPass }}'", params=params
    )
    config = {
        "ops": {"transform_t": {"config": {"token": "oneZq7one", "pin_secret": 73519, "n": 2}}},
        "resources": {"seeknal_demo": {"config": {"params": {"dbPass": "twoZq7two"}}}},
    }
    job = load_definitions(project.root).resolve_implicit_global_asset_job_def()
    with project.open_instance() as instance:
        run_id = instance.create_run_for_job(job, run_config=config).run_id
        run = instance.get_run_by_id(run_id)
        assert "Zq7" not in repr(run)
        assert "73519" not in repr(run.run_config)
        assert execute_run(InMemoryJob(job), run, instance).success
        assert not job.execute_in_process(run.run_config, raise_on_error=False).success
    assert project.read_rows("t") == [("oneZq7one", 73519, 2, "twoZq7two")]
    assert find_history_leaks(project, "Zq7") == []


def test_a_secret_in_a_backfill_reaches_its_runs_and_is_not_stored(project):
    from dagster._core.definitions.job_base import InMemoryJob
    from dagster._core.execution.api import execute_run
    from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill

    project.add_sql_node("t", "SELECT '{{ token }}'", params={"token": "unset-token"})
    config = {"ops": {"transform_t": {"config": {"token": "oneZq7one"}}}}
    backfill = PartitionBackfill(
        "abc", BulkActionStatus.REQUESTED, False, {}, 0.0, run_config=config
    )
    job = load_definitions(project.root).resolve_implicit_global_asset_job_def()
    with project.open_instance() as instance:
        instance.add_backfill(backfill)
        stored = instance.get_backfill("abc")
        tags = {"dagster/backfill": "abc"}
        run = instance.create_run_for_job(job, run_config=stored.run_config, tags=tags)
        assert execute_run(InMemoryJob(job), run, instance).success
        instance.update_backfill(stored.with_status(BulkActionStatus.COMPLETED_SUCCESS))
    assert project.read_rows("t") == [("oneZq7one",)]
    assert find_history_leaks(project, "Zq7") == []


@pytest.mark.parametrize(
    "value",
    [
        "Server=h;Uid=u;Pwd={plantedZq7};",
        "Server=h; Password = plantedZq7;",
        '{ "client_id": "a", "client_secret": "plantedZq7" }',
        "etl:plantedZq7@tcp(h:3306)/db",
        "jdbc:oracle:thin:scott/plantedZq7@h",
    ],
)
def test_a_credential_inside_a_connection_string_is_masked(value):
    secrets.register_secret({"WAREHOUSE": value})
    assert secrets.mask_secrets("is plantedZq7.") == "is ********."
