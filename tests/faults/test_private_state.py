"""Other users of the machine cannot read the state, the tables or the copies of their rows."""

import os
import stat

import pytest

PRIVATE_DIRECTORIES = (".seeknal-dagster", "target/intermediate", "target/rejected")


@pytest.fixture(autouse=True)
def _set_default_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def get_modes(project):
    return [stat.S_IMODE((project.root / name).stat().st_mode) for name in PRIVATE_DIRECTORIES]


def test_new_and_existing_directories_are_private(project):
    project.add_sql_node(
        "t", "SELECT NULL::INT AS id", tests=[{"not_null": ["id"], "severity": "warn"}]
    )
    project.run()
    assert get_modes(project) == [0o700] * 3

    for name in PRIVATE_DIRECTORIES:
        (project.root / name).chmod(0o755)
    assert project.run().computed == set()
    assert get_modes(project) == [0o700] * 3


def test_a_setgid_directory_stays_shared_with_its_group(project):
    project.add_sql_node("t", "SELECT 1")
    home = project.root / ".seeknal-dagster"
    home.mkdir()
    home.chmod(0o2775)
    project.run()
    assert stat.S_IMODE(home.stat().st_mode) == 0o2770
