import subprocess
import sys

import pytest

from seeknal_dagster.common.errors import RunCancelledError
from seeknal_dagster.common.locks import hold_lock, try_acquire_lock

HOLDER = """
import pathlib, sys
from seeknal_dagster.common.locks import hold_lock
with hold_lock(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


def test_a_lock_is_released_when_its_holder_is_killed(tmp_path):
    path = tmp_path / "missing/file.lock"
    command = [sys.executable, "-c", HOLDER, str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert try_acquire_lock(path) is None
        holder.kill()
    try_acquire_lock(path).release()
    assert path.exists()


def test_on_wait_stops_the_wait_by_raising(tmp_path):
    def cancel_run():
        raise RunCancelledError

    path = tmp_path / "file.lock"
    with hold_lock(path), pytest.raises(RunCancelledError), hold_lock(path, cancel_run):
        pass
