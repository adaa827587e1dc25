"""The first cells of a table as text, for commits and check results."""

from seeknal_dagster.common import secrets
from seeknal_dagster.sql.text import quote_identifier
from seeknal_dagster.storage.tables import Column, Table
from seeknal_dagster.storage.warehouse import Warehouse

PREVIEW_ROWS = 5
PREVIEW_COLUMNS = 24
PREVIEW_WIDTH = 80
_MASKED_WIDTH = 10_000  # only a complete secret is recognized, so truncation follows masking


def create_preview(warehouse: Warehouse, table: Table) -> tuple[tuple[str | None, ...], ...]:
    """Return the first rows and columns of `table` as truncated text, with secrets masked."""
    cells = ", ".join(map(_format_as_text, table.columns[:PREVIEW_COLUMNS]))
    with warehouse.open_cursor() as cursor:
        query = f"SELECT {cells} FROM ({table.sql} LIMIT {PREVIEW_ROWS})"
        rows = cursor.execute(query).fetchall()
    return tuple(
        tuple(cell and secrets.mask_secrets(cell)[:PREVIEW_WIDTH] for cell in row) for row in rows
    )


def _format_as_text(column: Column) -> str:
    text, data_type = f"{quote_identifier(column.name)}::VARCHAR", column.data_type
    is_short = data_type.is_number or data_type.is_date_or_timestamp or data_type.is_time
    return text if is_short or data_type.name == "BOOLEAN" else f"left({text}, {_MASKED_WIDTH})"
