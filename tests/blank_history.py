"""Copies a blank run history into each test's project, as creating one takes a third of a second.

Commands that a test starts as processes still create their own.
"""

import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def _copy_blank_history(tmp_path_factory):
    from seeknal_dagster.orchestration.history import SqliteHistory

    blank, open_history = tmp_path_factory.mktemp("blank_history"), SqliteHistory.__init__
    SqliteHistory(str(blank)).dispose()

    def copy_and_open(self, base_dir, *arguments):
        if not Path(base_dir, "history").exists():
            shutil.copytree(blank, base_dir, dirs_exist_ok=True)
        open_history(self, base_dir, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SqliteHistory, "__init__", copy_and_open)
        yield
