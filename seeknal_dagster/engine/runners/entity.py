"""The runner of entities: a row per key and event time, with a struct per feature group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from seeknal_dagster.engine.context import fingerprint_parts
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.fingerprints import FingerprintInputs
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.context.runner import Runner
from seeknal_dagster.engine.runners.entity_keys import get_input_entities
from seeknal_dagster.graph.feature_tasks import EntityTask
from seeknal_dagster.graph.features import EVENT_TIME, Entity
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.tables import Table, describe_query


@dataclass(frozen=True)
class _FeatureGroupTable:
    name: str
    entity: Entity
    table: Table

    def build_query(self, keys: Sequence[str], time_type: str | None, struct_name: str) -> str:
        """Select `keys`, the event time as `time_type`, and the other columns as one struct."""
        reserved_names = {name.lower() for name in (*keys, self.entity.event_time, EVENT_TIME)}
        names = [name for name in self.table.column_names if name.lower() not in reserved_names]
        field_list = ", ".join(map(quote_identifier, names))
        struct_sql = f"struct_pack({field_list})" if names else "NULL::BOOLEAN"
        time_cast = f"::{time_type}" if time_type else ""
        expressions = [
            *(f"{key} AS {key}" for key in map(quote_identifier, keys)),
            f"{quote_identifier(self.entity.event_time)}{time_cast} AS {EVENT_TIME}",
            f"{struct_sql} AS {quote_identifier(struct_name)}",
        ]
        return f"SELECT {', '.join(expressions)} FROM ({self.table.sql})"


class EntityRunner(Runner[EntityTask]):
    """Consolidates the feature groups of one entity into one table."""

    def get_fingerprint_inputs(self, task: EntityTask, request: NodeRequest) -> FingerprintInputs:
        """Return the keys and event time column of each group."""
        return FingerprintInputs({fingerprint_parts.ENTITY_KEYS: get_input_entities(request)})

    def compute(self, task: EntityTask, execution: ExecutionContext) -> RunnerResult:
        """Join the groups on their keys and event time."""
        groups = list(_iterate_joinable_groups(execution))
        query = f"SELECT NULL::TIMESTAMP AS {EVENT_TIME} LIMIT 0"
        if len(groups) == 1:
            query = groups[0].build_query(groups[0].entity.join_keys, None, groups[0].name)
        elif groups:
            query = _build_join_query(execution, groups)
        return execution.create_result(execution.write_table(query))


def _iterate_joinable_groups(execution: ExecutionContext) -> Iterator[_FeatureGroupTable]:
    """Skip an incompatible group with a warning: an implicit node must not fail the run."""
    entities = get_input_entities(execution.request)
    keys: set[str] = set()
    for edge in execution.node.inputs:
        entity, table = entities[edge.ref], execution.read_input(edge)
        group_keys = {key.lower() for key in entity.join_keys}
        missing_keys = [key for key in entity.join_keys if not table.find_column(key)]
        if missing_keys:
            reason = f"it has no column '{missing_keys[0]}'. Correct its entity's `join_keys`"
        elif not table.find_column(entity.event_time):
            reason = (
                f"it has no column '{entity.event_time}'. Add one, or set `event_time_col` under "
                "`materialization`"
            )
        elif group_keys != (keys := keys or group_keys):
            reason = f"its `join_keys` differ from the other groups' ({', '.join(sorted(keys))})"
        else:
            yield _FeatureGroupTable(edge.ref.partition(".")[2], entity, table)
            continue
        execution.log.log_warning(f"{edge.ref} is left out of {execution.node.id}: {reason}.")


def _find_common_time_type(groups: Sequence[_FeatureGroupTable]) -> str | None:
    """Return a timestamp type if text and temporal columns mix, which DuckDB compares as text."""
    columns = [group.table.find_column(group.entity.event_time) for group in groups]
    types = {column.data_type for column in columns if column}
    if len(types) == 1 or not any(data_type.is_text for data_type in types):
        return None
    has_time_zone = any(data_type.is_zoned_timestamp for data_type in types)
    return "TIMESTAMPTZ" if has_time_zone else "TIMESTAMP"


def _build_join_query(execution: ExecutionContext, groups: Sequence[_FeatureGroupTable]) -> str:
    keys, time_type = groups[0].entity.join_keys, _find_common_time_type(groups)
    key_list = ", ".join(map(quote_identifier, (*keys, EVENT_TIME)))
    # Rows that share a key and a time are matched by rank, since a join would multiply them.
    queries = [
        f"SELECT *, row_number() OVER (PARTITION BY {key_list} ORDER BY __row) AS __copy "
        f"FROM (SELECT *, row_number() OVER () AS __row FROM ({query}))"
        for query in (group.build_query(keys, time_type, "__features") for group in groups)
    ]
    spine_query = " UNION ".join(f"SELECT {key_list}, __copy FROM ({query})" for query in queries)
    columns = [
        (quote_identifier(name), data_type)
        for name, data_type in describe_query(execution.cursor, spine_query)
    ]
    structs, joins = [], []
    for index, (group, query) in enumerate(zip(groups, queries, strict=True)):
        alias = f"group_{index}"
        condition = " AND ".join(
            f"__spine.{name} IS NOT DISTINCT FROM {alias}.{name}::{data_type}"
            for name, data_type in columns
        )
        structs.append(f"{alias}.__features AS {quote_identifier(group.name)}")
        joins.append(f"LEFT JOIN ({query}) AS {alias} ON {condition}")
    return (
        f"SELECT __spine.* EXCLUDE (__copy), {', '.join(structs)} "
        f"FROM ({spine_query}) AS __spine {' '.join(joins)} "
        f"ORDER BY {', '.join(f'__spine.{name}' for name, _ in columns)}"
    )
