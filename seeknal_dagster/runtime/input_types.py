"""Record the types of a node's inputs, and restore them on its result where that is exact."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .arrow_types import (
    CONVERSION_ERRORS,
    INTERVAL,
    cast_exactly,
    combine_chunks,
    fits_in_float,
    is_binary,
    is_extension,
    is_text,
    is_uuid,
    iterate_leaf_types,
    iterate_leaves,
)

WIDE_INTEGERS = ("HUGEINT", "UHUGEINT")
INTERVAL_FIELDS = ("months", "days", "nanoseconds")
_MICROSECONDS_PER_DAY = 86_400_000_000


@dataclass
class InputColumn:
    """The types that one input column had in the store and in the node's frames."""

    duckdb_type: str | None
    arrow_type: Any
    """The type in the file."""
    exposed_types: list[Any] = field(default_factory=list)
    """The Arrow type of the unmodified column, for each frame format in which it was read."""
    intervals: Any = None
    """The values, if they contain intervals: a duration does not distinguish days from hours."""
    feature_type: Any = None
    """The type in pandas of a feature's dates or decimals. It is kept in a derived table."""

    @property
    def is_wide_integer(self) -> bool:
        return self.duckdb_type in WIDE_INTEGERS

    @property
    def is_integer(self) -> bool:
        return self.is_wide_integer or bool(pa.types.is_integer(self.arrow_type))

    def restore_type(self, array: Any, is_inferred: bool = False) -> Any:
        """Return `array` as `arrow_type`, or None if the node changed the type or it is inexact.

        `is_inferred` means that the type of `array` was not the node's choice.
        """
        data_type = array.type
        is_applicable = (
            is_inferred
            or data_type == self.arrow_type
            or data_type in self.exposed_types
            or pa.types.is_null(data_type)
            or (is_text(data_type) and is_text(self.arrow_type))
            or (pa.types.is_integer(data_type) and self.is_wide_integer)
        )
        if is_applicable:
            with suppress(*CONVERSION_ERRORS):
                return cast_exactly(array, self.arrow_type, self._cast_leaf)
        return None

    def _cast_leaf(self, array: Any, target: Any) -> Any:
        source, types = array.type, pa.types
        if is_uuid(target) and (is_text(source) or types.is_null(source)):
            return _parse_uuids(array).cast(target)
        if is_extension(target):
            # JSON stays text until DuckDB has validated it.
            storage = cast_exactly(array, target.storage_type, self._cast_leaf)
            return storage.cast(target) if is_uuid(target) else storage
        if (is_text(source) and is_text(target)) or (is_binary(source) and is_binary(target)):
            return array if source != target and "view" not in str(source) else array.cast(target)
        if is_binary(source) and types.is_fixed_size_binary(target):
            return pa.array(array.to_pylist(), target)  # a UUID, before pyarrow 18
        if types.is_dictionary(target) and is_text(source):
            return array
        if target == INTERVAL:
            return self._restore_intervals(array)
        if types.is_timestamp(source) and types.is_timestamp(target):
            if bool(source.tz) == bool(target.tz):
                return _cast_timestamps(array, pa.timestamp(target.unit, source.tz))
        elif types.is_timestamp(source) and types.is_date(target) and not source.tz:
            return _cast_reversibly(array, target)
        elif types.is_duration(source) and types.is_time64(target) and source in self._leaf_types:
            return array.cast(pa.duration(target.unit)).cast(pa.int64()).cast(target)
        elif types.is_floating(source) and self._is_integer_leaf(target):
            if fits_in_float(integers := array.cast(pa.int64())):
                return integers.cast(target)
        elif types.is_floating(source) and types.is_decimal(target):
            return array.cast(pa.string()).cast(target)
        elif types.is_floating(source) and types.is_floating(target):
            return _cast_reversibly(array, target)
        elif types.is_integer(source) and types.is_decimal(target):
            return array.cast(pa.decimal128(20, 0)).cast(target)
        elif types.is_integer(source) and self._is_integer_leaf(target):
            return array.cast(target)
        elif types.is_decimal(source) and self._is_integer_leaf(target):
            return array.cast(pa.decimal128(38, 0)).cast(target)
        elif any(test(source) and test(target) for test in (types.is_decimal, types.is_time)):
            return array.cast(target)
        raise TypeError(f"{source} does not convert exactly to {target}.")

    @property
    def _leaf_types(self) -> list[Any]:
        return [leaf for exposed in self.exposed_types for leaf in iterate_leaf_types(exposed)]

    def _is_integer_leaf(self, target: Any) -> bool:
        return self.is_wide_integer or bool(pa.types.is_integer(target))

    def _restore_intervals(self, array: Any) -> Any:
        if pa.types.is_struct(array.type) and [f.name for f in array.type] == [*INTERVAL_FIELDS]:
            rows = array.to_pylist()
            return pa.array([row and tuple(row.values()) for row in rows], INTERVAL)
        if not pa.types.is_duration(array.type):
            raise TypeError(f"{array.type} is not an interval.")
        lengths = array.cast(pa.duration("us")).cast(pa.int64()).to_pylist()
        by_length: dict[int | None, Any] = {None: None}
        for leaf in iterate_leaves(combine_chunks(self.intervals)):
            if leaf.type == INTERVAL and (durations := convert_to_durations(leaf)) is not None:
                leaf_lengths = durations.cast(pa.int64()).to_pylist()
                if leaf_lengths == lengths:
                    return leaf
                by_length.update(zip(leaf_lengths, leaf.to_pylist()))
        values = [by_length[n] if n in by_length else (0, 0, n * 1000) for n in lengths]
        return pa.array(values, INTERVAL)


class InputTypes:
    """The columns of all inputs that a node has read."""

    def __init__(self) -> None:
        self._tables: dict[object, dict[str, InputColumn]] = {}

    def register_column(
        self, table_key: object, name: str, duckdb_type: str | None, column: Any
    ) -> InputColumn:
        """Return the record of the column `name` of an input, creating it on the first read."""
        columns = self._tables.setdefault(table_key, {})
        if name not in columns:
            has_intervals = INTERVAL in iterate_leaf_types(column.type)
            columns[name] = InputColumn(
                duckdb_type, column.type, intervals=column if has_intervals else None
            )
        return columns[name]

    def match_columns(self, names: Sequence[str]) -> dict[str, InputColumn]:
        """Map each of a result's `names` to the input column that it most likely came from.

        Of several inputs with that name, the one that shares most names with the result counts.
        Among equals, a floating-point column wins, so that it is never taken for integers.
        """
        result_names = set(names)
        ranked = [
            (
                len(result_names & columns.keys()),
                pa.types.is_floating(column.arrow_type),
                name,
                index,
                column if result_names == columns.keys() else _derive_column(column),
            )
            for index, columns in enumerate(self._tables.values())
            for name, column in columns.items()
            if name in result_names
        ]
        return {name: column for _, _, name, _, column in sorted(ranked)}


def _derive_column(column: InputColumn) -> InputColumn:
    if column.feature_type is None:
        return column
    return replace(column, duckdb_type=None, arrow_type=column.feature_type)


def convert_to_durations(intervals: Any) -> Any:
    """Return None if any interval has months, which have no fixed length, or is too long."""
    values = intervals.to_pylist()
    if any(value and value.months for value in values):
        return None
    lengths = [v and v.days * _MICROSECONDS_PER_DAY + v.nanoseconds // 1000 for v in values]
    with suppress(OverflowError):
        return pa.array(lengths, pa.duration("us"))
    return None


def _parse_uuids(texts: Any) -> Any:
    values = texts.to_pylist()
    uuids = [None if text is None else uuid.UUID(text) for text in values]
    if [value and str(value) for value in uuids] != values:
        raise ValueError("The text is not in the canonical form of a UUID.")
    return pa.array([value and value.bytes for value in uuids], pa.binary(16))


def _cast_timestamps(array: Any, target: Any) -> Any:
    """Infinity is the largest integer in every unit, so it is not scaled."""
    with suppress(pa.ArrowInvalid):
        return array.cast(target)
    ticks = array.cast(pa.int64())
    is_infinite = pc.equal(pc.abs(ticks), 2**63 - 1)
    finite = pc.if_else(is_infinite, 0, ticks).cast(array.type).cast(target).cast(pa.int64())
    return pc.if_else(is_infinite, ticks, finite).cast(target)


def _cast_reversibly(array: Any, target: Any) -> Any:
    converted = array.cast(target, safe=False)
    is_same = pc.equal(converted.cast(array.type), array)
    if pa.types.is_floating(target):
        is_same = pc.or_(is_same, pc.is_nan(array))
    if pc.all(is_same).as_py() is False:
        raise ValueError(f"{array.type} does not convert exactly to {target}.")
    return converted
