"""Dates, times and timestamps as Python objects, including those outside Python's range."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta, timezone
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_EPOCH = datetime(1970, 1, 1)
_MIN_DAY, _MAX_DAY = (date.min - _EPOCH.date()).days, (date.max - _EPOCH.date()).days
_INFINITE_DAY, _INFINITE_TIMESTAMP = 2**31 - 1, 2**63 - 1
_NANOSECONDS_PER_DAY = 86_400 * 10**9
_NANOSECONDS = {"D": _NANOSECONDS_PER_DAY, "h": 3600 * 10**9, "m": 60 * 10**9}
_NANOSECONDS.update({"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1})


class InfiniteDate(date):
    """Equals `date.max` or `date.min`, and is stored as infinity or -infinity."""


class PreciseTime(time):
    """A time that `time` would round: 24:00:00, or one with nanoseconds."""

    total_nanoseconds: int | None = None  # `replace` gives an instance without it


def is_point_in_time(data_type: Any) -> bool:
    """Return whether `data_type` is a date, time or timestamp type."""
    types = pa.types
    return bool(
        types.is_date(data_type) or types.is_timestamp(data_type) or types.is_time(data_type)
    )


def fits_in_python(array: Any) -> bool:
    """Return whether pyarrow converts each value of a date, time or timestamp array exactly."""
    ticks, tick_length = _get_ticks(array)
    low, high = ((bound or 0) * tick_length for bound in pc.min_max(ticks).as_py().values())
    if pa.types.is_time(array.type):
        is_whole = tick_length > 1 or not np.any(ticks.fill_null(0).to_numpy() % 1000)
        return is_whole and high < _NANOSECONDS_PER_DAY
    return bool(_MIN_DAY <= low // _NANOSECONDS_PER_DAY <= high // _NANOSECONDS_PER_DAY <= _MAX_DAY)


def convert_to_objects(array: Any) -> list[Any]:
    """Convert a date, time or timestamp array, keeping the values that Python's types lack."""
    if fits_in_python(array):
        return list(array.to_pylist())
    ticks, tick_length = _get_ticks(array)
    objects = {
        tick: _convert_tick(tick, tick_length, array.type)
        for tick in pc.unique(ticks).drop_null().to_pylist()
    }
    return [objects.get(tick) for tick in ticks.to_pylist()]


def convert_from_objects(values: Sequence[Any]) -> Any:
    """Convert dates and datetimes, or times, to the one type that holds them all. None is NULL."""
    present = [value for value in values if value is not None]
    if all(isinstance(value, time) for value in present):
        if any(value.tzinfo for value in present):
            return pa.array([value and value.isoformat() for value in values], pa.string())
        lengths = [None if value is None else _measure_time(value) for value in values]
        unit = _choose_unit(lengths)
        return _build_array(lengths, unit, pa.time64(unit))
    signs = list(map(_get_infinity_sign, values))
    lengths = [None if v is None or sign else _measure_instant(v) for v, sign in zip(values, signs)]
    unit = _choose_unit(lengths) if any(map(_has_time_of_day, present)) else "D"
    infinity = (_INFINITE_DAY if unit == "D" else _INFINITE_TIMESTAMP) * _NANOSECONDS[unit]
    lengths = [sign * infinity if sign else length for sign, length in zip(signs, lengths)]
    if unit == "D":
        return _build_array(lengths, unit, pa.date32())
    zoned = next((value for value in present if getattr(value, "tzinfo", None)), None)
    return _build_array(lengths, unit, pa.timestamp(unit, zoned and pa.scalar(zoned).type.tz))


def _get_ticks(array: Any) -> tuple[Any, int]:
    """Return the values as integers, and the nanoseconds that 1 stands for."""
    integer_type = pa.int32() if array.type.bit_width == 32 else pa.int64()
    unit = "D" if array.type == pa.date32() else getattr(array.type, "unit", "ms")
    return array.cast(integer_type), _NANOSECONDS[unit]


def _convert_tick(tick: int, tick_length: int, data_type: Any) -> Any:
    length = tick * tick_length
    if pa.types.is_time(data_type):
        rounded = min(length, _NANOSECONDS_PER_DAY - 1) // 1000
        clock = (_EPOCH + timedelta(microseconds=rounded)).time()
        if rounded * 1000 == length:
            return clock
        precise = PreciseTime(clock.hour, clock.minute, clock.second, clock.microsecond)
        precise.total_nanoseconds = length
        return precise
    if _MIN_DAY <= length // _NANOSECONDS_PER_DAY <= _MAX_DAY:
        return pa.scalar(tick, data_type).as_py()
    if data_type == pa.date32() and abs(tick) == _INFINITE_DAY:
        return InfiniteDate.fromordinal((date.max if tick > 0 else date.min).toordinal())
    unit: Any = "D" if data_type == pa.date32() else getattr(data_type, "unit", "ms")
    return np.datetime64(tick, unit)


def _get_infinity_sign(value: Any) -> int:
    """Return 1 for infinity, -1 for -infinity, and 0 for any other value."""
    if isinstance(value, InfiniteDate):
        return {date.max: 1, date.min: -1}.get(value, 0)
    value = value.to_datetime64() if hasattr(value, "to_datetime64") else value
    if isinstance(value, np.datetime64):
        return {_INFINITE_TIMESTAMP: 1, -_INFINITE_TIMESTAMP: -1}.get(int(value.astype("i8")), 0)
    return 0


def _has_time_of_day(value: Any) -> bool:
    if isinstance(value, np.datetime64):
        return np.datetime_data(value.dtype)[0] not in "YMWD"
    return isinstance(value, datetime)


def _measure_time(value: time) -> int:
    if (length := getattr(value, "total_nanoseconds", None)) is not None:
        return int(length)
    return _measure_instant(datetime.combine(_EPOCH, value))


def _measure_instant(value: Any) -> int:
    """Return the nanoseconds since 1970. A value without a time zone is in UTC."""
    if hasattr(value, "to_datetime64"):
        value = value.to_datetime64()
    if isinstance(value, np.datetime64):
        value = value if _has_time_of_day(value) else value.astype("datetime64[D]")
        return int(value.astype(np.int64)) * _NANOSECONDS[np.datetime_data(value.dtype)[0]]
    if isinstance(value, datetime):
        epoch = _EPOCH.replace(tzinfo=timezone.utc) if value.tzinfo else _EPOCH
        return (value - epoch) // timedelta(microseconds=1) * 1000
    if isinstance(value, date):
        return (value.toordinal() - _EPOCH.toordinal()) * _NANOSECONDS_PER_DAY
    raise TypeError(f"{value!r} is neither a date nor a datetime.")


def _choose_unit(lengths: Sequence[int | None]) -> str:
    return "ns" if any(length and length % 1000 for length in lengths) else "us"


def _build_array(lengths: Sequence[int | None], unit: str, data_type: Any) -> Any:
    ticks = [length and length // _NANOSECONDS[unit] for length in lengths]
    return pa.array(ticks, pa.int32() if unit == "D" else pa.int64()).cast(data_type)
