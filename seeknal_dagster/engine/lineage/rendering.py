"""Renders the SQL of a node's outputs for tracing, as a run would render it."""

from dataclasses import dataclass

from seeknal_dagster.analysis.lineage.outputs import RenderedQuery
from seeknal_dagster.compiler.template_sql import get_port_table_name, inline_bindings
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.runners.sql import render_sql
from seeknal_dagster.graph.nodes import Output
from seeknal_dagster.graph.tasks import TemplateTask


@dataclass(frozen=True)
class RequestRenderer:
    """A `QueryRenderer` that uses the params and the partition of `request`."""

    request: NodeRequest

    def render_query(self, output: Output) -> RenderedQuery | None:
        """Return the SQL that computes `output`, or None if other code computes it."""
        node = output.node
        if sql_task := node.task.as_sql:
            return RenderedQuery(render_sql(sql_task, self.request), self._map_table_names())
        if template_task := node.task.as_template:
            return self._render_template(template_task, output)
        script = node.task.as_script
        if script and script.language == "sql" and output.port.name is None:
            return RenderedQuery(script.text, {"rows": node.inputs[0].ref} if node.inputs else {})
        return None

    def _map_table_names(self) -> dict[str, str]:
        refs: dict[str, str] = {}
        for index, edge in enumerate(self.request.node.inputs):
            upstream = self.request.project.graph.outputs.get(edge.ref)
            names = (
                upstream and upstream.table_name,
                edge.alias,
                f"input_{index}",
                upstream and edge.ref,
            )
            refs |= {name: edge.ref for name in names if name}
        return refs

    def _render_template(self, task: TemplateTask, output: Output) -> RenderedQuery:
        from seeknal_dagster.engine.templates.compiled import CompiledTemplate

        compiled: CompiledTemplate = self.request.runner_cache.get("compiled") or CompiledTemplate(
            task, self.request
        )
        self.request.runner_cache["compiled"] = compiled
        # The location of a file or a database does not affect the columns.
        resources = {
            name: '"@outside"' if parameter.type == "connection" else "'outside.file'"
            for name, parameter in task.template.parameters.items()
        }
        refs = {get_port_table_name(edge.alias or ""): edge.ref for edge in output.node.inputs}
        statements = {
            task.ports[statement.block.name]: statement
            for statement, _ in compiled.statements
            if statement.block.role == "output"
        }
        for port in output.port.reads_ports:
            refs[get_port_table_name(statements[port].block.name)] = output.node.get_output(port).id
        query = statements[output.port.name]
        return RenderedQuery(inline_bindings(query.render_sql(resources), query.bindings), refs)
