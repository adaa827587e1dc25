"""The memory and CPU limits that Linux control groups, v1 or v2, put on this process."""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMORY_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


def get_memory_limit() -> int | None:
    """Return the lowest limit in bytes among the process's cgroup and its ancestors."""
    limits = []
    for directory in _list_cgroup_directories("memory"):
        limits += [_read_text(directory / name) for name in _MEMORY_FILES]
        # In v1 this also covers ancestors that are not mounted in the container.
        statistics = _read_text(directory / "memory.stat")
        limits += re.findall(r"^hierarchical_memory_limit (\d+)", statistics, re.MULTILINE)
    return min((int(limit) for limit in limits if limit.isdigit()), default=None)


def get_cpu_limit() -> int | None:
    """Return the lowest CPU quota among the process's cgroup and its ancestors, rounded up."""
    limits = []
    for directory in _list_cgroup_directories("cpu"):
        quota, _, period = _read_text(directory / "cpu.max").partition(" ")
        quota = quota or _read_text(directory / "cpu.cfs_quota_us")
        if quota.isdigit():
            period = period or _read_text(directory / "cpu.cfs_period_us")
            limits.append(math.ceil(int(quota) / int(period or 100_000)))
    return min(limits, default=None)


def _list_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the process's cgroup and its mounted ancestors in each hierarchy of `controller`."""
    cgroups = {}
    for line in _read_text(Path("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            cgroups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    # The conventional mount points, for sandboxes that hide the mount table.
    yield from (Path("/sys/fs/cgroup"), Path("/sys/fs/cgroup", controller))
    for line in _read_text(Path("/proc/self/mountinfo")).splitlines():
        mount, _, filesystem = line.partition(" - ")
        filesystem_type, options = filesystem.partition(" ")[0], filesystem.rpartition(" ")[2]
        if filesystem_type not in cgroups:
            continue
        if filesystem_type == "cgroup2" or controller in options.split(","):
            root, mount_point = mount.split(" ")[3:5]
            cgroup = cgroups[filesystem_type]
            relative = cgroup.relative_to(root) if cgroup.is_relative_to(root) else PurePosixPath()
            yield from (Path(mount_point, part) for part in (relative, *relative.parents))


def _read_text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
