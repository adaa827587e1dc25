"""Point-in-time lookups. Rows are identified by position, and -1 means no match."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api import types

from ..arrow_types import MAX_EXACT_FLOAT_INTEGER
from ..errors import ContractError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    RowIndices = NDArray[np.intp]

_NUMERIC_DTYPES = ("integer", "floating", "mixed-integer-float", "decimal")
_TEMPORAL_DTYPES = ("datetime64", "datetime", "date")


def get_column(frame: pd.DataFrame, name: str, subject: str) -> pd.Series[Any]:
    """Return the column `name`, ignoring case. The ContractError for none names `subject`."""
    matches = [label for label in frame.columns if str(label).lower() == name.lower()]
    if not matches:
        column_list = ", ".join(map(str, frame.columns))
        raise ContractError(f"{subject} has no column {name!r}. Its columns are: {column_list}.")
    return frame[name if name in matches else matches[0]]


def convert_to_datetimes(values: pd.Series[Any]) -> pd.Series[Any]:
    """Return `values` with a datetime dtype. Raises ContractError if they cannot be parsed."""
    if types.is_datetime64_any_dtype(values):
        return values
    try:
        return pd.to_datetime(values)
    except (ValueError, TypeError) as error:
        raise ContractError(
            f"The column {values.name!r} cannot be read as times: {str(error).splitlines()[0]} "
            "Convert it first, with pd.to_datetime."
        ) from None


class EventHistory:
    """The keys and event times of a frame. Of two rows with equal ones, the later row wins."""

    def __init__(
        self, frame: pd.DataFrame, keys: Sequence[str], time_column: str, subject: str
    ) -> None:
        self._keys = [get_column(frame, key, subject) for key in keys]
        self._raw_times = get_column(frame, time_column, subject)
        self.times = convert_to_datetimes(self._raw_times)

    def find_rows_as_of(self, timestamp: Any, subsets: Sequence[Any] = ()) -> list[RowIndices]:
        """Return each key's latest row at `timestamp`: among all rows, then within each subset.

        Each of `subsets` is a boolean mask of the rows.
        """
        times, (limit,) = self._align_times(pd.Series([timestamp], name="as_of"))
        if np.isnat(limit):
            raise ContractError(f"{timestamp!r} is not a time. Pass one such as '2026-01-31'.")
        order = _sort_row_indices(times, times <= limit)
        keys = pd.DataFrame({index: key.array for index, key in enumerate(self._keys)})
        codes = keys.groupby(list(keys), dropna=False, sort=False, observed=True).ngroup()
        matches = []
        for rows in [order, *(order[subset[order]] for subset in subsets)]:
            newest = np.full(len(times), -1)
            newest[codes.to_numpy()[rows]] = rows  # the last assignment wins
            matches.append(newest)
        has_match = matches[0] >= 0
        return [newest[has_match] for newest in matches]

    def find_rows_for_spine(
        self, spine: pd.DataFrame, date_column: str, subsets: Sequence[Any]
    ) -> list[RowIndices]:
        """Return, per subset, the latest row with each spine row's keys at its `date_column`.

        Each of `subsets` is a boolean mask of the rows, or None for all rows.
        """
        times, dates = self._align_times(get_column(spine, date_column, "The spine"))
        event_codes, spine_codes = self._encode_keys(spine)
        order = _sort_row_indices(times, event_codes >= 0)
        spine_order = _sort_row_indices(dates, spine_codes >= 0, kind="quicksort")
        spine_frame = pd.DataFrame(
            {"time": dates[spine_order].view("i8"), "key": spine_codes[spine_order]}
        )
        matches = []
        for subset in subsets:
            rows = order if subset is None else order[subset[order]]
            event_frame = pd.DataFrame(
                {"time": times[rows].view("i8"), "key": event_codes[rows], "row": rows}
            )
            matched_rows = pd.merge_asof(spine_frame, event_frame, on="time", by="key")["row"]
            newest = np.full(len(spine), -1)
            newest[spine_order] = matched_rows.fillna(-1).to_numpy(dtype=np.intp)
            matches.append(newest)
        return matches

    def _align_times(self, other: pd.Series[Any]) -> list[Any]:
        """Return the event times and `other` in one unit, in UTC. A naive time is taken as UTC."""
        raw_times = self._raw_times
        if _is_numeric(raw_times) != _is_numeric(other) and _has_values(raw_times, other):
            raise ContractError(
                f"One of {raw_times.name!r} and {other.name!r} holds numbers, and the other times. "
                "Convert the numbers, as with pd.to_datetime(values, unit='s')."
            )
        naive = [_convert_to_utc(times) for times in (self.times, convert_to_datetimes(other))]
        unit = np.result_type(*(times.to_numpy().dtype for times in naive))
        return [times.astype(unit).to_numpy() for times in naive]

    def _encode_keys(self, spine: pd.DataFrame) -> tuple[RowIndices, RowIndices]:
        """Return a code per row of the events and of `spine`. A NULL key matches nothing."""
        event_codes = spine_codes = None
        for key in self._keys:
            codes = _factorize_jointly(
                *_align_key_types(key, get_column(spine, str(key.name), "The spine"))
            )
            if event_codes is not None and spine_codes is not None:
                width = len(key) + 1
                pairs = (
                    pd.Series(previous * width + current, dtype="Int64").mask(
                        (previous < 0) | (current < 0)
                    )
                    for previous, current in zip((event_codes, spine_codes), codes)
                )
                codes = _factorize_jointly(*pairs)
            event_codes, spine_codes = codes
        assert event_codes is not None and spine_codes is not None
        return event_codes, spine_codes


def take_rows(values: pd.Series[Any], rows: RowIndices) -> pd.Series[Any]:
    """Return `values` at `rows`, with NULL for -1.

    With a NULL, integers become floats, or objects if a float would round one.
    """
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iub" and (rows < 0).any():
        bounds = (int(values.min()), int(values.max())) if len(values) else (0,)
        is_float = values.dtype.kind != "b" and max(map(abs, bounds)) <= MAX_EXACT_FLOAT_INTEGER
        values = values.astype(np.float64 if is_float else object)
    if values.dtype == object:
        return pd.Series(np.append(values.to_numpy(), np.array([None]))[rows], dtype=object)
    return pd.Series(values.array.take(rows, allow_fill=True), copy=False)


def combine_with_spine(
    spine: pd.DataFrame,
    date_column: str,
    kept_columns: Sequence[str] | None,
    features: dict[Any, pd.Series[Any]],
) -> pd.DataFrame:
    """Return the spine's `kept_columns` (None for all), then the `features` that it lacks."""
    date_label = get_column(spine, date_column, "The spine").name
    selected_names = {
        str(name).lower()
        for name in (spine.columns if kept_columns is None else [*kept_columns, date_column])
    }
    spine_names = {str(name).lower() for name in spine.columns}
    reindexed = spine.reset_index(drop=True)
    columns = {
        name: values for name, values in reindexed.items() if str(name).lower() in selected_names
    }
    columns[date_label] = convert_to_datetimes(columns[date_label])
    columns.update(
        {name: v for name, v in features.items() if str(name).lower() not in spine_names}
    )
    return pd.DataFrame(columns, copy=False)


def _infer_dtype(values: pd.Series[Any]) -> str:
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    return types.infer_dtype(values.cat.categories if is_categorical else values, skipna=True)


def _is_numeric(values: pd.Series[Any]) -> bool:
    return _infer_dtype(values) in _NUMERIC_DTYPES


def _has_values(*columns: pd.Series[Any]) -> bool:
    return all(values.notna().any() for values in columns)


def _convert_to_utc(times: pd.Series[Any]) -> pd.Series[Any]:
    return times.dt.tz_convert("UTC").dt.tz_localize(None) if times.dt.tz else times


def _sort_row_indices(times: Any, mask: Any, kind: Any = "stable") -> RowIndices:
    rows = np.flatnonzero(mask & ~np.isnat(times))
    ordered: RowIndices = rows[np.argsort(times[rows].view("i8"), kind=kind)]
    return ordered


def _align_key_types(*keys: pd.Series[Any]) -> Sequence[pd.Series[Any]]:
    """Convert two key columns to comparable types: '7' equals 7, and a date its midnight."""
    if keys[0].dtype == keys[1].dtype != object:
        return keys
    dtypes = [_infer_dtype(key) for key in keys]
    if any(dtype in _TEMPORAL_DTYPES for dtype in dtypes):
        return [_convert_to_utc(convert_to_datetimes(key)) for key in keys]
    is_mixed = (dtypes[0] in _NUMERIC_DTYPES) != (dtypes[1] in _NUMERIC_DTYPES)
    if not (is_mixed and _has_values(*keys)):
        return keys
    try:
        return [pd.to_numeric(key.astype(object), dtype_backend="numpy_nullable") for key in keys]
    except (ValueError, TypeError):
        raise ContractError(
            f"The key {keys[0].name!r} holds numbers on one side of the join and text on the "
            "other. Give it one type, as with .astype(str)."
        ) from None


def _factorize_jointly(
    event_keys: pd.Series[Any], spine_keys: pd.Series[Any]
) -> tuple[RowIndices, RowIndices]:
    codes, values = pd.factorize(event_keys)
    spine_codes, spine_values = pd.factorize(spine_keys)
    if values.dtype != spine_values.dtype:
        # Python compares integers and floats exactly, and NumPy does not.
        values, spine_values = values.astype(object), spine_values.astype(object)
    return codes, np.append(values.get_indexer(spine_values), -1)[spine_codes]
