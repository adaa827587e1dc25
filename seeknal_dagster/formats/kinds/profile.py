"""`kind: profile`."""

from typing import ClassVar

from pydantic import Field

from seeknal_dagster.common.errors import DiagnosticCode, ProjectError
from seeknal_dagster.formats.config.field_types import TextList
from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.formats.config.node import NodeConfig
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.tasks import ProfileTask


class ProfileParamsConfig(ConfigModel):
    """The `profile.params` block."""

    forbids_extra_keys: ClassVar[bool] = False
    max_top_values: int = Field(5, ge=1, le=100_000)


class ProfileBlockConfig(ConfigModel):
    """The `profile` block."""

    forbids_extra_keys: ClassVar[bool] = False
    columns: TextList = Field([], description="By default, all")
    params: ProfileParamsConfig = Field(default_factory=ProfileParamsConfig)


class ProfileConfig(NodeConfig):
    """The keys of a profile node."""

    profile: ProfileBlockConfig = Field(default_factory=ProfileBlockConfig)

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        """Return a node that computes statistics of its input."""
        if not self.get_edges(document):
            hint = "Add `inputs: [{ref: source.orders}]`."
            raise ProjectError.at_position(
                document.get_position(),
                "The profile has no table to describe.",
                hint,
                code=DiagnosticCode.MISSING_INPUT,
            )
        block = self.profile
        task = ProfileTask(columns=tuple(block.columns), top_values=block.params.max_top_values)
        return self.assemble_node(document, load_context, task)
