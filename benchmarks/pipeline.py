"""A pipeline described once, in terms that belong to no side."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

import duckdb


@dataclass(frozen=True)
class Source:
    name: str
    query: str  # generates the file's rows
    format: Literal["csv", "parquet"] = "parquet"

    @property
    def inputs(self) -> tuple[str, ...]:
        return ()

    @property
    def path(self) -> str:
        return f"data/{self.name}.{self.format}"


@dataclass(frozen=True)
class Sql:
    name: str
    query: str  # names each input as {name}

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(re.findall(r"\{(\w+)\}", self.query)))

    def render_sql(self, reference: Callable[[str], str]) -> str:
        return self.query.format_map({name: reference(name) for name in self.inputs})


@dataclass(frozen=True)
class Pandas:
    name: str
    inputs: tuple[str, ...]
    expression: str  # gives a frame, from frames named like the inputs

    def render_statements(self, read: Callable[[str], str]) -> str:
        """A function body that loads each input the way `read` spells it, and sets `result`."""
        lines = [f"{name} = {read(name)}" for name in self.inputs]
        return "".join(f"    {line}\n" for line in [*lines, f"result = {self.expression}"])


Node = Source | Sql | Pandas


@dataclass(frozen=True)
class DailyPartitions:
    column: str
    start: date
    end: date  # exclusive

    @property
    def day_count(self) -> int:
        return (self.end - self.start).days


@dataclass(frozen=True)
class Pipeline:
    nodes: tuple[Node, ...]  # inputs before their readers
    partitions: DailyPartitions | None = None  # of every SQL node

    @property
    def sources(self) -> dict[str, Source]:
        return {node.name: node for node in self.nodes if isinstance(node, Source)}

    @property
    def transforms(self) -> list[Sql | Pandas]:
        return [node for node in self.nodes if not isinstance(node, Source)]

    def list_descendants(self, name: str) -> Iterator[str]:
        """The node and its descendants."""
        reached = {name}
        for node in self.nodes:
            if node.name == name or reached.intersection(node.inputs):
                reached.add(node.name)
                yield node.name

    def write_data(self, directory: Path) -> None:
        (directory / "data").mkdir(parents=True, exist_ok=True)
        with duckdb.connect() as connection:
            for source in self.sources.values():
                connection.execute(f"COPY ({source.query}) TO ?", [str(directory / source.path)])
