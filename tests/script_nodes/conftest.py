import pytest

from seeknal_dagster.formats.hazards import ScanResult
from seeknal_dagster.formats.kinds import script


@pytest.fixture(autouse=True)
def _write_numbers(project):
    project.add_sql_node(
        "numbers", "SELECT i::INTEGER AS id, i * 100 AS amount FROM range(1, 4) t(i)"
    )


@pytest.fixture
def scan_disabled(monkeypatch):
    """Disable the static scan, so that the sandbox is the only guard."""
    monkeypatch.setattr(script, "scan_script", lambda *_: ScanResult([]))
