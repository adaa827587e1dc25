"""The `columns` key of a node, which documents its output."""

from dataclasses import replace

from seeknal_dagster.common.errors import DiagnosticCode
from seeknal_dagster.formats.config.key_hints import get_equivalent_hint
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.syntax.documents import Document, get_ignoring_case
from seeknal_dagster.graph.nodes import Node


def add_column_descriptions(node: Node, columns: object) -> Node:
    """Return `node` with the descriptions in `columns` on its only port, or on its unnamed port."""
    descriptions = parse_column_descriptions(columns)
    ports = (
        replace(port, column_descriptions={**port.column_descriptions, **descriptions})
        if port.name is None or len(node.ports) == 1
        else port
        for port in node.ports
    )
    return replace(node, ports=tuple(ports))


def warn_about_column_tests(columns: object, document: Document, load_context: LoadContext) -> None:
    """Add a warning for each test that is declared under `columns`, where it has no effect."""
    entries = dict(enumerate(columns)) if isinstance(columns, list) else columns
    for index, entry in entries.items() if isinstance(entries, dict) else ():
        for key in ("tests", "data_tests", "constraints", "checks", "not_null", "unique"):
            if get_ignoring_case(entry, key):
                message = f"`{key}` under `columns` is ignored."
                hint = get_equivalent_hint("data_tests") or ""
                load_context.diagnostics.add_warning(
                    document.get_position("columns", index, key),
                    message,
                    hint,
                    code=DiagnosticCode.IGNORED_SETTING,
                )


def parse_column_descriptions(columns: object) -> dict[str, str]:
    """Return the descriptions by column name.

    `columns` maps each name to a string or to a mapping with `description`, or is a list of
    mappings with `name`. Any other value yields no descriptions.
    """
    if isinstance(columns, list):
        columns = {
            get_ignoring_case(entry, "name"): entry
            for entry in columns
            if get_ignoring_case(entry, "name")
        }
    if not isinstance(columns, dict):
        return {}
    return {
        str(name): str(text)
        for name, entry in columns.items()
        if (text := get_ignoring_case(entry, "description") if isinstance(entry, dict) else entry)
    }
