"""A pipeline as one side has written it."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import Contender
from benchmarks.checks import Digest, History, TableReader, check_tables
from benchmarks.measure import Command
from benchmarks.pipeline import Pipeline


@dataclass(frozen=True)
class Project:
    side: str
    pipeline: Pipeline
    full_run: Command
    tables: Path  # the directory that a run fills
    read: TableReader
    history: History | None = None
    may_fail: bool = False

    def delete_tables(self) -> None:
        """An earlier run's table must not stand in for a node that failed quietly."""
        shutil.rmtree(self.tables, ignore_errors=True)
        self.tables.mkdir(parents=True)

    def check_results(self, expected: Mapping[str, Digest]) -> None:
        check_tables(self.side, self.read, expected)
        if self.history:
            self.history.check_materializations({node.name for node in self.pipeline.nodes})

    def build_contender(self, expected: Mapping[str, Digest]) -> Contender:
        return Contender(
            self.side,
            self.full_run,
            self.delete_tables,
            lambda _: self.check_results(expected),
            self.may_fail,
        )


def write_files(root: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
