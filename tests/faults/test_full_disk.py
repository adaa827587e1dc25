"""A small tmpfs becomes full just before the run writes to it."""

import shutil
import subprocess
from functools import partial

import pytest

from tests.faults.injection import fill_disk, find_line, run_forked
from tests.faults.pipeline import (
    NEW,
    OLD,
    assert_next_run_is_clean,
    build_expected_tables,
    define_pipeline,
    find_inconsistent_tables,
    read_mirrored_tables,
    read_stored_tables,
)
from tests.projects import ProjectBuilder

pytestmark = pytest.mark.slow

# The disk fills up just before the line with this text, on this visit to it.
FAULT_POINTS = {
    "parquet": {
        "start": ("storage/scratch.py", "_delete_orphaned_directories(parent)", 1),
        "staging": ("storage/scratch.py", "next(self._counter)", 6),
        "commit": ("storage/volumes.py", "temporary_path.write_bytes", 3),
        "mirror": ("storage/mirror.py", "shutil.copyfile", 2),
        "history": ("orchestration/instance/event_log.py", "shard.executemany(_INSERT_EVENT", 8),
    },
    "duckdb": {
        "commit": ("storage/duckdb_catalog.py", "database.commit()", 3),
        "views": ("storage/duckdb_store.py", "in self._views_to_define.items()", 1),
        "garbage": ("storage/duckdb_catalog.py", "for (file,) in unused", 1),
    },
}


@pytest.fixture
def disk(tmp_path):
    (directory := tmp_path / "disk").mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", directory]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs is not allowed here")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


@pytest.mark.parametrize("store", FAULT_POINTS)
def test_a_full_disk_is_reported_and_leaves_tables_consistent(disk, tmp_path, store):
    define_pipeline(project := ProjectBuilder(disk / "project", store=store))
    project.run(*OLD)
    before, log, filler_path = tmp_path / "before", tmp_path / "log", disk / "ballast"
    shutil.copytree(project.root, before)
    visits = run_forked(project, ["run", *NEW], log).visits
    old, new = build_expected_tables(1), build_expected_tables(1, 2)
    for name, (file, text, visit) in FAULT_POINTS[store].items():
        shutil.rmtree(project.root)
        shutil.copytree(before, project.root)
        line = find_line(visits, file, text)

        run_result = run_forked(
            project, ["run", *NEW], log, line, visit, partial(fill_disk, filler_path)
        )

        filler_path.unlink()
        actual = read_stored_tables(project)
        assert find_inconsistent_tables(actual, old, new) == [], name
        assert all(
            rows == actual[table] for table, rows in read_mirrored_tables(project).items()
        ), name
        if run_result.code == 0:
            assert find_inconsistent_tables(actual, new) == [], name
        else:
            assert "The disk is full" in run_result.output, name
        assert "Traceback" not in run_result.output and 'File "' not in run_result.output, name
        assert_next_run_is_clean(project, new)


def test_a_commit_survives_a_checkpoint_on_a_full_disk(disk, tmp_path):
    project = ProjectBuilder(disk / "project", store="duckdb")
    query = "SELECT {{ n }} AS n, md5(range::VARCHAR) AS noise FROM range(20000)"
    project.add_sql_node("log", query, params={"n": 0}, mode="append")
    log, filler_path = tmp_path / "log", disk / "ballast"
    (line,) = (
        line
        for line in run_forked(project, ["run", *OLD], log).visits
        if "DETACH store" in line.text
    )
    shutil.rmtree(project.root / ".seeknal-dagster/store")

    run_result = run_forked(project, ["run", *OLD], log, line, 1, partial(fill_disk, filler_path))

    filler_path.unlink()
    assert any(project.root.rglob("tables.duckdb.wal")), "the checkpoint succeeded"
    assert "Traceback" not in run_result.output
    counts = "SELECT n, count(DISTINCT noise), count(*) FROM t GROUP BY n ORDER BY n"
    assert project.query_output("log", counts) == [(1, 20000, 20000)]
    project.run(*NEW)
    assert project.query_output("log", counts) == [(1, 20000, 20000), (2, 20000, 20000)]


def test_a_python_node_reports_a_full_disk(disk):
    project = ProjectBuilder(disk / "project")
    body = """
        with contextlib.suppress(OSError), open("../ballast", "ab", buffering=0) as file:
            while ctx.params["n"] == 2:
                file.write(bytes(1 << 20))
        return pd.DataFrame({"n": [ctx.params["n"]]})
    """
    project.add_python_node("t", body, top="import contextlib, pandas as pd", n=1)
    project.run()
    assert "transform.t: The disk is full" in project.run(*NEW, code=1).err
    (disk / "ballast").unlink()
    assert project.read_rows("t") == [(1,)]
    project.run("--params", "n=3")
    assert project.read_rows("t") == [(3,)]
