"""Escape the text in an exported CSV file that a spreadsheet would evaluate as a formula."""

from collections.abc import Collection

from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.sql.data_types import parse_type
from seeknal_dagster.sql.text import format_literal, quote_identifier
from seeknal_dagster.storage.tables import Table

# A signed number or a telephone number calls no function and names no cell. A formula that is
# escaped already is escaped again, so that removing one apostrophe always restores the text.
_FORMULA = r"(?s)'*\s*([=@].*|[-+].*[^-+0-9.,()/ %].*)"
_TEXT_TYPES = ("VARCHAR", "ENUM", "BLOB", "UNION", "VARIANT")


def build_escaped_columns(
    execution: ExecutionContext, table: Table, hint: str, skipped_columns: Collection[str] = ()
) -> str:
    """Return a select list for `table` with an apostrophe before each formula, and warn of it.

    `skipped_columns` are lower-case names. `hint` says where to set `escape_formulas`.
    """
    columns = [column for column in table.columns if column.name.lower() not in skipped_columns]
    texts = {
        name: f"{quote_identifier(name)}::VARCHAR"
        for name, data_type in columns
        if parse_type(data_type).name in _TEXT_TYPES
    }
    conditions = [f"bool_or({_build_formula_condition(text)})" for text in texts.values()]
    conditions += [_build_formula_condition(format_literal(name)) for name, _ in columns]
    source = f"FROM ({table.sql})" if texts else ""
    query = f"SELECT true, {', '.join(conditions)} {source}"
    _, *results = execution.cursor.execute(query).fetchall()[0]
    in_values = [name for name, result in zip(texts, results, strict=False) if result]
    in_header = [
        name for (name, _), result in zip(columns, results[len(texts) :], strict=True) if result
    ]
    if affected := dict.fromkeys(in_values + in_header):
        execution.log.log_warning(
            f"Text in {', '.join(affected)} would be evaluated as a formula in a spreadsheet, so "
            f"it is escaped with a leading apostrophe. To write it unchanged, {hint}."
        )
    selected = []
    for name in table.column_names:
        value = quote_identifier(name)
        if name in in_values:
            value = f"if({_build_formula_condition(texts[name])}, '''', '') || {texts[name]}"
        selected.append(
            f"{value} AS " + quote_identifier(f"'{name}" if name in in_header else name)
        )
    return ", ".join(selected)


def _build_formula_condition(text: str) -> str:
    return f"regexp_full_match({text}, {format_literal(_FORMULA)})"
