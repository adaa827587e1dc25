"""The options and scratch directory of a case, and interleaved timing of commands."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.environments import Environment
from benchmarks.measure import BenchmarkError, Command, CommandResult, execute_command
from benchmarks.results import Result


@dataclass(frozen=True)
class Contender:
    side: str
    command: Command
    prepare: Callable[[], object] | None = None  # before every run, off the clock
    verify: Callable[[str], object] | None = None  # gets each run's output; raises BenchmarkError
    may_fail: bool = False  # for a mode known to be unreliable: its failure is reported, not fatal

    def run_contender(self, *, memory: bool = False) -> CommandResult:
        if self.prepare:
            self.prepare()
        finished = execute_command(self.command, memory=memory)
        if self.verify:
            self.verify(finished.output)
        return finished


@dataclass(frozen=True)
class Bench:
    directory: Path  # empty at the start, and kept afterwards for inspection
    repeats: int
    scale: float
    cap: float
    memory: bool
    sides: Sequence[str]  # empty for all
    workloads: Sequence[str]

    def is_selected(self, side: str) -> bool:
        return not self.sides or side in self.sides

    def scale_rows(self, rows: int) -> int:
        return max(1, round(rows * self.scale))

    def time_contenders(self, row: str, contenders: Sequence[Contender]) -> list[Result]:
        """Warm up every side, then interleave the timed runs, so that noise affects all alike."""
        entries = [
            (c, _create_empty_result(row, c)) for c in contenders if self.is_selected(c.side)
        ]
        slow: set[str] = set()
        failed: set[str] = set()
        stages = ["warm-up", *["timed"] * self.repeats, *["memory"] * self.memory]
        for stage in stages:
            for contender, result in entries:
                if result.side in failed or (result.side in slow and result.seconds):
                    continue
                try:
                    # A slow side gets no run for memory alone, so the warm-up is watched too.
                    finished = contender.run_contender(memory=self.memory and stage != "timed")
                except BenchmarkError as error:
                    if not contender.may_fail:
                        raise
                    failed.add(result.side)
                    result.seconds, result.peak_bytes = [], None
                    result.note = str(error).splitlines()[0]
                    continue
                print(f"{row}, {result.side}, {stage}: {finished.seconds:.2f} s", file=sys.stderr)
                if stage == "timed":
                    result.seconds.append(finished.seconds)
                    if finished.seconds > self.cap:
                        slow.add(result.side)
                else:
                    result.peak_bytes = finished.peak_bytes
        return [result for _, result in entries]


def _create_empty_result(row: str, contender: Contender) -> Result:
    environment = Environment(Path(contender.command.argv[0]).parent.parent)
    return Result(row, contender.side, versions=environment.format_versions())
