"""`kind: semantic_model`, which shows in lineage and computes nothing."""

from typing import Any, ClassVar

from pydantic import Field

from seeknal_dagster.formats.config.field_types import Text
from seeknal_dagster.formats.config.inputs import normalize_ref
from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.formats.config.node import NodeConfig
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.graph.nodes import Input, Node, Port
from seeknal_dagster.graph.tasks import SemanticTask


class NamedEntryConfig(ConfigModel):
    """An entity, dimension, measure or metric. Only its name is read."""

    forbids_extra_keys: ClassVar[bool] = False
    name: Text


class SemanticModelConfig(NodeConfig):
    """The keys of a semantic model."""

    model: Text = Field(description="The table that it describes, as in ref('transform.orders')")
    default_time_dimension: Text | None = None
    entities: list[NamedEntryConfig] = []
    dimensions: list[NamedEntryConfig] = []
    measures: list[NamedEntryConfig] = []
    metrics: list[NamedEntryConfig] = []
    joins: Any = None

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        """Return a node that has no table and records the measures and metrics that it defines."""
        model_edge = Input(normalize_ref(self.model), None, document.get_position("model"))
        inputs = (model_edge, *(edge for edge in self.get_edges(document) if edge != model_edge))
        parts = {"Dimensions": self.dimensions, "Measures": self.measures, "Metrics": self.metrics}
        summary = " ".join(
            f"{title}: {', '.join(entry.name for entry in entries)}."
            for title, entries in parts.items()
            if entries
        )
        task = SemanticTask(defines=tuple(entry.name for entry in self.measures + self.metrics))
        port = Port(has_table=False, description=summary or None)
        return self.assemble_node(document, load_context, task, inputs=inputs, ports=(port,))
