"""Validates the input references and placeholders in a node's SQL."""

import re

from seeknal_dagster.common.errors import CompileError, DiagnosticCode, Position
from seeknal_dagster.compiler import placeholders
from seeknal_dagster.compiler.input_references import find_input_references, get_input_index
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.tasks import SqlTask
from seeknal_dagster.sql.text import blank_comments

_TEMPLATE_EXPRESSION = re.compile(r"\{\{\s*[^\W\d][\w.]*\s*(?:\([^{}]*\)\s*)?[|+*-][^{}]*\}\}")


def validate_sql(node: Node, task: SqlTask, load_context: LoadContext) -> None:
    """Report the undefined placeholders in `task.sql`, and refs that are not inputs."""

    def get_position(offset: int) -> Position:
        start = task.position or node.position
        return Position(start.file, start.line + task.sql.count("\n", 0, offset))

    for mention in find_input_references(task.sql, node.inputs):
        if "{{" in (mention.ref or ""):
            continue  # resolved after its placeholders are rendered
        try:
            get_input_index(mention, node.inputs)
        except CompileError as error:
            load_context.diagnostics.add_error(
                get_position(mention.start), error.message, error.hint, code=error.code
            )
    if "{{" not in task.sql:
        return
    known_names = [
        *node.params,
        *placeholders.RUN_VALUES,
        *placeholders.DATE_FUNCTIONS,
        *load_context.common,
    ]
    known_names += ["env", "ref", *(placeholders.PARTITION_VALUES if node.partitions else ())]
    code = blank_comments(task.sql)
    for match in _TEMPLATE_EXPRESSION.finditer(code):
        if not placeholders.PLACEHOLDER.fullmatch(match[0]):
            message = f"{match[0]} is not rendered: placeholders have no filters or arithmetic."
            load_context.diagnostics.add_warning(
                get_position(match.start()),
                message,
                "Compute the value in SQL.",
                code=DiagnosticCode.UNSUPPORTED_FEATURE,
            )
    for match in placeholders.PLACEHOLDER.finditer(code):
        if (name := match["name"]) and name not in known_names:
            # A plain name may still be set by --params.
            diagnostics = load_context.diagnostics
            add_diagnostic = diagnostics.add_error if "." in name else diagnostics.add_warning
            hint = placeholders.get_placeholder_hint(name, known_names)
            add_diagnostic(
                get_position(match.start()),
                f"{match[0]} has no value.",
                hint,
                code=DiagnosticCode.MISSING_PARAMETER_VALUE,
            )
