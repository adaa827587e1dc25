"""Read feature groups and consolidated entities as pandas frames."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import ContractError
from ..frames import FrameReader
from ..pandas_input import convert_column, validate_dtype_backend
from ..temporal_values import fits_in_python
from .point_in_time import EventHistory, combine_with_spine

_EVENT_TIME = "event_time"
_FLOAT_PRECISION_DIGITS = 15


class FeatureConverter:
    """Converts the columns of one input, and records their types for the node's result."""

    def __init__(
        self, reader: FrameReader, source: dict[str, Any], dtype_backend: str | None
    ) -> None:
        validate_dtype_backend(dtype_backend)
        self._reader, self._source, self._dtype_backend = reader, source, dtype_backend

    def convert_table(self, table: Any) -> pd.DataFrame:
        """Convert an Arrow table to pandas, with Seeknal's dtypes for features."""
        columns = {name: self.convert_column(name, table[name]) for name in table.column_names}
        return pd.DataFrame(columns, copy=False)

    def convert_column(self, name: str, column: Any) -> pd.Series[Any]:
        """Convert the Arrow column `name` to a series that owns its memory."""
        converted, duckdb_type = _convert_feature_types(column), self._source["types"].get(name)
        origin = self._reader.input_types.register_column(
            self._source["sql"], name, duckdb_type, column
        )
        if converted.type != column.type and not origin.is_wide_integer:
            origin.feature_type = converted.type
        self._reader.record_nested_nan(column)
        # Copied, since the entity's Arrow table is read again by later calls.
        return convert_column(converted, origin, self._dtype_backend).copy()


def _convert_feature_types(column: Any) -> Any:
    """Convert dates to timestamps and decimals to numbers, as Seeknal does, where it is exact."""
    data_type = column.type
    if pa.types.is_date(data_type) and fits_in_python(column):
        return column.cast(pa.timestamp("us"))
    if pa.types.is_struct(data_type) and len(column):
        fields = [_convert_feature_types(field).combine_chunks() for field in column.flatten()]
        names, is_null = [field.name for field in data_type], column.is_null().combine_chunks()
        return pa.chunked_array([pa.StructArray.from_arrays(fields, names, mask=is_null)])
    if pa.types.is_decimal(data_type) and data_type.scale == 0:
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    elif pa.types.is_decimal(data_type):
        largest = pc.max(pc.abs(column)).as_py() or 0
        if largest < Decimal(10) ** (_FLOAT_PRECISION_DIGITS - data_type.scale):
            # The direct cast does not always give the nearest float.
            return column.cast(pa.string()).cast(pa.float64())
    return column


class EntityTable:
    """The keys, the event time, and then a struct per group, which is NULL where it has no row.

    Groups need not share their event times, so each is looked up by time on its own.
    """

    def __init__(self, name: str, table: Any, converter: FeatureConverter) -> None:
        self._name, self._table, self._converter = name, table, converter
        time_index = table.column_names.index(_EVENT_TIME)
        self._keys = table.column_names[:time_index]
        self._groups = table.column_names[time_index + 1 :]
        if not self._groups:
            raise ContractError(
                f"No feature group of {name} has both its join keys and an event time. "
                f"`seeknal-dagster run --nodes entity.{name}` reports what each one lacks."
            )
        self._index = converter.convert_table(table.select(range(time_index + 1)))

    def select_groups(self, as_of: Any) -> pd.DataFrame:
        """Return the keys, the event time and each group's struct, at `as_of` if it is not None."""
        return self._select_as_of(
            as_of, {name: (name, self._table.column(name)) for name in self._groups}
        )

    def select_features(self, names: Sequence[str], as_of: Any) -> pd.DataFrame:
        """Return the keys, the event time and the features `names`, at `as_of` if it is not
        None.
        """
        return self._select_as_of(as_of, self._resolve_features(names))

    def join_features(
        self,
        names: Sequence[str],
        spine: pd.DataFrame,
        date_column: str,
        keep_columns: Sequence[str] | None,
    ) -> pd.DataFrame:
        """Join the features `names` to each row of `spine`, at the time in its `date_column`."""
        fields = self._resolve_features(names)
        masks = self._get_validity_masks(fields)
        matches = self._build_history().find_rows_for_spine(spine, date_column, [*masks.values()])
        rows = dict(zip(masks, matches))
        kept_columns = [*keep_columns, *self._keys] if keep_columns else None
        return combine_with_spine(spine, date_column, kept_columns, self._take_rows(fields, rows))

    def _select_as_of(self, as_of: Any, fields: dict[str, tuple[str, Any]]) -> pd.DataFrame:
        if as_of is None:
            convert = self._converter.convert_column
            columns = {name: convert(name, values) for name, (_, values) in fields.items()}
            return self._index.assign(**columns)
        masks = self._get_validity_masks(fields)
        newest, *rows = self._build_history().find_rows_as_of(as_of, [*masks.values()])
        index = self._index.iloc[newest].reset_index(drop=True)
        return index.assign(**self._take_rows(fields, dict(zip(masks, rows))))

    def _build_history(self) -> EventHistory:
        return EventHistory(self._index, self._keys, _EVENT_TIME, f"The entity {self._name}")

    def _get_validity_masks(self, fields: dict[str, tuple[str, Any]]) -> dict[str, Any]:
        groups = dict.fromkeys(group for group, _ in fields.values())
        return {group: self._table.column(group).is_valid().to_numpy() for group in groups}

    def _resolve_features(self, names: Sequence[str]) -> dict[str, tuple[str, Any]]:
        """Return each feature's group and values, by output column name."""
        available = {
            f"{group}.{field.name}": (group, field.name)
            for group in self._groups
            if pa.types.is_struct(data_type := self._table.column(group).type)
            for field in data_type
        }
        by_lower_name = {name.lower(): feature for name, feature in available.items()}
        fields = {}
        for name in [names] if isinstance(names, str) else names:
            if name.lower() not in by_lower_name:
                raise ContractError(
                    f"The entity {self._name} has no feature {name!r}. "
                    f"It has: {', '.join(available)}."
                )
            group, field = by_lower_name[name.lower()]
            values = pc.struct_field(self._table.column(group), [field])
            fields[name.replace(".", "__", 1)] = group, values
        return fields

    def _take_rows(
        self, fields: dict[str, tuple[str, Any]], rows: dict[str, Any]
    ) -> dict[Any, pd.Series[Any]]:
        """Select `rows` in Arrow, so that integers become floats only if the result has a NULL."""
        indices = {group: pa.array(matches, mask=matches < 0) for group, matches in rows.items()}
        return {
            name: self._converter.convert_column(name, values.take(indices[group]))
            for name, (group, values) in fields.items()
        }
