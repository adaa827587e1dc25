"""Resolve the entity (name, join keys and event time column) of a stored feature group."""

from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.graph.features import Entity
from seeknal_dagster.graph.nodes import Input

RETURNED_ENTITY_KEY = "seeknal/entity"
"""The state key under which a Python group stores the entity of the FeatureFrame it returned."""


def serialize_entity(entity: Entity) -> tuple[str, tuple[str, ...], str]:
    """Return the arguments after `df` of the runtime's `FeatureFrame`."""
    return entity.name, entity.join_keys, entity.event_time


def get_input_entity(request: NodeRequest, edge: Input) -> Entity | None:
    """Return the entity of the input `edge`, or None unless it is a feature group with one."""
    output = request.project.graph.outputs.get(edge.ref)
    if not (output and output.node.task.is_feature_group):
        return None
    declared_entity = output.node.task.feature_entity
    commits = request.resolve_input(edge).commits
    if commits and (record := commits[-1][1].state.get(RETURNED_ENTITY_KEY)):
        name, keys, event_time = record
        # A frame of another entity is an input that the function returned unchanged.
        if declared_entity is None or declared_entity.name == name:
            return Entity(name, tuple(keys), event_time)
    return declared_entity


def get_input_entities(request: NodeRequest) -> dict[str, Entity]:
    """Return the inputs' entities by ref. They can change while the groups' rows do not."""
    return {
        edge.ref: entity
        for edge in request.node.inputs
        if (entity := get_input_entity(request, edge))
    }
