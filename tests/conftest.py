import os

import pytest
from hypothesis import HealthCheck, settings

from seeknal_dagster.common import secrets
from tests.projects import ProjectBuilder

pytest_plugins = ["tests.blank_history", "tests.servers"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolate_settings(monkeypatch, tmp_path):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    monkeypatch.delenv("SEEKNAL_DAGSTER_ENV", raising=False)
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("SEEKNAL_BASE_CONFIG_PATH", str(tmp_path / "user_config"))
    # The registry lasts as long as the process, so one test's secret would be masked in the next.
    monkeypatch.setattr(secrets, "process_registry", secrets.SecretRegistry())


@pytest.fixture(autouse=True)
def _isolate_git_config(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "tests")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "tests@example.invalid")


@pytest.fixture
def project(tmp_path):
    return ProjectBuilder(tmp_path / "project")


@pytest.fixture(params=["parquet", "duckdb"])
def each_store(request, project):
    """The same project, once on each store."""
    project.configure(store=request.param)
    return project
