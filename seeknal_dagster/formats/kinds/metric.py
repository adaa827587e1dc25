"""`kind: metric`, which shows in lineage and computes nothing."""

from typing import Annotated, Any, Literal

from pydantic import Field

from seeknal_dagster.formats.config.field_types import CaseInsensitive, Text
from seeknal_dagster.formats.config.node import NodeConfig
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document, get_ignoring_case
from seeknal_dagster.graph.nodes import Input, Node, Port
from seeknal_dagster.graph.tasks import SemanticTask


class MetricConfig(NodeConfig):
    """The keys of a metric."""

    type: Annotated[Literal["simple", "ratio", "cumulative", "derived"], CaseInsensitive] = "simple"
    measure: Text | None = None
    numerator: Text | None = None
    denominator: Text | None = None
    expr: Text | None = None
    inputs: list[Any] = Field([], description="For a derived metric: {metric, alias, offset}")

    def get_edges(self, document: Document) -> tuple[Input, ...]:
        """Return no edges, because a metric's `inputs` name other metrics.

        A link pass resolves them.
        """
        return ()

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        """Return a node that has no table and records the measures and metrics that it uses."""
        names = [self.measure, self.numerator, self.denominator]
        names += [get_ignoring_case(entry, "metric") for entry in self.inputs]
        uses = tuple(dict.fromkeys(str(name) for name in names if name))
        port = Port(has_table=False, description=f"A {self.type} metric of {', '.join(uses)}.")
        return self.assemble_node(document, load_context, SemanticTask(uses=uses), ports=(port,))
