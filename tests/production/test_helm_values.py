"""The Helm values in docs/deployment.md give a Dagster instance that reaches PostgreSQL."""

import re

import pytest
import yaml

from tests.projects import REPOSITORY

pytestmark = pytest.mark.slow


def configure_storage(project, postgres, monkeypatch, values):
    """Write the `postgres_db` block that the chart renders from `values`."""
    settings = postgres.settings
    # Dagster does not escape a slash in the password, so this role has a plain one.
    role = settings["database"]
    postgres.execute(f"CREATE ROLE {role} LOGIN SUPERUSER PASSWORD 'pl4nted'")
    database = {
        "username": role,
        "password": {"env": "DAGSTER_PG_PASSWORD"},
        "hostname": settings["host"],
        "db_name": settings["database"],
        "port": settings["port"],
        "params": {},
    }
    if scheme := values.get("postgresql", {}).get("postgresqlScheme"):
        database["scheme"] = scheme
    instance = {"storage": {"postgres": {"postgres_db": database}}, "telemetry": {"enabled": False}}
    home = project.write_file("home/dagster.yaml", yaml.safe_dump(instance)).parent
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    monkeypatch.setenv("DAGSTER_PG_PASSWORD", "pl4nted")
    project.add_sql_node("one", "SELECT 1 AS n")


def test_the_documented_values_store_a_run_in_postgresql(project, postgres, monkeypatch):
    page = (REPOSITORY / "docs/deployment.md").read_text().partition("## Kubernetes")[2]
    values = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    configure_storage(project, postgres, monkeypatch, values)
    project.run()
    assert postgres.read_rows("SELECT status FROM runs") == [("SUCCESS",)]
