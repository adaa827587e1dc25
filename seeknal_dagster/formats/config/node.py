"""The keys that every kind of node has."""

import re
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import DiagnosticCode
from seeknal_dagster.formats.config.columns import add_column_descriptions, warn_about_column_tests
from seeknal_dagster.formats.config.contracts import Contract
from seeknal_dagster.formats.config.field_types import CaseInsensitive, Duration, Text, TextList
from seeknal_dagster.formats.config.inputs import InputList, normalize_ref
from seeknal_dagster.formats.config.key_hints import find_misspelling, get_equivalent_hint
from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.formats.config.partitions import PartitionsConfig
from seeknal_dagster.formats.config.retention import RetentionConfig
from seeknal_dagster.formats.config.write_modes import apply_write_mode
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document, get_ignoring_case
from seeknal_dagster.graph.names import ASSET_PREFIX
from seeknal_dagster.graph.nodes import HistorySettings, Input, Node, StoreName, WriteMode
from seeknal_dagster.graph.partitions import PartitionType
from seeknal_dagster.graph.tasks import Task

# The recognized values, or nested keys, of each key.
_KNOWN_VALUES = {
    "mode": ("replace", "append", "merge", "history", "upsert", "insert"),
    "deletes": ("close", "ignore", "sync"),
    "store": ("parquet", "duckdb"),
    "cache": ("true", "false"),
    "automation": ("eager", "cron"),
    "retention": ("versions", "days"),
    "partitions": ("type", "start", "values", "column", *get_args(PartitionType)),
}
_UNLIMITED_VALUES = ("0", "-1", "false", "none", "never", "unlimited")


def _validate_name(name: str) -> str:
    if not name.strip() or re.search(r"[:\x00-\x1f]", name):
        raise ValueError("a name needs at least one character, and cannot contain `:`")
    return name.strip()


def _validate_node_id(text: str) -> str:
    if not re.fullmatch(r"[a-z_]+\.(::|[^:])+", node_id := normalize_ref(text)):
        raise ValueError("write the node's whole earlier id, such as transform.orders")
    return node_id


def _reject_foreign_automation(value: Any) -> Any:
    """Reject a value that is intended for another tool. `config.automation` validates the rest."""
    if value and NodeConfig.is_foreign_value("automation", value):
        raise ValueError('write `eager`, or `{cron: "0 2 * * *"}`')
    return value


def _flatten_tags(tags: Any) -> Any:
    """Convert each mapping to `key:value` tags, because YAML parses `- pii: high` as a mapping."""
    entries = tags if isinstance(tags, list) else [tags]
    return [
        text
        for tag in entries
        for text in ([f"{k}:{v}" for k, v in tag.items()] if isinstance(tag, dict) else [tag])
    ]


def _assign_check_ports(node: Node, load_context: LoadContext) -> Node:
    """Return `node` with each check assigned to a port. `port` is optional if there is only one."""
    ports = [port.name for port in node.ports]
    checks = []
    for check in node.checks:
        if check.port in ports or (check.port is None and len(ports) == 1):
            checks.append(replace(check, port=check.port if len(ports) > 1 else ports[0]))
        else:
            message = f"The check {check.name} matches no output of {node.id}."
            names = ", ".join(filter(None, ports))
            hint = f"Set `port:` to one of {names}." if names else "Remove its `port`."
            load_context.diagnostics.add_error(
                check.position, message, hint, code=DiagnosticCode.UNKNOWN_REFERENCE
            )
    return replace(node, checks=tuple(checks))


class NodeConfig(ConfigModel):
    """The keys that every kind has. `formats.registry` lists the subclass of each kind."""

    forbids_extra_keys: ClassVar[bool] = False
    ignored_keys: ClassVar[tuple[str, ...]] = ("output", "schema", "audits", "version")

    kind: Annotated[str, CaseInsensitive]
    name: Annotated[Text, AfterValidator(_validate_name)]
    description: Text | None = None
    owner: Text | None = None
    tags: Annotated[TextList, BeforeValidator(_flatten_tags)] = []
    group: Text | None = None
    columns: Any = Field(None, description="Documentation: it selects and casts nothing")
    params: dict[str, Any] = {}
    inputs: InputList = []
    depends_on: InputList = []

    store: Annotated[StoreName, CaseInsensitive] | None = None
    mode: Annotated[Literal[WriteMode, "overwrite", "full"], CaseInsensitive] = "replace"
    keys: TextList = Field([], description="The columns that identify a row")
    allow_duplicates: bool = Field(False, description="Append a batch that repeats the latest one")
    track: TextList = Field([], description="The columns in which a change starts a version")
    updated_at: Text | None = Field(None, description="The column with the time of a change")
    deletes: Annotated[Literal["close", "ignore", "sync"], CaseInsensitive] | None = Field(
        None, description="What happens to a stored key that the source no longer has"
    )
    contract: Contract = Field({}, description="The output's columns and their DuckDB types")
    partitions: PartitionsConfig | None = None
    retention: RetentionConfig | None = None
    renamed_from: Annotated[Text, AfterValidator(_validate_node_id)] | None = Field(
        None, description="The node's earlier id, whose stored data it takes over"
    )
    cache: bool | None = Field(
        None, description="Overrides whether the stored result can be reused"
    )
    retries: int = Field(0, ge=0)
    timeout: Duration | None = None
    pool: Text | None = None

    # Separate modules validate these keys. They are imported only if a node uses the key.
    tests: Any = None
    materialization: Any = None
    materializations: Any = None
    automation: Annotated[Any, AfterValidator(_reject_foreign_automation)] = None
    freshness: Any = None

    @classmethod
    def is_foreign_value(cls, key: str, value: Any) -> bool:
        """Return whether `value` is unrelated to this package's meaning of `key`.

        Seeknal ignores these keys, so its projects may use them for other purposes. A value that
        resembles a valid one remains an error.
        """
        if cls.forbids_extra_keys:
            return False
        if key in _KNOWN_VALUES:
            words = [*value] if isinstance(value, dict) else [value]
            return not any(find_misspelling(str(word), _KNOWN_VALUES[key], 0.7) for word in words)
        if key in ("retries", "timeout"):
            return isinstance(value, dict | list) or str(value).lower() in _UNLIMITED_VALUES
        if key == "params":
            return not value
        if key == "contract":  # as in `contract: {enforced: true}`
            return not (isinstance(value, dict) and all(type(v) is str for v in value.values()))
        return key in (
            "description",
            "owner",
            "group",
            "tags",
            "pool",
            "keys",
            "track",
            "updated_at",
        )

    @classmethod
    def get_key_hint(cls, key: str) -> str | None:
        """Return a hint if `key` configures the same feature in another tool."""
        return get_equivalent_hint(key)

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        """Return the node. Each kind overrides this to build its task and call `assemble_node`.

        Raises:
            ProjectError: If the node cannot be built. Other diagnostics go to `load_context`.
        """
        raise TypeError(f"{type(self).__name__} describes no task")

    def assemble_node(
        self, document: Document, load_context: LoadContext, task: Task, **overrides: Any
    ) -> Node:
        """Return the node that has `task` and the settings common to all kinds.

        `overrides` contains the `Node` fields that the kind computes itself.
        """
        secrets.register_secret(self.params, "params")
        fields: dict[str, Any] = {
            "kind": self.kind,
            "name": self.name,
            "position": document.get_position(),
            "inputs": self.get_edges(document),
            "tags": tuple(self.tags),
            "keys": tuple(self.keys),
            "mode": self.mode if self.mode in get_args(WriteMode) else "replace",
            "partitions": self.partitions and self.partitions.to_partitions(),
            "retention": self.retention
            and self.retention.to_retention(load_context.settings.retention),
        }
        for name in ("params", "description", "owner", "group", "store", "cache", "retries"):
            fields[name] = getattr(self, name)
        for name in ("timeout", "pool", "allow_duplicates", "renamed_from", "contract"):
            fields[name] = getattr(self, name)
        node = Node(
            task=task,
            **fields | self._read_optional_fields(document, load_context, overrides) | overrides,
        )
        nested_deletes = str(get_ignoring_case(self.freshness, "deletes") or "").lower()
        node = apply_write_mode(
            node,
            HistorySettings(
                tracked_columns=tuple(self.track),
                updated_at=self.updated_at,
                closes_deleted=self.deletes != "ignore",
            ),
            self.deletes or nested_deletes,
            document,
            load_context.diagnostics,
        )
        if self.columns:
            node = add_column_descriptions(node, self.columns)
            warn_about_column_tests(self.columns, document, load_context)
        return _assign_check_ports(node, load_context) if node.checks else node

    def get_edges(self, document: Document) -> tuple[Input, ...]:
        """Return the edges in `inputs`, or in `depends_on` if `inputs` is empty."""
        key, entries = ("inputs", self.inputs) if self.inputs else ("depends_on", self.depends_on)
        return tuple(
            Input(
                normalize_ref(edge.ref) if edge.ref is not None else f"{ASSET_PREFIX}{edge.asset}",
                edge.alias,
                document.get_position(key, index, edge.alias or ""),
                edge.window,
            )
            for index, edge in enumerate(entries)
        )

    def _read_optional_fields(
        self, document: Document, load_context: LoadContext, overrides: dict[str, Any]
    ) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        if self.tests:
            from seeknal_dagster.formats.config.data_tests import read_data_tests

            fields["checks"] = (
                *overrides.pop("checks", ()),
                *read_data_tests(document, load_context),
            )
        if self.materialization or self.materializations:
            from seeknal_dagster.formats.config.targets import read_targets

            fields["targets"] = read_targets(document, load_context)
        if self.automation or self.freshness:
            from seeknal_dagster.formats.config.automation import read_node_automation

            fields["automation"], fields["freshness"] = read_node_automation(document, load_context)
        return fields
