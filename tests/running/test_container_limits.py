"""DuckDB's memory limit and threads follow the cgroup files, which are simulated here."""

import os
from pathlib import Path

import pytest

from tests.projects import ProjectBuilder

MIB = 1 << 20
V1_UNLIMITED = "9223372036854771712"
V2_MOUNT = "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
V1_MOUNTS = (
    "31 20 0:27 {0} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
    "32 20 0:28 {0} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
)
# Each has a limit of 500 MiB and a quota of 2.5 CPUs.
LAYOUTS = {
    "v2 container": (
        "0::/\n",
        V2_MOUNT,
        {"memory.max": 500 * MIB, "cpu.max": "250000 100000"},
    ),
    "v2 limit on an ancestor": (
        "0::/jobs.slice/etl/run\n",
        V2_MOUNT,
        {
            "jobs.slice/memory.max": 500 * MIB,
            "jobs.slice/cpu.max": "125000 50000",
            "jobs.slice/etl/memory.max": 900 * MIB,
            "jobs.slice/etl/run/memory.max": "max",
            "jobs.slice/etl/run/cpu.max": "max 100000",
            "other.slice/memory.max": 100 * MIB,
        },
    ),
    "v1 container": (
        "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n",
        V1_MOUNTS.format("/docker/abc"),
        {
            "memory/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/memory.stat": f"cache 1\nhierarchical_memory_limit {500 * MIB}",
            "cpu,cpuacct/cpu.cfs_quota_us": 250000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
    ),
    "v1 limit on an ancestor": (
        "4:memory:/pod/run\n2:cpu,cpuacct:/pod/run\n0::/\n",
        V1_MOUNTS.format("/"),
        {
            "memory/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/pod/memory.limit_in_bytes": 500 * MIB,
            "cpu,cpuacct/pod/cpu.cfs_quota_us": 25000,
            "cpu,cpuacct/pod/cpu.cfs_period_us": 10000,
            "cpu,cpuacct/pod/run/cpu.cfs_quota_us": -1,
        },
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_session_uses_the_lowest_cgroup_limits(project, tmp_path, monkeypatch, layout):
    cgroup, mounts, files = LAYOUTS[layout]
    system = ProjectBuilder(tmp_path / "system")
    system.write_file("proc/self/cgroup", cgroup)
    system.write_file("proc/self/mountinfo", mounts)
    for name, content in files.items():
        system.write_file(f"sys/fs/cgroup/{name}", f"{content}\n")

    def redirect_method(method):
        def call_method(path, *arguments, **options):
            if str(path).startswith(("/sys/fs/cgroup", "/proc/self/cgroup", "/proc/self/mount")):
                path = system.root / path.relative_to("/")
            return method(path, *arguments, **options)

        return call_method

    for name in ("read_text", "exists"):
        monkeypatch.setattr(Path, name, redirect_method(getattr(Path, name)))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    project.add_sql_node(
        "limits", "SELECT current_setting('memory_limit'), current_setting('threads')"
    )
    project.run()
    # A run has 60% of the limit, and gives half of that to its shared session.
    assert project.read_rows("limits") == [("150.0 MiB", 3)]
