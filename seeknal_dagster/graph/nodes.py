"""Nodes, their ports, and the edges between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from seeknal_dagster.common.errors import Position
from seeknal_dagster.common.hashing import Record
from seeknal_dagster.graph import names
from seeknal_dagster.graph.automation import Cron, Deadline, Eager, MaxAge
from seeknal_dagster.graph.partitions import Partitions
from seeknal_dagster.graph.retention import Retention
from seeknal_dagster.graph.rules import Rule
from seeknal_dagster.graph.tasks import Task

StoreName = Literal["parquet", "duckdb"]
WriteMode = Literal["replace", "append", "merge", "history"]


@dataclass(frozen=True)
class Input:
    """An edge from an upstream output to the node that declares it."""

    ref: str
    """An output's id, or `asset:<key>` for a hand-written Dagster asset."""
    alias: str | None = None
    position: Position | None = field(default=None, compare=False, repr=False)
    window: tuple[int, int] | None = None
    """The first and last partition to read, as offsets in the declaring node's own scheme."""

    @property
    def key(self) -> str:
        """Equal for the inputs of one node that read the same rows."""
        return f"{self.ref} {list(self.window)}" if self.window else self.ref

    @property
    def is_asset(self) -> bool:
        return self.ref.startswith(names.ASSET_PREFIX)

    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""
        window = {"window": self.window} if self.window else {}
        return Record("Input", ref=self.ref, alias=self.alias, **window)


def find_input(inputs: Sequence[Input], ref: str) -> Input | None:
    """Return the input that `ref` names. Of several, that is the first without an alias."""
    matches = (edge for edge in inputs if edge.ref == ref)
    return min(matches, key=lambda edge: edge.alias is not None, default=None)


@dataclass(frozen=True, kw_only=True)
class HistorySettings:
    """The settings of `mode: history`."""

    tracked_columns: tuple[str, ...] = ()
    """The columns in which a change starts a version. Empty for all but keys and `updated_at`."""
    updated_at: str | None = None
    closes_deleted: bool = True

    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""
        return Record(
            "History",
            track=self.tracked_columns,
            updated_at=self.updated_at,
            closes_deleted=self.closes_deleted,
        )


@dataclass(frozen=True, kw_only=True)
class Port:
    """The declaration of one output of a node."""

    name: str | None = None
    """None for the output that keeps the node's bare id."""
    has_table: bool = True
    description: str | None = None
    column_descriptions: Mapping[str, str] = field(default_factory=dict)
    column_types: Mapping[str, str] = field(default_factory=dict)
    """A declared schema, shown before any run."""
    reads_ports: tuple[str, ...] = ()
    """Earlier ports of the same node that this one is computed from."""

    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""
        return Record(
            "Port",
            name=self.name,
            has_table=self.has_table,
            description=self.description,
            column_descriptions=self.column_descriptions,
            column_types=self.column_types,
            reads_ports=self.reads_ports,
        )


@dataclass(frozen=True, kw_only=True)
class Check:
    """A test of one output, made before the output is published."""

    name: str
    port: str | None = None
    blocking: bool = True
    description: str | None = None
    position: Position = field(repr=False)
    rule: Rule | None = None
    """Evaluated by `engine.checks`. None if the node's runner reports the result itself."""
    origin: str | None = None
    """The id of the rule node that defines it. Commands resolve that id to the checked node."""
    tags: tuple[str, ...] = ()

    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""
        return Record(
            "Check",
            name=self.name,
            port=self.port,
            blocking=self.blocking,
            description=self.description,
            rule=self.rule,
            origin=self.origin,
            tags=self.tags,
        )


@dataclass(frozen=True, kw_only=True)
class Target:
    """A table in another database that gets a copy of the node's output."""

    type: str
    settings: Mapping[str, Any]
    position: Position = field(repr=False)

    def to_record(self) -> Record:
        """Return the fields that are hashed, under their stored names."""
        return Record("Target", type=self.type, settings=self.settings)


@dataclass(frozen=True, kw_only=True)
class Node:
    """One unit of computation, independent of the file format that defined it."""

    kind: str
    name: str
    position: Position
    task: Task
    inputs: tuple[Input, ...] = ()
    waits_for: tuple[Input, ...] = ()
    """Edges that the task does not read: tables that checks query, or ordering constraints."""
    ports: tuple[Port, ...] = (Port(),)
    params: Mapping[str, Any] = field(default_factory=dict)
    param_types: Mapping[str, type] | None = None
    """The params that a launchpad may set. None offers them all, typed by their values."""
    checks: tuple[Check, ...] = ()
    targets: tuple[Target, ...] = ()

    label: str | None = None
    description: str | None = None
    owner: str | None = None
    tags: tuple[str, ...] = ()
    group: str | None = None

    store: StoreName | None = None
    mode: WriteMode = "replace"
    keys: tuple[str, ...] = ()
    allow_duplicates: bool = False
    """Whether an appended batch may repeat all rows of the latest one."""
    history: HistorySettings | None = None
    """Set if and only if `mode` is history."""
    syncs_deletes: bool = False
    """Whether a watermarked source deletes the keys that its table no longer has."""
    contract: Mapping[str, str] = field(default_factory=dict)
    """By column name, the type that the first output must have."""
    partitions: Partitions | None = None
    retention: Retention | None = None
    """None for the project's setting."""
    renamed_from: str | None = None
    """The node's earlier id, whose stored data it takes over."""
    cache: bool | None = None
    retries: int = 0
    timeout: float | None = None
    pool: str | None = None
    automation: Cron | Eager | None = None
    freshness: MaxAge | Deadline | None = None

    @cached_property
    def id(self) -> str:
        return f"{self.kind}.{self.name}"

    @cached_property
    def edges(self) -> tuple[Input, ...]:
        return self.inputs + self.waits_for

    @cached_property
    def outputs(self) -> tuple["Output", ...]:
        return tuple(Output(self, port) for port in self.ports)

    def is_self_input(self, edge: Input) -> bool:
        """Return whether `edge` reads one of this node's own outputs."""
        return any(output.id == edge.ref for output in self.outputs)

    @cached_property
    def self_inputs(self) -> tuple[Input, ...]:
        return tuple(filter(self.is_self_input, self.inputs))

    @cached_property
    def upstream_edges(self) -> tuple[Input, ...]:
        return tuple(edge for edge in self.edges if edge not in self.self_inputs)

    def get_output(self, port: str | None = None) -> "Output":
        """Return the output of `port`, which must exist. None is the unnamed port."""
        return next(output for output in self.outputs if output.port.name == port)


@dataclass(frozen=True, eq=False)
class Output:
    """One port of one node: an asset in Dagster, and usually a table."""

    node: Node = field(repr=False)
    port: Port

    @cached_property
    def id(self) -> str:
        return names.format_output_id(self.node.id, self.port.name)

    @cached_property
    def asset_key(self) -> tuple[str, ...]:
        return names.build_asset_key(self.node.kind, self.node.name, self.port.name)

    @cached_property
    def table_name(self) -> str:
        return names.format_table_name(self.asset_key)
