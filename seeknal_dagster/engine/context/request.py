"""The request to compute one partition of one node. Reading from it has no side effects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from seeknal_dagster.common import secrets
from seeknal_dagster.common.lazy_attributes import lazy_attribute
from seeknal_dagster.compiler.placeholders import PlaceholderScope
from seeknal_dagster.engine.context.clock import SYSTEM_CLOCK, Clock
from seeknal_dagster.engine.context.options import RunOptions
from seeknal_dagster.engine.context.policies import PartitionPolicy
from seeknal_dagster.engine.context.read_cache import ReadCache
from seeknal_dagster.engine.context.resolved_inputs import ResolvedInput, resolve_input
from seeknal_dagster.graph.automation import Cron
from seeknal_dagster.graph.nodes import Input, Node
from seeknal_dagster.graph.partitions import Partition
from seeknal_dagster.graph.project import Project
from seeknal_dagster.storage.commits import Commit, CommitKey
from seeknal_dagster.storage.store import Store
from seeknal_dagster.storage.warehouse import Warehouse, get_commit_key

_DEFAULT_POLICY = PartitionPolicy()


@dataclass
class NodeRequest:
    """A node, a partition and the run's options, with the params and inputs resolved lazily."""

    warehouse: Warehouse
    node: Node
    options: RunOptions
    partition: Partition | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Params set for this node alone, as in the launchpad."""
    runner_cache: dict[str, Any] = field(default_factory=dict)
    """Values that a runner derives for the fingerprint and reuses in `compute`."""
    resolved_inputs: dict[str, ResolvedInput] = field(default_factory=dict)
    """By `Input.key`. Each is resolved once, so that an execution sees one version of it."""
    is_read_only: bool = False
    """Whether only the stored tables are checked, so that no file may be written."""
    clock: Clock = SYSTEM_CLOCK
    policy: PartitionPolicy = _DEFAULT_POLICY
    shared_cache: ReadCache | None = None
    """Set for the requests of one planning pass. Any other request reads the store itself."""

    @lazy_attribute
    def cache(self) -> ReadCache:
        return self.shared_cache or ReadCache(self.warehouse)

    @property
    def is_restated(self) -> bool:
        """Whether it is computed even if it is frozen, or would lose its rows."""
        return self.options.restate and self.policy.may_restate

    @property
    def project(self) -> Project:
        return self.warehouse.project

    @lazy_attribute
    def commit_key(self) -> CommitKey:
        return get_commit_key(self.node, self.partition)

    @property
    def node_store(self) -> Store:
        return self.warehouse.get_node_store(self.node)

    @lazy_attribute
    def previous_commit(self) -> Commit | None:
        if self.shared_cache:
            return self.shared_cache.get_commit(self.node, self.commit_key)
        return self.node_store.get_latest_commit(self.commit_key)

    @property
    def saved_state(self) -> Mapping[str, Any]:
        """The state that the previous commit saved."""
        return self.previous_commit.state if self.previous_commit else {}

    @lazy_attribute
    def runtime_params(self) -> dict[str, Any]:
        """Every value set at run time, whether or not the node declares it."""
        options, start = self.options, self.partition and self.partition.start
        day = start.date().isoformat() if start else options.date
        builtin_values = {
            "date": day and day[:10],
            "run_date": day,
            "today": day[:10] if day and "today" in self.node.params else None,
            "run_id": options.run_id,
            "start_date": options.start_date,
            "end_date": options.end_date,
        }
        params = {name: value for name, value in builtin_values.items() if value is not None}
        if user_params := {**options.params, **self.overrides}:
            secrets.register_secret(user_params, "params")
        return params | user_params

    @lazy_attribute
    def scope(self) -> PlaceholderScope:
        """The values of `{{ }}` placeholders. It records which ones are used."""
        start = self.partition and self.partition.start
        now = start or self._get_run_time()
        run_id = self.options.drawn_run_id
        values = {"run_id": run_id, "run_date": now.isoformat(), "date": str(now.date())}
        return PlaceholderScope(
            runtime_params=self.runtime_params,
            declared_params=self.node.params,
            run_values=values | self.partition_values,
            today=now.date(),
            environ=self.project.environ,
            common=self.project.common,
        )

    @property
    def volatile_placeholders(self) -> set[str]:
        """The placeholders that get another value in each run."""
        return {"run_id", "run_date"} - self.runtime_params.keys()

    @lazy_attribute
    def partition_values(self) -> dict[str, str]:
        if self.partition is None:
            return {}
        values = {"partition": self.partition.key}
        if self.partition.start and self.partition.end:
            values["partition_start"] = self.partition.start.isoformat(" ")
            values["partition_end"] = self.partition.end.isoformat(" ")
        return values

    @lazy_attribute
    def params(self) -> dict[str, Any]:
        """The node's declared params, rendered, with run-time values taking precedence."""
        if params := {name: self.scope.resolve_param(name) for name in self.node.params}:
            secrets.register_secret(params, "params")
        return params

    @property
    def used_values(self) -> Mapping[str, Any]:
        """The placeholders rendered so far. It avoids building a scope that nothing has used."""
        return self.scope.used_values if "scope" in vars(self) else {}

    def _get_run_time(self) -> datetime:
        if self.options.date:
            return datetime.fromisoformat(self.options.date)
        cron = self.node.automation
        zone = ZoneInfo(cron.timezone) if isinstance(cron, Cron) else None
        return self.clock.now().astimezone(zone).replace(tzinfo=None)

    def resolve_input(self, edge: Input) -> ResolvedInput:
        """Return the commits that `edge` reads. The first result is cached."""
        if edge.key not in self.resolved_inputs:
            self.resolved_inputs[edge.key] = resolve_input(
                self.warehouse, self.cache, self.node, self.partition, edge
            )
        return self.resolved_inputs[edge.key]
