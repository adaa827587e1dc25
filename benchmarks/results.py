"""What was measured, and the JSON file that gathers it over several invocations."""

import json
import os
import platform
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil
from filelock import FileLock


def _describe_machine() -> str:
    gigabytes = psutil.virtual_memory().total / 2**30
    system = f"{platform.system()} {platform.machine()}"
    return (
        f"{os.cpu_count()} cores, {gigabytes:.0f} GiB, {system}, Python {platform.python_version()}"
    )


@dataclass
class Result:
    """One side's figures for one row of a case's table."""

    row: str
    side: str
    seconds: list[float] = field(default_factory=list)  # empty when the side failed
    peak_bytes: int | None = None
    note: str = ""
    versions: str = ""
    machine: str = field(default_factory=_describe_machine)
    # The command line fills these in.
    case: str = ""
    scale: float = 1.0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def load_results(path: Path) -> list[Result]:
    return [Result(**entry) for entry in json.loads(path.read_text())] if path.exists() else []


def save_result(path: Path, result: Result) -> None:
    """Replace the earlier figure for the same thing and keep the rest, so sides can run apart."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        merged = {
            (r.case, r.row, r.side, r.scale): asdict(r) for r in [*load_results(path), result]
        }
        temporary_path = path.with_suffix(".draft")
        temporary_path.write_text(json.dumps(list(merged.values()), indent=1))
        temporary_path.replace(path)
