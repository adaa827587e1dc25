"""`kind: transform` with `template:`: a SQL template without a flow."""

from dataclasses import replace
from typing import ClassVar

from pydantic import Field

from seeknal_dagster.common.errors import DiagnosticCode, suggest_name
from seeknal_dagster.formats.config.field_types import Text
from seeknal_dagster.formats.config.node import NodeConfig
from seeknal_dagster.formats.duckpad.flatten import LocatedValue
from seeknal_dagster.formats.duckpad.library import FlowLibrary
from seeknal_dagster.formats.duckpad.template_node import apply_template, get_overwritten_file
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.graph.nodes import Input, Node
from seeknal_dagster.graph.tasks import TemplateTask
from seeknal_dagster.graph.templates import Template


class TemplateConfig(NodeConfig):
    """A transform that runs a SQL template."""

    forbids_extra_keys: ClassVar[bool] = True
    ignored_keys: ClassVar[tuple[str, ...]] = ()

    template: Text = Field(description="The id of a file in templates/, without .sql")

    def build_node(self, document: Document, load_context: LoadContext) -> Node:
        """Return the node, with its inputs and params bound to the template."""
        template = FlowLibrary(load_context.files).load_template(
            self.template, document.get_position("template")
        )
        for name in self.params.keys() - template.parameters.keys():
            message = f"{template.file} has no parameter '{name}'."
            hint = suggest_name(name, template.parameters)
            load_context.diagnostics.add_error(
                document.get_position("params", name),
                message,
                hint,
                code=DiagnosticCode.UNKNOWN_KEY,
            )
        settings = {
            name: LocatedValue(value, document.get_position("params", name))
            for name, value in self.params.items()
        }
        node = self.assemble_node(
            document,
            load_context,
            TemplateTask(template=template, values={}, ports={}),
            inputs=self._match_inputs(template, document, load_context),
            label=template.label,
        )
        if len(template.outputs) != 1 and (node.checks or node.targets):
            load_context.diagnostics.add_error(
                document.get_position("tests" if node.checks else "materialization"),
                f"This key needs one output, and {template.file} has {len(template.outputs)}.",
                "Write `-- @test` blocks in the template, or move the key to a node that reads it.",
                code=DiagnosticCode.CONFLICTING_SETTINGS,
            )
        node = apply_template(node, template, settings, load_context)
        if (
            node.partitions
            and (destination := get_overwritten_file(node))
            and "{{" not in destination[1]
        ):
            load_context.diagnostics.add_error(
                document.get_position("params"),
                f"Every partition would overwrite {destination[1]}.",
                'Put the key in the path, as in "sales-{{ partition }}.csv".',
                code=DiagnosticCode.CONFLICTING_DESTINATION,
            )
        return node

    def _match_inputs(
        self, template: Template, document: Document, load_context: LoadContext
    ) -> tuple[Input, ...]:
        edges = self.get_edges(document)
        if len(edges) == len(template.inputs) == 1 and edges[0].alias is None:
            return (replace(edges[0], alias=template.inputs[0]),)
        unconnected = [
            name for name in template.inputs if name not in {edge.alias for edge in edges}
        ]
        unmatched_edges = [edge for edge in edges if edge.alias not in template.inputs]
        for edge in unmatched_edges:
            message = f"{template.file} has no input '{edge.alias}'."
            load_context.diagnostics.add_error(
                edge.position or document.get_position("inputs"),
                message if edge.alias else f"The input {edge.ref} needs an `alias`.",
                suggest_name(edge.alias or "", unconnected)
                if unconnected
                else "Remove it, or add an @input.",
                code=DiagnosticCode.UNKNOWN_REFERENCE,
            )
        for name in unconnected[len(unmatched_edges) :]:
            message = f"The input '{name}' of {template.file} is not connected."
            hint = f"Add `- {{ref: kind.name, alias: {name}}}` under `inputs:`."
            load_context.diagnostics.add_error(
                document.get_position("inputs"), message, hint, code=DiagnosticCode.MISSING_INPUT
            )
        return edges
