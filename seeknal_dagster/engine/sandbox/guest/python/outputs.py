"""Collects the rows that a script emits into columns."""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

from .values import normalize_cell


class RowLimitExceeded(BaseException):
    """Raised beyond `maxOutputRows`. A script's `except Exception` does not catch it."""


class RowCollector:
    """Buffers consecutive rows with the same keys in one flat list, which is cheap to extend."""

    def __init__(self, max_rows: int | None) -> None:
        self._columns: dict[str, list[Any]] = {}
        self.row_count = 0
        self.is_over_limit = False
        self._remaining_rows = -1 if max_rows is None else max_rows
        self._names: tuple[str, ...] = ()
        self._buffer: list[Any] = []

    def create_emit_function(self) -> Callable[[Any], None]:
        """Return `ctx.emit`. It runs once per row, so its fast path is minimal."""
        buffer, width = self._buffer, -1
        get_values: Callable[[Any], tuple[Any, ...]] = tuple

        def emit(row: Any) -> None:
            nonlocal get_values, width
            if type(row) is dict and len(row) == width:
                try:
                    values = get_values(row)
                    hash(values)  # fails for mutable values, which must be copied
                    return buffer.extend(values)
                except (KeyError, TypeError):
                    pass
            if not isinstance(row, Mapping) or tuple(row) != self._names or not row:
                get_values, width = self._switch_keys(row), len(row)
            return buffer.extend([*map(normalize_cell, self._names, get_values(row))])

        def emit_within_limit(row: Any) -> None:
            if self._remaining_rows == 0:
                self.is_over_limit = True
                raise RowLimitExceeded
            emit(row)
            self._remaining_rows -= 1

        return emit if self._remaining_rows < 0 else emit_within_limit

    def _switch_keys(self, row: Any) -> Callable[[Any], tuple[Any, ...]]:
        if not (isinstance(row, Mapping) and row):
            raise TypeError('ctx.emit takes one row, as in ctx.emit({"id": 1}).')
        for key in row:
            if not isinstance(key, str):
                raise TypeError(f"{key!r} is not a valid column name. Convert it with str().")
        self._flush_buffer()
        names = self._names = tuple(row)
        return itemgetter(*names) if len(names) > 1 else lambda row: (row[names[0]],)

    def _flush_buffer(self) -> None:
        width = len(self._names)
        for index, name in enumerate(self._names if self._buffer else ()):
            if self.row_count:
                column = self._columns.setdefault(name, [])
                column += [None] * (self.row_count - len(column))
                column += self._buffer[index::width]
            else:
                self._columns[name] = self._buffer[index::width]
        self.row_count += len(self._buffer) // (width or 1)
        self._buffer.clear()

    def get_columns(self) -> dict[str, list[Any]]:
        """Return the emitted values by column name, with None where a row lacked the key."""
        self._flush_buffer()
        for column in self._columns.values():
            column += [None] * (self.row_count - len(column))
        return self._columns
