"""A run's peak memory follows `memory_limit`, and not the size of its tables."""

import os
import sys

ROW_COUNT, ROW_BYTES = 400_000, 2048
MEMORY_LIMIT_BYTES = 200 * 10**6


def measure_peak_bytes(project, row_count):
    """Run the project in a child process, and return that process's maximum resident set size."""
    query = f"SELECT i, repeat(md5(i::VARCHAR), 64) AS text FROM range({row_count}) t(i)"
    project.add_sql_node("wide", query)
    with project.start_process("run") as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, output
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def test_wide_rows_several_times_the_memory_limit_are_stored_within_it(project):
    project.configure(memory_limit="200MB", threads=2)
    project.add_sql_node("passed", "FROM input_0", ["transform.wide"])
    baseline_bytes = measure_peak_bytes(project, row_count=10)
    peak_bytes = measure_peak_bytes(project, ROW_COUNT)
    assert project.query_output("passed", "SELECT sum(length(text)) FROM t") == [
        (ROW_COUNT * ROW_BYTES,)
    ]
    assert peak_bytes - baseline_bytes < 1.5 * MEMORY_LIMIT_BYTES < ROW_COUNT * ROW_BYTES / 2
