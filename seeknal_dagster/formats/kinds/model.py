"""`kind: model`, which loads and is not run."""

from typing import ClassVar

from seeknal_dagster.formats.config.node import NodeConfig
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.graph.nodes import Node, Port
from seeknal_dagster.graph.tasks import UnsupportedTask


class ModelConfig(NodeConfig):
    """The keys of a model."""

    ignored_keys: ClassVar[tuple[str, ...]] = (
        *NodeConfig.ignored_keys,
        "training",
        "output_columns",
    )

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        """Return a node that fails as unsupported when it runs."""
        task = UnsupportedTask(
            reason="`kind: model` is not supported. Train the model in a Python transform that "
            "lists its library, such as scikit-learn, in the file's header."
        )
        self.tests = None  # they describe the model, and the node has no table
        return self.assemble_node(document, load_context, task, ports=(Port(has_table=False),))
